"""Thresholds that are safe for the evidence, however few the people."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from facelet.evaluation.metrics import FARS, Scores, interval, resampled_people
from facelet.runtime.thresholds import Threshold

ENOUGH_PEOPLE = 50
"""Fewer held-out people say too little about the tail of the impostor scores."""
MIN_IMPOSTORS = 100
SLACK = 2.0
"""With 95% confidence, a threshold accepts no more than this many times its rate."""

_COUNTED = 25  # false accepts. A rate that stands for fewer is read from a curve through the tail
_TAIL = 0.05, 10, 200  # the share of the impostors that the curve is fitted to, and the least and most of them
_FEW = 8  # people. A bootstrap of so few is too sure of itself, and gets half the slack
_MOST_LOWERED = 0.01
_WIDENING = 0.4  # of a shift, for each decade: on a poor camera, the far tail moves most


def _quantiles(scores: Scores, fars: NDArray[np.float64], drawn: NDArray[np.int64]) -> NDArray[np.float64]:
    """The score above which each share of the impostors lies, with each person counted as often as `drawn`."""
    pairs = min(len(scores.highest), int(3 * fars.max() * scores.impostors) + 1000)
    step = math.ceil(pairs / 200_000)  # among very many, every `step`-th stands for its neighbours
    head = min(pairs, 20_000)
    rows = np.r_[:head, head:pairs:step]
    first, second = scores.highest_people[rows].T
    weights = drawn[first] * drawn[second] * np.where(rows < head, 1, step)
    highest = scores.highest[rows].astype(np.float64)
    above = weights.cumsum()

    def at_rank(ranks: NDArray[np.float64] | float) -> NDArray[np.float64]:
        return np.asarray(highest[np.minimum(np.searchsorted(above, ranks, side="right"), len(rows) - 1)])

    share, least, most = _TAIL
    tail = float(np.clip(share * scores.impostors, least, most))
    start = at_rank(tail)
    mean_excess = (weights * np.maximum(highest - start, 0)).sum() / tail
    ranks = fars * scores.impostors
    exponential = start + mean_excess * np.log(tail / ranks)
    return np.where(ranks >= min(_COUNTED, tail), at_rank(np.floor(ranks + 1e-9)), exponential)


def _threshold(scores: Scores, far: float, cosine: float, low_high: Sequence[float]) -> Threshold:
    tar = float((scores.genuine >= cosine).mean()) if len(scores.genuine) else None
    return Threshold(far, cosine, tar, scores.impostors, tuple(low_high))


def _fit(scores: Scores, slack: float) -> tuple[Threshold, ...]:
    if scores.impostors < MIN_IMPOSTORS:
        return ()
    fars = np.array([*FARS, *(slack * far for far in FARS)])
    rounds = np.array([_quantiles(scores, fars, drawn) for drawn in resampled_people(scores.people)])
    at_far, at_slack = np.split(rounds, 2, axis=1)
    guess = _quantiles(scores, np.array(FARS), np.ones(scores.people, np.int64))
    cosines = np.maximum.accumulate(np.maximum(guess, np.percentile(at_slack, 95, axis=0)))
    # A curve may run past one, which no pair reaches. No decade takes more than half of what is left.
    for place in range(len(FARS)):
        cosines[place] = min(cosines[place], (1 + (cosines[place - 1] if place else guess[0])) / 2)
    above_ties = np.nextafter(cosines.astype(np.float32), np.float32(2)).tolist()
    return tuple(
        _threshold(scores, far, cosine, interval(resampled))
        for far, cosine, resampled in zip(FARS, above_ties, at_far.T, strict=True)
    )


def fit_thresholds(scores: Scores) -> tuple[Threshold, ...]:
    """One for each of `FARS`: the best guess, or more if `SLACK` needs it. Nothing, from too few pairs."""
    return _fit(scores, SLACK / (1 + (_FEW / scores.people) ** 2))


def shifted_thresholds(prior: Sequence[Threshold], scores: Scores | None, drift: float = 0.0) -> tuple[Threshold, ...]:
    """Thresholds that were fitted on many other faces, moved to suit a few people.

    A few people can say where the loosest threshold lies, and `prior` gives the steps from there. `drift` is how much
    higher strangers are known to score than they did for `prior`.
    """
    own = _fit(scores, SLACK) if scores else ()
    shift = max(own[0].cosine - prior[0].cosine, drift - _MOST_LOWERED) if own else drift
    moved = []
    for decades, each in enumerate(prior):
        cosine = min(each.cosine + shift + _WIDENING * decades * max(0, shift), (1 + each.cosine) / 2)
        moved.append(_threshold(scores, each.far, cosine, ()) if scores else Threshold(each.far, cosine, None, 0))
    return tuple(moved)
