"""What every way of scoring a suite is given."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from facelet.data.overlap import plain_name
from facelet.data.pack import Indices
from facelet.data.rows import Rows
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.metrics import Flags
from facelet.evaluation.suites import Suite
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.matching import LOOSEST, Matcher

MAX_GROUPS = 200

_PERSON_HEADINGS = ("person", "name", "id", "identity", "subject", "label", "folder")


class Grouping(NamedTuple):
    """One way to group people."""

    prefix: str
    """What its groups' names start with, such as `age: `."""
    of_person: dict[str, str]


Groups = tuple[Grouping, ...]


def percent(share: ArrayLike) -> Any:
    """A share, or the mean of flags, in percent. None if there are no flags."""
    return round(100 * float(np.asarray(share).mean()), 3) if np.size(share) else None


def read_groups(path: Path) -> Groups:
    """A person in the first column, and their group in the one headed `group`, or else in the second and last.

    Under a header such as `person,age,gender`, each further column groups the people in a way of its own.
    """
    rows = Rows.of(path)
    table = [(line, cells) for line, cells in rows if len(cells) > 1]
    require(table, f"{path} needs two columns: person and group")
    header = [cell.lower() for cell in table[0][1]]
    named = [header.index(name) for name in _PERSON_HEADINGS if name in header]
    if "group" in header:
        columns = {header.index("group"): ""}
    elif max(len(cells) for _, cells in table) == 2:
        columns = {1 - named[0] if named else 1: ""}
    else:
        require(named, f"{path} has several columns: head one of them person, or one group")
        columns = {column: f"{name}: " for column, name in enumerate(header) if column not in named}
    who = named[0] if named else int(0 in columns)
    body = table[1:] if named or "group" in header else table
    require(body, f"{path} lists nobody")
    return tuple(_grouping(rows, body, who, column, prefix) for column, prefix in columns.items())


def _grouping(rows: Rows, body: list[tuple[int, list[str]]], who: int, column: int, prefix: str) -> Grouping:
    of_person: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for line, cells in body:
        person, group = ("".join(cells[place : place + 1]) for place in (who, column))
        if not person:
            raise rows.fault(line, "expected a person")
        if group:
            group = prefix + spellings.setdefault(unicodedata.normalize("NFKC", group).casefold().rstrip("."), group)
            if of_person.setdefault(_key(person), group) != group:
                raise rows.fault(line, f"{person} is in both {of_person[_key(person)]} and {group}")
    require(len(spellings) <= MAX_GROUPS, f"{rows.origin} has more than {MAX_GROUPS} groups in one column")
    return Grouping(prefix, of_person)


def _in_natural_order(name: str) -> list[str]:
    """Ages 3-9 come before 10-19."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _key(person: str) -> str:
    return plain_name(person).lstrip("0")  # a spreadsheet drops leading zeros


@dataclass(frozen=True)
class Trial:
    embeddings: Embeddings
    suite: Suite
    matcher: Matcher | None = None
    """What decides on a match, as it does in the runtime."""
    far: float = LOOSEST
    groups: Groups = ()

    @property
    def decider(self) -> Matcher:
        assert self.matcher
        return self.matcher

    @property
    def threshold(self) -> float:
        """The least of `scores` that is a match."""
        return self.decider.threshold(self.far)

    def scores(self, first: Floats, second: Floats) -> Floats:
        """first: (N, D), second: (M, D). Gives (N, M)."""
        return self.decider.scores(first, second)

    def pair_scores(self, first: Floats, second: Floats) -> Floats:
        """first, second: (..., D). Gives (...)."""
        scores: Floats = (first * second).sum(-1) - self.decider.surcharge(
            self.decider.traits(first), self.decider.traits(second)
        )
        return scores

    def members(self, indices: Indices) -> dict[str, Flags]:
        """For each group, which of these images show one of its people."""
        members = {}
        people = self.suite.faces.people
        for prefix, listed in self.groups:
            of_person = np.array([listed.get(_key(person), "") for person in people])
            require((of_person != "").any(), f"groups= names nobody in {self.suite.name}, such as {people[0]}")
            own = of_person[self.suite.faces.labels[indices]]
            for group in sorted(set(own.ravel().tolist()), key=_in_natural_order):
                members[group or f"{prefix}(not listed)"] = own == group
        return members

    def genuine_pairs(self, most: int | None = None) -> Indices:
        """Two columns, enrolment and probe: the suite's own pairs, or each person's first photo with the others."""
        faces = self.suite.faces
        pairs = self.suite.pairs
        if pairs:
            rows = pairs.rows[pairs.same]
        else:
            rows = np.c_[np.unique(faces.labels, return_index=True)[1][faces.labels], np.arange(len(faces))]
            rows = rows[rows[:, 0] != rows[:, 1]]
        return rows[np.linspace(0, len(rows) - 1, min(most or len(rows), len(rows))).astype(int)]
