"""What every way of scoring a suite is given."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from facelet.data.overlap import plain_name
from facelet.data.pack import Indices
from facelet.data.rows import Rows
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.metrics import Flags
from facelet.evaluation.suites import Suite
from facelet.runtime.errors import require

MAX_GROUPS = 200


def percent(share: ArrayLike) -> Any:
    """A share, or the mean of flags, in percent. None if there are no flags."""
    return round(100 * float(np.asarray(share).mean()), 3) if np.size(share) else None


def read_groups(path: Path) -> dict[str, str]:
    """A person in the first column, and their group in the one headed `group`, or else in the second and last."""
    rows = Rows(path.read_bytes(), path)
    table = [(line, cells) for line, cells in rows if len(cells) > 1]
    require(table, f"{path} needs two columns: person and group")
    header = [cell.lower() for cell in table[0][1]]
    require(
        "group" in header or max(len(cells) for _, cells in table) == 2,
        f"{path} has several columns: head one of them group",
    )
    where = header.index("group") if "group" in header else 1
    groups: dict[str, str] = {}
    for line, cells in table:
        person, group = _key(cells[1 if where == 0 else 0]), "".join(cells[where : where + 1])
        if group and groups.setdefault(person, group) != group:
            raise rows.fault(line, f"{cells[0]} is in both {groups[person]} and {group}")
    require(len(set(groups.values())) <= MAX_GROUPS, f"{path} has more than {MAX_GROUPS} groups")
    return groups


def _key(person: str) -> str:
    return plain_name(person).lstrip("0")  # a spreadsheet drops leading zeros


@dataclass(frozen=True)
class Trial:
    embeddings: Embeddings
    suite: Suite
    threshold: float | None = None
    """The operating point: the cosine from which a pair is accepted."""
    groups: dict[str, str] = field(default_factory=dict)

    @property
    def cosine(self) -> float:
        assert self.threshold is not None
        return self.threshold

    def members(self, indices: Indices) -> dict[str, Flags]:
        """For each group, which of these images show one of its people."""
        if not self.groups:
            return {}
        of_person = np.array([self.groups.get(_key(person), "") for person in self.suite.faces.people])
        require(
            (of_person != "").any(), f"groups= names nobody in {self.suite.name}, such as {self.suite.faces.people[0]}"
        )
        own = of_person[self.suite.faces.labels[indices]]
        return {str(group) or "(not listed)": own == group for group in np.unique(own)}

    def genuine_pairs(self, most: int | None = None) -> Indices:
        """Two columns, enrolment and probe: the suite's own pairs, or each person's first photo with the others."""
        faces, pairs = self.suite.faces, self.suite.pairs
        if pairs:
            rows = pairs.rows[pairs.same]
        else:
            rows = np.c_[np.unique(faces.labels, return_index=True)[1][faces.labels], np.arange(len(faces))]
            rows = rows[rows[:, 0] != rows[:, 1]]
        return rows[np.linspace(0, len(rows) - 1, min(most or len(rows), len(rows))).astype(int)]
