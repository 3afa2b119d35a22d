"""Other makers' engines. `make engines` installs them apart, because MediaPipe brings an OpenCV of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from facelet.runtime import Embedder
from facelet.runtime.embedder import unit
from facelet.runtime.shapes import fit
from helpers import drawn

CROPS = fit(drawn(4), 56)
START = "import sys, numpy as np; path, crops = sys.argv[1], np.load('crops.npy'); rows = []\n"
PROGRAMS = {
    "mediapipe": """
import mediapipe as mp
with mp.tasks.vision.ImageEmbedder.create_from_model_path(path) as embedder:
    rows = [embedder.embed(mp.Image(mp.ImageFormat.SRGB, crop)).embeddings[0].embedding for crop in crops]
""",
    "tensorflow": """
import tensorflow as tf
run = tf.lite.Interpreter(path).get_signature_runner()
scale, zero = run.get_output_details()['embedding']['quantization']
for crop in crops[:, None].astype('f4'):
    rows.append(run(pixels=(crop - 128).astype('i1') if scale else crop)['embedding'][0].astype('f4') - zero)
""",
    "openvino": """
import openvino as ov
model = ov.Core().compile_model(path, 'CPU', {'INFERENCE_PRECISION_HINT': 'f32'})
for crop in crops[:, None].astype('f4'):
    signed = model.input().element_type == ov.Type.i8
    crop = crop.transpose(0, 3, 1, 2) if path.endswith('onnx') else (crop - 128).astype('i1') if signed else crop
    rows.append(model(crop)[0][0].astype('f4'))
""",
    "cv2": """
import cv2
network = cv2.dnn.readNetFromONNX(path)
for crop in crops[:, None].astype('f4'):
    network.setInput(crop.transpose(0, 3, 1, 2).copy())
    rows.append(network.forward()[0].copy())
""",
}
RUNS = [("mediapipe", "mediapipe/tiny.tflite"), ("mediapipe", "tiny.float.tflite")]
RUNS += [("tensorflow", f"tiny.{precision}.tflite") for precision in ("float", "int8")]
RUNS += [("cv2", f"tiny.{precision}.onnx") for precision in ("float", "int8")]
RUNS += [("openvino", f"tiny.{precision}.{kind}") for precision in ("float", "int8") for kind in ("onnx", "tflite")]


@pytest.mark.parametrize(("engine", "file"), RUNS)
def test_another_engine_gives_the_same_embeddings(exported, engine, file):
    python = os.environ.get("FACELET_ENGINES_PYTHON", sys.executable)
    present = f"import importlib.util; exit(not importlib.util.find_spec('{engine}'))"
    if subprocess.run([python, "-c", present]).returncode:
        pytest.skip(f"needs {engine}: run `make engines`")
    np.save("crops.npy", CROPS)
    subprocess.run([python, "-c", f"{START}{PROGRAMS[engine]}np.save('rows.npy', rows)", exported / file], check=True)
    rows, own = np.load("rows.npy"), Embedder(exported / file.replace("mediapipe/tiny", "tiny.int8"))
    if (engine, file) == ("openvino", "tiny.int8.tflite"):
        rows -= own.engine.output["quantization"][1]
    assert (unit(rows) * own.embed(CROPS)).sum(1).min() > (0.9999 if "float" in file else 0.995)


def test_the_mediapipe_form_is_the_int8_file_exactly(exported):
    run = Interpreter(str(exported / "mediapipe/tiny.tflite")).get_signature_runner()
    rows = np.concatenate([run(pixels=crop[None])["embedding"] for crop in CROPS])
    np.testing.assert_allclose(rows, Embedder(exported / "tiny.int8.tflite").raw(CROPS), rtol=1e-6)
    assert b"TFLITE_METADATA" in Path(exported / "tiny.int8.tflite").read_bytes()
