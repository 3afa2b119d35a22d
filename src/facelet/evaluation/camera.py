"""A pinhole camera, and what distance and darkness do to a picture. All of it is simulation."""

import math
import re
import zlib
from dataclasses import dataclass

import cv2
import numpy as np

from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import CROP, Pixels

CROP_METRES = 0.2
"""The width of a crop on a real face: the template's eyes are 35.2 of 112 pixels apart, and an adult's about 63 mm."""
FACE_HEIGHT = 1.6
"""Metres above the floor, standing."""

_LENS_BLUR = 0.6  # sensor pixels, standard deviation
# Grey levels, and their variance for each grey level.
_READ_NOISE = 1.5
_SHOT_NOISE = 0.05
_DARK_EXPOSURE = 0.12
_DARK_GAIN = 3.0


@dataclass(frozen=True)
class Camera:
    width: int
    """Pixels across the frame."""
    fov: float
    """Horizontal, in degrees."""
    height: float
    """Metres above the floor."""

    def __post_init__(self) -> None:
        require(16 <= self.width <= 65536, f"a camera's width must be from 16 to 65536 pixels, not {self.width}")
        require(0 < self.fov < 180, f"a camera's field of view must be between 0 and 180 degrees, not {self.fov}")
        require(0 <= self.height <= 100, f"a camera's height must be from 0 to 100 metres, not {self.height}")

    @property
    def _reach(self) -> float:
        """Pixels across a crop at a range of one metre."""
        return CROP_METRES * self.width / 2 / math.tan(math.radians(self.fov) / 2)

    def pixels(self, metres: float) -> float:
        """Across the crop of a face that far away along the floor."""
        return self._reach / math.hypot(metres, FACE_HEIGHT - self.height)

    def metres(self, pixels: float) -> float:
        return math.sqrt(max(0, (self._reach / pixels) ** 2 - (FACE_HEIGHT - self.height) ** 2))

    def pitch(self, metres: float) -> float:
        """Degrees. A low camera sees a level head as if it were looking up."""
        return math.degrees(math.atan2(FACE_HEIGHT - self.height, metres))


CAMERAS = {"module": Camera(320, 60, 1.3), "webcam": Camera(1280, 70, 1.2), "tv": Camera(3840, 110, 0.7)}


def open_camera(name: str) -> Camera:
    """A preset, or `WIDTH:FOV:HEIGHT`."""
    if name in CAMERAS:
        return CAMERAS[name]
    found = re.fullmatch(r"(\d+):(\d+\.?\d*):(\d+\.?\d*)", name)
    if found is None:
        raise FaceletError(f"camera={name} is not {', '.join(CAMERAS)} or WIDTH:FOV:HEIGHT, such as 1920:90:2.4")
    return Camera(int(found[1]), float(found[2]), float(found[3]))


def _sensed(light: np.ndarray, seed: int, gain: float = 1.0) -> Pixels:
    noise = np.random.default_rng(seed).standard_normal(light.shape, np.float32)
    return np.asarray(
        np.clip(light + gain * noise * np.sqrt(_READ_NOISE**2 + _SHOT_NOISE * light) + 0.5, 0, 255), np.uint8
    )


def photographed(image: Pixels, scale: float) -> Pixels:
    """The picture at `scale` of its size, with a lens's blur and a sensor's noise. The noise is fixed for a picture."""
    size = tuple(max(1, round(side * scale)) for side in image.shape[1::-1])
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    return _sensed(cv2.GaussianBlur(small, (0, 0), _LENS_BLUR), zlib.crc32(image.tobytes()))


def at_pixels(crops: Pixels, pixels: int) -> Pixels:
    """Shrunk by area, and enlarged again bilinearly, with nothing else done."""
    return np.stack(
        [cv2.resize(cv2.resize(crop, (pixels, pixels), interpolation=cv2.INTER_AREA), (CROP, CROP)) for crop in crops]
    )


def in_the_dark(crops: Pixels) -> Pixels:
    """An eighth of the brightness, and three times the noise."""
    return np.stack(
        [_sensed(crop.astype(np.float32) * _DARK_EXPOSURE, zlib.crc32(crop.tobytes()), _DARK_GAIN) for crop in crops]
    )
