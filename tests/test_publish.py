from pathlib import Path

import pytest

from facelet.models.weights import load_trained
from facelet.publish.__main__ import train
from facelet.publish.budget import SHARES, plan
from facelet.runtime import FaceletError
from helpers import ROOT, ZOO


def test_a_budget_is_shared_flagship_first():
    runs = plan(["mobilenetv2_56", "facelet_xs", "facelet_s"], 100, Path("out"), None, [])
    assert [(run.name, run.minutes, run.steps) for run in runs] == [
        ("facelet_s", 60, None),
        ("facelet_xs", 30, None),
        ("mobilenetv2_56", 10, None),
    ]
    assert sum(run.minutes for run in plan([], 7, Path("out"), None, [])) == pytest.approx(7)
    assert set(SHARES) == {folder.name for folder in ZOO}
    with pytest.raises(FaceletError, match="facelet_m is not in the zoo"):
        plan(["facelet_m"], 1, Path("out"), None, [])


def test_zoo_models_train_on_from_their_weights_and_resume(trained_run, capsys):
    Path("zoo").symlink_to(ROOT / "zoo")
    small = ["data=synthetic", "data.synthetic=10", "turned=0", "batch=8", "steps=2", "trainer.checks=1"]
    words = ["mobilenetv2_56", "facelet_xs", *small, f"teacher.path={trained_run}", "teacher.timm=null"]
    train(10, words)
    for name in words[:2]:
        result = load_trained(f"runs/zoo/{name}")
        assert (result.name, result.training["images_seen"]) == (name, 16)
        assert result.training["init"] == load_trained(f"zoo/{name}").training
    capsys.readouterr()
    train(10, words)
    assert capsys.readouterr().err.count("is finished") == 2
