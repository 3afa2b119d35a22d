"""facelet's int8 beside the usual converters', on the same network, calibration crops and held-out people."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization

from facelet.api import export
from facelet.data.datasets import load_data
from facelet.device.process import call
from facelet.export.gate import Judge
from facelet.models.presets import PRESETS
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.lookup import locate
from facelet.runtime.probe import latencies, machine
from facelet.training.compose import compose

_CROPS = 384  # as many as `export` takes for a MobileFaceNet

# onnx2tf fetches sample pictures to check itself with, unless this file is in the working folder.
_ONNX2TF = """
import os, shutil, sys, numpy, onnx2tf
model, name = sys.argv[1:3]
os.chdir(sys.argv[3])
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]  # it calls onnxsim
model = shutil.copyfile(model, "model.onnx")  # onnx2tf rewrites the file that it is given
numpy.save("calibration_image_sample_data_20x128x128x3_float32.npy", numpy.random.rand(20, 128, 128, 3).astype("f4"))
onnx2tf.convert(model, output_folder_path=".", overwrite_input_shape=[name + ":1,3,112,112"], non_verbose=True,
    output_integer_quantized_tflite=True, custom_input_op_name_np_data_path=[[name, "crops.npy", 0.0, 1.0]])
"""


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, name: str, tensors: Floats) -> None:
        self.inputs = ({name: tensor[None]} for tensor in tensors)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.inputs, None)


def _input_name(original: Embedder) -> str:
    return str(original.engine.session.get_inputs()[0].name)  # type: ignore[attr-defined]


def _by_onnx_runtime(original: Embedder, tensors: Floats, scratch: Path) -> Path:
    """As its documentation advises: folded first, per channel, and 7-bit weights where there is no VNNI."""
    prepared = scratch / "prepared.onnx"
    out = scratch / "onnxruntime.onnx"
    quantization.quant_pre_process(original.path, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        out,
        _Reader(_input_name(original), tensors),
        per_channel=True,
        reduce_range=not any("vnni" in feature for feature in machine()["features"]),
        activation_type=quantization.QuantType.QUInt8,
    )
    return out


def _by_onnx2tf(original: Embedder, tensors: Floats, scratch: Path, python: str) -> Path:
    np.save(scratch / "crops.npy", tensors.transpose(0, 2, 3, 1))
    command = [python, "-c", _ONNX2TF, str(original.path.absolute()), _input_name(original), str(scratch)]
    call(command, what="onnx2tf", timeout=1800, hint="give --onnx2tf a Python that has it")
    return next(scratch.glob("*_full_integer_quant.tflite"))


def bench_quantizers(preset: str, onnx2tf_python: str | None) -> dict[str, Any]:
    """The others' seconds are for the conversion alone. facelet's are for both formats, the gate and the thresholds."""
    require(preset in PRESETS, f"{preset} is not one of {', '.join(PRESETS)}")
    original = PRESETS[preset].open()
    faces, dev = load_data(compose("data=celeba").data)
    assert dev
    tensors = original.input_tensor(faces.take(faces.sample(_CROPS)))
    files = {"float ONNX": original}
    seconds = {}
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        others: dict[str, Callable[[], Path]] = {
            "ONNX Runtime, ONNX": lambda: _by_onnx_runtime(original, tensors, scratch),
            "onnx2tf, TFLite": lambda: _by_onnx2tf(original, tensors, scratch, onnx2tf_python or sys.executable),
        }
        for title, convert in others.items():
            start = time.perf_counter()
            path = convert()
            seconds[title] = time.perf_counter() - start
            files[title] = Embedder(path, preprocessing=original.preprocessing)
        start = time.perf_counter()
        exported = export(preset, data="celeba", out=scratch / "facelet")
        for title, kind in {"facelet, TFLite": "int8.tflite", "facelet, ONNX": "int8.onnx"}.items():
            files[title] = Embedder(exported.files[kind])
            seconds[title] = time.perf_counter() - start
        held_out = dev.take(np.arange(len(dev)))
        judge = Judge(original.embed(held_out), dev.labels)
        *times, reference = latencies([file.timed_call() for file in (*files.values(), Embedder(_reference()))])
        rows = []
        for (title, file), timing in zip(files.items(), times, strict=True):
            found = judge.measure(judge.reference if file is original else file.embed(held_out))
            row = {"file": title, "cosine": round(found["mean_cosine"], 4), "tar": found["tar"]["file"]}
            row |= {"ms": round(timing["median_ms"], 2), "parts": file.engine.delegation().get("parts")}
            rows.append(row | {"seconds": round(seconds.get(title, 0))})
    return {
        "model": preset,
        **machine(),
        "files": rows,
        "mobilefacenet_112_tflite_ms": round(reference["median_ms"], 2),
    }


def _reference() -> Path:
    return locate("mobilefacenet_112") / "mobilefacenet_112.int8.tflite"
