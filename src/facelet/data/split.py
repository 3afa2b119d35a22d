"""Which people are held out of training, and the record of them that a run keeps."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from facelet.data.faces import Faces
from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.files import write_atomic

FORMAT = 1
SPLIT = "held_out.json"
MAX_HELD_OUT_IMAGES = 4000  # all pairs of these are scored at each check

_HASHED = 8  # crops of each person


def draw_people(faces: Faces, most: int) -> set[str]:
    """At most a fifth of those who have two photos, and always the same ones. Nobody, if that is under two."""
    repeated = np.flatnonzero(np.bincount(faces.labels[faces.labelled]) > 1)
    count = min(most, len(repeated) // 5)
    if count < 2:
        return set()
    return {faces.people[label] for label in np.random.default_rng(0).choice(repeated, count, replace=False)}


def thinned(faces: Faces) -> Faces:
    """At most `MAX_HELD_OUT_IMAGES`, with several pictures of each person kept."""
    if len(faces) <= MAX_HELD_OUT_IMAGES:
        return faces
    order = np.lexsort((np.random.default_rng(0).random(len(faces)), faces.labels))
    rank = np.arange(len(faces)) - np.searchsorted(faces.labels[order], faces.labels[order])
    kept = order[rank < max(4, MAX_HELD_OUT_IMAGES // len(faces.people))][:MAX_HELD_OUT_IMAGES]
    return faces.subset(np.sort(kept))


def _crop_hashes(faces: Faces, person: str, most: int | None = None) -> list[str]:
    crops = faces.take(np.flatnonzero(faces.of_people({person}))[:most])
    return [hashlib.sha256(crop.tobytes()).hexdigest()[:16] for crop in crops]


@dataclass(frozen=True)
class Split:
    """The people that a run held out of its training data."""

    people: dict[str, list[str]]
    """Hashes of a few crops of each. A name alone is not enough: folders get renumbered."""

    @classmethod
    def of(cls, held_out: Faces | None) -> Self:
        return cls({person: _crop_hashes(held_out, person, _HASHED) for person in held_out.people} if held_out else {})

    def found_in(self, faces: Faces) -> set[str]:
        """Those who are still in the data, under the same name and with one of the same photos."""
        named = faces.subset(faces.of_people(self.people))
        found = {person for person in named.people if set(_crop_hashes(named, person)) & set(self.people[person])}
        require(
            len(found) > 1 or not self.people,
            "the people that this run held out are no longer in its data: give other people with dev=PATH",
        )
        return found

    def save(self, path: Path) -> None:
        write_atomic(path, json.dumps({"format": FORMAT, "people": self.people}, indent=1))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
            version = stored["format"]
            people = dict(stored["people"])
        except (KeyError, TypeError, ValueError) as error:
            raise FaceletError(f"{path} is damaged: {first_line(error)}") from None
        check_format(version, FORMAT, path)
        return cls(people)
