"""The pair lists of verification benchmarks."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from facelet.data.rows import Rows, heading, nfc
from facelet.data.stores import Store, is_litter, is_photo
from facelet.runtime.errors import FaceletError, require

FOLDS = 10

_SAME_HEADERS = ("same", "issame", "match", "ismatch", "genuine", "label", "target", "y")
_FOLD_HEADERS = ("fold", "foldid", "split")
_SAME = {
    "1": True,
    "true": True,
    "yes": True,
    "same": True,
    "0": False,
    "-1": False,
    "false": False,
    "no": False,
    "different": False,
}


class Pair(NamedTuple):
    first: str
    second: str
    """Photos, by the end of their path. The suffix does not count."""
    same: bool
    people: tuple[str, ...] = ()
    fold: int | None = None


def find_file(folder: Path, name: str) -> Path | None:
    """In `folder` or one below it, in any letter case."""
    if not folder.is_dir():
        return None
    inner = [child for child in folder.iterdir() if child.is_dir()]
    folders = [folder, *inner] if len(inner) <= 8 else [folder]
    files = (file for each in folders for file in sorted(each.iterdir()) if not is_litter(file.name))
    return next((file for file in files if file.name.lower() == name.lower()), None)


def lfw_pairs(rows: Rows) -> list[Pair]:
    """`name i j` for one person and `name i other j` for two, under a line that gives the counts."""
    pairs: list[Pair] = []
    counts: list[int] = []
    for line, cells in rows:
        match cells:
            case [name, i, j] if i.isdigit() and j.isdigit():
                other = name
            case [name, i, other, j] if i.isdigit() and j.isdigit():
                pass
            case _ if not pairs:  # the counts, or a title
                words = " ".join(cells).split()
                counts = list(map(int, words)) if all(map(str.isdigit, words)) else counts
                continue
            case _:
                raise rows.fault(line, "expected NAME I J, or NAME I OTHER J")
        pairs.append(
            Pair(f"{name}/{name}_{int(i):04d}", f"{other}/{other}_{int(j):04d}", len(cells) == 3, (name, other))
        )
    require(pairs, f"{rows.origin} holds no pairs")
    folds = counts[0] if len(counts) == 2 else 1
    each = counts[1 if len(counts) == 2 else 0] if counts else len(pairs) / 2  # pairs of each kind in a fold
    require(
        len(pairs) == 2 * folds * each,
        f"{rows.origin} has {len(pairs):,} pairs, and its first line promises {2 * folds * each:,}",
    )
    return [pair._replace(fold=int(place // (2 * each))) for place, pair in enumerate(pairs)] if folds > 1 else pairs


def _owner(photo: str) -> str:
    """Its folder, or else its name before the number, as in `Ada_Lovelace_0001.jpg`."""
    folder, _, name = nfc(photo).replace("\\", "/").rpartition("/")
    return folder.rpartition("/")[2] or re.sub(r"_\d+\.\w+$", "", name)


def two_line_pairs(rows: Rows) -> list[Pair]:
    """Two lines a pair. In CPLFW and CALFW each has a label, and any but zero means one person. SLLFW has none."""
    photos = [(line, cells) for line, cells in rows if is_photo(cells[0])]
    pairs = []
    for (line, first), (_, second) in zip(photos[::2], [*photos[1::2], (0, [])], strict=False):
        if not second or len(first) > 2 or first[1:] != second[1:] or not "".join(first[1:] or "0").isdigit():
            raise rows.fault(line, "expected a photo and a label, and another with the same label on the next line")
        people = (_owner(first[0]), _owner(second[0]))
        same = int(first[1]) != 0 if first[1:] else people[0] == people[1]
        pairs.append(Pair(first[0].replace("\\", "/"), second[0].replace("\\", "/"), same, people))
    return pairs


def _label_column(rows: Rows, header: list[str], body: list[list[str]]) -> int | None:
    """The one that the header names, or else the only one that holds both answers and nothing else."""
    if named := [header.index(name) for name in _SAME_HEADERS if name in header]:
        return named[0]
    columns = range(min(map(len, body)))
    answers = {
        i: {_answer(cells[i]) for cells in body} for i in columns if "".join(header[i : i + 1]) not in _FOLD_HEADERS
    }
    found = [i for i in answers if answers[i] == {True, False}] or [i for i in answers if None not in answers[i]]
    require(
        len(found) <= 1,
        f"{rows.origin} has several columns that could say whether a pair is one person: head that one same",
    )
    return found[0] if found else next((i for i in answers if answers[i] - {None}), None)


def _answer(cell: str) -> bool | None:
    return _SAME.get(re.sub(r"([.,]0*)?(e\+?0+)?$", "", cell.lower(), count=1))  # as a spreadsheet or NumPy wrote it


def listed_pairs(rows: Rows) -> list[Pair]:
    """Two photos on each line, and whether they show one person. Without that, their folders say."""
    table = list(rows)
    start = next(place for place, (_, cells) in enumerate(table) if any(map(is_photo, cells)))
    header = list(map(heading, table[start - 1][1])) if start else []
    header = header if len(header) == len(table[start][1]) else []  # it may be a title
    label = _label_column(rows, header, [cells for _, cells in table[start:] if sum(map(is_photo, cells)) == 2])
    fold = next((header.index(name) for name in _FOLD_HEADERS if name in header), None)
    pairs, folds = [], dict[str, int]()
    for line, cells in table[start:]:
        photos = [nfc(cell).replace("\\", "/") for cell in cells if is_photo(cell)]
        folders = tuple(photo.rpartition("/")[0].rpartition("/")[2] for photo in photos)
        same = None
        if len(photos) == 2 and label is not None:
            same = _answer(cells[label])
        elif len(photos) == 2 and all(folders) and len(cells) == 2 + (fold is not None):
            same = folders[0] == folders[1]
        if same is None:
            raise rows.fault(line, "expected two photos and a label: 1 for one person, 0 for two")
        people = folders if all(folders) and (folders[0] == folders[1]) == same else ()
        own = None if fold is None else folds.setdefault("".join(cells[fold : fold + 1]), len(folds))
        pairs.append(Pair(photos[0], photos[1], same, people, own))
    return pairs if len(folds) != 1 else [pair._replace(fold=None) for pair in pairs]


def _photos_a_line(rows: Rows) -> int:
    return min(2, max((sum(map(is_photo, cells)) for _, cells in itertools.islice(rows, 100)), default=0))


def read_pairs(path: Path) -> list[Pair]:
    """Any of the three text forms."""
    rows = Rows.of(path)
    readers = {0: lfw_pairs, 1: two_line_pairs, 2: listed_pairs}
    return readers[_photos_a_line(rows)](rows)


def is_pair_list(path: Path) -> bool:
    """Two lines a pair look like a dataset's list, until half of the pairs show one person and the rest two."""
    if not path.is_file() or path.suffix.lower() not in (".txt", ".csv", ".tsv"):
        return False
    if (photos := _photos_a_line(Rows.of(path))) == 2:
        return True
    try:
        pairs = read_pairs(path)
    except FaceletError:
        return "pairs" in path.name.lower()  # then that is the fault to tell
    consistent = all(pair.same == (pair.people[0] == pair.people[1]) for pair in pairs)
    in_order = [photo for pair in pairs for photo in pair[:2]]
    balanced = 2 * sum(pair.same for pair in pairs) == len(pairs) and in_order != sorted(in_order)
    return not photos or (consistent and balanced) or "pairs" in path.name.lower()


def cfp_pairs(store: Store, views: str) -> list[Pair]:
    """`views` is FF (frontal with frontal) or FP (frontal with profile)."""

    def table(ending: str) -> Iterator[tuple[int, list[str]]]:
        found = [name for name in store.sizes if f"/{name.lower()}".endswith(f"/protocol/{ending.lower()}")]
        require(found, f"{store.path} has no Protocol/{ending}")
        rows = Rows(store.read(found[0]), f"{store.path}:{found[0]}")
        for line, cells in rows:
            if len(cells) != 2:
                raise rows.fault(line, "expected two values")
            yield line, cells

    photos = {
        view: {number: path.split("/")[-3:] for _, (number, path) in table(f"Pair_list_{view}.txt")}
        for view in set(views)
    }
    pairs = []
    for fold in range(FOLDS):
        for kind in ("same", "diff"):
            for line, numbers in table(f"Split/{views}/{fold + 1:02d}/{kind}.txt"):
                first, second = (photos[view].get(number, []) for view, number in zip(views, numbers, strict=True))
                require(
                    first and second, f"{store.path}: line {line} of {views} fold {fold + 1} names an unlisted photo"
                )
                pairs.append(Pair("/".join(first), "/".join(second), kind == "same", (first[0], second[0]), fold))
    return pairs
