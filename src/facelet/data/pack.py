"""The pack: aligned crops and their people, in a folder that training reads at random.

`pack.json` describes it, `index.npy` has each crop's label and end in `crops.bin`, and `keys.json` its source file.
Format 2 adds the label `UNLABELLED`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facelet.data.catalog import Catalog
from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.images import CROP, Pixels, decode

FORMAT = 2
UNLABELLED = -1
"""The label of a crop whose person is not named."""
CROP_SHAPE = (CROP, CROP, 3)
CROP_BYTES = CROP * CROP * 3
INDEX = np.dtype([("label", "<i4"), ("end", "<i8")])

Indices = NDArray[np.int64]


class Crops(ABC):
    """112 crops on disk. Instances hold no open file, so they travel to worker processes."""

    path: Path
    labels: NDArray[np.int32]
    """Positions in `people`, or `UNLABELLED`."""
    people: list[str]
    fingerprint: str
    """A hash of the content."""
    catalog = Catalog()
    decoded = False
    synthetic = False
    undetected: Sequence[str] = ()
    """Keys of a test set's photos in which no face was found, and which were resized whole."""

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def take(self, rows: Indices) -> Pixels:
        """rows: (N,). Gives (N, 112, 112, 3)."""

    @abstractmethod
    def key(self, row: int) -> str:
        """Where a crop came from: a file or a record."""


def as_crop(image: Pixels) -> Pixels | None:
    """The image as a 112 crop, if it is aligned already. The old 96x112 crop is the same with 8 less on each side."""
    if image.shape == (CROP, CROP - 16, 3):
        return np.pad(image, ((0, 0), (8, 8), (0, 0)))
    return image if image.shape == CROP_SHAPE else None


def is_pack(path: Path) -> bool:
    return (path / "pack.json").is_file()


class Pack(Crops):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.description: dict[str, Any] = json.loads((path / "pack.json").read_bytes())
            check_format(self.description["format"], FORMAT, path)
            self.people = self.description["people"]
            self.fingerprint = self.description["fingerprint"]
            self.decoded = self.description["storage"] == "decoded"
            self.synthetic = self.description["synthetic"]
            self.catalog = Catalog(**self.description["catalog"])
            self.undetected = self.description["undetected"]
            index = np.load(path / "index.npy")
            self.labels = index["label"]
            self._edges = np.r_[0, index["end"]]
            size = (path / "crops.bin").stat().st_size
        except FaceletError:
            raise
        except (OSError, ValueError, KeyError, TypeError, IndexError, EOFError) as error:
            raise FaceletError(f"{path} is a damaged pack ({first_line(error)}): prepare it again") from None
        cut = int(np.searchsorted(self._edges, size, side="right")) - 1
        require(size >= self._edges[-1], f"{path / 'crops.bin'} is cut short in record {cut}: prepare it again")

    def take(self, rows: Indices) -> Pixels:
        if self.decoded:
            return np.asarray(np.memmap(self.path / "crops.bin", np.uint8, "r", shape=(len(self), *CROP_SHAPE))[rows])
        crops = np.empty((len(rows), *CROP_SHAPE), np.uint8)
        with (self.path / "crops.bin").open("rb", buffering=0) as file:
            for crop, row in zip(crops, rows, strict=True):
                file.seek(self._edges[row])
                try:
                    crop[:] = decode(file.read(self._edges[row + 1] - self._edges[row]))
                except ValueError as error:
                    raise FaceletError(f"{file.name}, record {row} ({self.key(row)}): {error}") from None
        return crops

    @cached_property
    def _keys(self) -> list[str]:
        keys: list[str] = json.loads((self.path / "keys.json").read_bytes())
        return keys

    def key(self, row: int) -> str:
        return self._keys[row]
