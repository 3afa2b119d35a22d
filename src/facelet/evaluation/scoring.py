"""Verification: are these two faces one person?"""

from collections.abc import Callable
from typing import Any

import numpy as np

from facelet.data.pack import Indices
from facelet.evaluation.metrics import FARS, Scores, all_pairs, interval, resampled_people, tenfold_correct
from facelet.evaluation.suites import POSES, Pairs
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.embedder import unit
from facelet.runtime.engines import Floats
from facelet.runtime.images import Pixels

_WORST = 12


def _accuracy(scores: Floats, pairs: Pairs) -> dict[str, Any]:
    correct = tenfold_correct(scores, pairs.same, pairs.folds)
    by_fold = [correct[pairs.folds == fold].mean() for fold in np.unique(pairs.folds)]
    first, second = pairs.people.T
    draws = resampled_people(int(pairs.people.max()) + 1)
    weights = (np.where(first == second, drawn[first], drawn[first] * drawn[second]) for drawn in draws)
    badness = np.where(pairs.same, -scores, scores) - np.where(pairs.same, -1, 1) * np.median(scores)
    worst = [pair for pair in np.argsort(-badness) if not correct[pair]][:_WORST]
    return {
        "accuracy": percent(by_fold),
        "accuracy_std": percent(np.std(by_fold)),
        "accuracy_interval": list(map(percent, interval([correct @ each / max(1, each.sum()) for each in weights]))),
        "resampled": "people" if pairs.named else "pairs",
        "pairs": len(correct),
        "wrong_pairs": " ".join(map(str, np.flatnonzero(~correct))),
        "worst_pairs": {str(pair): round(float(scores[pair]), 3) for pair in worst},
    }


def _rates(scores: Scores) -> dict[str, Any]:
    """A rate that the impostors are too few to show is null."""
    tars: dict[str, Any] = dict.fromkeys(f"{far:.0e}" for far in FARS)
    for found in filter(None, map(scores.threshold, FARS)):
        low_high = list(map(percent, interval(scores.resampled(found.far)[1])))
        tars[f"{found.far:.0e}"] = {"tar": percent(found.tar), "interval": low_high, "cosine": round(found.cosine, 4)}
    far, tar = scores.roc()
    shown = np.geomspace(1 / scores.impostors, 1, 25)
    return {
        "genuine": len(scores.genuine),
        "impostors": scores.impostors,
        "eer": percent(scores.equal_error()),
        "tar_at_far": tars,
        "roc": {
            "far": [float(f"{each:.3g}") for each in shown],
            "tar": list(map(percent, tar[np.searchsorted(far, shown * (1 + 1e-9), "right") - 1])),
        },
    }


def _operating(scores: Scores, threshold: float) -> dict[str, Any]:
    counts = {"genuine": len(scores.genuine), "impostors": scores.impostors}
    return counts | {
        "tar": percent(scores.genuine >= threshold),
        "far": percent(scores.accepted(threshold) / scores.impostors) if scores.impostors else None,
    }


def _at_threshold(trial: Trial, scores: Scores, of_group: dict[str, Scores]) -> dict[str, Any]:
    groups = {name: _operating(each, trial.threshold) for name, each in of_group.items()}
    return {"at_threshold": _operating(scores, trial.threshold)} | ({"groups": groups} if trial.groups else {})


def _every_pair(trial: Trial, vectors: Floats, indices: Indices, probes: Floats | None = None) -> dict[str, Any]:
    """vectors, probes: (N, D), of the faces at `indices`. The curves are of the plain cosine, as in papers."""
    labels = trial.suite.faces.labels[indices]
    probes = vectors if probes is None else probes
    plain = all_pairs(vectors, labels, probes=probes)
    if trial.matcher is None:
        return _rates(plain)
    of_group = {
        name: all_pairs(vectors[own], labels[own], trial.matcher, probes[own])
        for name, own in trial.members(indices).items()
    }
    judged = all_pairs(vectors, labels, trial.matcher, probes) if trial.matcher.crowding else plain
    return _rates(plain) | _at_threshold(trial, judged, of_group)


def verification(trial: Trial, change: Callable[[Pixels], Pixels] | None = None) -> dict[str, Any]:
    """`change` degrades the second face of each pair. A group's pairs are those with both faces in it."""
    faces, pairs, embeddings = trial.suite.faces, trial.suite.pairs, trial.embeddings
    if pairs is None:
        probes = embeddings.of(faces, change=change) if change else None
        return _every_pair(trial, embeddings.of(faces), np.arange(len(faces)), probes)
    first, second = embeddings.of(faces, pairs.rows[:, 0]), embeddings.of(faces, pairs.rows[:, 1], change)
    cosines = (first * second).sum(1)
    found = _accuracy(cosines, pairs) | _rates(Scores.of_pairs(cosines, pairs.same, pairs.people))
    if trial.matcher is None:
        return found
    scores = trial.pair_scores(first, second)
    both = {name: own.all(1) for name, own in trial.members(pairs.rows).items()}
    of_group = {
        name: Scores.of_pairs(scores[own], pairs.same[own], pairs.people[own])
        for name, own in both.items()
        if own.any()
    }
    return found | _at_threshold(trial, Scores.of_pairs(scores, pairs.same, pairs.people), of_group)


def templates(trial: Trial) -> dict[str, Any]:
    """VGGFace2's protocol: the mean of five photos in one pose, against the mean of five others in each pose."""
    rows = trial.suite.templates
    assert rows is not None
    vectors = unit(trial.embeddings.of(trial.suite.faces, rows.ravel()).reshape(*rows.shape, -1).mean(3))
    genuine = np.einsum("iad,ibd->iab", vectors[:, :, 0], vectors[:, :, 1])
    by_pose = {
        f"{first} to {second}": {
            "cosine": round(float(genuine[:, a, b].mean()), 3),
            "tar": percent(trial.pair_scores(vectors[:, a, 0], vectors[:, b, 1]) >= trial.threshold),
        }
        for a, first in enumerate(POSES)
        for b, second in enumerate(POSES)
    }
    return {"by_pose": by_pose} | _every_pair(trial, vectors.reshape(-1, vectors.shape[-1]), rows[..., 0].ravel())
