"""Every front view against every profile, told apart by the words in their paths."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facelet.data.pack import Indices
from facelet.evaluation.formats import Table, number
from facelet.evaluation.metrics import MIN_FALSE_ACCEPTS, Scores, interval
from facelet.evaluation.protocols.base import Entry, Headline, Protocol
from facelet.evaluation.suites import Suite
from facelet.evaluation.titles import naming, suite_title
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.errors import require

FAR = 1e-3
MAX_PAIRS = 25_000_000


@dataclass(frozen=True)
class ProfileFigures:
    """In percent, by the plain cosine."""

    tar: float
    tar_interval: list[float]
    eer: float
    genuine: int
    impostors: int


def _views(suite: Suite, word: str, other: str) -> Indices:
    """The photos with `word` in their path, and after any `other`. Folders that hold all photos do not count."""
    keys = [suite.faces.key(index).lower().lstrip("/") for index in range(len(suite.faces))]
    wrapping = posixpath.commonpath(keys)
    paths = [key.removeprefix(wrapping) for key in keys]
    chosen = np.flatnonzero([path.rfind(word) > path.rfind(other) for path in paths])
    require(len(chosen), f"{suite.name}@profiles needs photos with '{word}' in their paths, and has none")
    return chosen


class Profiles(Protocol[ProfileFigures]):
    Figures = ProfileFigures
    needs_threshold = False
    in_brief = False

    def score(self, trial: Trial) -> ProfileFigures:
        suite = trial.suite
        require(suite.is_labelled, f"@profiles needs person labels, and {suite.name} has none")
        fronts = _views(suite, "front", "profile")
        profiles = _views(suite, "profile", "front")
        require(len(fronts) * len(profiles) <= MAX_PAIRS, f"{suite.name}@profiles is over {MAX_PAIRS:,} pairs")
        cosines = trial.embeddings.of(suite.faces, fronts) @ trial.embeddings.of(suite.faces, profiles).T
        labels = suite.faces.labels
        people = np.c_[labels[fronts].repeat(len(profiles)), np.tile(labels[profiles], len(fronts))]
        scores = Scores.of_pairs(cosines.ravel(), people[:, 0] == people[:, 1], people)
        point = scores.threshold(FAR)
        needed = f"a person with both views, and {MIN_FALSE_ACCEPTS / FAR:,.0f} pairs of strangers"
        require(point, f"{suite.name}@profiles needs {needed}")
        assert point
        return ProfileFigures(
            tar=percent(point.tar),
            tar_interval=list(map(percent, interval(scores.resampled(FAR)[1]))),
            eer=percent(scores.equal_error()),
            genuine=len(scores.genuine),
            impostors=scores.impostors,
        )

    @classmethod
    def headline(cls, figures: ProfileFigures) -> Headline:
        return Headline(figures.tar, f" TAR at {FAR:.0e}")

    @classmethod
    def tables(cls, entries: Sequence[Entry[ProfileFigures]]) -> list[Table]:
        rows = []
        for entry in entries:
            found = entry.figures
            low, high = found.tar_interval
            row = naming(entry.model) | {"Suite": entry.scored.marked(suite_title(entry.suite))}
            row[f"TAR at {FAR:.0e}"] = f"{found.tar:.1f} ({low:.1f} to {high:.1f})"
            rows.append(row | {"EER": number(found.eer, 2)})
        return [Table.of("Front against profile", rows, "Percent, with 95% intervals from resampling people.")]
