import json
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power, orthogonal_procrustes

from facelet.data.datasets import Listing, drawn_faces
from facelet.evaluation.held_out import Verified
from facelet.evaluation.metrics import OperatingPoint
from facelet.evaluation.results import labelled, read_results
from facelet.export.gate import Budget, int8_fault
from facelet.models.inference import raw_embeddings
from facelet.models.weights import load_trained
from facelet.publish import zoo
from facelet.publish.__main__ import train
from facelet.publish.budget import FACELETNETS, GROWS_FROM, NEEDS_GPU, REFERENCES, SHARES, plan
from facelet.publish.entry import MAX_INT8_LOSS, entry_fault
from facelet.publish.last_layer import POWER, STRETCH, align, whiten
from facelet.publish.results import adopt
from facelet.runtime import Embedder, FaceletError
from facelet.runtime.embedder import unit
from facelet.training import run
from facelet.training.compose import compose
from helpers import QUICK, ROOT, ZOO, write_files

SMALL = ["data=synthetic", "data.synthetic=10", "turned=0", "batch=8", "steps=2", "trainer.checks=1"]


def test_a_budget_is_shared_flagship_first():
    runs = plan(["mobilenetv2_56", "facelet_xs", "facelet_s"], 100, Path("out"), None, [])
    assert [(lead.name, [each.name for each in others], lead.minutes, lead.steps) for lead, others in runs] == [
        ("facelet_s", ["facelet_xs"], 90, None),
        ("mobilenetv2_56", [], 10, None),
    ]
    assert sum(each.lead.minutes for each in plan([], 7, Path("out"), None, [])) == pytest.approx(7)
    assert set(SHARES) == {NEEDS_GPU, *(folder.name for folder in ZOO)}
    with pytest.raises(FaceletError, match="facelet_l is not in the zoo"):
        plan(["facelet_l"], 1, Path("out"), None, [])


def test_the_references_share_one_run_and_a_cpu_leaves_out_the_largest():
    runs = plan([], 7, Path("out"), None, ["trainer.accelerator=cpu"])
    assert [tuple(each.name for each in (lead, *others)) for lead, others in runs] == [FACELETNETS[1:], REFERENCES]


def test_training_goes_on_from_a_candidate_in_the_space_of_the_shipped_weights(tmp_path):
    write_files(tmp_path, {"candidates/facelet_s/weights.safetensors": b""})
    ((lead, others),) = plan(FACELETNETS[:3], 1, Path("out"), (ROOT / "zoo", Path("candidates")), [])
    assert [(each.init, each.compatible_with) for each in (lead, *others)] == [
        (None, None),
        ("candidates/facelet_s", str(ROOT / "zoo/facelet_s")),
        (str(ROOT / "zoo/facelet_xs"), str(ROOT / "zoo/facelet_xs")),
    ]
    assert lead.grow == "candidates/facelet_s"


def test_zoo_models_train_on_from_their_weights_and_resume(trained_run, capsys):
    Path("zoo").symlink_to(ROOT / "zoo")
    words = ["mobilenetv2_56", "facelet_xs", "facelet_m", *SMALL, f"teacher.path={trained_run}", "teacher.timm=null"]
    train(10, words)
    for name in words[:3]:
        result = load_trained(f"runs/zoo/{name}")
        assert (result.name, result.training["images_seen"]) == (name, 16)
        assert result.training["init"] == load_trained(f"zoo/{GROWS_FROM.get(name, name)}").training
    capsys.readouterr()
    train(10, words)
    assert capsys.readouterr().err.count("is finished") == 2


@pytest.mark.parametrize(
    ("new", "said"), [((0.79, 0.5, 0.7), None), ((0.77, 0.6, 0.9), "held_out falls"), ((0.8, 0.5, 0.3), "no better")]
)
def test_entry_needs_a_better_mean_and_no_large_loss(new, said):
    def figures(tars):
        names = ("held_out", "16px", "profiles")
        return {name: Verified(0, [OperatingPoint(1e-3, 0, tar)], None) for name, tar in zip(names, tars, strict=True)}

    fault = entry_fault(figures(new), figures((0.8, 0.5, 0.3)))
    assert fault is None if said is None else said in fault


def test_only_better_weights_replace_a_candidate_or_a_zoo_model(trained_run):
    data = Listing(compose(*QUICK, "data.synthetic=60").data).load()
    poor = run.train(compose(*QUICK, "steps=1", "name=tiny", "out=poor"))
    zoo_folder, candidates = Path("zoo"), Path("candidates")
    zoo.keep(poor, zoo_folder, candidates, data)
    zoo.keep(trained_run, zoo_folder, candidates, data)
    zoo.add(candidates / "tiny", zoo_folder, data)
    with pytest.raises(FaceletError, match="no better"):
        zoo.keep(poor, zoo_folder, candidates, data)
    with pytest.raises(FaceletError, match="no better"):
        zoo.add(poor, zoo_folder, data)
    assert Embedder("zoo/tiny/tiny.int8.onnx").space == load_trained(trained_run).fingerprint
    assert load_trained("candidates/tiny").fingerprint == load_trained(trained_run).fingerprint


def test_a_refusal_by_the_gate_names_no_deleted_report(trained_run, monkeypatch):
    monkeypatch.setattr(zoo, "Budget", lambda: Budget(cosine=1))
    monkeypatch.setattr(zoo, "_CROPS", 16)
    data = Listing(compose(*QUICK, "data.synthetic=60").data).load()
    with pytest.raises(FaceletError, match=r"is not added: .* under min_cosine.* Most damage") as refusal:
        zoo.add(trained_run, Path("zoo"), data)
    assert "export.failed.json" not in str(refusal.value)
    assert not Path("zoo").exists()


def test_no_shipped_file_may_lose_over_half_a_point_to_int8():
    def fault(loss):
        found = {"mean_cosine": 1, "tar": {"far": 1e-4, "loss": loss, "loss_low": -0.1}}
        return int8_fault(found, Budget(measured_tar=MAX_INT8_LOSS))

    assert fault(0.5) is None
    assert "falls by 0.51 points" in fault(0.51)


def test_weights_that_lock_a_gallery_out_are_refused():
    shipped = [Embedder("facelet_xs")]
    zoo.require_galleries(Embedder(ROOT / "zoo/facelet_xs/facelet_xs.int8.tflite"), shipped)
    with pytest.raises(FaceletError, match="would no longer open"):
        zoo.require_galleries(Embedder("facelet_s"), shipped)
    with pytest.raises(FaceletError, match="no longer open: their TAR would fall"):
        zoo.require_galleries(Embedder("facelet_s"), shipped, [{"name": "x", "reason": "their TAR would fall"}])


def test_new_results_keep_the_times_of_other_kinds_of_cpu_for_the_same_file():
    def write(folder, name, sha256, feature, milliseconds):
        stored = json.loads((ROOT / f"eval/results/{name}.int8.onnx.json").read_text())
        timing = {"median_ms": milliseconds, "features": [feature], "place": "CPU, 1 thread", "engine": "ORT 1"}
        stored |= {"model": stored["model"] | {"sha256": sha256}, "latency": {"CPU, 1 thread": timing}}
        write_files(Path(folder), {f"{name}.int8.onnx.json": json.dumps(stored)})

    for name, sha256, feature in [
        ("facelet_s", "a", "avx512_vnni"),
        ("facelet_xs", "b", "avx512_vnni"),
        ("mobilenetv2_56", "c", "avx2"),
        ("mobilenetv2_112", "d", "avx2"),
    ]:
        write("published", name, sha256, feature, 1)
    for name, sha256 in {"facelet_s": "a", "facelet_xs": "retrained", "mobilenetv2_56": "c"}.items():
        write("new", name, sha256, "avx2", 2)
    adopt(Path("new"), Path("published"))
    results = labelled(read_results(Path("published")))
    assert {each.model.name: {key: time.median_ms for key, time in each.latency.items()} for each in results} == {
        "facelet_s": {"CPU, 1 thread, AVX2": 2, "CPU, 1 thread, VNNI": 1},
        "facelet_xs": {"CPU, 1 thread, AVX2": 2},
        "mobilenetv2_56": {"CPU, 1 thread, AVX2": 2},
    }


def test_whitening_in_the_last_layer_is_that_of_the_embeddings(trained_run):
    trained = load_trained(trained_run)
    faces = drawn_faces(range(20))
    crops = faces.take(np.arange(len(faces)))
    before = raw_embeddings(trained.backbone, trained.shape, crops).astype(float)
    covariance = np.cov((before / np.linalg.norm(before, axis=1, keepdims=True)).T)
    floored = covariance / covariance.diagonal().mean() + 0.02 * np.eye(len(covariance))
    expected = (before - before.mean(0)) @ fractional_matrix_power(floored, -POWER).real
    whiten(trained, faces)
    assert raw_embeddings(trained.backbone, trained.shape, crops) == pytest.approx(expected, abs=2e-3)


def test_alignment_in_the_last_layer_is_that_of_the_embeddings():
    trained, earlier = (load_trained(ROOT / "zoo" / name) for name in ("facelet_xs", "facelet_s"))
    faces = drawn_faces(range(100))
    crops = faces.take(np.arange(len(faces)))
    before, wanted = (raw_embeddings(each.backbone, each.shape, crops).astype(float) for each in (trained, earlier))
    centred = before - before.mean(0)
    rotation, _ = orthogonal_procrustes(unit(centred), unit(wanted))
    least_squares, *_ = np.linalg.lstsq(unit(centred), unit(wanted))
    expected = centred @ ((1 - STRETCH) * rotation + STRETCH * least_squares)
    align(trained, earlier, faces)
    found = raw_embeddings(trained.backbone, trained.shape, crops)
    assert (unit(found) * unit(expected)).sum(1).min() > 0.999
