import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from facelet.data.datasets import open_faces
from facelet.models.weights import load_trained
from facelet.runtime import FaceletError
from facelet.training.compose import compose
from facelet.training.contrast import MARGIN, SAME_PERSON, SCALE, Centres, Contrast
from facelet.training.run import train
from facelet.training.teacher import Projection
from helpers import QUICK, flat_files, people_files, write_files
from training.stops import At, assert_same_run, metrics, stop


def test_centres_are_each_persons_mean_and_the_unlabelled_photos(tmp_path):
    faces = open_faces(
        [str(write_files(tmp_path / "a", people_files())), str(write_files(tmp_path / "b", flat_files(4)))]
    )
    cached = np.random.default_rng(0).normal(size=(len(faces), 2, 5)).astype(np.float16)
    np.save("cache.npy", cached)
    centres = Centres.of(faces, tmp_path / "cache.npy")
    means = [cached[faces.labels == person].astype(float).mean((0, 1)) for person in range(3)]
    assert centres.people.numpy() == pytest.approx(np.array(means), abs=1e-6)
    assert centres.strangers.numpy() == pytest.approx(cached[6:].astype(float).mean(1), abs=1e-6)


def test_the_loss_is_that_of_a_naive_loop():
    torch.manual_seed(0)
    contrast = Contrast(Centres(torch.randn(7, 8), torch.randn(9, 8)), Projection(torch.randn(50, 8), 6))
    unit, target = F.normalize(torch.randn(2, 5, 6), dim=2)
    labels = torch.tensor([3, -1, 0, -1, 6])
    losses = []
    for row, label in enumerate(labels):
        own = contrast.centres[label] if label >= 0 else target[row]
        right = math.exp(SCALE * (unit[row] @ own - MARGIN))
        rivals = [math.exp(SCALE * (unit[row] @ each)) for each in contrast.centres if own @ each <= SAME_PERSON]
        assert len(rivals) < 16 or label < 0
        losses.append(-math.log(right / (right + sum(rivals))))
    assert float(contrast(unit, labels, target)) == pytest.approx(np.mean(losses), rel=1e-5)


def test_it_trains_beside_an_online_teacher_and_resumes(trained_run):
    recipe = [*QUICK, f"teacher.path={trained_run}", "head=none", "teacher.contrast=0.1", "augment.mix=0.5"]
    recipe += ["steps=20", "trainer.log_steps=5", "trainer.save_minutes=0"]
    whole = train(compose(*recipe, "out=whole"))
    assert float(metrics(whole)[-1]["contrast"]) < 0.8 * float(metrics(whole)[0]["contrast"])
    assert load_trained(whole).training["teacher"]["contrast"] == 0.1
    with pytest.raises(FaceletError, match="stopped"):
        train(compose(*recipe, "out=broken"), callbacks=[At(7, stop)])
    assert_same_run(whole, train(compose(*recipe, "out=broken")))


def test_it_needs_a_teacher(facelet):
    assert "needs a teacher" in facelet.fails("train", *QUICK, "teacher.contrast=0.1")
