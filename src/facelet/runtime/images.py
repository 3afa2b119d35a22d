"""Decoding and resizing, the same for training, evaluation and deployment."""

import io
import warnings
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.files import StrPath

Pixels = NDArray[np.uint8]
"""RGB with the channel last."""

CROP = 112
"""Side of an aligned crop. Smaller models see this crop shrunk by area."""

MAX_FILE_BYTES = 512 * 2**20
MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF", "GIF")
SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".gif"]
)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")  # MAX_PIXELS is checked here


def decode(encoded: bytes) -> Pixels:
    """An image file's bytes as upright 8-bit RGB."""
    return decode_reduced(encoded, None)[0]


def read_image(path: StrPath) -> Pixels:
    try:
        require(Path(path).stat().st_size <= MAX_FILE_BYTES, f"over the limit of {MAX_FILE_BYTES >> 20} MiB a file")
        return decode(Path(path).read_bytes())
    except (OSError, FaceletError) as error:
        raise FaceletError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def decode_reduced(encoded: bytes, least: int | None) -> tuple[Pixels, float]:
    """As `decode`, but a JPEG may come at a half, a quarter or an eighth of its size, which is much faster.

    The shorter side stays at or above `least`. The second value is the factor back to the full size.
    """
    try:
        image: Image.Image = Image.open(io.BytesIO(encoded), formats=FORMATS)
        require(
            image.width * image.height <= MAX_PIXELS,
            f"{image.width}x{image.height} is over the limit of {MAX_PIXELS // 10**6} megapixels",
        )
        width = image.width
        if least:
            image.draft(None, (least, least))
        factor = round(width / image.width)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow's own conversion would clip 16-bit grey to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB")), factor
    except Image.UnidentifiedImageError:
        raise FaceletError(f"not an image (supported: {', '.join(FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FaceletError(first_line(error)) from None


def shrink(crops: Pixels, size: int) -> Pixels:
    """A batch of square crops at `size`, by area."""
    if crops.shape[1] == size:
        return crops
    small = np.empty((len(crops), size, size, 3), np.uint8)
    for crop, target in zip(crops, small, strict=True):
        cv2.resize(crop, (size, size), dst=target, interpolation=cv2.INTER_AREA)
    return small


def resize(image: Pixels, width: int, height: int) -> Pixels:
    """Any resize without aliasing. Halving is OpenCV's fast case, so most of a large reduction is made of it."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        half = (image.shape[1] // 2, image.shape[0] // 2)
        image = np.asarray(cv2.resize(image, half, interpolation=cv2.INTER_LINEAR))
    return image if image.shape[:2] == (height, width) else np.asarray(cv2.resize(image, (width, height)))
