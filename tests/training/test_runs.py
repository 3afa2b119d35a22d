import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.nn import functional as F

from facelet.models.inference import raw_embeddings
from facelet.models.weights import load_trained
from facelet.runtime.embedder import unit
from facelet.training.clock import Clock
from facelet.training.compose import compose
from facelet.training.optim import Muon, OptimConfig, build_optimizers
from facelet.training.run import train
from facelet.training.teacher import Projection
from helpers import QUICK, ROOT, TINY, drawn, people_files, write_files
from training.stops import metrics

HEADS = ["arcface", "cosface", "adaface", "softmax", "triplet"]


@pytest.mark.parametrize(
    ("backbone", "size"), list(itertools.product(["mobilefacenet", "mobilenetv2", "faceletnet"], [56, 112]))
)
def test_every_combination_trains(backbone, size):
    small = [
        *QUICK[5:],
        f"backbone={backbone}",
        "backbone.width=0.25",
        "backbone.depth=0.25",
        f"size={size}",
        "batch=8",
    ]
    lead, *others = (compose(*small, f"head={head}", f"name={head}", "steps=2") for head in HEADS)
    lead.out = "run"
    rows = metrics(train(lead, others))
    assert [row["model"] for row in rows] == HEADS
    assert all(np.isfinite(float(row["loss"])) and float(row["skipped"]) == 0 for row in rows)
    assert len({load_trained(path).fingerprint for path in Path("run").rglob("weights.safetensors")}) == 5


@pytest.mark.parametrize("seed", range(3))
def test_the_default_recipe_converges_from_scratch(seed):
    small = ["backbone.width=0.25", "backbone.depth=0.25", "size=56", *QUICK[5:]]
    rows = metrics(train(compose(*small, "steps=150", "trainer.log_steps=15", f"seed={seed}", "out=run")))
    assert float(rows[-1]["accuracy"]) > 0.6


def test_a_run_leaves_one_folder(trained_run):
    files = {path.name for path in trained_run.iterdir() if not path.name.startswith(".")}
    assert files == {
        "config.yaml",
        "held_out.json",
        "last.ckpt",
        "weights.safetensors",
        "best.safetensors",
        "metrics.csv",
        "tensorboard",
    }
    assert yaml.safe_load((trained_run / "config.yaml").read_text())["backbone"]["width"] == 0.25
    assert torch.load(trained_run / "last.ckpt", weights_only=True)["clock"]["step"] == 60
    assert float(metrics(trained_run)[-1]["held_out_eer"]) < 0.35


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("optim.learning_rate=1", "optim.learning_rate is not a setting; choose from name, lr"),
        ("epoch=3", "epoch is not a setting"),
        ("head=arcfase", "head=arcfase does not exist; choose from adaface, arcface"),
        ("batch=many", "batch: Value 'many'"),
        ("size=16", "from 32 to 112"),
        ("backbone.activation=gelu", "backbone.activation=gelu is not one of"),
        ("head=none", "needs a teacher"),
        ("augment.mix=0.5", "teacher.mode=online"),
        ("data.path=nowhere", "nowhere does not exist"),
        ("together=[nobody]", "experiment=nobody does not exist"),
    ],
)
def test_a_mistake_fails_at_once_and_names_itself(facelet, argument, said):
    assert said in facelet.fails("train", *QUICK, argument)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("experiment", sorted(path.stem for path in ROOT.glob("configs/experiment/*.yaml")))
def test_every_experiment_composes(experiment):
    assert compose(f"experiment={experiment}").name in (experiment, None)


def test_paths_need_no_quoting(facelet, tmp_path):
    photos = write_files(tmp_path / "été (2), new", people_files())
    facelet("train", *TINY, f"data.path={photos}", "steps=1", "batch=4", "out=où (1)")
    assert load_trained("où (1)").training["data"]["people"] == 3


@pytest.mark.parametrize(
    ("mode", "file"), [("cached", "run"), ("online", "run"), ("cached", "onnx"), ("online", "onnx")]
)
def test_a_student_of_another_size_learns_from_a_teacher(trained_run, exported, mode, file):
    teacher = [f"teacher.path={trained_run if file == 'run' else exported / 'tiny.float.onnx'}", f"teacher.mode={mode}"]
    mixing = ["augment.mix=0.5", "augment.reshape=0.3", "size=112"] * (mode == "online")
    config = compose(
        *QUICK,
        *teacher,
        *mixing,
        "head=none" if file == "run" else "head=cosface",
        "backbone.embedding=16",
        "steps=40",
        "trainer.log_steps=10",
        "out=run",
    )
    rows = metrics(train(config))
    assert float(rows[-1]["teacher_cosine"]) > 0.4 > float(rows[0]["teacher_cosine"])


def test_projection_keeps_angles_and_meets_a_trained_student():
    torch.manual_seed(0)
    basis = torch.linalg.qr(torch.randn(20, 8)).Q
    student = torch.randn(500, 8)
    student -= student.mean(0)
    teacher = student @ basis.T + 3
    for embedding in (8, 30):
        targets = Projection(teacher, embedding)(teacher)
        torch.testing.assert_close(
            targets @ targets.T, F.normalize(student) @ F.normalize(student).T, atol=1e-4, rtol=0
        )
    assert F.cosine_similarity(Projection(teacher, 8, student)(teacher), student).min() > 0.999


def test_fine_tuning_takes_the_backbone_and_makes_a_new_head(trained_run, tmp_path):
    photos = write_files(tmp_path / "photos", people_files(pictures=6))
    train(compose(f"init={trained_run}", f"data.path={photos}", "steps=4", "batch=8", "trainer.checks=1", "out=run"))
    before, after = load_trained(trained_run), load_trained("run")
    assert (after.config, after.shape.size) == (before.config, 56) and after.training["synthetic"]
    old, new = (unit(raw_embeddings(model.backbone, 56, drawn(8))) for model in (before, after))
    assert 0.7 < (old * new).sum(1).mean() < 0.99999
    assert float(metrics("run")[-1]["accuracy"]) > 0.6  # chance is a third


def test_fine_tuning_on_a_few_people_does_not_forget_the_others(trained_run, tmp_path):
    photos = write_files(tmp_path / "photos", people_files(pictures=6))
    recipe = [f"init={trained_run}", f"data.path={photos}", "steps=40", "batch=8", "trainer.checks=1"]
    runs = [trained_run, train(compose(*recipe, "out=default")), train(compose(*recipe, "optim.anchor=0", "out=free"))]
    start, default, free = (unit(raw_embeddings(load_trained(run).backbone, 56, drawn(20)[3:])) for run in runs)
    assert (start * default).sum(1).mean() > 0.97 > (start * free).sum(1).mean()


def test_a_backbone_that_init_would_replace_is_refused(trained_run, facelet):
    assert "brings its own backbone" in facelet.fails("train", *QUICK, f"init={trained_run}", "backbone.width=2")


def test_a_time_budget_ends_on_time_across_a_slow_start_and_a_resume():
    now = [0.0]
    clock = Clock(None, 100, lambda: now[0])
    for now[0] in range(20, 61):
        clock.tick()
    assert clock.progress == pytest.approx(0.5)
    now[0] = 1000
    resumed = Clock(None, 100, lambda: now[0])
    resumed.restore(clock.snapshot() | {"spent": 60})
    for now[0] in range(1010, 1040):
        resumed.tick()
        assert 0.5 <= round(resumed.progress, 9) < 1
    now[0] = 1040
    resumed.tick()
    assert resumed.done


def test_a_timed_run_finishes_its_schedule():
    assert load_trained(train(compose(*QUICK, "minutes=0.03", "out=run"))).training["finished"]


def test_norms_and_biases_have_no_weight_decay():
    network = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.PReLU(8))
    for name in ("muon", "adamw", "sgd"):
        groups = [
            group
            for optimizer in build_optimizers(OptimConfig(name), network, None)
            for group in optimizer.param_groups
        ]
        decays = sorted((p.ndim, group["weight_decay"]) for group in groups for p in group["params"])
        assert decays == [(1, 0)] * 4 + [(4, 0.05)]


def test_muon_matches_pytorchs():
    torch.manual_seed(0)
    start, gradients = torch.randn(24, 10), torch.randn(3, 24, 10)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimizer = Muon([ours], 0.1)
    optimizer.found_inf, optimizer.param_groups[0]["lr"] = torch.zeros(()), 0.1
    peer = torch.optim.Muon([theirs], 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        optimizer.step()
        peer.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()  # theirs works in bfloat16
