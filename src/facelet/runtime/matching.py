"""The one place where facelet decides that two faces are one person.

A pair matches when its cosine reaches the model's threshold plus a surcharge for crowding (see `crowding.py`). In a
gallery, the threshold rises further where the enrolled people resemble each other.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from facelet.runtime.crowding import Crowding
from facelet.runtime.engines import Floats
from facelet.runtime.thresholds import Threshold, threshold_at

LOOSEST = 1e-3
"""No single comparison is given a higher false-accept rate, however small the gallery."""
TOO_CROWDED = "too like other faces"
CEILING = 0.95
"""Two photos of one person hardly ever reach this cosine. A face that would need it to match its like is not judged."""

NEVER = 2.0  # a margin that no cosine makes up for
_ALWAYS_JUDGED = 0.2  # a margin
_SHORTLIST = 64  # views whose surcharges are worked out in a search
SAMPLED = 256  # views of a gallery that are compared with each other
TAIL_PAIRS = 5
CHANCE = 0.075  # over the root of the people: how far the tail strays among ordinary people
STEEPNESS = 2.5  # the far tail, where thresholds lie, rises more than the part that can be seen
MOST_BEYOND = 0.1


class Verdict(NamedTuple):
    same: bool
    score: float
    """The cosine."""
    threshold: float
    """The cosine that this pair needs."""
    problem: str | None = None
    """Why it cannot be judged. Such a pair is never the same person."""


def shared_rate(far: float, views: int, tries: int = 1) -> float:
    """The rate for one comparison. Each enrolled view, and each try, is one more chance for a stranger."""
    return min(LOOSEST, far / max(1, views)) / tries


@dataclass(frozen=True)
class Matcher:
    """All embeddings are unit rows, and `far` is the false-accept rate of one comparison."""

    thresholds: tuple[Threshold, ...] = ()
    """For the plain cosine. They are used if there is no `crowding`."""
    crowding: Crowding | None = None
    fixed: float | None = None
    """One cosine for every pair and rate, in place of both."""
    _known: dict[float, float] = field(default_factory=dict, init=False, repr=False, compare=False)

    def threshold(self, far: float = LOOSEST) -> float:
        """For two faces of usual crowding."""
        if self.fixed is not None:
            return self.fixed
        if far not in self._known:
            self._known[far] = threshold_at(self.crowding.thresholds if self.crowding else self.thresholds, far)
        return self._known[far]

    def traits(self, embeddings: Floats) -> Floats:
        """As `Crowding.traits`. A face that cannot be judged has a margin that no cosine makes up for."""
        if self.crowding is None:
            return np.zeros((*embeddings.shape[:-1], 1), np.float32)
        traits = self.crowding.traits(embeddings)
        margins = traits[..., :1]
        margins[margins > self.most_margin] = NEVER
        return traits

    @cached_property
    def most_margin(self) -> float:
        """A weak model's threshold is near the ceiling for every face, and it must still judge the usual ones."""
        return max(_ALWAYS_JUDGED, (CEILING - self.threshold()) / 2)

    def surcharge(self, first: Floats, second: Floats) -> Floats:
        """As `Crowding.surcharge`."""
        return self.crowding.surcharge(first, second) if self.crowding else first[..., 0] + second[..., 0]

    def can_judge(self, embeddings: Floats) -> NDArray[np.bool_]:
        return self.traits(embeddings)[..., 0] < NEVER

    def compare(self, first: Floats, second: Floats, far: float = LOOSEST) -> Verdict:
        """first, second: (D,)."""
        score = float(first @ second)
        added = float(self.surcharge(*self.traits(np.array((first, second)))))
        threshold = self.threshold(far) + added
        return Verdict(score >= threshold, score, min(1.0, threshold), TOO_CROWDED if added >= NEVER else None)

    def scores(self, first: Floats, second: Floats) -> Floats:
        """first: (N, D), second: (M, D). Gives (N, M): each cosine less its surcharge, to set against `threshold`."""
        scores: Floats = first @ second.T - self.surcharge(self.traits(first)[:, None], self.traits(second))
        return scores


class Lineup:
    """A gallery's views, ready to be searched."""

    def __init__(self, matcher: Matcher, views: Floats, owners: Sequence[Hashable]) -> None:
        """views: (N, D), at least one. `owners` has the person of each."""
        self.matcher = matcher
        self.views = views
        self.owners = owners

    @cached_property
    def resemblance(self) -> float:
        """What is added to every threshold because the enrolled people score higher together than strangers should."""
        crowding = self.matcher.crowding
        if crowding is None:
            return 0.0
        rows = range(0, len(self.views), math.ceil(len(self.views) / SAMPLED))
        sample = self.views[list({self.owners[row]: row for row in rows}.values())]  # one view of each person
        sample = sample[self.matcher.can_judge(sample)]
        if len(sample) < 3:  # two could be one person under two names
            return 0.0
        scores = self.matcher.scores(sample, sample)[np.triu_indices(len(sample), 1)]
        # As far out in the tail as there are pairs to show, and at most at the loosest fitted rate.
        loosest = crowding.thresholds[0]
        rate = min(0.5, max(loosest.far, TAIL_PAIRS / len(scores)))
        deviations = NormalDist().inv_cdf(1 - rate) / NormalDist().inv_cdf(1 - loosest.far)
        expected = crowding.median + deviations * (loosest.cosine - crowding.median)
        excess = float(np.quantile(scores, 1 - rate)) - expected - CHANCE / math.sqrt(len(sample) - 2)
        return max(0.0, min(STEEPNESS * excess, excess + MOST_BEYOND))

    def search(self, probe: Floats, far: float, tries: int = 1) -> tuple[int, Verdict]:
        """probe: (D,). Gives the view that comes nearest to matching. `far` is the rate for the whole gallery."""
        rate = shared_rate(far, len(self.views), tries)
        cosines = self.views @ probe
        best = int(cosines.argmax())
        candidates = np.flatnonzero(cosines >= self.matcher.threshold(rate))  # a surcharge can only raise that
        if len(candidates) > _SHORTLIST:
            candidates = np.argpartition(-cosines, _SHORTLIST)[:_SHORTLIST]
        if len(candidates) > 1:
            best = int(candidates[self.matcher.scores(probe[None], self.views[candidates]).argmax()])
        verdict = self.matcher.compare(probe, self.views[best], rate)
        threshold = verdict.threshold + self.resemblance
        return best, verdict._replace(same=verdict.same and verdict.score >= threshold, threshold=min(1.0, threshold))
