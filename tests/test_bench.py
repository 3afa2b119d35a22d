"""Each benchmark runs, at its smallest. What it measures is not judged here."""

import json
import zipfile
from pathlib import Path

import pytest

from helpers import needs_detector, real, sample, write_files


def numbers(report):
    if isinstance(report, dict):
        return [number for value in report.values() for number in numbers(value)]
    return [report] if isinstance(report, int | float) else []


@pytest.mark.parametrize("name", ["prepare", "open", "evaluate", "runtime"])
def test_a_benchmark_gives_its_figures(apart, name):
    needs_detector()
    real("FACELET_MODELS", "edgeface_xxs.onnx")
    extra = {"evaluate": ["--model", "facelet_xs"], "runtime": [sample("video/face-demographics-walking.gif")]}
    report = json.loads(apart("bench", name, *extra.get(name, []), "--scale", "0.01", "--json").stdout)
    assert sum(number > 0 for number in numbers(report)) >= 3


def test_the_detectors_are_compared(apart):
    real("FACELET_MODELS", "blazeface_short_range.tflite")
    archive = zipfile.ZipFile(sample("lfw/lfw-250.zip"))
    write_files(Path("photos"), {name: archive.read(name) for name in archive.namelist()[:12]})
    report = json.loads(apart("bench", "detectors", "photos", "--json").stdout)
    assert all(len(numbers(report[name])) >= 2 for name in ("yunet", "blazeface-short"))
