"""Verification: are these two faces one person?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from facelet.data.pack import Indices
from facelet.evaluation.camera import at_pixels, in_the_dark
from facelet.evaluation.formats import Table, number, with_interval
from facelet.evaluation.metrics import FARS, Scores, all_pairs, interval, resampled_people, tenfold_correct
from facelet.evaluation.protocols.base import Entry, Headline, Protocol, Row, one_file_each
from facelet.evaluation.suites import Pairs
from facelet.evaluation.titles import suite_title
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.engines import Floats
from facelet.runtime.images import Pixels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WORST = 12
_HEADLINE_FAR = 1e-4


@dataclass(frozen=True)
class TarAtFar:
    tar: float
    interval: list[float]
    cosine: float


@dataclass(frozen=True)
class Roc:
    far: list[float]
    tar: list[float]


@dataclass(frozen=True)
class AtThreshold:
    genuine: int
    impostors: int
    tar: float | None
    far: float | None


@dataclass(kw_only=True)
class Verified:
    """In percent. The curves are of the plain cosine, as in papers."""

    accuracy: float | None = None
    """Ten-fold. It and the next six are there for a suite that lists pairs."""
    accuracy_std: float | None = None
    accuracy_interval: list[float] | None = None
    resampled: str | None = None
    """people, or pairs where nobody is named."""
    pairs: int | None = None
    wrong_pairs: str | None = None
    """Their numbers, apart by spaces."""
    worst_pairs: dict[str, float] | None = None
    genuine: int
    impostors: int
    eer: float
    tar_at_far: dict[str, TarAtFar | None]
    """None for a rate that the impostors are too few to show."""
    roc: Roc
    resampled_tar: str | None = None
    """Without listed pairs: the headline TAR in each bootstrap round, apart by spaces. Models share the rounds."""
    at_threshold: AtThreshold | None = None
    groups: dict[str, AtThreshold] = field(default_factory=dict)

    @property
    def headline_far(self) -> str | None:
        """The lowest rate down to 1e-4 that the suite can show."""
        shown = [far for far, found in self.tar_at_far.items() if found and float(far) >= _HEADLINE_FAR]
        return shown[-1] if shown else None


def _rates(scores: Scores) -> Verified:
    tars: dict[str, TarAtFar | None] = dict.fromkeys(f"{far:.0e}" for far in FARS)
    rounds = ""
    for point in filter(None, map(scores.threshold, FARS)):
        _, resampled = scores.resampled(point.far)
        low_high = list(map(percent, interval(resampled)))
        tars[f"{point.far:.0e}"] = TarAtFar(percent(point.tar), low_high, round(point.cosine, 4))
        if point.far >= _HEADLINE_FAR:
            rounds = " ".join(f"{100 * tar:.2f}" for tar in resampled)
    far, tar = scores.roc()
    shown = np.geomspace(1 / scores.impostors, 1, 25)
    reached = tar[np.searchsorted(far, shown * (1 + 1e-9), "right") - 1]
    return Verified(
        genuine=len(scores.genuine),
        impostors=scores.impostors,
        eer=percent(scores.equal_error()),
        tar_at_far=tars,
        roc=Roc([float(f"{each:.3g}") for each in shown], list(map(percent, reached))),
        resampled_tar=rounds or None,
    )


def _with_accuracy(found: Verified, scores: Floats, pairs: Pairs) -> Verified:
    correct = tenfold_correct(scores, pairs.same, pairs.folds)
    by_fold = [correct[pairs.folds == fold].mean() for fold in np.unique(pairs.folds)]
    first, second = pairs.people.T
    rounds = []
    for drawn in resampled_people(int(pairs.people.max()) + 1):
        weights = np.where(first == second, drawn[first], drawn[first] * drawn[second])
        rounds.append(correct @ weights / max(1, weights.sum()))
    badness = np.where(pairs.same, -1, 1) * (scores - np.median(scores))
    worst = [pair for pair in np.argsort(-badness) if not correct[pair]][:_WORST]
    return replace(
        found,
        accuracy=percent(by_fold),
        accuracy_std=percent(np.std(by_fold)),
        accuracy_interval=list(map(percent, interval(rounds))),
        resampled="people" if pairs.named else "pairs",
        pairs=len(correct),
        wrong_pairs=" ".join(map(str, np.flatnonzero(~correct))),
        worst_pairs={str(pair): round(float(scores[pair]), 3) for pair in worst},
        resampled_tar=None,
    )


def _at_threshold(scores: Scores, threshold: float) -> AtThreshold:
    far = percent(scores.accepted(threshold) / scores.impostors) if scores.impostors else None
    return AtThreshold(len(scores.genuine), scores.impostors, percent(scores.genuine >= threshold), far)


def every_pair(trial: Trial, vectors: Floats, indices: Indices, probes: Floats | None = None) -> Verified:
    """vectors, probes: (N, D), of the faces at `indices`."""
    labels = trial.suite.faces.labels[indices]
    probes = vectors if probes is None else probes
    plain = all_pairs(vectors, labels, probes=probes)
    found = _rates(plain)
    if trial.matcher:
        judged = all_pairs(vectors, labels, trial.matcher, probes) if trial.matcher.crowding else plain
        found.at_threshold = _at_threshold(judged, trial.threshold)
        for name, own in trial.members(indices).items():
            scores = all_pairs(vectors[own], labels[own], trial.matcher, probes[own])
            found.groups[name] = _at_threshold(scores, trial.threshold)
    return found


def _listed_pairs(trial: Trial, pairs: Pairs, change: Callable[[Pixels], Pixels] | None) -> Verified:
    """A group's pairs are those with both faces in it."""
    first = trial.embeddings.of(trial.suite.faces, pairs.rows[:, 0])
    second = trial.embeddings.of(trial.suite.faces, pairs.rows[:, 1], change)
    cosines = (first * second).sum(1)
    found = _with_accuracy(_rates(Scores.of_pairs(cosines, pairs.same, pairs.people)), cosines, pairs)
    if trial.matcher:
        scores = trial.pair_scores(first, second)
        found.at_threshold = _at_threshold(Scores.of_pairs(scores, pairs.same, pairs.people), trial.threshold)
        for name, members in trial.members(pairs.rows).items():
            if (own := members.all(1)).any():
                of_group = Scores.of_pairs(scores[own], pairs.same[own], pairs.people[own])
                found.groups[name] = _at_threshold(of_group, trial.threshold)
    return found


def degradation(split: str) -> Callable[[Pixels], Pixels] | None:
    """What `@16` or `@dark` does to a crop."""
    if split.isdigit():
        return partial(at_pixels, pixels=int(split))
    return in_the_dark if split == "dark" else None


class Verification(Protocol[Verified]):
    Figures: ClassVar[type] = Verified
    needs_threshold = False
    in_brief = False

    def __init__(self, split: str = "") -> None:
        self.change = degradation(split)
        """It is done to the second face of each pair."""

    @property
    def simulated(self) -> bool:
        return self.change is not None

    def score(self, trial: Trial) -> Verified:
        faces = trial.suite.faces
        if trial.suite.pairs:
            return _listed_pairs(trial, trial.suite.pairs, self.change)
        probes = trial.embeddings.of(faces, change=self.change) if self.change else None
        return every_pair(trial, trial.embeddings.of(faces), np.arange(len(faces)), probes)

    @classmethod
    def headline(cls, figures: Verified) -> Headline:
        if figures.accuracy is not None:
            return Headline(figures.accuracy)
        if (far := figures.headline_far) and (found := figures.tar_at_far[far]):
            return Headline(found.tar, f" TAR at {far}")
        return Headline(figures.eer, " EER")

    @classmethod
    def tables(cls, entries: Sequence[Entry[Verified]]) -> list[Table]:
        rows = []
        for entry in entries:
            found = entry.figures
            row = entry.row(far=False)
            row["Accuracy"] = ""
            if found.accuracy is not None:
                row["Accuracy"] = with_interval(found.accuracy, found.accuracy_interval or [])
            row |= {"EER": number(found.eer, 2), "No face found": str(entry.scored.conditions.undetected)}
            row |= {f"TAR at {far}": with_interval(at.tar, at.interval) for far, at in found.tar_at_far.items() if at}
            rows.append(row)
        note = "Percent, with 95% intervals from resampling people (pairs, where nobody is named)."
        return [Table.of("Verification", rows, note)]

    @classmethod
    def plot(cls, entries: Sequence[Entry[Verified]]) -> "Figure":
        from facelet.evaluation.drawing import colours_of, legend, panels, plain_text

        curves = one_file_each(entries)
        colours = colours_of(entry.model.name for entry in curves)
        suites = list(dict.fromkeys(entry.suite for entry in curves))
        figure, axes = panels(len(suites))
        for entry in curves:
            panel = axes[suites.index(entry.suite)]
            panel.semilogx(entry.figures.roc.far, entry.figures.roc.tar, color=colours[entry.model.name])
            panel.set(title=plain_text(suite_title(entry.suite)), xlabel="FAR", ylabel="TAR, %")
            panel.grid(alpha=0.25)
        legend(figure, colours)
        return figure

    @classmethod
    def groups(cls, figures: Verified) -> Iterator[tuple[str, str, Row]]:
        for group, found in figures.groups.items():
            counts = {"genuine": number(found.genuine, 0), "impostors": number(found.impostors, 0)}
            yield "", group, counts | {"tar": number(found.tar, 2), "far": number(found.far, 2)}
