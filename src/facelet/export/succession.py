"""Measure whether a gallery that earlier weights made still serves with new ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facelet.data.faces import Faces
from facelet.evaluation.metrics import Labels, all_pairs, pair_counts
from facelet.evaluation.thresholds import ENOUGH_PEOPLE
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.matching import Matcher
from facelet.runtime.metadata import Predecessor

MAX_TAR_LOSS = 1.0
"""In points."""
MIN_TAR_SHARE = 0.9
"""Of the earlier TAR. Where that is a point or two, unrelated weights would lose no more than a point."""
MAX_FAR_FACTOR = 2.0

_GALLERY_FAR = 1e-4  # of one comparison, in a gallery of 100 views
_LOOSE_FAR = 1e-3  # for held-out people with too few impostor pairs to show that
_LEAST_FALSE_ACCEPTS = 25


class Successor(NamedTuple):
    """One of the new files."""

    matcher: Matcher
    held_out: Floats
    """(N, D): its embeddings of the held-out faces."""


class Succession(NamedTuple):
    predecessor: Predecessor | None = None
    refusal: str | None = None
    """Why there is none."""


class _Rates(NamedTuple):
    tar: float
    """In percent."""
    far: float


def _rates(matcher: Matcher, enrolled: Floats, probes: Floats, labels: Labels, far: float) -> _Rates:
    """At the threshold that the runtime would use, and not at one fitted to these pairs."""
    scores = all_pairs(enrolled, labels, matcher, probes)
    threshold = matcher.threshold(far)
    return _Rates(100 * float((scores.genuine >= threshold).mean()), scores.accepted(threshold) / scores.impostors)


def measure_succession(earlier: Embedder, successors: Sequence[Successor], held_out: Faces | None) -> Succession:
    """The held-out people are enrolled by `earlier` and probed by each successor. The worst of those counts."""
    assert earlier.metadata
    if held_out is None or len(held_out.people) < ENOUGH_PEOPLE:
        return Succession(refusal=f"that takes {ENOUGH_PEOPLE} held-out people to measure: give dev=PATH")
    if earlier.dimensions != successors[0].held_out.shape[1]:
        return Succession(refusal="its embeddings have another length")
    labels = held_out.labels
    far = _GALLERY_FAR if _GALLERY_FAR * pair_counts(labels).impostors >= _LEAST_FALSE_ACCEPTS else _LOOSE_FAR
    enrolled = earlier.embed(held_out.take(np.arange(len(held_out))))
    before = _rates(earlier.matcher, enrolled, enrolled, labels, far)
    after = [_rates(each.matcher, enrolled, each.held_out, labels, far) for each in successors]
    tar = min(rates.tar for rates in after)
    false_accepts = max(rates.far for rates in after)
    if tar == 0 or tar < max(before.tar - MAX_TAR_LOSS, MIN_TAR_SHARE * before.tar):
        return Succession(refusal=f"their TAR would fall from {before.tar:.1f} to {tar:.1f} at FAR {far:.0e}")
    if false_accepts > max(MAX_FAR_FACTOR * far, before.far):
        return Succession(refusal=f"{false_accepts:.1e} of strangers would be accepted, where {far:.0e} is asked")
    return Succession(Predecessor(earlier.metadata.name, earlier.space, far, round(before.tar, 2), round(tar, 2)))
