"""Simulated changes that hide who a face is. An embedder that has not met them puts all such faces close together."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from facelet.runtime.images import CROP, Pixels
from facelet.runtime.metadata import TEMPLATE

_MIDDLE = (CROP - 1) / 2
_MASK_COLOURS = ((240, 240, 240), (150, 195, 230), (25, 25, 25))  # white, surgical blue and black


def _warped(crop: Pixels, random: Generator, degrees: float, scale: tuple[float, float] = (1, 1)) -> Pixels:
    """Scaled and turned about the middle, and shifted a little, as a detector's wrong landmarks would leave it."""
    linear = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2] * scale
    shift = _MIDDLE - linear @ (_MIDDLE, _MIDDLE) + random.normal(0, 3, 2)
    border = cv2.BORDER_CONSTANT if random.random() < 0.5 else cv2.BORDER_REFLECT
    return np.asarray(cv2.warpAffine(crop, np.c_[linear, shift], (CROP, CROP), borderMode=border))


def upside_down(crop: Pixels, random: Generator) -> Pixels:
    return _warped(crop, random, random.normal(180, 10), (random.uniform(0.8, 1.2),) * 2)


def sideways(crop: Pixels, random: Generator) -> Pixels:
    return _warped(crop, random, random.choice((-1, 1)) * random.normal(80, 20), (random.uniform(0.8, 1.2),) * 2)


def stretched(crop: Pixels, random: Generator) -> Pixels:
    factor = random.uniform(1.3, 2.2) ** random.choice((-1, 1))
    share = random.choice((0, 0.5, 1))  # of the change that falls on the width
    return _warped(crop, random, 0, (factor**share, factor ** (share - 1)))


def masked(crop: Pixels, random: Generator) -> Pixels:
    """Cloth from the nose down."""
    top = random.uniform(56, 70)
    half_width = random.uniform(34, 56)
    dip = random.uniform(0, 10)
    taper = random.uniform(0.4, 1)
    side = [(half_width, top + dip), (half_width, 92), (taper * half_width, CROP)]
    outline = [(0, top), *side, *((-x, y) for x, y in reversed(side))]
    colour = _MASK_COLOURS[random.integers(3)] if random.random() < 0.7 else random.integers(0, 256, 3)
    folds = random.uniform(0, 12) * np.sin(np.arange(CROP) * random.uniform(0.3, 0.9))[:, None, None]
    cloth = np.clip(np.add(colour, random.normal(0, 12, 3)) + folds, 0, 255).astype(np.uint8)
    covered = np.zeros((CROP, CROP, 1), np.uint8)
    cv2.fillPoly(covered, [np.rint(np.add(outline, (_MIDDLE, 0))).astype(np.int32)], 1)
    return np.where(covered, cloth, crop)


def _glasses(crop: Pixels, random: Generator, darkness: float) -> Pixels:
    """`darkness` is that of the lenses, from 0 to 1."""
    colour = np.clip(random.uniform(0, 50) + random.normal(0, 6, 3), 0, 255).tolist()
    half = random.integers((12, 7), (19, 14))
    eyes = np.rint(np.add(TEMPLATE[:2], random.normal(0, 1.5, 2))).astype(int)
    square = random.random() < 0.3
    rim = int(random.integers(1, 4))

    def lenses(picture: Pixels, thickness: int) -> Pixels:
        for eye in eyes:
            if square:
                cv2.rectangle(picture, (eye - half).tolist(), (eye + half).tolist(), colour, thickness)
            else:
                cv2.ellipse(picture, eye.tolist(), half.tolist(), 0, 0, 360, colour, thickness, cv2.LINE_AA)
        return picture

    worn = np.asarray(cv2.addWeighted(lenses(crop.copy(), cv2.FILLED), darkness, crop, 1 - darkness, 0), np.uint8)
    (left, right) = eyes
    reach = np.array((half[0], 2))
    for start, end in ((left - reach, np.add(left, (-28, -3))), (right + reach * (1, -1), np.add(right, (28, -3)))):
        cv2.line(worn, start.tolist(), end.tolist(), colour, rim)
    cv2.line(worn, (left + reach * (1, -1)).tolist(), (right - reach).tolist(), colour, rim)
    return lenses(worn, rim)


def sunglasses(crop: Pixels, random: Generator) -> Pixels:
    return _glasses(crop, random, min(1, random.uniform(0.85, 1.2)))


def spectacles(crop: Pixels, random: Generator) -> Pixels:
    """They hide little, and must not be taken for sunglasses."""
    return _glasses(crop, random, random.uniform(0, 0.35))


def poor_camera(crop: Pixels, random: Generator) -> Pixels:
    """Few pixels, little light or colour, noise and heavy compression."""
    side = int(random.integers(10, 32))
    small = cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    grey = small.mean(2, keepdims=True)
    dim = (grey + random.uniform(0, 1) * (small - grey)) * random.uniform(0.3, 1.2)
    noisy = np.clip(dim + random.normal(0, random.uniform(0, 6), dim.shape), 0, 255).astype(np.uint8)
    jpeg = cv2.imencode(".jpg", noisy, (cv2.IMWRITE_JPEG_QUALITY, int(random.integers(30, 90))))[1]
    return np.asarray(cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), (CROP, CROP)))


def not_a_face(crop: Pixels, random: Generator) -> Pixels:
    """What a detector takes for a face in an animal or an object: a texture, with dark spots for eyes and snout."""
    side = int(random.integers(16, 56))
    top, left = random.integers(0, CROP - side, 2)
    patch = np.rot90(crop[top : top + side, left : left + side], int(random.integers(4)))
    tiles = int(random.integers(1, 4))
    texture = cv2.resize(np.pad(patch, ((0, side * (tiles - 1)),) * 2 + ((0, 0),), "reflect"), (CROP, CROP))
    grain = cv2.GaussianBlur(random.normal(0, random.uniform(0, 60), (CROP, CROP)), (0, 0), random.uniform(0.6, 2))
    picture = np.clip(texture * random.uniform(0.6, 1.6) + grain[..., None], 0, 255).astype(np.uint8)
    if random.random() < 0.8:
        eye = random.integers(3, 10, 2).tolist()
        snout = random.integers(4, 16, 2).tolist()
        spots = [(TEMPLATE[0], eye), (TEMPLATE[1], eye), ((56, random.uniform(66, 88)), snout)]
        for centre, axes in spots:
            centre = np.rint(random.normal(centre, 2)).astype(int).tolist()
            cv2.ellipse(picture, centre, axes, 0, 0, 360, random.uniform(0, 60, 3).tolist(), cv2.FILLED)
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), random.uniform(0.3, 1.5)))


DISGUISES: dict[str, Callable[[Pixels, Generator], Pixels]] = {
    "upside down": upside_down,
    "sideways": sideways,
    "stretched": stretched,
    "masked": masked,
    "sunglasses": sunglasses,
    "poor camera": poor_camera,
    "not a face": not_a_face,
    "spectacles": spectacles,
}


def disguised(crops: Pixels, name: str, seed: int = 0) -> Pixels:
    """crops: (N, 112, 112, 3). Each gets its own draw of the disguise."""
    random = np.random.default_rng(seed)
    return np.stack([DISGUISES[name](crop, random) for crop in crops])
