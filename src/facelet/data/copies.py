"""Copies of one photo, also after they were saved again. They match each other, and so flatter every figure."""

import cv2
import numpy as np
from numpy.typing import NDArray

from facelet.data.faces import Faces
from facelet.data.pack import Indices
from facelet.runtime.images import Pixels

_SIDE = 12
_ALIKE = 0.6  # mean grey levels between two thumbnails
_WINDOW = 8


def thumbnail(image: Pixels) -> NDArray[np.uint8]:
    """(H, W, 3) to (144,)."""
    small = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return np.asarray(small, np.uint8).ravel()


def thumbnails(faces: Faces) -> NDArray[np.uint8]:
    return np.array([thumbnail(crop) for crops in faces.chunks(1024) for crop in crops], np.uint8).reshape(-1, _SIDE**2)


def alike(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """first, second: (N, 144), at least one. Gives (N,)."""
    return np.asarray(np.asarray(cv2.absdiff(first, second)).mean(1) <= _ALIKE)


def originals(thumbs: NDArray[np.uint8], groups: Indices | None = None) -> Indices:
    """For each of `thumbs` (N, 144), the first one of its group that it is a copy of, or else itself.

    Copies are about as bright, so each is compared with its neighbours by brightness alone.
    """
    groups = np.zeros(len(thumbs), np.int64) if groups is None else groups
    order = np.lexsort((thumbs[:, _SIDE**2 // 2], thumbs[:, 0], thumbs.sum(1, np.int64), groups))
    first = np.arange(len(thumbs))
    for _ in range(2):  # the second round passes an original on through a chain of copies
        for step in range(1, min(_WINDOW, len(thumbs) - 1) + 1):
            one = order[:-step]
            other = order[step:]
            copies = alike(thumbs[one], thumbs[other]) & (groups[one] == groups[other])
            for side, partner in ((one, other), (other, one)):
                np.minimum.at(first, side[copies], first[partner[copies]])
    return first


def without_copies(faces: Faces) -> Faces:
    """Each person keeps the first copy of each photo."""
    kept = originals(thumbnails(faces), faces.labels) == np.arange(len(faces))
    return faces if kept.all() else faces.subset(kept)
