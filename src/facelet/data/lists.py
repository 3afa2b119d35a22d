"""A list or CSV of photos, with or without labels, such as CelebA's identity file."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from facelet.data.rows import Rows, heading, nfc
from facelet.data.sources import Photos, names_nobody
from facelet.data.stores import FolderStore, Store, digest, is_archive, is_litter, is_photo, open_store
from facelet.runtime.errors import FaceletError, require

SUFFIXES = (".txt", ".csv", ".tsv", ".lst")

_LABEL_HEADERS = ("label", "person", "identity", "class", "classid", "personid", "subject", "name", "id")
_OTHER_HEADERS = re.compile(
    r"split|set|partition|fold|age|gender|width|height|size|date|source|(note|remark|comment)s?"
)
_FEW = 64  # a folder with more entries holds photos or people, not the folder that is sought


def _cells(rows: Rows) -> Iterator[tuple[int, list[str]]]:
    """Where spaces separate the cells, a path or a name may hold spaces too."""
    for line, cells in rows:
        end = next((i + 1 for i, cell in enumerate(cells) if is_photo(cell)), 0)
        if rows.separator is None and end and not (end == len(cells) and cells[0].isdigit()):
            cells = [" ".join(part) for part in (cells[:end], cells[end:]) if part]
        yield line, cells


def _folder(path: str) -> str:
    return path.rpartition("/")[0].rpartition("/")[2]


def read_list(rows: Rows, *, labelled: bool = True) -> Mapping[str, str | None]:
    """The label of each path. With no label column, that is the photo's folder, if the folders name people."""
    table = list(_cells(rows))
    first = next((i for i, (_, cells) in enumerate(table) if any(map(is_photo, cells))), None)
    if first is None:
        raise FaceletError(f"{rows.origin} names no image files")
    header = list(map(heading, table[first - 1][1])) if first else []
    body = [(line, cells) for line, cells in table[first:] if not first or cells != table[first - 1][1]]
    where = next(i for i, cell in enumerate(body[0][1]) if is_photo(cell))
    label = _label_column(rows, header, [cells for _, cells in body], where) if labelled else None
    names = []
    for line, cells in body:
        if len(cells) <= where or not cells[where]:
            raise rows.fault(line, "expected the path of an image")
        names.append(cells[where].replace("\\", "/").removeprefix("./"))
    if not labelled or (label is None and names_nobody(set(map(_folder, names)))):
        return dict.fromkeys(names)
    labels: dict[str, str] = {}
    for name, (line, cells) in zip(names, body, strict=True):
        person = _folder(name) if label is None else "".join(cells[label : label + 1])
        if not person:
            raise rows.fault(line, f"{name} has no label")
        person = re.sub(r"^(\d+)\.0+$", r"\1", " ".join(nfc(person).split()))
        if labels.setdefault(name, person) != person:
            raise rows.fault(line, f"{name} is labelled {person} here, and {labels[name]} earlier")
    return labels


def _label_column(rows: Rows, header: list[str], body: list[list[str]], where: int) -> int | None:
    others = [
        i
        for i in range(max(map(len, body)))
        if i != where and any(cells[i : i + 1] not in ([], [""]) for cells in body)
    ]
    if len(header) > 1 and "label" in header:
        return header.index("label")  # if it is empty, each row will be refused for that
    named = [header.index(name) for name in _LABEL_HEADERS if name in header and header.index(name) in others]
    if not header and where == 1 and str(rows.origin).lower().endswith(".lst") and len(others) > 1:
        return 2  # InsightFace's: aligned, path, label, and then a box and landmarks
    distinct = {i: len({tuple(cells[i : i + 1]) for cells in body}) for i in others}
    if len(named) > 1 and all(header[i] in ("id", "name") for i in named):  # either may be the photo's own
        named = [i for i in named if distinct[i] < len(body)] or named
    unnamed = [i for i in others if not "".join(header[i : i + 1]).removeprefix("unnamed0")]
    if len(others) > 1:  # im2rec's lists and saved data frames number their rows
        others = [i for i in others if i not in unnamed or distinct[i] < len(body)] or others
    if len(others) == 1 and not named and (title := "".join(header[others[0] : others[0] + 1])):
        return None if _OTHER_HEADERS.fullmatch(title) or distinct[others[0]] == 1 < len(body) else others[0]
    require(
        len(others) <= 1 or named,
        f"{rows.origin} has several columns that could be the person: give that one the header label, "
        "or give data.level=0 or --level 0 if none is",
    )
    return next(iter(named or others), None)


def _places(folder: Path, depth: int) -> Iterator[Path]:
    yield folder
    children = list(itertools.islice(folder.iterdir(), _FEW + 1)) if depth and os.access(folder, os.R_OK) else []
    if len(children) > _FEW:
        return
    for child in sorted(children):
        if child.is_dir() and not is_litter(child.name):
            yield from _places(child, depth - 1)
        elif is_archive(child):
            yield child


def _find_photos(path: Path, names: list[str]) -> tuple[Store, dict[str, str]]:
    """Where the listed photos are, and each one's name there: beside the list, or in a folder or archive nearby."""
    probes = names[:: max(1, len(names) // 16)]
    above = [path.parent.parent] if path.parent.name.lower() in ("anno", "meta", "lists") else []
    places = [place for root in (path.parent, *above) for place in _places(root, 3)]
    folders = [
        place
        for place in dict.fromkeys(places)
        if place.is_dir() and any(os.path.isfile(place / name) for name in probes)
    ]
    if len(folders) > 1 and folders[0] != path.parent:
        aligned = [folder for folder in folders if folder.name == "img_align_celeba"]  # one of CelebA's copies
        require(
            aligned, f"the photos in {path} are in both {folders[0]} and {folders[1]}: put the list into one of them"
        )
        folders = aligned
    if folders:
        return FolderStore(folders[0], names), {name: name for name in names}
    for store in map(open_store, filter(is_archive, places)):
        prefixes = defaultdict(list)
        for member in store.sizes:
            for probe in probes:
                if member == probe or member.endswith(f"/{probe}"):
                    prefixes[member.removesuffix(probe)].append(probe)
        if prefixes:
            prefix = max(prefixes, key=lambda each: len(prefixes[each]))
            return store, {prefix + name: name for name in names}
    raise FaceletError(
        f"none of the photos in {path} was found, such as {names[0]}: its paths start from {path.parent}"
    )


class Listed(Photos):
    def __init__(self, path: Path, level: int | None = None) -> None:
        self._labels = read_list(Rows.of(path), labelled=level != 0)
        store, self._names = _find_photos(path, list(self._labels))
        super().__init__(store)
        self.path = path
        self.stamp = digest([self.stamp, *self._labels.items()])

    def _label(self) -> Mapping[str, str | None]:
        return {member: self._labels[self._names[member]] for member in self.store.sizes if member in self._names}

    @property
    def ignored(self) -> dict[str, str]:
        return {name: "listed, but not found" for member, name in self._names.items() if member not in self.store.sizes}
