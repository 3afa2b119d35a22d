"""Every front view against every profile, told apart by the words in their paths."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facelet.data.pack import Indices
from facelet.evaluation.formats import Table, number, with_interval
from facelet.evaluation.metrics import MIN_FALSE_ACCEPTS, Scores, interval
from facelet.evaluation.protocols.base import Entry, Headline, Protocol
from facelet.evaluation.suites import Suite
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


def _views(suite: Suite) -> tuple[Indices, Indices]:
    """The fronts and the profiles, by the word that comes last in a path. Folders that hold all photos do not count."""
    keys = [suite.faces.key(index).lower().lstrip("/") for index in range(len(suite.faces))]
    wrapping = posixpath.commonpath(keys)
    paths = [key.removeprefix(wrapping) for key in keys]

    def view(word: str, other: str) -> Indices:
        chosen = np.flatnonzero([path.rfind(word) > path.rfind(other) for path in paths])
        require(len(chosen), f"{suite.name}@profiles needs photos with '{word}' in their paths, and has none")
        return chosen

    return view("front", "profile"), view("profile", "front")


class Profiles(Protocol[ProfileFigures]):
    Figures = ProfileFigures
    needs_threshold = False
    in_brief = False

    def score(self, trial: Trial) -> ProfileFigures:
        suite = trial.suite
        require(suite.is_labelled, f"@profiles needs person labels, and {suite.name} has none")
        fronts, profiles = _views(suite)
        require(len(fronts) * len(profiles) <= MAX_PAIRS, f"{suite.name}@profiles is over {MAX_PAIRS:,} pairs")
        cosines = trial.embeddings.of(suite.faces, fronts) @ trial.embeddings.of(suite.faces, profiles).T
        scores = Scores.of_probes(cosines, suite.faces.labels, fronts, profiles)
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
            row = entry.row(far=False)
            row[f"TAR at {FAR:.0e}"] = with_interval(found.tar, found.tar_interval, 1)
            rows.append(row | {"EER": number(found.eer, 2)})
        return [Table.of("Front against profile", rows, "Percent, with 95% intervals from resampling people.")]
