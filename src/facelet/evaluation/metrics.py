"""Verification figures from cosine scores."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facelet.runtime.crowding import Crowding
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.matching import Matcher

Flags = NDArray[np.bool_]
Labels = NDArray[np.int64]
_Rows = slice | Labels

FARS = (1e-2, 1e-3, 1e-4, 1e-5)
MIN_FALSE_ACCEPTS = 3
"""A false-accept rate is reported only where it stands for at least this many impostor pairs."""
MAX_IMAGES = 100_000
MAX_GENUINE = 20_000_000
RESAMPLES = 200

_BINS = 8192
_LOWEST = -100.0  # under any score
_RESAMPLED_PAIRS = 200_000
_TILE = 1024  # embeddings on each side of the scores held at a time


def tenfold_correct(scores: Floats, same: Flags, folds: Labels) -> Flags:
    """scores, same, folds: (pairs,). Gives whether each is judged rightly at the threshold best for the other folds.

    This is InsightFace's procedure: 400 steps of squared distance, strictly below, the lowest among equals.
    """
    steps = np.arange(0, 4, 0.01)
    first_accepting = np.searchsorted(steps, 2 - 2 * scores.astype(np.float64), side="right")
    correct = np.empty(len(scores), np.bool_)
    for fold in np.unique(folds):
        rest = folds != fold
        gains = np.bincount(first_accepting[rest], np.where(same[rest], 1, -1), len(steps) + 1)
        best = gains[:-1].cumsum().argmax()
        correct[~rest] = (first_accepting[~rest] <= best) == same[~rest]
    return correct


def resampled_people(people: int) -> Iterator[Labels]:
    """How often each person is drawn in each bootstrap round. Always the same, so that models compare in pairs."""
    random = np.random.default_rng(0)
    return (np.bincount(random.integers(people, size=people), minlength=people) for _ in range(RESAMPLES))


def interval(resampled: ArrayLike) -> tuple[float, float]:
    low, high = np.percentile(np.asarray(resampled), (2.5, 97.5))
    return float(low), float(high)


def _binned(scores: Floats) -> Labels:
    return np.clip((scores + 1) * (_BINS // 2), 0, _BINS - 1).astype(np.int64)


class OperatingPoint(NamedTuple):
    far: float
    cosine: float
    tar: float


@dataclass(frozen=True)
class Scores:
    """Every genuine score, the highest impostor scores, and a histogram of all impostors."""

    genuine: Floats
    genuine_people: NDArray[np.int32]
    highest: Floats
    """In falling order."""
    highest_people: NDArray[np.int32]
    """Both people of each pair, as two columns."""
    histogram: Labels
    people: int

    @classmethod
    def of_pairs(cls, scores: Floats, same: Flags, people: Labels) -> Self:
        """`people` has two columns."""
        order = np.argsort(-scores[~same], kind="stable")
        who = people.astype(np.int32)
        histogram = np.bincount(_binned(scores[~same]), minlength=_BINS)
        return cls(
            scores[same], who[same, 0], scores[~same][order], who[~same][order], histogram, int(people.max()) + 1
        )

    @classmethod
    def of_probes(cls, cosines: Floats, labels: Labels, enrolled: Labels, probes: Labels) -> Self:
        """Every enrolled photo against every probe but itself.

        cosines: (enrolled, probes). `enrolled` and `probes` are indices into `labels`.
        """
        two_photos = enrolled[:, None] != probes
        both_sides = np.broadcast_arrays(labels[enrolled, None], labels[probes])
        people = np.stack([side[two_photos] for side in both_sides], 1)
        return cls.of_pairs(cosines[two_photos], people[:, 0] == people[:, 1], people)

    @property
    def impostors(self) -> int:
        return int(self.histogram.sum())

    def accepted(self, cosine: float) -> int:
        """Impostors at or above `cosine`: exact among the highest, and to the histogram's step below them."""
        above = int((self.highest >= cosine).sum())
        exact = above < len(self.highest) or above == self.impostors
        return above if exact else int(self.histogram[_binned(np.array(cosine, np.float32)) :].sum())

    def _allowed(self, far: float) -> int:
        return math.floor(far * self.impostors + 1e-9)

    def threshold(self, far: float) -> OperatingPoint | None:
        """The lowest threshold that accepts at most `far` of the impostors, ties included; None if they are too few."""
        if self._allowed(far) < MIN_FALSE_ACCEPTS or not len(self.genuine):
            return None
        cosine = np.nextafter(self.highest[self._allowed(far)], np.float32(2))
        return OperatingPoint(far, float(cosine), float((self.genuine >= cosine).mean()))

    def resampled(self, far: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The threshold and TAR of each bootstrap round. People are drawn, since their pairs are not independent."""
        allowed = self._allowed(far)
        # Among very many false accepts, every `step`-th stands for its neighbours.
        step = math.ceil(allowed / _RESAMPLED_PAIRS) or 1
        chosen = slice(0, 3 * allowed + 100, step)
        (first, second) = self.highest_people[chosen].T.astype(np.intp)
        highest = self.highest[chosen]
        pairs = np.bincount(self.genuine_people, minlength=self.people)
        rounds = []
        for drawn in resampled_people(self.people):
            weights = np.where(first == second, drawn[first], drawn[first] * drawn[second])
            cosine = highest[min(int(np.searchsorted(weights.cumsum(), allowed // step, side="right")), len(first) - 1)]
            accepted = np.bincount(self.genuine_people, self.genuine > cosine, self.people)
            rounds.append((cosine, accepted @ drawn / max(1, int(pairs @ drawn))))
        cosines, tars = np.array(rounds).T
        return cosines, tars

    def roc(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """FAR and TAR, as the threshold falls in steps of 1/4096."""
        genuine = np.bincount(_binned(self.genuine), minlength=_BINS)
        far, tar = (np.r_[0, counts[::-1].cumsum()] / max(1, int(counts.sum())) for counts in (self.histogram, genuine))
        return far, tar

    @property
    def median_impostor(self) -> float:
        return float(np.searchsorted(self.histogram.cumsum(), self.impostors / 2) / (_BINS // 2) - 1)

    def equal_error(self) -> float:
        far, tar = self.roc()
        return float(np.interp(0, far - (1 - tar), far))


def _sweep(block: Callable[[_Rows, _Rows], Floats], who: NDArray[np.int32], cut: float, wanted: int) -> Scores:
    """One pass over all pairs, a tile at a time. It keeps the `wanted` highest impostors of those from `cut` up."""
    histogram = np.zeros(_BINS, np.int64)
    genuine, genuine_people = [], []
    highest = [np.empty(0, np.float32)]
    highest_people = [np.empty((0, 2), np.int32)]
    held = 0
    tiles = list(itertools.combinations_with_replacement(range(0, len(who), _TILE), 2))
    for top, left in tiles:
        first = who[top : top + _TILE]
        second = who[left : left + _TILE]
        scores = block(slice(top, top + _TILE), slice(left, left + _TILE))
        same = left_out = first[:, None] == second
        if top == left:
            same, left_out = np.triu(same, 1), same | np.tri(len(first), dtype=np.bool_)
        if left_out.any():
            genuine.append(scores[same])
            genuine_people.append(first[np.nonzero(same)[0]])
            scores[left_out] = -np.inf
            histogram[0] -= np.count_nonzero(left_out)
        histogram += np.bincount(_binned(scores).ravel(), minlength=_BINS)
        places = np.flatnonzero(scores >= cut)
        highest.append(scores.ravel()[places])
        highest_people.append(np.stack([first[places // len(second)], second[places % len(second)]], 1))
        held += len(places)
        if (top, left) == tiles[-1] or held > 2 * wanted:  # ties can be endless
            so_far = np.concatenate(highest)
            order = np.argsort(-so_far, kind="stable")[:wanted]
            highest = [so_far[order]]
            highest_people = [np.concatenate(highest_people)[order]]
            held = len(order)
    found = (np.concatenate(genuine), np.concatenate(genuine_people), highest[0], highest_people[0])
    return Scores(*found, histogram, int(who.max()) + 1)


class PairCounts(NamedTuple):
    genuine: int
    impostors: int


def pair_counts(labels: Labels) -> PairCounts:
    photos = np.bincount(labels)
    genuine = int((photos * (photos - 1) // 2).sum())
    return PairCounts(genuine, math.comb(len(labels), 2) - genuine)


def all_pairs(
    embeddings: Floats, labels: Labels, crowding: Crowding | Matcher | None = None, probes: Floats | None = None
) -> Scores:
    """Scores of every pair of unit embeddings (N, D), less any surcharge for `crowding`.

    With `probes` (N, D), the later face of each pair is taken from those. Of the impostors, it keeps the ones that a
    threshold can depend on.
    """
    probes = embeddings if probes is None else probes
    traits = crowding and (crowding.traits(embeddings), crowding.traits(probes))

    def block(rows: _Rows, columns: _Rows) -> Floats:
        scores: Floats = embeddings[rows] @ probes[columns].T
        if crowding and traits:
            scores -= crowding.surcharge(traits[0][rows, None], traits[1][columns])
        return scores

    genuine, impostors = pair_counts(labels)
    require(len(labels) <= MAX_IMAGES, f"{len(labels):,} images are over the limit of {MAX_IMAGES:,} for all pairs")
    require(genuine <= MAX_GENUINE, f"over the limit of {MAX_GENUINE:,} genuine pairs")
    who = labels.astype(np.int32)
    wanted = min(impostors, int(1.5 * max(FARS) * impostors) + 1000)
    # A sample says where those begin. If it guesses too high, the histogram tells a second pass.
    rows, columns = (np.random.default_rng(seed).permutation(len(who))[:_TILE] for seed in range(2))
    sample = block(rows, columns)[who[rows, None] != who[columns]]
    share = 1.15 * wanted / max(1, impostors)
    guess = float(np.quantile(sample, 1 - share)) if share < 1 and len(sample) else _LOWEST
    scores = _sweep(block, who, guess, wanted)
    if len(scores.highest) == wanted:
        return scores
    cut = (_BINS - 2 - np.searchsorted(scores.histogram[::-1].cumsum(), wanted)) / (_BINS // 2) - 1
    return _sweep(block, who, float(cut) if cut > -1 else _LOWEST, wanted)
