"""Verification figures from cosine scores."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.metadata import Threshold

Flags = NDArray[np.bool_]
Labels = NDArray[np.int64]

FARS = (1e-2, 1e-3, 1e-4, 1e-5)
MIN_FALSE_ACCEPTS = 3
"""A false-accept rate is reported only where it stands for at least this many impostor pairs."""


def tenfold_correct(scores: Floats, same: Flags, folds: Labels) -> Flags:
    """Whether each pair is judged rightly at the threshold that is best on the other folds.

    This is InsightFace's procedure: 400 steps of squared distance, strictly below, the lowest among equals.
    """
    for fold in np.unique(folds):
        require(len(set(same[folds == fold])) == 2, f"fold {fold + 1} has only genuine or only impostor pairs")
    steps = np.arange(0, 4, 0.01)
    first_accepting = np.searchsorted(steps, 2 - 2 * scores.astype(np.float64), side="right")
    correct = np.empty(len(scores), np.bool_)
    for fold in np.unique(folds):
        rest = folds != fold
        gains = np.bincount(first_accepting[rest], np.where(same[rest], 1, -1), len(steps) + 1)
        best = gains[:-1].cumsum().argmax()
        correct[~rest] = (first_accepting[~rest] <= best) == same[~rest]
    return correct


@dataclass(frozen=True)
class Scores:
    genuine: Floats
    impostor: Floats
    """In falling order."""

    def threshold(self, far: float) -> Threshold | None:
        """The lowest threshold that accepts at most `far` of the impostors, ties included; None if they are too few."""
        allowed = math.floor(far * len(self.impostor) + 1e-9)
        if allowed < MIN_FALSE_ACCEPTS or not len(self.genuine):
            return None
        cosine = np.nextafter(self.impostor[allowed], np.float32(2))
        return Threshold(far, float(cosine), float((self.genuine >= cosine).mean()), len(self.impostor))

    def thresholds(self) -> tuple[Threshold, ...]:
        return tuple(filter(None, map(self.threshold, FARS)))

    def equal_error(self) -> float:
        genuine = np.sort(self.genuine)
        false_rejects = np.searchsorted(genuine, genuine) / len(genuine)
        false_accepts = 1 - np.searchsorted(self.impostor[::-1], genuine) / len(self.impostor)
        return float(np.maximum(false_rejects, false_accepts).min())


def all_pairs(embeddings: Floats, labels: Labels) -> Scores:
    scores, same = embeddings @ embeddings.T, labels[:, None] == labels
    once = np.triu(np.ones_like(same), 1)
    return Scores(scores[same & once], np.sort(scores[~same & once])[::-1])
