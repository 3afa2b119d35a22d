"""The README's blocks, pasted one after another."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facelet.data.synthetic import draw_face
from helpers import ROOT, drawn, needs_detector

BEFORE, AFTER = (ROOT / "README.md").read_text().split("## On the device")


def paste(text, facelet, **names):
    """Gives what the commands printed. `make` and the activation of its environment are for `make trial`."""
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for program, *words in (shlex.split(line, comments=True) for line in block.splitlines()):
            assert program in ("facelet", "make", ".")
            printed += facelet(*words) if program == "facelet" else ""
    return printed


@pytest.mark.long
def test_the_three_ways_in_chain_with_no_data(facelet, monkeypatch):
    for variable in ("FACELET_DATA", "FACELET_MODELS"):
        monkeypatch.setenv(variable, "nowhere")
    printed = paste(BEFORE, facelet)
    assert "mine.int8.tflite" in printed and "brought (synthetic)" in printed
    assert "facelet_xxs" in Path("report/report.html").read_text()


def test_the_device_blocks_name_a_face(facelet):
    needs_detector()
    for name, picture in {"one": 1, "two": 2, "party": 1}.items():
        Image.fromarray(np.pad(draw_face(1, picture), ((60, 60), (60, 60), (0, 0)), "edge")).save(f"{name}.jpg")
    assert "party.jpg: Ada" in paste(AFTER, facelet, crops=drawn(2))
