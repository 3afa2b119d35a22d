"""Genuine pairs by the larger estimated angle of their two faces, for suites that have no true angles."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from facelet.data.poses import angles
from facelet.evaluation.formats import Table, number
from facelet.evaluation.metrics import Flags
from facelet.evaluation.protocols.base import AT_THRESHOLD, Entry, Protocol, Row
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.engines import Floats

_EDGES = {"yaw": (0, 10, 20, 30, 90), "pitch": (0, 4, 8, 90)}
_WORDS = ("least", "more", "much", "most")


@dataclass(frozen=True)
class Band:
    pairs: int
    tar: float | None


@dataclass(frozen=True)
class Bands:
    yaw: dict[str, Band]
    pitch: dict[str, Band]

    def by_word(self) -> dict[str, dict[str, float | None]]:
        axes = {"yaw": self.yaw, "pitch": self.pitch}
        return {
            axis: {word: band.tar for word, band in zip(_WORDS, bands.values(), strict=False)}
            for axis, bands in axes.items()
        }


@dataclass(frozen=True)
class AngleFigures(Bands):
    angles: str
    """Where they come from."""
    no_estimate: int
    groups: dict[str, Bands] = field(default_factory=dict)


def _bands(accepted: Flags, turned: Floats) -> Bands:
    """accepted: (pairs,). turned: (pairs, 2), yaw and pitch."""
    found: dict[str, dict[str, Band]] = {axis: {} for axis in _EDGES}
    for axis, angle in zip(_EDGES, turned.T, strict=True):
        for low, high in itertools.pairwise(_EDGES[axis]):
            within = accepted[(angle >= low) & (angle < high)]
            found[axis][f"{low} to {high}"] = Band(len(within), percent(within))
    return Bands(**found)


class Angle(Protocol[AngleFigures]):
    Figures = AngleFigures

    def score(self, trial: Trial) -> AngleFigures:
        faces = trial.suite.faces
        rows = trial.genuine_pairs()
        scores = trial.pair_scores(trial.embeddings.of(faces, rows[:, 0]), trial.embeddings.of(faces, rows[:, 1]))
        accepted = scores >= trial.threshold
        turned = np.abs(angles(faces))[rows].max(1)
        return AngleFigures(
            **vars(_bands(accepted, turned)),
            angles="estimated from landmarks",
            no_estimate=int(np.isnan(turned[:, 0]).sum()),
            groups={group: _bands(accepted[own], turned[own]) for group, own in trial.members(rows[:, 0]).items()},
        )

    @classmethod
    def tables(cls, entries: Sequence[Entry[AngleFigures]]) -> list[Table]:
        rows = []
        for entry in entries:
            row = entry.row()
            for axis, tars in entry.figures.by_word().items():
                row |= {f"{axis.title()}, {word}": number(tar) for word, tar in tars.items()}
            rows.append(row)
        note = f"{AT_THRESHOLD} Angles are ranked by landmarks, which cannot give degrees."
        return [Table.of("TAR by angle", rows, note)]

    @classmethod
    def groups(cls, figures: AngleFigures) -> Iterator[tuple[str, str, Row]]:
        for group, bands in figures.groups.items():
            row = {}
            for axis, tars in bands.by_word().items():
                row[axis] = ", ".join(f"{word}: {number(tar, 2)}" for word, tar in tars.items())
            yield "", group, row
