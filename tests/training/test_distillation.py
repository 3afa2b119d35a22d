from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

from facelet.models.inference import embedding_function
from facelet.models.weights import load_trained
from facelet.runtime import Embedder, FaceletError
from facelet.training.compose import compose
from facelet.training.replay import GAP, Lesson, Replay
from facelet.training.run import train
from facelet.training.teacher import Teacher
from helpers import QUICK, TINY, drawn, flat_files, people_files, write_files
from training.stops import At, assert_same_run, metrics, stop


def agreement(first, second):
    a, b = (embedding_function(load_trained(run).backbone, 56)(drawn(30)) for run in (first, second))
    return (a * b).sum(1).mean()


def test_a_flat_folder_trains_a_student_that_exports(trained_run, tmp_path, facelet):
    photos = write_files(tmp_path / "photos", flat_files(60))
    recipe = [f"data.path={photos}", f"teacher.path={trained_run}", "head=none", "steps=40", "batch=16"]
    facelet("train", *TINY, *recipe, "trainer.log_steps=10", "name=student", "out=run")
    assert float(metrics("run")[-1]["teacher_cosine"]) > 0.6 > float(metrics("run")[0]["teacher_cosine"])
    data = load_trained("run").training["data"]
    assert (data["images"], data["unlabelled"], data["people"]) == (60, 60, 0)
    facelet("export", "checkpoint=run", "out=out")
    assert Embedder("out/student.int8.onnx").metadata.source["calibration"]["crops"] == 60


@pytest.mark.parametrize(
    ("with_people", "with_teacher", "advice"),
    [(False, False, "teacher=edgeface_xs head=none"), (True, False, "teacher=edgeface_xs"), (False, True, "head=none")],
)
def test_a_head_with_no_labels_is_refused_before_alignment(
    trained_run, tmp_path, monkeypatch, facelet, with_people, with_teacher, advice
):
    monkeypatch.setenv("FACELET_CACHE", str(tmp_path / "cache"))
    write_files(tmp_path / "flat", flat_files(3))
    write_files(tmp_path / "people", people_files())
    paths, teacher = "[people,flat]" if with_people else "flat", [f"teacher.path={trained_run}"] * with_teacher
    said = facelet.fails("train", *TINY, f"data.path={paths}", *teacher)
    assert "learns from person labels" in said and advice in said
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("head", ["arcface", "triplet"])
def test_a_head_learns_its_people_among_unlabelled_photos(trained_run, tmp_path, head):
    write_files(tmp_path / "flat", flat_files(40))
    write_files(tmp_path / "people", people_files(pictures=8))
    recipe = ["data.path=[{path:people,weight:2},flat]", f"teacher.path={trained_run}", f"head={head}"]
    last = metrics(train(compose(*TINY, *recipe, "steps=100", "batch=16", "trainer.log_steps=10", "out=run")))[-1]
    assert float(last["teacher_cosine"]) > 0.6
    assert float(last["accuracy"]) > 0.8 if head == "arcface" else float(last["active"]) < 0.3


def test_a_replay_gives_each_face_once_for_each_view():
    replay = Replay(3)
    for step in range(40):
        replay.push(Lesson(torch.full((2, 3, 4, 4), step + 0.2), torch.full((2,), step), torch.full((2, 5), -step)))
        if step >= 2 * GAP:
            pixels, labels, teacher = replay.batch()
            assert labels.tolist() == np.repeat([step, step - GAP, step - 2 * GAP], 2).tolist()
            assert torch.equal(pixels[:, 0, 0, 0], labels.float()) and torch.equal(teacher[:, 0], -labels)


def test_views_share_the_teachers_pass_and_resume_exactly(trained_run, monkeypatch):
    recipe = [*QUICK, f"teacher.path={trained_run}", "augment.mix=0.5", "batch=64", "steps=12"]
    recipe += ["trainer.log_steps=2", "trainer.save_minutes=0"]
    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*recipe, "out=broken"), callbacks=[At(5, stop)])
    train(compose(*recipe, "out=broken"))
    taught, forward = [], Teacher.forward
    monkeypatch.setattr(Teacher, "forward", lambda self, pixels: taught.append(len(pixels)) or forward(self, pixels))
    training = load_trained(train(compose(*recipe, "out=whole"))).training
    assert (training["teacher"]["views"], training["images_seen"], taught[-12:]) == (4, 12 * 64, [16] * 12)
    assert_same_run("whole", "broken")


def test_a_student_can_join_another_models_embedding_space(trained_run):
    recipe = [*QUICK, f"teacher.path={trained_run}", "head=none", "steps=60"]
    train(compose(*recipe, "out=free"))
    train(compose(*recipe, f"compatible_with={trained_run}", "out=joined"))
    assert agreement("joined", trained_run) > 0.6 > 0.3 > agreement("free", trained_run)
    with pytest.raises(FaceletError, match="gives 32 values, and this model 16"):
        train(compose(*recipe, f"compatible_with={trained_run}", "backbone.embedding=16"))


def test_a_run_begun_before_the_newer_keys_keeps_its_folder():
    assert compose("experiment=demo").folder == Path("runs/demo-f25935")
    assert compose("experiment=demo", "teacher.views=1").folder != Path("runs/demo-f25935")


def test_turned_draws_its_share_from_the_most_turned_heads(tmp_path, monkeypatch):
    """The first of twenty people is in profile."""
    monkeypatch.setattr(
        "facelet.training.run.angles", lambda faces: np.c_[60.0 * (faces.labels == 0), faces.labels * 0]
    )
    seen = []

    class Labels(Callback):
        def on_train_batch_start(self, trainer, training, batch, *_):
            seen.extend(training.batches.complete(batch)["labels"].tolist())

    train(compose(*QUICK, "data.held_out=0", "turned=0.5", "steps=20", "out=run"), callbacks=[Labels()])
    assert seen.count(0) / len(seen) == pytest.approx(0.5 + 0.5 / 20, abs=0.06)
