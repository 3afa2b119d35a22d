"""InsightFace's RecordIO packs, in all their layouts, read in place and without MXNet."""

import hashlib
import itertools
import mmap
import struct
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from facelet.data.pack import CROP_SHAPE, Crops, Indices, as_crop
from facelet.data.sources import Source
from facelet.data.stores import digest, file_stamp
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import atomic, cache_folder
from facelet.runtime.images import Pixels, decode

MAGIC = struct.pack("<I", 0xCED7230A)

_LENGTH_BITS = 29
_HEADER = 24  # flag, label, id, id2
_START = np.dtype(
    [("magic", "S4"), ("length", "<u4"), ("flag", "<u4"), ("label", "<f4"), ("ids", "V16"), ("first", "<f4")]
)
_WINDOW = 2**26  # bytes mapped at a time, which bounds resident memory
_LEAST_IMAGE = 16  # index and identity records have no payload


def _padded(length: int) -> int:
    return -(-length // 4) * 4


def _pieces(file: BinaryIO, offset: int) -> Iterator[bytes]:
    """The writer splits a record wherever its data holds the magic number."""
    file.seek(offset)
    while True:
        frame = file.read(8)
        require(len(frame) == 8, "the file ends here, so it is cut short")
        require(frame[:4] == MAGIC, "no record starts here: the .idx belongs to another pack, or the pack is damaged")
        part, length = divmod(int.from_bytes(frame[4:], "little"), 2**_LENGTH_BITS)
        data = file.read(_padded(length))
        require(len(data) >= length, "the file ends inside this record, so it is cut short")
        yield data[:length]
        if part in (0, 3):
            return


def _unpack(file: BinaryIO, offset: int) -> tuple[float, bytes]:
    """A record's label and payload."""
    data = MAGIC.join(_pieces(file, offset))
    flag = int.from_bytes(data[:4], "little")
    require(len(data) >= _HEADER + 4 * flag, "the record is shorter than its own header")
    return struct.unpack_from("<f", data, _HEADER if flag else 4)[0], data[_HEADER + 4 * flag :]


class RecordIO(Source, Crops):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._index = path.with_suffix(".IDX" if path.suffix.isupper() else ".idx")
        self.stamp = digest(file_stamp(file) for file in (path, self._index) if file.exists())
        # Reading every header of a 20 GB pack is quick from memory but not from a disk, so the result is kept.
        kept = cache_folder() / "recordio" / f"{self.stamp[:16]}.npy"
        if not kept.exists():
            table = self._scan()
            with atomic(kept) as partial:
                np.save(partial, table)
        self._keys, self._offsets, classes = np.load(kept)
        numbers = np.flatnonzero(np.bincount(classes))
        self.people = list(map(str, numbers))
        self.labels = np.searchsorted(numbers, classes).astype(np.int32)
        spread = np.linspace(0, len(self) - 1, 64).astype(np.int64)
        self.fingerprint = digest([_hashed(self._offsets), _hashed(classes), *map(self.read, spread.tolist())])

    def _fault(self, key: int, offset: int, problem: object) -> FaceletError:
        return FaceletError(f"{self.path}, record {key} at offset {offset}: {problem}")

    def _read_index(self) -> Indices:
        """Keys and offsets, as two rows, in the order of the offsets."""
        if not self._index.exists():
            return self._walk()
        try:
            with warnings.catch_warnings(action="ignore"):  # about an empty file, which is refused below
                index = np.loadtxt(self._index, np.int64, ndmin=2, encoding="utf-8-sig")
        except ValueError as error:
            raise FaceletError(f"{self._index} is not a RecordIO index of keys and offsets: {error}") from None
        require(
            index.size and index.shape[1] == 2 and index.min() >= 0,
            f"{self._index} is not a RecordIO index of keys and offsets",
        )
        return np.asarray(index[index[:, 1].argsort(kind="stable")].T)

    def _walk(self) -> Indices:
        offsets = [0]
        end = self.path.stat().st_size
        with self.path.open("rb") as file:
            while offsets[-1] < end:
                try:
                    offsets.append(offsets[-1] + sum(8 + _padded(len(piece)) for piece in _pieces(file, offsets[-1])))
                except FaceletError as error:
                    raise self._fault(len(offsets) - 1, offsets[-1], error) from None
        return np.array([range(len(offsets) - 1), offsets[:-1]], np.int64)

    def _scan(self) -> Indices:
        """Key, offset and class of each image, as three rows."""
        (keys, offsets) = self._read_index()
        size = self.path.stat().st_size
        require(len(keys), f"{self.path} is empty")
        labels = np.zeros(len(keys), np.float32)
        payloads = np.full(len(keys), -1, np.int64)
        edges = np.searchsorted(offsets, [*range(0, size - _START.itemsize, _WINDOW), size - _START.itemsize])
        with self.path.open("rb") as file:
            for rows in (slice(start, stop) for start, stop in itertools.pairwise(edges) if start < stop):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                    starts = np.ndarray(size - _START.itemsize + 1, _START, mapped, strides=1)[offsets[rows]]
                lengths = starts["length"].astype(np.int64)
                whole = (starts["magic"] == MAGIC) & (lengths < 2**_LENGTH_BITS) & (offsets[rows] + 8 + lengths <= size)
                labels[rows] = np.where(starts["flag"] > 0, starts["first"], starts["label"])
                payloads[rows] = np.where(whole, lengths - _HEADER - 4 * starts["flag"].astype(np.int64), -1)
            for row in [*np.flatnonzero(payloads < 0), len(keys) - 1]:  # split records, faults, and the last one
                try:
                    labels[row], payload = _unpack(file, offsets[row])
                except FaceletError as error:
                    raise self._fault(keys[row], offsets[row], error) from None
                payloads[row] = len(payload)
            require(
                file.tell() >= size,
                f"{self._index} ends at offset {file.tell()}, before {self.path.name} does: "
                "it is cut short, or belongs to another pack",
            )
        images = payloads >= _LEAST_IMAGE
        require(images.any(), f"{self.path} holds no images")
        is_class = (labels >= 0) & (labels <= 2**24) & (labels == labels.round())
        if (images & ~is_class).any():
            row = np.argmax(images & ~is_class)
            raise self._fault(keys[row], offsets[row], f"its label {labels[row]} is not a class number")
        return np.stack([keys[images], offsets[images], labels[images].astype(np.int64)])

    @cached_property
    def owners(self) -> list[str]:
        return [self.people[label] for label in self.labels]

    def key(self, row: int) -> str:
        return f"record {self._keys[row]} at offset {self._offsets[row]}"

    def read(self, row: int) -> bytes:
        with self.path.open("rb") as file:
            return _unpack(file, self._offsets[row])[1]

    def take(self, rows: Indices) -> Pixels:
        crops = np.empty((len(rows), *CROP_SHAPE), np.uint8)
        for crop, row in zip(crops, rows, strict=True):
            try:
                image = decode(self.read(row))
                if (aligned := as_crop(image)) is None:
                    raise FaceletError(f"its image is {image.shape[1]}x{image.shape[0]}, not an aligned 112x112 crop")
            except FaceletError as error:
                raise self._fault(
                    self._keys[row], self._offsets[row], f"{error}. `facelet prepare` aligns or skips such records"
                ) from None
            crop[:] = aligned
        return crops


def _hashed(array: Indices) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
