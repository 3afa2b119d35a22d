"""Atomic writes, hashes and the folders that facelet looks in."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`. The file or folder made there takes its place only on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name}")
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(partial):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def leftovers(folder: Path, names: Iterable[str]) -> list[Path]:
    """What `atomic` was writing under these names when its process was killed."""
    return [path for name in names for path in folder.glob(f".partial-{'[0-9a-f]' * 8}-{name}")]


def write_atomic(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with atomic(path) as partial:
        partial.touch(0o600 if private else 0o666)
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def sha256(*paths: Path) -> str:
    """Of the files' contents, one after the other."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def data_folder() -> Path:
    return Path(os.environ.get("FACELET_DATA", "data")).expanduser()


def models_folder() -> Path:
    return Path(os.environ.get("FACELET_MODELS", "models")).expanduser()


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "facelet")
    return Path(os.environ.get("FACELET_CACHE", default)).expanduser()


def bundled(name: str) -> Path:
    """A top-level folder of the repository, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name
