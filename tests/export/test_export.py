import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from facelet.data.datasets import load_data
from facelet.evaluation.metrics import all_pairs
from facelet.evaluation.thresholds import fit_thresholds
from facelet.export import files, pipeline
from facelet.export.finetune import finetune
from facelet.export.fold import fold
from facelet.export.gate import Budget, Judge, int8_fault
from facelet.export.onnx_writer import write_onnx
from facelet.export.quantize import quantize
from facelet.export.quantized import WeightLimits
from facelet.export.trace import trace
from facelet.export.untrained import export_untrained
from facelet.models.backbones import BackboneConfig
from facelet.models.inference import as_tensor
from facelet.models.weights import load_trained
from facelet.runtime import Embedder
from facelet.runtime.embedder import unit
from facelet.training.compose import compose
from helpers import QUICK, drawn, largest_pair_product, people_files, write_files


def test_the_int8_tflite_file_is_integer_throughout_and_one_xnnpack_part(exported):
    interpreter = Interpreter(str(exported / "tiny.int8.tflite"))
    (given,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert {tensor["dtype"] for tensor in interpreter.get_tensor_details()} == {np.int8, np.int32}
    assert (given["shape"].tolist(), given["quantization"], output["dtype"]) == ([1, 56, 56, 3], (1, -128), np.int8)
    delegation = Embedder(exported / "tiny.int8.tflite").engine.delegation()
    assert delegation["parts"] == 1 and delegation["delegated"] == delegation["ops"]


def test_the_int8_onnx_file_cannot_saturate_and_takes_any_batch(exported):
    model = onnx.load(exported / "tiny.int8.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert largest_pair_product(model) <= 32767
    engine = Embedder(exported / "tiny.int8.onnx").engine
    assert engine.invoke(np.zeros((5, 3, 56, 56), np.float32)).shape == (5, 32)
    assert engine.delegation()["left"] == []


def test_the_float_onnx_file_drops_into_opencv(tmp_path):
    export_untrained("net", BackboneConfig(width=0.25, depth=0.25), 112, tmp_path)
    (crop,) = drawn(1)
    theirs = cv2.FaceRecognizerSF.create(str(tmp_path / "net.float.onnx"), "").feature(
        np.ascontiguousarray(crop[..., ::-1])
    )
    np.testing.assert_allclose(theirs, Embedder(tmp_path / "net.float.onnx").raw([crop]), atol=1e-3)


def test_each_file_describes_itself_and_has_its_own_thresholds(exported, facelet):
    _, dev = load_data(compose(*QUICK, "data.synthetic=60").data)
    impostor = np.triu(dev.labels[:, None] != dev.labels)
    weights = set()
    for path in exported.glob("tiny.*"):
        facts, embeddings = (
            json.loads(facelet("inspect", path, "--json")),
            Embedder(path).embed(dev.take(np.arange(len(dev)))),
        )
        assert (facts["format"], facts["size"], facts["synthetic"], facts["template"][0]) == (
            1,
            56,
            True,
            [19.1473, 25.8482],
        )
        first = facts["thresholds"][0]
        assert first["cosine"] == pytest.approx(fit_thresholds(all_pairs(embeddings, dev.labels))[0].cosine, abs=1e-4)
        assert ((embeddings @ embeddings.T)[impostor] >= first["cosine"]).mean() <= 0.01
        assert first["impostors"] == impostor.sum() and first["interval"][0] <= first["cosine"]
        assert Embedder(path).metadata.threshold(1e-2) == first["cosine"] < Embedder(path).metadata.threshold(3e-3)
        weights.add(facts["weights"])
    assert len(weights) == 1


def test_a_stored_calibration_gives_the_same_files_with_no_data(trained_run, exported, tmp_path, facelet):
    (tmp_path / "kept").mkdir()
    shutil.copy(trained_run / "weights.safetensors", "kept")
    assert "give data=" in facelet.fails("export", "checkpoint=kept")
    shutil.copy(exported / "calibration.npz", "kept")
    said = facelet("export", "checkpoint=kept", "out=again")
    assert "no data was read" in said and said.endswith("model=again suite=synthetic\n")
    for path in exported.glob("tiny.*"):
        assert Path("again", path.name).read_bytes() == path.read_bytes()


def test_an_export_from_a_stored_calibration_runs_its_int8_files(facelet, monkeypatch):
    def scrambled(graph, integers, metadata):
        if integers:
            convs = {name: replace(conv, weight=conv.weight.flip(0)) for name, conv in integers.convs.items()}
            integers = replace(integers, convs=convs)
        return write_onnx(graph, integers, metadata)

    monkeypatch.setitem(files.WRITERS, "onnx", scrambled)
    said = facelet.fails("export", "checkpoint=facelet_xs")
    assert "facelet_xs.int8.onnx" in said and "the conversion itself is wrong" in said


def test_past_its_budget_export_writes_no_model(trained_run, facelet):
    said = facelet.fails("export", f"checkpoint={trained_run}", "out=out", "min_cosine=0.999999", "crops=16")
    assert "under min_cosine" in said and "Most damage" in said and "finetune=" in said
    assert f"(see {Path('out', 'export.failed.json')})" in said
    assert [path.name for path in Path("out").iterdir()] == ["export.failed.json"]


def test_a_wrong_conversion_is_caught(trained_run, facelet, monkeypatch):
    def faulty(traced):
        graph = fold(traced)
        graph.ops[-1].bias += 0.1
        return graph

    monkeypatch.setattr(pipeline, "fold", faulty)
    assert "the conversion itself is wrong" in facelet.fails(
        "export", f"checkpoint={trained_run}", "out=out", "crops=16"
    )


def test_tar_fails_only_on_a_sure_loss():
    random, labels = np.random.default_rng(0), np.arange(150).repeat(4)
    exact = unit(random.normal(size=(150, 32))[labels] + 0.7 * random.normal(size=(600, 32)))
    judge, budget = Judge(exact, labels), Budget(cosine=0)
    slight, heavy = (judge.measure(unit(exact + noise * random.normal(size=exact.shape))) for noise in (0.005, 0.1))
    assert int8_fault(slight, budget) is None and "TAR at FAR 1e-04 falls" in int8_fault(heavy, budget)


def test_benchmark_photos_are_not_calibrated_on(trained_run, tmp_path, facelet, monkeypatch):
    write_files(tmp_path, {"lfw/pairs.txt": "1\nAl\t1\t2\nAl\t1\tBo\t1\n"})
    monkeypatch.setenv("FACELET_DATA", str(tmp_path))
    photos = people_files(pictures=6)
    photos["7/Al_0002.png"] = photos["ann/0.png"]
    assert "photos of LFW" in facelet.fails(
        "export", f"checkpoint={trained_run}", f"data={write_files(tmp_path / 'set', photos)}"
    )


def test_fine_tuning_brings_coarse_weights_closer(trained_run):
    (faces, _), coarse = load_data(compose(*QUICK).data), WeightLimits(15, 16)
    quantized = quantize(
        fold(trace(load_trained(trained_run).backbone, 56)), faces.take(faces.sample(64)), {"coarse": coarse}
    )
    graph, pixels = quantized.graph, as_tensor(drawn(16), 56)

    def error(integers):
        return (graph.run(pixels, lambda op, *x: op.dequantized(integers)(*x)) - graph.run(pixels)).norm()

    tuned = finetune(quantized, {"coarse": coarse}, faces, 120).formats["coarse"]
    assert error(tuned) < 0.95 * error(quantized.formats["coarse"])
    assert max(conv.weight.abs().max() for conv in tuned.convs.values()) <= 15
    assert largest_pair_product(onnx.load_from_string(write_onnx(graph, tuned, ""))) <= 255 * 16


def test_your_own_backbone_trains_and_exports(facelet, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    facelet("train", *QUICK[4:], "backbone.name=test_fold:Own", "steps=20", "name=own", "out=run")
    assert "backbone=test_fold:Own" in facelet.fails("export", "checkpoint=run")
    facelet("export", "checkpoint=run", "backbone=test_fold:Own", "crops=64")
    assert Embedder("exports/own/own.int8.tflite").embed(drawn(1)).shape == (1, 128)
