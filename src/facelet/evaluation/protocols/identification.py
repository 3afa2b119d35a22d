"""One-shot, open-set identification: one photo of each person, the nearest one wins, and strangers come too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from facelet.evaluation.formats import Table, number
from facelet.evaluation.protocols.base import AT_THRESHOLD, Entry, Protocol, Row
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require

SIZES = (2, 10, 100, 1000, 10_000)

_ENROLLED = 500  # people, over all the random galleries of one size
_PROBES = 2000  # of each kind, for each gallery


@dataclass(frozen=True)
class Rates:
    rank1: float | None = None
    named_rightly: float | None = None
    strangers_accepted: float | None = None


@dataclass(frozen=True)
class GalleryRates(Rates):
    groups: dict[str, Rates] = field(default_factory=dict)


@dataclass(frozen=True)
class IdentificationFigures:
    galleries: dict[str, GalleryRates]
    """By the number of people enrolled."""


def _of_one_size(trial: Trial, vectors: Floats, size: int, random: np.random.Generator) -> GalleryRates:
    labels = trial.suite.faces.labels
    _, first_photos, counts = np.unique(labels, return_index=True, return_counts=True)
    outcomes = defaultdict(list)  # by the name of a rate: probes, and whether each counts
    for _ in range(max(10, _ENROLLED // size)):
        people = random.choice(np.flatnonzero(counts > 1), size, replace=False)
        gallery = vectors[first_photos[people]]
        enrolled = np.isin(labels, people)
        known = random.permutation(np.setdiff1d(np.flatnonzero(enrolled), first_photos))[:_PROBES]
        strangers = random.permutation(np.flatnonzero(~enrolled))[:_PROBES]
        scores = trial.scores(vectors[known], gallery)
        nearest = people[(vectors[known] @ gallery.T).argmax(1)]
        named_rightly = (people[scores.argmax(1)] == labels[known]) & (scores.max(1) >= trial.threshold)
        accepted = trial.scores(vectors[strangers], gallery).max(1) >= trial.threshold
        outcomes["rank1"].append((known, nearest == labels[known]))
        outcomes["named_rightly"].append((known, named_rightly))
        outcomes["strangers_accepted"].append((strangers, accepted))
    overall = {}
    by_group: dict[str, dict[str, float]] = defaultdict(dict)
    for name, parts in outcomes.items():
        probes, flags = map(np.concatenate, zip(*parts, strict=True))
        overall[name] = percent(flags)
        for group, own in trial.members(probes).items():
            by_group[group][name] = percent(flags[own])
    return GalleryRates(**overall, groups={group: Rates(**rates) for group, rates in by_group.items()})


class Identification(Protocol[IdentificationFigures]):
    """The threshold stays that of one comparison, so this shows how strangers' chances grow with the gallery."""

    Figures = IdentificationFigures

    def score(self, trial: Trial) -> IdentificationFigures:
        suite = trial.suite
        require(suite.is_labelled, f"identification needs person labels, and {suite.name} has none")
        counts = np.bincount(suite.faces.labels)
        sizes = [size for size in SIZES if size <= min(int((counts > 1).sum()), len(counts) - 1)]
        require(sizes, f"{suite.name} needs three people, and two photos of two of them")
        vectors = trial.embeddings.of(suite.faces)
        random = np.random.default_rng(0)
        return IdentificationFigures({str(size): _of_one_size(trial, vectors, size, random) for size in sizes})

    @classmethod
    def tables(cls, entries: Sequence[Entry[IdentificationFigures]]) -> list[Table]:
        rows = [
            entry.row()
            | {
                "Gallery": size,
                "Rank-1": number(found.rank1),
                "Named rightly": number(found.named_rightly),
                "Strangers accepted": number(found.strangers_accepted),
            }
            for entry in entries
            for size, found in entry.figures.galleries.items()
        ]
        return [Table.of("Identification from one photo", rows, AT_THRESHOLD)]

    @classmethod
    def groups(cls, figures: IdentificationFigures) -> Iterator[tuple[str, str, Row]]:
        for size, gallery in figures.galleries.items():
            for group, rates in gallery.groups.items():
                yield size, group, {name.replace("_", " "): number(rate, 2) for name, rate in asdict(rates).items()}
