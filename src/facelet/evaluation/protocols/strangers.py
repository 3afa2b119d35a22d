"""Do strangers stay strangers? Each group fills a gallery of its own, and the runtime's defaults decide."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from facelet.data.pack import Indices
from facelet.evaluation.formats import Table, number
from facelet.evaluation.metrics import Flags, Labels
from facelet.evaluation.protocols.base import Entry, Protocol, Row
from facelet.evaluation.titles import full_name, suite_title
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.matching import Lineup, Matcher
from facelet.runtime.quality import Quality
from facelet.runtime.recognizer import Recognizer

ENROLLED = 100
EVERYONE = "everyone"
BRACKETS = "In brackets is the same file with one cosine threshold for every face."

_PROBES = 6000  # of each kind, over all the galleries of a group
_GALLERIES = 20, 400  # the least and most


@dataclass(frozen=True)
class Named:
    enrolled: int
    judged: float | None
    named: float | None
    """Of the strangers who are judged."""
    named_rightly: float | None
    """A true match that is not judged counts as missed."""


@dataclass(frozen=True)
class GroupNamed(Named):
    people: int
    cosine_alone: Named | None = None
    """With the file's plain thresholds, if its own decision uses crowding."""


@dataclass(frozen=True)
class StrangerFigures:
    gallery_far: float
    strangers: dict[str, GroupNamed]

    @property
    def worst_named(self) -> float | None:
        """The highest rate among the groups that have more people than a gallery holds."""
        rates = [group.named for group in self.strangers.values() if group.people > ENROLLED]
        return max((rate for rate in rates if rate is not None), default=None)


def _galleries(labels: Labels, judged: Flags) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Random galleries of one photo a person: the enrolled photos, other photos of those people, and strangers."""
    people = len(np.unique(labels[judged]))
    size = min(ENROLLED, people - 1)
    if size < 1:
        return
    count = int(np.clip(_PROBES * people / (people - size) / judged.sum(), *_GALLERIES))
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(len(labels))
        usable = order[judged[order]]
        enrolled = usable[np.sort(np.unique(labels[usable], return_index=True)[1])[:size]]
        known = np.isin(labels[order], labels[enrolled])
        each = _PROBES // count
        yield enrolled, order[known & ~np.isin(order, enrolled)][:each], order[~known & judged[order]][:each]


def _named(embeddings: Floats, labels: Labels, sound: Flags, matcher: Matcher) -> Named:
    """`sound` says which crops are good enough to judge."""
    judged = sound & matcher.can_judge(embeddings)
    named = []
    named_rightly = []
    size = 0
    for enrolled, known, strangers in _galleries(labels, judged):
        size = len(enrolled)
        lineup = Lineup(matcher, embeddings[enrolled], labels[enrolled].tolist())
        named += [lineup.search(embeddings[probe], Recognizer.far)[1].same for probe in strangers]
        for probe in known:
            best, verdict = lineup.search(embeddings[probe], Recognizer.far)
            named_rightly.append(judged[probe] and verdict.same and lineup.owners[best] == labels[probe])
    return Named(size, percent(judged), percent(named), percent(named_rightly))


def matchers(trial: Trial) -> tuple[Matcher, Matcher | None]:
    """The file's own decision and, where that uses crowding, its plain cosine."""
    require(trial.suite.is_labelled, f"counting strangers needs person labels, and {trial.suite.name} has none")
    own = trial.decider
    return own, Matcher(own.thresholds) if own.crowding else None


def by_model(
    entries: Sequence[Entry[Any]], groups: Callable[[Any], dict[str, Any]], rate: str, digits: int = 1
) -> list[Row]:
    """A row for each of the figures' `groups`, and a column of its field `rate` for each model."""
    rows: dict[tuple[str, str], Row] = {}
    for entry in entries:
        for group, found in groups(entry.figures).items():
            row = rows.setdefault((entry.suite, group), {"Faces": suite_title(entry.suite), "Group": group})
            if isinstance(found, GroupNamed):
                row["People"] = f"{found.people:,}"
            value = getattr(found, rate)
            plain = getattr(found.cosine_alone, rate, None)
            cell = "none judged" if value is None else number(value, digits)
            if value is not None and plain is not None:
                cell += f" ({number(plain, digits)})"
            row[full_name(entry.model)] = entry.scored.marked(cell)
    return list(rows.values())


class Strangers(Protocol[StrangerFigures]):
    Figures = StrangerFigures

    def score(self, trial: Trial) -> StrangerFigures:
        own, plain = matchers(trial)
        faces = trial.suite.faces
        embeddings = trial.embeddings.of(faces)
        sound = np.array([Quality().of_crop(crop) is None for crops in faces.chunks(256) for crop in crops])
        groups = {EVERYONE: np.ones(len(faces), np.bool_)} | trial.members(np.arange(len(faces)))
        found = {}
        for name, members in groups.items():
            measure = partial(_named, embeddings[members], faces.labels[members], sound[members])
            people = len(np.unique(faces.labels[members]))
            found[name] = GroupNamed(
                **vars(measure(own)), people=people, cosine_alone=measure(plain) if plain else None
            )
        return StrangerFigures(Recognizer.far, found)

    @classmethod
    def tables(cls, entries: Sequence[Entry[StrangerFigures]]) -> list[Table]:
        def everyone(figures: StrangerFigures) -> dict[str, GroupNamed]:
            return figures.strangers

        def with_second_photos(figures: StrangerFigures) -> dict[str, GroupNamed]:
            return {group: found for group, found in figures.strangers.items() if found.named_rightly is not None}

        named = (
            f"Percent of the judged strangers who are given a name, with up to {ENROLLED} others of their group "
            f"enrolled from one photo each. The runtime's defaults promise 1. {BRACKETS}"
        )
        rightly = "Percent of the enrolled people's other photos that get the right name, in the same galleries."
        judged = "Percent of the crops that are not too poor to judge."
        return [
            Table.of("Strangers named", by_model(entries, everyone, "named"), named),
            Table.of(
                "People named rightly", by_model(entries, with_second_photos, "named_rightly"), f"{rightly} {BRACKETS}"
            ),
            Table.of("Faces judged", by_model(entries, everyone, "judged"), f"{judged} {BRACKETS}"),
        ]
