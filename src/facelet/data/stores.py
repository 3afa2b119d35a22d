"""A folder or an archive, seen as a list of files."""

import contextlib
import hashlib
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.images import MAX_FILE_BYTES, SUFFIXES

_LITTER = re.compile(r"/(\.|__MACOSX/|@eaDir/)")


def is_photo(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")) and not is_litter(
        path.name
    )


def is_litter(name: str) -> bool:
    """What operating systems and tools leave among photos."""
    return _LITTER.search(f"/{name}/") is not None


class Store(ABC):
    path: Path
    stamp: str
    """Changes when a photo does."""

    @property
    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The size of each file by its relative name, in the order that is fastest to read."""

    @abstractmethod
    def _read(self, name: str) -> bytes: ...

    def read(self, name: str) -> bytes:
        require(name in self.sizes, f"{self.path} has no file {name}")
        require(self.sizes[name] <= MAX_FILE_BYTES, f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB a file")
        try:
            return self._read(name)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
            raise FaceletError(f"{name} cannot be read from {self.path}: {first_line(error)}") from None


def digest(entries: Iterable[object]) -> str:
    total = hashlib.sha256()
    for entry in entries:
        total.update(ascii(entry).encode())
    return total.hexdigest()


def file_stamp(path: Path) -> tuple[str, int, int]:
    return str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns


class FolderStore(Store):
    def __init__(self, path: Path, names: Iterable[str] | None = None) -> None:
        """With `names`, those files alone, and the folder is not searched."""
        self.path = path
        files = sorted(self._walk(str(path), "", ()) if names is None else self._listed(names))
        self._sizes = {name: size for name, size, _ in files}
        self.stamp = digest([path.resolve(), *(file for file in files if is_photo(file[0]))])

    @property
    def sizes(self) -> dict[str, int]:
        return self._sizes

    def _listed(self, names: Iterable[str]) -> Iterator[tuple[str, int, int]]:
        for name in names:
            with contextlib.suppress(OSError, ValueError):
                stat = (self.path / name).stat()
                yield name, stat.st_size, stat.st_mtime_ns

    def _walk(self, folder: str, prefix: str, parents: tuple[str, ...]) -> Iterator[tuple[str, int, int]]:
        real = os.path.realpath(folder)
        if real in parents:  # a link back to a folder above
            return
        for entry in list(os.scandir(folder)):
            if is_litter(entry.name):
                continue
            if entry.is_dir():
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", (*parents, real))
            elif entry.is_file() or not os.path.exists(entry.path):  # a broken link is listed, to be reported
                stat = entry.stat(follow_symlinks=entry.is_file())
                yield prefix + entry.name, stat.st_size, stat.st_mtime_ns

    def _read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()


class ZipStore(Store):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._zip = zipfile.ZipFile(path)
        named = ((_member_name(entry.filename), entry) for entry in self._zip.infolist() if not entry.is_dir())
        self._entries = {name: entry for name, entry in sorted(named, key=lambda pair: pair[0]) if not is_litter(name)}
        self.stamp = digest((name, entry.CRC, entry.file_size) for name, entry in self._entries.items())

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: entry.file_size for name, entry in self._entries.items()}

    def extract(self, name: str, out: Path) -> None:
        with self._zip.open(self._entries[name]) as source, out.open("wb") as target:
            shutil.copyfileobj(source, target)

    def _read(self, name: str) -> bytes:
        return self._zip.read(self._entries[name])


class TarStore(Store):
    """Listed only on demand, because that means decompressing all of it. Reading in order decompresses it once more."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp = digest(file_stamp(path))
        self._tar: Any = tarfile.open(path)  # noqa: SIM115
        self._offsets: dict[str, int] = {}

    @cached_property
    def sizes(self) -> dict[str, int]:
        sizes = {}
        try:
            while member := self._tar.next():
                self._tar.members.clear()  # millions of these would fill the memory
                if member.isfile() and not is_litter(name := _member_name(member.name)):
                    sizes[name] = member.size
                    self._offsets[name] = member.offset_data
        except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
            raise FaceletError(
                f"{self.path} is cut short or damaged after {len(sizes):,} files: {first_line(error)}"
            ) from None
        return sizes

    def _read(self, name: str) -> bytes:
        self._tar.fileobj.seek(self._offsets[name])
        return bytes(self._tar.fileobj.read(self.sizes[name]))


def _member_name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def open_store(path: Path) -> Store:
    require(path.exists(), f"{path} does not exist")
    if path.is_dir():
        return FolderStore(path)
    try:
        return ZipStore(path) if path.suffix.lower() == ".zip" else TarStore(path)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error):
        raise FaceletError(f"{path} is not a folder, or a whole zip or tar archive") from None
