import json
from pathlib import Path

import onnx
import pytest

from facelet.evaluation.results import read_results
from facelet.models.presets import PRESETS
from facelet.publish.entry import MAX_INT8_LOSS
from facelet.publish.pages import render_pages
from facelet.runtime import Embedder
from facelet.runtime.embedder import unit
from facelet.runtime.files import sha256
from helpers import ROOT, ZOO, drawn, largest_pair_product, real


def published(name):
    return json.loads((ROOT / "eval/results" / f"{name}.json").read_text())


def test_the_readme_and_cards_are_what_the_results_say():
    for path, text in render_pages(ROOT).items():
        assert path.read_text(encoding="utf-8") == text, f"{path} has drifted: run python -m facelet.publish pages"


def test_every_published_int8_figure_is_of_the_file_that_ships():
    shipped = {path.name: sha256(path) for folder in ZOO for path in folder.glob("*.int8.*")}
    models = [result.model for result in read_results(ROOT / "eval/results")]
    assert shipped == {
        f"{m.name}.{m.kind}": m.sha256
        for m in models
        if m.precision == "int8" and m.name.removesuffix("_imported") not in PRESETS
    }
    assert sum(path.stat().st_size for path in ROOT.glob("zoo/*/*")) < 30e6


@pytest.mark.parametrize("folder", ZOO, ids=lambda folder: folder.name)
def test_each_model_is_one_xnnpack_part_and_keeps_its_float_accuracy(folder):
    delegation = Embedder(folder / f"{folder.name}.int8.tflite").engine.delegation()
    assert (delegation["parts"], delegation["left"]) == (1, [])
    assert Embedder(folder / f"{folder.name}.int8.onnx").engine.delegation()["left"] == []
    assert largest_pair_product(onnx.load(folder / f"{folder.name}.int8.onnx")) <= 32767
    files = json.loads((folder / "export.json").read_text())["files"]
    assert max(files[f"{folder.name}.int8.{kind}"]["tar"]["loss"] for kind in ("onnx", "tflite")) <= MAX_INT8_LOSS
    exact, *int8 = (
        published(f"{folder.name}.{kind}")["suites"]["lfw"]["accuracy"]
        for kind in ("float.onnx", "int8.onnx", "int8.tflite")
    )
    assert all(accuracy > 90 and abs(accuracy - exact) <= 0.3 for accuracy in int8)


def test_a_zoo_model_exports_again_with_no_data(facelet, monkeypatch):
    monkeypatch.setenv("FACELET_DATA", "nowhere")
    facelet("export", "checkpoint=facelet_xs", "out=again")
    for name in ("facelet_xs.int8.tflite", "facelet_xs.int8.onnx"):
        again, shipped = Embedder(f"again/{name}"), Embedder(ROOT / "zoo/facelet_xs" / name)
        assert (again.embed(drawn(4)) * unit(shipped.raw(drawn(4)))).sum(1).min() > 0.9999
        assert again.metadata.thresholds == shipped.metadata.thresholds


def test_the_published_lfw_figures_can_be_measured_again(facelet):
    real("FACELET_DATA", "lfw/lfw-112.zip")
    facelet("evaluate", "model=facelet_xs", "suite=lfw", "seconds=0")
    for result in (json.loads(path.read_text()) for path in Path("results").glob("*.json")):
        then, now = published(f"facelet_xs.int8.{result['model']['format']}")["suites"]["lfw"], result["suites"]["lfw"]
        assert now["accuracy"] == pytest.approx(then["accuracy"], abs=0.15)  # kernels round differently on other CPUs
        assert (now["images_sha256"], now["protocol_sha256"]) == (then["images_sha256"], then["protocol_sha256"])
