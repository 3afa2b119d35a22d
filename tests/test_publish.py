from pathlib import Path

import pytest

from facelet.data.datasets import Listing
from facelet.evaluation.held_out import Verified
from facelet.evaluation.metrics import OperatingPoint
from facelet.models.weights import load_trained
from facelet.publish import zoo
from facelet.publish.__main__ import train
from facelet.publish.budget import SHARES, TOGETHER, plan
from facelet.publish.entry import entry_fault
from facelet.runtime import Embedder, FaceletError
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
    assert set(SHARES) == {folder.name for folder in (*ZOO, *ROOT.glob("candidates/*/"))}
    with pytest.raises(FaceletError, match="facelet_m is not in the zoo"):
        plan(["facelet_m"], 1, Path("out"), None, [])


def test_training_goes_on_from_a_candidate_in_the_space_of_the_shipped_weights(tmp_path):
    write_files(tmp_path, {"candidates/facelet_s/weights.safetensors": b""})
    ((lead, others),) = plan(TOGETHER, 1, Path("out"), (ROOT / "zoo", Path("candidates")), [])
    assert [(each.init, each.compatible_with) for each in (lead, *others)] == [
        ("candidates/facelet_s", str(ROOT / "zoo/facelet_s")),
        (str(ROOT / "zoo/facelet_xs"), str(ROOT / "zoo/facelet_xs")),
        (None, None),
    ]


def test_zoo_models_train_on_from_their_weights_and_resume(trained_run, capsys):
    Path("zoo").symlink_to(ROOT / "zoo")
    words = ["mobilenetv2_56", "facelet_xs", "facelet_xxs", *SMALL, f"teacher.path={trained_run}", "teacher.timm=null"]
    train(10, words)
    for name in words[:3]:
        result = load_trained(f"runs/zoo/{name}")
        assert (result.name, result.training["images_seen"]) == (name, 16)
        assert name == "facelet_xxs" or result.training["init"] == load_trained(f"zoo/{name}").training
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
