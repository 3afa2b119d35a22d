"""A dataset as users have it: which photos there are, and who is in each."""

import bisect
import functools
import itertools
import operator
import re
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from facelet.data.catalog import CATALOG_FILES, LANDMARK_FILES, Catalog, Landmarks, beside, read_catalog, tables
from facelet.data.faces import shared_name
from facelet.data.rows import nfc
from facelet.data.stores import Store, digest, file_stamp, is_archive, is_photo
from facelet.runtime.alignment import Points
from facelet.runtime.errors import FaceletError, require

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_VIEWS = {"frontal", "profile"}
_UNREAD = (".jxl", ".dng", ".cr2", ".nef", ".arw")


class Source(ABC):
    path: Path
    stamp: str
    """Changes when the source does, and costs far less than reading it."""

    @property
    @abstractmethod
    def owners(self) -> Sequence[str | None]:
        """The person in each photo, or None where nobody is named, in the order that is fastest to read."""

    @abstractmethod
    def key(self, row: int) -> str: ...

    @abstractmethod
    def read(self, row: int) -> bytes: ...

    def try_read(self, row: int) -> bytes | str:
        """The file, or why it cannot be read."""
        try:
            return self.read(row)
        except FaceletError as error:
            return str(error)

    def landmarks(self, row: int) -> Points | None:
        return None

    @property
    def ignored(self) -> dict[str, str]:
        """Files that are left out unread, with the reason."""
        return {}

    def read_catalog(self) -> Catalog:
        return Catalog()


class Photos(Source):
    """Identity folders or unlabelled photos, loose or in an archive."""

    def __init__(self, store: Store, level: int | None = None) -> None:
        self.store = store
        self.path = store.path
        self._level = level
        self._catalogs = beside(self.path, CATALOG_FILES)
        self._landmark_files = beside(self.path, LANDMARK_FILES)
        self.stamp = digest([store.stamp, level, *map(file_stamp, self._catalogs + self._landmark_files)])
        self._inside = [self.path] if is_archive(self.path) else []

    def _label(self) -> Mapping[str, str | None]:
        if classes := _web_dataset_classes(self.store):
            return dict.fromkeys(classes) if self._level == 0 else classes
        return people_by_folder([name for name in self.store.sizes if is_photo(name)], self._level, self.path)

    @cached_property
    def _labelled(self) -> Mapping[str, str | None]:
        return self._label()

    @cached_property
    def _keys(self) -> list[str]:
        return list(self._labelled)

    @cached_property
    def owners(self) -> list[str | None]:
        names = one_spelling({person for person in self._labelled.values() if person})
        if names:
            other, name = min(names.items())
            more = f", and {len(names) - 1} more such" if len(names) > 1 else ""
            print(f"{self.path}: {other!r} and {name!r} are taken as one person{more}", file=sys.stderr)
        return [person and names.get(person, person) for person in self._labelled.values()]

    @property
    def ignored(self) -> dict[str, str]:
        loose = {
            name: "not in a person's folder"
            for name in self.store.sizes
            if is_photo(name) and name not in self._labelled
        }
        return loose | {
            name: "format not supported: save it as JPEG" for name in self.store.sizes if name.lower().endswith(_UNREAD)
        }

    def key(self, row: int) -> str:
        return self._keys[row]

    def read(self, row: int) -> bytes:
        return self.store.read(self._keys[row])

    @cached_property
    def _landmarks(self) -> Landmarks:
        return Landmarks(self._landmark_files + self._inside)

    def landmarks(self, row: int) -> Points | None:
        return self._landmarks.get(self._keys[row])

    def read_catalog(self) -> Catalog:
        # VGGFace2 keeps its test people in a folder of that name, whether or not its list of them is at hand.
        found = (re.search(r"(?:^|/)(?:vggface2_)?test/(n\d{6})/", key) for key in self._keys)
        own = Catalog(test_people=sorted({match[1] for match in found if match}))
        return functools.reduce(
            operator.or_, map(read_catalog, tables(self._catalogs + self._inside, CATALOG_FILES)), own
        )


class Named(Photos):
    """Chosen photos of a store, as a pair list names them."""

    def __init__(self, store: Store, names: set[str]) -> None:
        super().__init__(store)
        self._names = names
        self.stamp = digest([self.stamp, *sorted(names)])

    def _label(self) -> dict[str, str]:
        return {name: name.rpartition("/")[0] for name in self.store.sizes if name in self._names}

    @property
    def ignored(self) -> dict[str, str]:
        return {}


def _web_dataset_classes(store: Store) -> dict[str, str]:
    """A WebDataset shard has each photo's class in a .cls file. Shards of one series count their classes together."""
    sidecars = {name: f"{name.rpartition('.')[0]}.cls" for name in store.sizes if is_photo(name)}
    if not sidecars or not all(sidecar in store.sizes for sidecar in sidecars.values()):
        return {}
    series = re.sub(r"[-_.]?\d*(\.tar.*|\.tgz|\.zip)?$", "", store.path.name, count=1) or "class"
    wanted = set(sidecars.values())
    classes = {name: store.read(name).decode(errors="replace").strip() for name in store.sizes if name in wanted}
    return {name: f"{series}:{classes[sidecar]}" for name, sidecar in sidecars.items()}


def one_spelling(people: Iterable[str]) -> dict[str, str]:
    """For each name that differs from another only in spaces or letter case, that other. Codes keep their case."""
    first: dict[str, str] = {}
    spellings = {}
    for name in sorted(people):
        plain = " ".join(name.split())
        spellings[name] = first.setdefault(plain if re.search(r"\d", plain) else plain.casefold(), name)
    return {name: chosen for name, chosen in spellings.items() if chosen != name}


def names_nobody(folders: set[str]) -> bool:
    """Whether what looks like people is only a wrapper, as zipping a flat folder leaves, or a flat set's splits."""
    return len(folders) <= 1 or {folder.lower() for folder in folders} <= _SPLITS


def people_by_folder(names: list[str], level: int | None, origin: Path) -> Mapping[str, str | None]:
    """The person in each photo, or None for every photo if the folders name nobody.

    `level` counts folders up from the photo, for layouts that could be read in two ways. Zero means unlabelled.
    """
    require(names, f"{origin} has no photos")
    folders = {name: tuple(map(nfc, name.split("/")[:-1])) for name in names}
    if level == 0 or not any(folders.values()):
        return dict.fromkeys(names)
    if level:
        return {name: folder[-level] for name, folder in folders.items() if len(folder) >= level}
    owners = _owners_of_folders(set(folders.values()), origin)
    if names_nobody(set(owners.values())):
        return dict.fromkeys(names)
    people = {name: owners[folder] for name, folder in folders.items() if folder in owners}
    require(
        2 * len(people) >= len(names),
        f"most photos in {origin} are not in a person's folder: give data.level=0 or --level 0 to read all as "
        "unlabelled, or move them away",
    )
    return people


def _owners_of_folders(folders: set[tuple[str, ...]], origin: Path) -> dict[tuple[str, ...], str]:
    """Wrapping folders and train/test splits are looked through; a person's own subfolders belong to that person."""
    rest = {folder: folder for folder in folders if folder}
    while True:
        below = defaultdict(set)
        for path in rest.values():
            below[path[0]].add(path[1] if len(path) > 1 else None)
        children = set().union(*below.values()) - {None}
        crowded = all(len(inner - {None}) > (None in inner) for inner in below.values())
        wrapped = len(below) == 1 and crowded and not children <= _VIEWS
        if not wrapped and not (crowded and {top.lower() for top in below} <= _SPLITS):
            break
        rest = {folder: path[1:] for folder, path in rest.items() if len(path) > 1}
    if not any(None in inner for inner in below.values()) and not children <= _VIEWS:
        # Each person's folder inside another of the same name is what some unzipping tools leave.
        if any(inner != {top} for top, inner in below.items()):
            example = min(rest.values())
            raise FaceletError(
                f"in {origin}, either {example[-2]} or {example[-1]} could be the person in {'/'.join(example)}: "
                "say how many folders up from a photo the person is, with data.level=N or --level N "
                "(0 if the folders are not people)"
            )
    return {folder: path[0] for folder, path in rest.items()}


class Combined(Source):
    """Several sources, one after the other."""

    def __init__(self, parts: Sequence[Source], path: Path) -> None:
        self.parts = parts
        self.path = path
        self.stamp = digest(part.stamp for part in parts)

    @cached_property
    def owners(self) -> list[str | None]:
        return [
            None if person is None else shared_name(person, number, len(self.parts))
            for number, part in enumerate(self.parts)
            for person in part.owners
        ]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(part.owners) for part in self.parts)]

    def _locate(self, row: int) -> tuple[Source, int]:
        number = bisect.bisect_right(self._starts, row) - 1
        return self.parts[number], row - self._starts[number]

    def key(self, row: int) -> str:
        part, own = self._locate(row)
        return f"{part.path.name}/{part.key(own)}"

    def read(self, row: int) -> bytes:
        part, own = self._locate(row)
        return part.read(own)

    def landmarks(self, row: int) -> Points | None:
        part, own = self._locate(row)
        return part.landmarks(own)

    @property
    def ignored(self) -> dict[str, str]:
        return {f"{part.path.name}/{key}": reason for part in self.parts for key, reason in part.ignored.items()}

    def read_catalog(self) -> Catalog:
        return functools.reduce(operator.or_, (part.read_catalog() for part in self.parts))
