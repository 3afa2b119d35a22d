"""Count a dataset, try every file in it, and draw a contact sheet."""

import itertools
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from facelet.data.parallel import in_parallel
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


def counts(owners: list[str]) -> dict[str, Any]:
    each = list(Counter(owners).values()) or [0]
    spread = {"min": min(each), "median": float(np.median(each)), "max": max(each)}
    return {"images": len(owners), "identities": len(set(owners)), "images_per_identity": spread}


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


def contact_sheet(owners: dict[int, str], picture: Callable[[int], Pixels], out: Path) -> None:
    """A row of pictures for each of several people, spread over the dataset."""
    require(out.suffix.lower() in (".png", ".jpg", ".jpeg"), f"--sheet must name a .png or .jpg file, not {out}")
    people = list(dict.fromkeys(owners.values()))
    rows: dict[str, list[int]] = {person: [] for person in people[:: max(1, len(people) // _SHEET[0])][: _SHEET[0]]}
    for row, person in owners.items():
        if person in rows and len(rows[person]) < _SHEET[1]:
            rows[person].append(row)
    height = CROP + 16
    sheet = Image.new("RGB", (CROP * max(3, *map(len, rows.values()), 3), height * max(1, len(rows))), "white")
    for line, (person, chosen) in enumerate(rows.items()):
        ImageDraw.Draw(sheet).text((2, line * height + 2), person.encode(errors="replace").decode(), fill="black")
        for column, row in enumerate(chosen):
            sheet.paste(ImageOps.pad(Image.fromarray(picture(row)), (CROP, CROP)), (column * CROP, line * height + 16))
    with atomic(out) as partial:
        sheet.save(partial)
