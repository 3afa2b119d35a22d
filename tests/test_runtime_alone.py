"""The runtime with nothing else installed, which is what `make lowest` runs."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facelet.runtime import Embedder, Gallery, Recognizer, enrol
from facelet.runtime.images import decode

ZOO = Path(__file__).parents[1] / "zoo"


@pytest.mark.parametrize("command", ["enrol", "identify", "verify", "gallery", "watch", "serve"])
def test_each_command_starts(command):
    done = subprocess.run([sys.executable, "-m", "facelet", command, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "--help" in done.stdout, done.stderr


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_picture_is_enrolled_and_named(tmp_path, kind):
    content, rows = io.BytesIO(), np.random.default_rng(0).integers(0, 256, (28, 28, 3), np.uint8)
    Image.fromarray(rows).resize((112, 112)).save(content, "AVIF")
    recognizer = Recognizer(Embedder(ZOO / f"facelet_xs/facelet_xs.int8.{kind}"), detector=None, cosine=0.9)
    view = recognizer.view_of_crop(decode(content.getvalue()))
    with Gallery(tmp_path / "people.db", recognizer.embedder, key="a key", create=True) as gallery:
        enrol(recognizer, gallery, "Ada", {"picture": view}, {})
        assert recognizer.match(view, gallery).name == "Ada"
