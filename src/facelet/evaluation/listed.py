"""Find the photos that a pair list names, however its paths are written."""

import os
import posixpath
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from facelet.data.datasets import cached_pack, open_crops
from facelet.data.faces import Faces
from facelet.data.pack import is_pack
from facelet.data.pairs import Pair
from facelet.data.prepare import Preparation
from facelet.data.rows import nfc
from facelet.data.sources import Named
from facelet.data.stores import is_photo, open_store
from facelet.runtime.errors import require

TESTING = Preparation(keep_all=True)


def _stem(key: str) -> list[str]:
    plain = nfc(key).lower()
    return (plain.rpartition(".")[0] if is_photo(plain) else plain).split("/")


def _match(wanted: list[str], keys: list[str], origin: Path) -> dict[str, int]:
    """The place in `keys` of each wanted photo, by the end of its path."""
    by_name = defaultdict(list)
    for place, parts in enumerate(map(_stem, keys)):
        by_name[parts[-1]].append((parts, place))
    by_ending: dict[tuple[int, str], dict[tuple[str, ...], list[int]]] = {}
    places = {}
    for photo in wanted:
        ending = tuple(part for part in _stem(photo) if part not in ("", ".", ".."))
        if (index := by_ending.get((len(ending), ending[-1]))) is None:
            index = by_ending[len(ending), ending[-1]] = defaultdict(list)
            for parts, place in by_name[ending[-1]]:
                index[tuple(parts[-len(ending) :])].append(place)
        found = index[ending]
        require(found, f"{origin} has no readable photo {photo}")
        if len(found) > 1:  # CPLFW and CALFW come with both aligned and original photos
            found = [place for place in found if not re.search("aligned", keys[place], re.IGNORECASE)] or found
            require(
                len(found) == 1, f"{origin} has several photos that {photo} could be: choose a folder with images=PATH"
            )
        places[photo] = found[0]
    return places


def listed_faces(people: dict[str, str], images: Path) -> tuple[Faces, dict[str, int]]:
    """The photos that are the keys of `people`, and the place of each. Only those are prepared."""
    if is_pack(images):
        crops = open_crops(images)
    else:
        store = open_store(images)
        photos = list(filter(is_photo, store.sizes))
        crops = cached_pack(
            Named(store, {photos[place] for place in _match(list(people), photos, images).values()}), TESTING
        )
    rows = _match(list(people), [crops.key(row) for row in range(len(crops))], images)
    used, first, places = np.unique(list(rows.values()), return_index=True, return_inverse=True)
    names, labels = np.unique(np.array(list(people.values()))[first], return_inverse=True)
    return Faces([crops], used, labels, names.tolist()), dict(zip(people, places.tolist(), strict=True))


def without_root(pairs: list[Pair]) -> tuple[list[Pair], Path | None]:
    """Absolute paths without the folder that they share, and that folder, if it is on this machine."""
    photos = [photo for pair in pairs for photo in pair[:2]]
    if not any(all(re.match(root, photo) for photo in photos) for root in ("/", "[A-Za-z]:/")):
        return pairs, None
    shared = posixpath.commonpath([posixpath.dirname(photo) for photo in photos]).rstrip("/") + "/"
    pairs = [
        pair._replace(first=pair.first.removeprefix(shared), second=pair.second.removeprefix(shared)) for pair in pairs
    ]
    return pairs, Path(shared) if shared != "/" and os.path.isdir(shared) else None
