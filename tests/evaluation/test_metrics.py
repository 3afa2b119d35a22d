import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

from facelet.evaluation.metrics import Scores, all_pairs, interval, tenfold_correct
from facelet.runtime.embedder import unit

SEEDS = st.integers(0, 10**6)


def people(seed, count=40, each=4, noise=1.0):
    random, labels = np.random.default_rng(seed), np.arange(count).repeat(each)
    return unit(random.normal(size=(count, 16))[labels] + noise * random.normal(size=(len(labels), 16))), labels


def test_each_probe_meets_every_enrolled_photo_but_itself():
    vectors, labels = people(0, count=5)
    enrolled = np.arange(0, 20, 2)
    probes = np.arange(0, 20, 3)
    cosines = vectors[enrolled] @ vectors[probes].T
    scores = Scores.of_probes(cosines, labels, enrolled, probes)

    pairs = [(cosines[i, j], a, b) for i, a in enumerate(enrolled) for j, b in enumerate(probes) if a != b]
    genuine = [(cosine, labels[a]) for cosine, a, b in pairs if labels[a] == labels[b]]
    impostors = [(cosine, labels[a], labels[b]) for cosine, a, b in pairs if labels[a] != labels[b]]
    assert list(zip(scores.genuine, scores.genuine_people, strict=True)) == genuine
    assert sorted(zip(scores.highest, *scores.highest_people.T, strict=True)) == sorted(impostors)


@given(SEEDS, st.sampled_from([1, 2, 6]))
def test_accuracy_is_insightfaces_procedure(seed, digits):
    same, folds = np.arange(60) % 2 == 0, np.arange(60) // 6
    scores = (0.4 * same + np.random.default_rng(seed).normal(0, 0.2, 60)).clip(-1, 1).round(digits).astype(np.float32)
    judged = [(2 - 2 * scores.astype(float) < threshold) == same for threshold in np.arange(0, 4, 0.01)]
    expected = [max(judged, key=lambda right: right[folds != fold].sum())[folds == fold] for fold in range(10)]
    assert (tenfold_correct(scores, same, folds) == np.concatenate(expected)).all()


@given(SEEDS, st.sampled_from([1, 2, 6]))
def test_tar_at_far_is_scikit_learns_even_with_ties(seed, digits):
    same = np.arange(4000) < 500
    scores = (0.4 * same + np.random.default_rng(seed).normal(0, 0.15, 4000)).round(digits).astype(np.float32)
    ours, (far, tar, _) = (
        Scores.of_pairs(scores, same, np.arange(8000).reshape(-1, 2)),
        roc_curve(same, scores, drop_intermediate=False),
    )
    for rate in (1e-2, 1e-3):
        found = ours.threshold(rate)
        assert found.tar == pytest.approx(tar[far <= rate].max()) and (scores[~same] >= found.cosine).mean() <= rate
    assert ours.threshold(1e-4) is None  # too few impostors
    assert ours.equal_error() == pytest.approx(np.interp(0, far + tar - 1, far), abs=2e-3)


@given(SEEDS, st.sampled_from([7, 50, 10**6]))
def test_tiles_give_what_the_whole_matrix_does(seed, tile):
    """Small tiles make poor samples, so some of these need the second pass."""
    embeddings, labels = people(seed)
    labels = np.random.default_rng(seed).permutation(labels) if seed % 2 else labels
    first, second = np.triu_indices(len(labels), 1)
    whole = Scores.of_pairs(
        (embeddings @ embeddings.T)[first, second],
        labels[first] == labels[second],
        np.c_[labels[first], labels[second]],
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("facelet.evaluation.metrics._TILE", tile)
        ours = all_pairs(embeddings, labels)
    assert ours.impostors == whole.impostors
    assert len(ours.highest) == int(0.015 * whole.impostors) + 1000
    assert np.abs(ours.histogram.cumsum() - whole.histogram.cumsum()).max() <= 2
    np.testing.assert_allclose(*(np.sort(each.genuine + 4 * each.genuine_people) for each in (ours, whole)), atol=1e-5)
    np.testing.assert_allclose(ours.highest, whole.highest[: len(ours.highest)], atol=1e-6)


def test_thinning_the_false_accepts_keeps_the_interval(monkeypatch):
    scores = all_pairs(*people(0, count=400))
    exact = interval(scores.resampled(1e-2)[1])
    monkeypatch.setattr("facelet.evaluation.metrics._RESAMPLED_PAIRS", 4000)
    assert interval(scores.resampled(1e-2)[1]) == pytest.approx(exact, abs=0.15 * (exact[1] - exact[0]))


def test_the_interval_is_about_as_wide_as_fresh_people_vary():
    sets = [all_pairs(*people(seed, count=80)) for seed in range(40)]
    low, high = np.mean([interval(scores.resampled(1e-2)[1]) for scores in sets[:5]], axis=0)
    assert 0.7 < (high - low) / (3.92 * np.std([scores.threshold(1e-2).tar for scores in sets])) < 1.5


@pytest.mark.parametrize("noise", [1.0, None])
def test_memory_does_not_grow_with_the_square(noise):
    """One matrix of all scores would take 576 MB."""
    embeddings, labels = people(0, count=3000)
    tracemalloc.start()
    scores = all_pairs(embeddings if noise else unit(np.ones_like(embeddings)), labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.impostors == 12000 * 11996 // 2 and peak < 200e6
