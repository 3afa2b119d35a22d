"""What a dataset's side files say: real names, its own test split, LFW overlap and landmarks."""

import os
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from facelet.data.rows import Rows
from facelet.data.stores import ZipStore, is_archive, open_store
from facelet.runtime.alignment import Points
from facelet.runtime.errors import require

_PACKED = r"\.(tar\.gz|tgz|zip)"
CATALOG_FILES = re.compile(rf"identity_meta\.csv|.*id_name_list\.txt|.*lfw_overlap.*\.txt|meta{_PACKED}", re.IGNORECASE)
LANDMARK_FILES = re.compile(rf"loose_landmark_\w+\.csv|bb_landmark{_PACKED}", re.IGNORECASE)
SIDE_ARCHIVES = re.compile(rf"(meta|bb_landmark|dev_?kit){_PACKED}", re.IGNORECASE)

_ID = re.compile(r"n\d{6}|\d+", re.IGNORECASE)
_META_FOLDERS = ("", "meta", "bb_landmark", "meta/bb_landmark")


@dataclass(frozen=True)
class Catalog:
    names: dict[str, str] = field(default_factory=dict)
    """The real name behind an id."""
    test_people: list[str] = field(default_factory=list)
    """Those that the dataset keeps for its own test set."""
    in_lfw: list[str] = field(default_factory=list)

    def __or__(self, other: "Catalog") -> "Catalog":
        return Catalog(self.names | other.names, self.test_people + other.test_people, self.in_lfw + other.in_lfw)

    def of(self, people: set[str]) -> "Catalog":
        names = {person: name for person, name in self.names.items() if person in people}
        return Catalog(names, sorted(people.intersection(self.test_people)), sorted(people.intersection(self.in_lfw)))


def beside(path: Path, pattern: re.Pattern[str]) -> list[Path]:
    """Side files in a dataset's folder, beside it, or in a `meta` folder one level further up."""
    wrapped = [child for child in path.iterdir() if child.is_dir()] if path.is_dir() else []
    roots = [path, path.parent, *(wrapped if len(wrapped) == 1 else ())]
    folders = [root / name for root in roots for name in _META_FOLDERS] + [
        path.parent.parent / name for name in _META_FOLDERS[1:]
    ]
    files = (
        file
        for folder in dict.fromkeys(folders)
        if os.path.isdir(folder) and os.access(folder, os.R_OK)
        for file in folder.iterdir()
    )
    return sorted(file for file in files if pattern.fullmatch(file.name) and not file.name.startswith("."))


def tables(files: list[Path], pattern: re.Pattern[str]) -> Iterator[Rows]:
    """Each file, or the matching members of each archive."""
    for file in files:
        if not is_archive(file):
            yield Rows.of(file)
            continue
        store = open_store(file)
        if isinstance(store, ZipStore) or pattern.fullmatch(file.name):  # a tar of photos is too slow to search
            members = [
                name
                for name in store.sizes
                if pattern.fullmatch(name.rpartition("/")[2]) and not is_archive(Path(name))
            ]
            yield from (Rows(store.read(name), f"{file}:{name}") for name in members)


def read_catalog(rows: Rows) -> Catalog:
    name = str(rows.origin).lower()
    if name.endswith("identity_meta.csv"):
        return _identity_meta(rows)
    entries = {_person(cells[0]): " ".join(cells[1:]) for _, cells in rows if _ID.fullmatch(cells[0])}
    require(entries, f"{rows.origin} lists no ids")
    return Catalog(names=entries) if name.endswith("id_name_list.txt") else Catalog(in_lfw=list(entries))


def _identity_meta(rows: Rows) -> Catalog:
    """Columns are found by the header. Some copies have lost it, and those keep the original order."""
    header = ["class_id", "name", "sample_num", "flag", "gender"]
    names = {}
    test_people = []
    for line, cells in rows:
        if "class_id" in (lowered := [re.sub(r"[\s-]", "_", cell.lower()) for cell in cells]):
            header = lowered
        elif any(_ID.fullmatch(cell) for cell in cells):
            if (extra := len(cells) - len(header)) > 0:  # a comma in a name whose quotes are damaged
                cells = [cells[0], ",".join(cells[1 : 2 + extra]), *cells[2 + extra :]]
            row = dict(zip(header, cells, strict=False))
            if row.get("flag") not in ("0", "1") or not row.get("name") or not row.get("class_id"):
                raise rows.fault(line, "expected Class_ID, Name, Sample_Num, Flag (0 or 1) and Gender")
            names[_person(row["class_id"])] = row["name"]
            if row["flag"] == "0":
                test_people.append(_person(row["class_id"]))
    require(names, f"{rows.origin} lists no ids")
    return Catalog(names, test_people)


def _person(cell: str) -> str:
    """A spreadsheet drops the leading zeros of CASIA's seven-digit ids."""
    return cell.zfill(7) if cell.isdigit() else cell.lower()


class Landmarks:
    """VGGFace2's five points for each `person/photo`."""

    def __init__(self, files: list[Path]) -> None:
        self._rows: dict[str, int] = {}
        self._values = array("f")
        for rows in tables(files, LANDMARK_FILES):
            for line, cells in rows:
                if "/" not in cells[0]:  # a header or a title
                    continue
                try:
                    (*values,) = (float(cell.replace(",", ".")) for cell in cells[1:])
                except ValueError:
                    values = []
                if len(values) != 10:
                    raise rows.fault(line, "expected NAME_ID and ten coordinates")
                self._rows[cells[0].lower()] = len(self._values)
                self._values.extend(values)

    def get(self, key: str) -> Points | None:
        start = self._rows.get("/".join(key.rpartition(".")[0].split("/")[-2:]).lower())
        return None if start is None else np.array(self._values[start : start + 10]).reshape(5, 2)
