"""The pair lists of verification benchmarks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from facelet.data.rows import Rows, nfc
from facelet.data.stores import Store, is_litter, is_photo
from facelet.runtime.errors import require

FOLDS = 10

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
    inner = [child for child in folder.iterdir() if child.is_dir()] if folder.is_dir() else []
    folders = [folder, *inner] if 0 < len(inner) <= 8 else [folder] * folder.is_dir()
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
    folds, each = (counts if len(counts) == 2 else [1, *counts, len(pairs) / 2])[:2]
    require(
        len(pairs) == 2 * folds * each,
        f"{rows.origin} has {len(pairs):,} pairs, and its first line promises {2 * folds * each:,}",
    )
    return [pair._replace(fold=int(place // (2 * each))) for place, pair in enumerate(pairs)] if folds > 1 else pairs


def two_line_pairs(rows: Rows) -> list[Pair]:
    """CPLFW and CALFW: a photo and a label on each line, two lines a pair. Any label but zero means one person."""
    photos = [(line, cells) for line, cells in rows if is_photo(cells[0])]
    pairs = []
    for (line, first), (_, second) in zip(photos[::2], [*photos[1::2], (0, [])], strict=False):
        if len(first) != 2 or first[1:] != second[1:] or not first[1].isdigit():
            raise rows.fault(line, "expected a photo and a label, and the same label on the next line")
        people = tuple(re.sub(r"_\d+\.\w+$", "", cells[0]) for cells in (first, second))
        pairs.append(Pair(first[0], second[0], int(first[1]) != 0, people))
    return pairs


def listed_pairs(rows: Rows) -> list[Pair]:
    """Two photos on each line, then whether they show one person. Without that, their folders say."""
    pairs: list[Pair] = []
    for line, cells in rows:
        photos = [nfc(cell).replace("\\", "/") for cell in cells if is_photo(cell)]
        if not photos and not pairs:  # a header or a title
            continue
        folders = tuple(photo.rpartition("/")[0].rpartition("/")[2] for photo in photos)
        labels = [_SAME[word] for cell in cells if (word := cell.lower().removesuffix(".0")) in _SAME]
        if len(photos) != 2 or not (labels or (len(cells) == 2 and all(folders))):
            raise rows.fault(line, "expected two photos and a label: 1 for one person, 0 for two")
        same = labels[-1] if labels else folders[0] == folders[1]
        pairs.append(
            Pair(photos[0], photos[1], same, folders if all(folders) and (folders[0] == folders[1]) == same else ())
        )
    return pairs


def read_pairs(path: Path) -> list[Pair]:
    """Any of the three text forms."""
    rows = Rows(path.read_bytes(), path)
    photos = max((sum(map(is_photo, cells)) for _, cells in rows), default=0)
    return (lfw_pairs, two_line_pairs, listed_pairs)[min(photos, 2)](rows)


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
