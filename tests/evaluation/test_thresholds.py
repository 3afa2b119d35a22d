"""Thresholds from few people, judged on many more of their kind."""

import numpy as np
import pytest

from facelet.evaluation.metrics import FARS, all_pairs
from facelet.evaluation.thresholds import fit_thresholds, shifted_thresholds
from facelet.runtime.embedder import unit


def people(seed, count, each=6, shared=0.0):
    random, labels = np.random.default_rng(seed), np.arange(count).repeat(each)
    faces = unit(random.normal(size=(count, 96))[labels] + 0.8 * random.normal(size=(len(labels), 96)))
    return all_pairs(unit((1 - shared) ** 0.5 * faces + shared**0.5 * np.eye(96)[0]), labels)


def times_the_rate(everyone, threshold):
    return everyone.accepted(threshold.cosine) / everyone.impostors / threshold.far


@pytest.fixture(scope="module")
def everyone():
    return people(1000, 500)


def test_many_people_give_the_rate_itself(everyone):
    fitted = fit_thresholds(people(0, 400))
    assert [each.far for each in fitted] == list(FARS)
    assert [times_the_rate(everyone, each) for each in fitted[:3]] == pytest.approx([1, 1, 1], abs=0.25)


@pytest.mark.parametrize("count", [5, 12, 25])
def test_few_people_err_on_the_safe_side_and_still_match(everyone, count):
    fitted = [fit_thresholds(people(seed, count))[1] for seed in range(20)]
    assert sum(times_the_rate(everyone, each) > 2 for each in fitted) <= 1
    assert np.median([(everyone.genuine >= each.cosine).mean() for each in fitted]) > 0.95


def test_too_few_pairs_give_no_thresholds():
    assert fit_thresholds(people(0, 3, each=4)) == ()


@pytest.mark.parametrize("shared", [0, 0.15])
def test_a_few_people_move_their_parents_thresholds(everyone, shared):
    prior, theirs = fit_thresholds(everyone), people(1001, 500, shared=shared)
    moved = [shifted_thresholds(prior, people(seed, 12, shared=shared))[2] for seed in range(20)]
    assert sum(times_the_rate(theirs, each) > 2 for each in moved) <= 1
    errors = np.array([each.cosine for each in moved]) - theirs.threshold(1e-4).cosine
    assert abs(np.median(errors)) < 0.02 + shared  # it expects the tail to widen, and here the tail narrows


def test_with_nobody_held_out_only_the_drift_moves_them(everyone):
    prior = fit_thresholds(everyone)
    assert [each.cosine for each in shifted_thresholds(prior, None)] == [each.cosine for each in prior]
    assert shifted_thresholds(prior, None, 0.05)[0].cosine == pytest.approx(prior[0].cosine + 0.05)
