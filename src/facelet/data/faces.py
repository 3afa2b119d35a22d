"""Several packs, or a part of them, as one set."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from facelet.data.pack import CROP_SHAPE, UNLABELLED, Crops, Indices
from facelet.runtime.files import atomic, cache_folder
from facelet.runtime.images import CROP, Pixels, shrink


def shared_name(person: str, source: int, sources: int) -> str:
    """A name is one person in every source. A bare number is not: each dataset counts its own people from zero."""
    return f"{source}:{person}" if person.isdigit() and sources > 1 else person


@dataclass(frozen=True, eq=False)
class Faces:
    parts: Sequence[Crops]
    rows: Indices
    """Positions in the parts laid end to end."""
    labels: Indices
    """Positions in `people`, or `UNLABELLED`."""
    people: list[str]
    overlap: dict[str, Any] = field(default_factory=dict)
    """What was checked against LFW, and left out."""

    @classmethod
    def of(cls, parts: Sequence[Crops]) -> Self:
        known: dict[str, int] = {}
        labels = []
        for number, part in enumerate(parts):
            names = [shared_name(name, number, len(parts)) for name in part.people]
            renumbered = [known.setdefault(name, len(known)) for name in names]
            labels.append(np.array([*renumbered, UNLABELLED])[part.labels])  # UNLABELLED indexes the last entry
        return cls(parts, np.arange(sum(map(len, parts))), np.concatenate(labels), list(known))

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, chosen: NDArray[np.bool_] | Indices) -> Self:
        labels = self.labels[chosen].copy()
        labelled = labels != UNLABELLED
        present, labels[labelled] = np.unique(labels[labelled], return_inverse=True)
        people = [self.people[label] for label in present]
        return type(self)(self.parts, self.rows[chosen], labels, people, self.overlap)

    @property
    def labelled(self) -> NDArray[np.bool_]:
        return np.asarray(self.labels != UNLABELLED)

    @cached_property
    def distinct_labels(self) -> Indices:
        """As `labels`, with each unlabelled photo taken for a person of its own."""
        return np.where(self.labelled, self.labels, len(self.people) + np.cumsum(~self.labelled) - 1)

    @property
    def part_numbers(self) -> Indices:
        """Which of `parts` each crop is in."""
        return self._locate(np.arange(len(self)))[0]

    def of_people(self, names: Collection[str]) -> NDArray[np.bool_]:
        """Whether each crop shows one of these people."""
        return np.isin(self.labels, [label for label, person in enumerate(self.people) if person in names])

    def sample(self, count: int) -> Indices:
        """The same `count` positions every time, spread at random, in order."""
        return np.sort(np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False))

    @property
    def synthetic(self) -> bool:
        return any(part.synthetic for part in self.parts)

    @cached_property
    def fingerprint(self) -> str:
        """Covers the crops, their order and their labels."""
        digest = hashlib.sha256("".join(part.fingerprint for part in self.parts).encode())
        digest.update(self.rows.tobytes() + self.labels.tobytes())
        return digest.hexdigest()

    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        starts = np.cumsum([0, *map(len, self.parts)])
        owners = np.searchsorted(starts, self.rows[indices], side="right") - 1
        return owners, self.rows[indices] - starts[owners]

    def take(self, indices: Indices, size: int = CROP) -> Pixels:
        """indices: (N,). Gives (N, size, size, 3)."""
        owners, rows = self._locate(indices)
        crops = np.empty((len(indices), size, size, CROP_SHAPE[2]), np.uint8)
        for owner in np.unique(owners).tolist():
            crops[owners == owner] = shrink(self.parts[owner].take(rows[owners == owner]), size)
        return crops

    def key(self, index: int) -> str:
        (owner,), (row,) = self._locate(np.array([index]))
        return str(self.parts[owner].key(row))

    def chunks(self, step: int, size: int = CROP) -> Iterator[Pixels]:
        for start in range(0, len(self), step):
            yield self.take(np.arange(start, min(start + step, len(self))), size)

    def derived(self, name: str, compute: Callable[[], Iterable[NDArray[Any]]]) -> Path:
        """An .npy file in the cache with a row for each crop, filled from the chunks of `compute` on first use."""
        path = cache_folder() / "derived" / f"{self.fingerprint[:16]}-{name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with atomic(path) as partial, partial.open("wb") as file:
                    for chunk in compute():
                        if not file.tell():
                            header = np.lib.format.header_data_from_array_1_0(chunk)
                            np.lib.format.write_array_header_1_0(
                                file, header | {"shape": (len(self), *chunk.shape[1:])}
                            )
                        file.write(chunk.tobytes())
        return path
