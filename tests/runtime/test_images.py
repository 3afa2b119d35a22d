import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from facelet.runtime import FaceletError
from facelet.runtime.images import decode, decode_reduced, resize
from helpers import drawn, encoded

FACE = drawn(1)[0][:, :100]
GREY = np.asarray(Image.fromarray(FACE).convert("L"))


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(FACE), "JPEG", quality=100, subsampling=0, exif=exif)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encoded(np.dstack([FACE, np.full_like(GREY, 255)])), FACE),
        (encoded(FACE, "WEBP", lossless=True), FACE),
        (encoded(Image.fromarray(FACE).convert("CMYK"), "JPEG", quality=100), FACE),
        (rotated(), FACE),
        (encoded(GREY, "PPM"), GREY[..., None]),
        (encoded(GREY.astype(np.uint16) * 257), GREY[..., None]),
        (b"P5 100 112 65535\n" + (GREY.astype(">u2") * 257).astype(">u2").tobytes(), GREY[..., None]),
    ],
    ids=["rgba", "webp", "cmyk", "exif", "pgm", "png16", "pgm16"],
)
def test_every_form_gives_plain_rgb(content, expected):
    image = decode(content)
    assert image.dtype == np.uint8 and image.shape == FACE.shape
    assert np.abs(image.astype(int) - expected).max() <= 4


def test_an_oversized_image_is_refused_from_its_header():
    content = bytearray(encoded(GREY))
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(FaceletError, match="150 megapixels"):
        decode(bytes(content))


@pytest.mark.parametrize("content", [b"", b"hello", encoded(FACE, "JPEG")[:900], encoded(FACE)[:900]], ids=range(4))
def test_broken_files_are_errors(content):
    with pytest.raises(FaceletError):
        decode(content)


def test_a_large_jpeg_decodes_reduced():
    image, factor = decode_reduced(encoded(resize(FACE, 1000, 1120), "JPEG"), 200)
    assert (image.shape, factor) == ((280, 250, 3), 4)


def test_shrinking_does_not_alias():
    stripes = np.zeros((999, 999, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(resize(stripes[:992, :992], 100, 100).astype(int) - 128).max() <= 2
