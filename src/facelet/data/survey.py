"""Count a dataset, try every file in it, and draw a contact sheet."""

import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from facelet.data.copies import originals, thumbnail
from facelet.data.parallel import in_parallel
from facelet.data.sources import Source
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import CROP, Pixels, decode
from facelet.runtime.outputs import MARK, Outputs

_CHUNK = 64
_SHEET = 10, 12  # people, and pictures of each


def _looked_at(files: list[bytes | str]) -> list[tuple[str, bytes] | str]:
    """The size and thumbnail of each file, or what is wrong with it."""

    def look(content: bytes | str) -> tuple[str, bytes] | str:
        if isinstance(content, str):
            return content
        try:
            image = decode(content)
        except FaceletError as error:
            return str(error)
        return f"{image.shape[1]}x{image.shape[0]}", thumbnail(image).tobytes()

    return list(map(look, files))


def duplicates(
    thumbs: NDArray[np.uint8], owners: Sequence[str | None], key: Callable[[int], str]
) -> list[dict[str, str]]:
    """Copies among one person's photos, and among everyone's."""
    people = np.unique([owner or "" for owner in owners], return_inverse=True)[1]
    first = np.minimum(originals(thumbs, people), originals(thumbs))
    return [
        {"file": key(row), "copy_of": key(int(first[row]))}
        for row in np.flatnonzero(first != np.arange(len(first))).tolist()
    ]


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
    good = []
    broken = []
    thumbs = bytearray()
    for row, found in enumerate(itertools.chain.from_iterable(in_parallel(_looked_at, chunks, total, "Checking"))):
        if isinstance(found, str):
            broken.append({"file": source.key(row), "reason": found})
        else:
            good.append(row)
            sizes[found[0]] += 1
            thumbs += found[1]
    common = dict(sizes.most_common(5))
    common |= {"other": len(good) - sum(common.values())} if len(sizes) > 5 else {}
    ignored = [{"file": key, "reason": reason} for key, reason in source.ignored.items()]
    owners = [source.owners[row] for row in good]
    rows = np.frombuffer(thumbs, np.uint8).reshape(len(good), -1) if good else np.empty((0, 1), np.uint8)
    copies = duplicates(rows, owners, lambda place: source.key(good[place])) if good else []
    return counts(owners) | {"sizes": common, "broken": broken, "ignored": ignored, "duplicates": copies}, good


def _spread[Item](items: list[Item], most: int) -> list[Item]:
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


def check_sheet(out: Path) -> None:
    require(out.suffix.lower() in (".png", ".jpg", ".jpeg"), f"--sheet must name a .png or .jpg file, not {out}")
    Outputs.marked(out).check([out.name])


def contact_sheet(owners: Mapping[int, str | None], picture: Callable[[int], Pixels], out: Path) -> None:
    """A row of pictures for each of several people, and rows of unlabelled ones, all spread over the dataset."""
    rows = _sheet_rows(owners)
    height = CROP + 16
    columns = max([3, *(len(chosen) for _, chosen in rows)])
    sheet = Image.new("RGB", (CROP * columns, height * max(1, len(rows))), "white")
    for line, (person, chosen) in enumerate(rows):
        ImageDraw.Draw(sheet).text((2, line * height + 2), person.encode(errors="replace").decode(), fill="black")
        for column, row in enumerate(chosen):
            sheet.paste(ImageOps.pad(Image.fromarray(picture(row)), (CROP, CROP)), (column * CROP, line * height + 16))
    content = io.BytesIO()
    sheet.save(content, "PNG" if out.suffix.lower() == ".png" else "JPEG")
    Outputs.marked(out).write({out.name: content.getvalue() + MARK})
