"""A folder or an archive, seen as a list of files."""

import hashlib
import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

from facelet.runtime.errors import FaceletError, first_line, require

MAX_FILE_BYTES = 512 * 2**20


def is_litter(name: str) -> bool:
    """What operating systems and tools leave among photos."""
    return any(part.startswith(".") or part in ("__MACOSX", "@eaDir") for part in name.split("/"))


class Store(ABC):
    path: Path
    sizes: dict[str, int]
    """The size of each file by its relative name, in the order that is fastest to read."""
    fingerprint: str
    """Changes when a file does."""

    @abstractmethod
    def _read(self, name: str) -> bytes: ...

    def read(self, name: str) -> bytes:
        require(name in self.sizes, f"{self.path} has no file {name}")
        require(self.sizes[name] <= MAX_FILE_BYTES, f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB a file")
        try:
            return self._read(name)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise FaceletError(f"{name} cannot be read from {self.path}: {first_line(error)}") from None


def _digest(entries: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for entry in entries:
        digest.update(ascii(entry).encode())
    return digest.hexdigest()


class FolderStore(Store):
    def __init__(self, path: Path) -> None:
        self.path = path
        files = sorted(self._walk(str(path), "", ()))
        self.sizes = {name: size for name, size, _ in files}
        self.fingerprint = _digest(files)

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
        self.sizes = {name: entry.file_size for name, entry in self._entries.items()}
        self.fingerprint = _digest((name, entry.CRC, entry.file_size) for name, entry in self._entries.items())

    def _read(self, name: str) -> bytes:
        return self._zip.read(self._entries[name])


def _member_name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def open_store(path: Path) -> Store:
    require(path.exists(), f"{path} does not exist")
    if path.is_dir():
        return FolderStore(path)
    try:
        return ZipStore(path)
    except zipfile.BadZipFile:
        raise FaceletError(f"{path} is not a folder or a whole zip file") from None
