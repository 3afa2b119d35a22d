"""Count a dataset, try every file in it, and draw a contact sheet."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from facelet.data.parallel import Item, in_parallel
from facelet.data.sources import Source
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import atomic
from facelet.runtime.images import CROP, Pixels, decode

_CHUNK = 64
_SHEET = 10, 12  # people, and pictures of each


def _sizes(files: list[bytes | str]) -> list[tuple[int, int] | str]:
    """Width and height of each file, or what is wrong with it."""

    def size(content: bytes | str) -> tuple[int, int] | str:
        try:
            return content if isinstance(content, str) else decode(content).shape[1::-1]
        except FaceletError as error:
            return str(error)

    return list(map(size, files))


def counts(owners: list[str | None]) -> dict[str, Any]:
    photos = Counter(owners)
    unlabelled = photos.pop(None, 0)
    facts: dict[str, Any] = {"images": len(owners), "identities": len(photos), "unlabelled": unlabelled}
    each = list(photos.values()) or [0]
    if photos or not unlabelled:
        facts["images_per_identity"] = {"min": min(each), "median": float(np.median(each)), "max": max(each)}
    return facts


def survey(source: Source) -> tuple[dict[str, Any], list[int]]:
    """The facts, and the rows that can be read."""
    total = len(source.owners)
    chunks = (
        [source.try_read(row) for row in range(start, min(start + _CHUNK, total))] for start in range(0, total, _CHUNK)
    )
    sizes: Counter[str] = Counter()
    good, broken = [], []
    for row, found in enumerate(itertools.chain.from_iterable(in_parallel(_sizes, chunks, total, "Checking"))):
        if isinstance(found, str):
            broken.append({"file": source.key(row), "reason": found})
        else:
            good.append(row)
            sizes[f"{found[0]}x{found[1]}"] += 1
    common = dict(sizes.most_common(5))
    common |= {"other": len(good) - sum(common.values())} if len(sizes) > 5 else {}
    ignored = [{"file": key, "reason": reason} for key, reason in source.ignored.items()]
    return counts([source.owners[row] for row in good]) | {"sizes": common, "broken": broken, "ignored": ignored}, good


def _spread(items: list[Item], most: int) -> list[Item]:
    return items[:: max(1, len(items) // most)][:most]


def _sheet_rows(owners: Mapping[int, str | None]) -> list[tuple[str, list[int]]]:
    """The caption and the pictures of each row."""
    most_rows, most_columns = _SHEET
    pictures = defaultdict(list)
    for row, person in owners.items():
        pictures[person].append(row)
    people = [person for person in pictures if person is not None]
    rows = [(person, pictures[person][:most_columns]) for person in _spread(people, most_rows)]
    unlabelled = _spread(pictures[None], max(2, most_rows - len(rows)) * most_columns)
    return rows + [("unlabelled", unlabelled[i : i + most_columns]) for i in range(0, len(unlabelled), most_columns)]


def contact_sheet(owners: Mapping[int, str | None], picture: Callable[[int], Pixels], out: Path) -> None:
    """A row of pictures for each of several people, and rows of unlabelled ones, all spread over the dataset."""
    require(out.suffix.lower() in (".png", ".jpg", ".jpeg"), f"--sheet must name a .png or .jpg file, not {out}")
    rows = _sheet_rows(owners)
    height = CROP + 16
    columns = max([3, *(len(chosen) for _, chosen in rows)])
    sheet = Image.new("RGB", (CROP * columns, height * max(1, len(rows))), "white")
    for line, (person, chosen) in enumerate(rows):
        ImageDraw.Draw(sheet).text((2, line * height + 2), person.encode(errors="replace").decode(), fill="black")
        for column, row in enumerate(chosen):
            sheet.paste(ImageOps.pad(Image.fromarray(picture(row)), (CROP, CROP)), (column * CROP, line * height + 16))
    with atomic(out) as partial:
        sheet.save(partial)
