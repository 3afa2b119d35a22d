"""Any source to a pack: on all cores, and from where a killed run left off."""

import contextlib
import csv
import hashlib
import itertools
import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from filelock import FileLock

from facelet.data.cropping import ALIGNMENTS, Cropper, Photo, looks_unaligned
from facelet.data.pack import CROP_BYTES, FORMAT, INDEX, UNLABELLED, Indices, Pack, as_crop, is_pack
from facelet.data.parallel import in_parallel
from facelet.data.rows import as_text
from facelet.data.sources import Source, one_spelling
from facelet.data.stores import digest
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import write_atomic
from facelet.runtime.images import CROP, decode
from facelet.runtime.outputs import Outputs

STORAGES = ("auto", "decoded", "encoded")
MAX_IMAGES = 50_000_000

_CROPPING = 1  # raise it when a photo would give another crop, so that packs are prepared again
_FILES = ("crops.bin", "index.npy", "keys.json", "skipped.csv", "pack.json")
_CHUNK_PHOTOS = 128
_CHUNK_BYTES = 8 * 2**20
_SAMPLED = 16  # photos that show whether crops are aligned
_ENCODED_BYTES = 7000  # a generous mean, for the disk check


@dataclass(frozen=True)
class Preparation:
    align: str = "auto"
    storage: str = "auto"
    """`auto` stores pixels when they fit in two fifths of the memory, and JPEGs otherwise."""
    keep_all: bool = False
    synthetic: bool = False

    def __post_init__(self) -> None:
        require(self.align in ALIGNMENTS, f"align must be one of {', '.join(ALIGNMENTS)}, not {self.align}")
        require(self.storage in STORAGES, f"storage must be one of {', '.join(STORAGES)}, not {self.storage}")

    def stamp(self, source: Source) -> str:
        return digest([_CROPPING, source.stamp, asdict(self)])


def prepare(source: Source, out: Path, how: Preparation | None = None) -> Pack:
    """An up-to-date pack at `out` is kept. An older one of the same path is replaced once the new one is whole."""
    how = how or Preparation()
    out = out.absolute()
    out.parent.mkdir(parents=True, exist_ok=True)
    work = out.with_name(f".{out.name}.partial")
    with FileLock(out.with_name(f".{out.name}.lock")):  # one rank prepares while the others wait
        if pack := up_to_date(source, out, how):
            return pack
        if is_pack(out):
            earlier = json.loads((out / "pack.json").read_bytes())
            require(
                earlier["source"] == str(source.path.resolve()) or earlier["stamp"] == how.stamp(source),
                f"{out} is a pack of {earlier['source']}: choose another folder",
            )
        else:
            require(
                not out.exists() or (out.is_dir() and not any(out.iterdir())),
                f"{out} exists and is not a pack: choose another folder",
            )
        _Job(source, work, how).run()
        if is_pack(out):  # while its files change, it is no pack of anything
            write_atomic(out / "pack.json", json.dumps({"source": str(source.path.resolve()), "stamp": None}))
        Outputs(out, _FILES).adopt(work, _FILES)
        work.rmdir()
    pack = Pack(out)
    if skipped := pack.description["skipped"]:
        print(f"{source.path}: {skipped:,} files skipped; {out / 'skipped.csv'} gives the reasons", file=sys.stderr)
    return pack


def up_to_date(source: Source, path: Path, how: Preparation) -> Pack | None:
    """The pack at `path`, if it is whole and preparing `source` would give the same."""
    try:
        pack = Pack(path)
    except FaceletError:
        return None
    if pack.description["stamp"] != how.stamp(source) or not len(pack):
        return None
    return None if pack.description["format"] == 1 and _was_misread(source, pack, how) else pack


def _was_misread(source: Source, pack: Pack, how: Preparation) -> bool:
    """Format 1 took the folder around unlabelled photos for a person, and each spelling of a name for another."""
    if (len(pack.people) <= 3 and None in source.owners) or one_spelling(pack.people):
        return True
    return how.align == "auto" and not how.synthetic and looks_unaligned(pack.take(_spread(len(pack))))


def _spread(count: int) -> Indices:
    return np.unique(np.linspace(0, count - 1, _SAMPLED).astype(np.int64))


class _Job:
    """Crops are appended to `crops.bin`, and each chunk is then noted in a journal, which a restart reads back."""

    def __init__(self, source: Source, work: Path, how: Preparation) -> None:
        self.source = source
        self.work = work
        self.how = how
        self.count = len(source.owners)
        require(0 < self.count <= MAX_IMAGES, f"{source.path} has {self.count:,} photos; the limit is {MAX_IMAGES:,}")
        self.catalog = source.read_catalog()
        fits = self.count * CROP_BYTES < 0.4 * psutil.virtual_memory().total
        self.decoded = how.storage == "decoded" or (how.storage == "auto" and fits)
        self.journal = work / f"{digest([how.stamp(source), self.decoded])[:16]}.jsonl"
        self.lengths: list[int] = []
        self.problems: dict[int, str] = {}
        self.content = hashlib.sha256()

    def _note(self, entry: dict[str, Any]) -> None:
        self.problems |= {len(self.lengths) + int(place): problem for place, problem in entry["problems"].items()}
        self.lengths += entry["lengths"]

    def _restore(self) -> None:
        if not self.journal.exists():
            shutil.rmtree(self.work, ignore_errors=True)
            self.work.mkdir()
            (self.work / "crops.bin").touch()
            self.journal.touch()
        lines = self.journal.read_bytes().split(b"\n")[:-1]  # a last line with no end was cut
        end = 0
        kept = 0
        with (self.work / "crops.bin").open("rb") as crops:
            for line in lines:
                entry = json.loads(line)
                stored = crops.read(sum(entry["lengths"]))
                if len(stored) < sum(entry["lengths"]):  # a power cut can keep the note and lose the data
                    break
                self._note(entry)
                self.content.update(stored)
                end = end + len(stored)
                kept = kept + len(line) + 1
        os.truncate(self.journal, kept)
        os.truncate(self.work / "crops.bin", end)

    def _has_own_landmarks(self) -> bool:
        """Landmark files beside an aligned copy of a dataset describe the original, not the copy."""
        if self.source.landmarks(0) is None and self.source.landmarks(self.count - 1) is None:
            return False
        try:
            return any(as_crop(decode(self.source.read(row))) is None for row in range(min(8, self.count)))
        except FaceletError:
            return True

    def _alignment(self) -> str:
        """Thumbnails can have the size of a crop and not be one."""
        if self.how.align != "auto" or self.how.synthetic or self._has_own_landmarks():
            return self.how.align
        crops = []
        for row in _spread(self.count).tolist():
            with contextlib.suppress(FaceletError):
                crops.append(as_crop(decode(self.source.read(row), CROP * CROP)))  # a larger one is not decoded
        if not looks_unaligned([crop for crop in crops if crop is not None]):
            return "auto"
        print(f"{self.source.path}: its 112x112 images are not aligned crops, so all are aligned", file=sys.stderr)
        return "detect"

    def _chunks(self) -> Iterator[list[Photo]]:
        with_landmarks = self._has_own_landmarks()
        chunk = []
        size = 0
        most = min(_CHUNK_PHOTOS, max(8, self.count // 32))
        for row in range(len(self.lengths), self.count):
            chunk.append(Photo(self.source.try_read(row), self.source.landmarks(row) if with_landmarks else None))
            size += len(chunk[-1].content)
            if len(chunk) >= most or size >= _CHUNK_BYTES or row == self.count - 1:
                yield chunk
                chunk, size = [], 0

    def run(self) -> None:
        self._restore()
        left = self.count - len(self.lengths)
        free = shutil.disk_usage(self.work).free
        needed = left * (CROP_BYTES if self.decoded else _ENCODED_BYTES)
        require(
            needed < free,
            f"preparing {self.source.path} needs {needed / 1e9:.1f} GB in {self.work.parent}, "
            f"which has {free / 1e9:.1f} GB free: use another folder or FACELET_CACHE",
        )
        cropper = Cropper(self._alignment(), self.how.keep_all, self.decoded)
        with (self.work / "crops.bin").open("ab") as crops, self.journal.open("a") as journal:
            for outcomes in in_parallel(cropper, self._chunks(), left, f"Preparing {self.source.path.name}"):
                for outcome in outcomes:
                    crops.write(outcome.stored)
                    self.content.update(outcome.stored)
                crops.flush()
                problems = {place: outcome.problem for place, outcome in enumerate(outcomes) if outcome.problem}
                entry = {"lengths": [len(outcome.stored) for outcome in outcomes], "problems": problems}
                print(json.dumps(entry), file=journal, flush=True)
                self._note(entry)
            os.fsync(crops.fileno())
        self._finish()

    def _finish(self) -> None:
        source = self.source
        lengths = np.array(self.lengths)
        if not lengths.any():
            shutil.rmtree(self.work)
            reason, count = Counter(self.problems.values()).most_common(1)[0]
            raise FaceletError(f"no photo in {source.path} can be used ({count:,} of {self.count:,}: {reason})")
        owners = list(itertools.compress(source.owners, lengths))
        people = sorted({person for person in owners if person is not None})
        numbers = {person: label for label, person in enumerate(people)}
        index = np.empty(len(owners), INDEX)
        index["label"] = [UNLABELLED if person is None else numbers[person] for person in owners]
        index["end"] = lengths[lengths > 0].cumsum()
        np.save(self.work / "index.npy", index)
        self.content.update(index.tobytes())
        (self.work / "keys.json").write_text(json.dumps([source.key(row) for row in np.flatnonzero(lengths).tolist()]))
        skipped = source.ignored | {
            source.key(row): problem for row, problem in self.problems.items() if not lengths[row]
        }
        with (self.work / "skipped.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            csv.writer(file).writerows([("file", "reason"), *(map(as_text, entry) for entry in skipped.items())])
        description = {
            "format": FORMAT,
            "images": len(index),
            "storage": "decoded" if self.decoded else "encoded",
            "fingerprint": self.content.hexdigest(),
            "source": str(source.path.resolve()),
            "stamp": self.how.stamp(source),
            "synthetic": self.how.synthetic,
            "skipped": len(skipped),
            "undetected": [source.key(row) for row in self.problems if lengths[row]],
            "people": list(numbers),
            "catalog": asdict(self.catalog.of(set(numbers))),
        }
        (self.work / "pack.json").write_text(json.dumps(description))
        self.journal.unlink()
