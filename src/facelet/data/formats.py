"""Tell what kind of dataset a path is."""

import itertools
import shutil
from pathlib import Path

from filelock import FileLock

from facelet.data import lists
from facelet.data.bins import VerificationPack
from facelet.data.catalog import SIDE_ARCHIVES
from facelet.data.recordio import RecordIO
from facelet.data.sources import Combined, Photos, Source
from facelet.data.stores import ZipStore, is_archive, is_litter, is_photo, open_store
from facelet.runtime.errors import require
from facelet.runtime.files import atomic, cache_folder

# An archive with more is a shard of a dataset, not one person.
_PERSON_PHOTOS = 1000
_PERSON_BYTES = 2**30
_SIDE_BYTES = 2**24  # a smaller one may hold only code or papers


def _near_top(folder: Path, depth: int = 2) -> list[Path]:
    """Files in a folder and in its subfolders, as long as those are few."""
    children = [child for child in itertools.islice(folder.iterdir(), 200) if not is_litter(child.name)]
    inner = [child for child in children if child.is_dir()]
    below = [file for child in inner for file in _near_top(child, depth - 1)] if depth and len(inner) <= 8 else []
    return sorted(child for child in children if child.is_file()) + below


def _training_pack(names: list[str], origin: Path) -> str | None:
    packs = [name for name in names if name.lower().endswith(".rec")]
    packs = [name for name in packs if Path(name).stem.lower() == "train"] or packs
    require(len(packs) <= 1, f"{origin} holds several RecordIO packs: name one of {', '.join(packs)}")
    return next(iter(packs), None)


def _unzipped(store: ZipStore, name: str) -> Path:
    """A compressed pack cannot be read at random."""
    out = cache_folder() / "recordio" / store.stamp[:16]
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.with_suffix(".lock")):
        if not out.exists():
            needed = store.sizes[name]
            require(
                needed < shutil.disk_usage(out.parent).free,
                f"unzipping {store.path} needs {needed / 1e9:.1f} GB in {out.parent}",
            )
            with atomic(out) as partial:
                partial.mkdir()
                for member in filter(store.sizes.__contains__, (name, f"{name[:-4]}.idx")):
                    store.extract(member, partial / f"train{member[-4:].lower()}")
    return out / "train.rec"


def _holds_faces(archive: Path) -> bool:
    return any(is_photo(name) or name.lower().endswith(".rec") for name in open_store(archive).sizes)


def _one_person_each(archives: list[Path]) -> bool:
    """Whether each archive holds one small folder with a name of its own. Alone, such an archive names nobody."""
    people = set()
    for archive in archives:
        if archive.stat().st_size > _PERSON_BYTES:  # listing a large tar takes minutes
            return False
        photos = list(filter(is_photo, open_store(archive).sizes))
        folders = {name.rpartition("/")[0] for name in photos}
        if len(folders) != 1 or "" in folders or len(photos) > _PERSON_PHOTOS:
            return False
        people |= folders
    return len(people) == len(archives) > 1


def open_source(path: Path, level: int | None = None) -> Source:
    require(path.exists(), f"{path} does not exist")
    if path.is_file():
        suffix = path.suffix.lower()
        if suffix in (".rec", ".idx"):
            return RecordIO(path if suffix == ".rec" else path.with_suffix(".rec"))
        if suffix == ".bin":
            return VerificationPack(path)
        if suffix in lists.SUFFIXES:
            return lists.Listed(path, level)
        require(
            is_archive(path), f"{path} is not a dataset: give a folder, a zip or tar archive, a .rec or .bin, or a list"
        )
        store = open_store(path)
        if isinstance(store, ZipStore) and (name := _training_pack(list(store.sizes), path)):
            return RecordIO(_unzipped(store, name))
        return Photos(store, level)
    files = _near_top(path)
    if name := _training_pack(list(map(str, files)), path):
        return RecordIO(Path(name))
    for file in files:
        if file.name.lower() == "identity_celeba.txt":
            return lists.Listed(file, level)
    store = open_store(path)
    archives = [file for file in files if is_archive(file) and not SIDE_ARCHIVES.fullmatch(file.name)]
    if archives and not any(is_photo(name) and "/" in name for name in store.sizes):
        small = [archive for archive in archives if archive.stat().st_size <= _SIDE_BYTES]
        no_photos = {archive for archive in small if not _holds_faces(archive)}
        archives = [archive for archive in archives if archive not in no_photos] or archives
        if level is None and _one_person_each(archives):
            level = 1
        return combine([open_source(archive, level) for archive in archives], path)
    return Photos(store, level)


def combine(sources: list[Source], path: Path) -> Source:
    return sources[0] if len(sources) == 1 else Combined(sources, path)
