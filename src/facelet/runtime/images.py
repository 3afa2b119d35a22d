"""Decoding and resizing, the same for training, evaluation and deployment."""

import io
import struct
import warnings
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.files import StrPath

Pixels = NDArray[np.uint8]
"""RGB with the channel last."""

CROP = 112
"""Side of an aligned crop. Smaller models see this crop shrunk by area."""

MAX_FILE_BYTES = 512 * 2**20
MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "HEIC", "AVIF", "BMP", "PPM", "TIFF", "GIF")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "jpg jpeg jfif png webp heic heif avif bmp pgm ppm pnm tif tiff gif".split()  # noqa: SIM905
)

_JPEG_END = b"\xff\xd9"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")  # MAX_PIXELS is checked here


def decode(encoded: bytes, max_pixels: int = MAX_PIXELS) -> Pixels:
    """An image file's bytes as upright 8-bit RGB."""
    return decode_reduced(encoded, None, max_pixels)[0]


def read_image(path: StrPath) -> Pixels:
    try:
        require(Path(path).stat().st_size <= MAX_FILE_BYTES, f"over the limit of {MAX_FILE_BYTES >> 20} MiB a file")
        return decode(Path(path).read_bytes())
    except (OSError, FaceletError) as error:
        raise FaceletError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _open(encoded: bytes) -> Image.Image:
    if encoded[4:8] == b"ftyp" and b"avi" not in encoded[8:32]:  # HEIC. Pillow reads its sibling AVIF itself
        import pillow_heif

        pillow_heif.register_heif_opener()
        return Image.open(io.BytesIO(encoded), formats=["HEIF"])
    return Image.open(io.BytesIO(encoded), formats=[name for name in FORMATS if name != "HEIC"])


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Only the orientation is read. Cameras fill the other EXIF tags with anything."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (OSError, SyntaxError, ValueError, TypeError, struct.error):
        return None


def decode_reduced(encoded: bytes, least: int | None, max_pixels: int = MAX_PIXELS) -> tuple[Pixels, float]:
    """As `decode`, but a JPEG may come at a half, a quarter or an eighth of its size, which is much faster.

    The shorter side stays at or above `least`. The second value is the factor back to the full size.
    """
    # Some cameras leave out a JPEG's end marker. With one added, what is truly missing decodes as flat grey.
    unended = encoded.startswith(b"\xff\xd8") and not encoded.endswith(_JPEG_END)
    try:
        image = _open(encoded + _JPEG_END if unended else encoded)
        require(
            image.width * image.height <= max_pixels,
            f"{image.width}x{image.height} is over the limit of {max_pixels // 10**6} megapixels",
        )
        width = image.width
        if least:
            image.draft(None, (least, least))
        factor = round(width / image.width)
        image.load()
        if unended and encoded.rfind(_JPEG_END) < encoded.rfind(b"\xff\xda"):
            corner = np.asarray(image.crop((image.width - 2, image.height - 2, image.width, image.height)))
            require((corner != 128).any(), "the file is truncated")
        if (turn := _turn(image)) is not None:
            image = image.transpose(turn)
        if image.mode.startswith("I"):  # Pillow's own conversion would clip 16-bit grey to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB")), factor
    except Image.UnidentifiedImageError:
        raise FaceletError(f"not an image (supported: {', '.join(FORMATS)})") from None
    except MemoryError:
        raise
    except Exception as error:  # each format's decoder fails in its own way
        raise FaceletError(first_line(error)) from None


def shrink(crops: Pixels, size: int) -> Pixels:
    """A batch of square crops at `size`: by area, or bilinearly if that is larger."""
    if crops.shape[1] == size:
        return crops
    interpolation = cv2.INTER_AREA if size < crops.shape[1] else cv2.INTER_LINEAR
    resized = np.empty((len(crops), size, size, crops.shape[3]), np.uint8)
    for crop, target in zip(crops, resized, strict=True):
        cv2.resize(crop, (size, size), dst=target, interpolation=interpolation)
    return resized


def resize(image: Pixels, width: int, height: int) -> Pixels:
    """Any resize without aliasing. Halving is OpenCV's fast case, so most of a large reduction is made of it."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        half = (image.shape[1] // 2, image.shape[0] // 2)
        image = np.asarray(cv2.resize(image, half, interpolation=cv2.INTER_LINEAR))
    return image if image.shape[:2] == (height, width) else np.asarray(cv2.resize(image, (width, height)))
