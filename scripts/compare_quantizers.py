"""Quantize one float export with the stock tools too, and judge every int8 file on the dev set.

    python scripts/compare_quantizers.py exports/facelet_s

It needs TensorFlow (`pip install tensorflow-cpu`), which facelet itself does not.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime import quantization
from tensorflow.lite.python import convert
from tensorflow.lite.python.optimize import calibrator

from facelet.data.datasets import load_data
from facelet.evaluation.formats import Table, markdown
from facelet.export.gate import Judge
from facelet.runtime.embedder import Embedder, Preprocessing
from facelet.runtime.engines import open_engine
from facelet.runtime.metadata import KEY
from facelet.training.compose import compose


class Reader(quantization.CalibrationDataReader):
    def __init__(self, crops: np.ndarray) -> None:
        self.crops = iter(crops)

    def get_next(self) -> dict[str, np.ndarray] | None:
        crop = next(self.crops, None)
        return None if crop is None else {"pixels": crop.transpose(2, 0, 1)[None]}


def main(folder: Path, scratch: Path) -> None:
    (tflite,), (onnx,) = folder.glob("*.float.tflite"), folder.glob("*.float.onnx")
    faces, dev = load_data(compose("data=celeba").data)
    crops = faces.take(faces.sample(1024), open_engine(onnx).size).astype(np.float32)
    files = {f"facelet, {path.suffix[1:]}": path for path in sorted(folder.glob("*.int8.*"))}

    # The two steps that TFLiteConverter takes on a float flatbuffer.
    calibrated = calibrator.Calibrator(calibrator.add_intermediate_tensors(tflite.read_bytes())).calibrate(
        lambda: ([crop[None]] for crop in crops)
    )
    files["TensorFlow"] = scratch / "stock.tflite"
    files["TensorFlow"].write_bytes(convert.mlir_quantize(calibrated))
    for name, reduced in (("ONNX Runtime, per channel", False), ("ONNX Runtime, per channel, reduce_range", True)):
        files[name] = scratch / f"stock{reduced}.onnx"
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            onnx, files[name], Reader(crops), per_channel=True, reduce_range=reduced, activation_type=unsigned
        )

    held_out = dev.take(np.arange(len(dev)))
    judge, rows = Judge(Embedder(onnx).embed(held_out), dev.labels), []
    for name, path in files.items():
        stock = path.parent == scratch
        if stock:  # hide the float file's metadata, whose self-test an int8 copy would fail
            path.write_bytes(path.read_bytes().replace(KEY.encode(), KEY.upper().encode()))
        found = judge.measure(Embedder(path, preprocessing=Preprocessing() if stock else None).embed(held_out))
        rows.append([name, f"{found['mean_cosine']:.4f}", f"{found['tar']['file']:.1f}"])
    print(
        markdown(
            Table(
                "",
                ["Quantizer", "Cosine to float", "TAR at FAR 1e-4"],
                [["None (float)", "1", f"{found['tar']['float']:.1f}"], *rows],
            )
        )
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
