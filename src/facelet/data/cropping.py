"""One photo to one aligned crop. This runs in the workers of `prepare`."""

import contextlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from facelet.data.pack import CROP_BYTES, as_crop
from facelet.runtime.alignment import Points, align, similarity
from facelet.runtime.detectors import YuNet, find_subject, look_closer
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import CROP, Pixels, decode_reduced, resize

ALIGNMENTS = ("auto", "detect", "none")

_DECODE_SIDE = 360  # a 12-megapixel JPEG is first decoded at an eighth of its size
_FACE_SIDE = 100  # a face box of this size fills the crop with no enlarging
_JPEG_QUALITY = 95
_MOST_OFFSET = 7.0  # pixels. Aligned sets have up to 4, and tight crops of a face 8
_MOST_DOUBTFUL_OFFSET = 11.0  # where the detector is unsure of the faces, and so of their landmarks
_FEWEST_FACES = 4


class Photo(NamedTuple):
    content: bytes | str
    """The file, or why it could not be read."""
    landmarks: Points | None


class Outcome(NamedTuple):
    stored: bytes
    """Empty if the photo is skipped."""
    problem: str | None = None


class _Skip(FaceletError):
    """A fault of one photo. Any other error stops the whole job."""


_THREAD = threading.local()


def _detector() -> YuNet:
    """One for each thread, loaded only if a photo needs it."""
    if not hasattr(_THREAD, "detector"):
        _THREAD.detector = YuNet()
    detector: YuNet = _THREAD.detector
    return detector


def looks_unaligned(crops: Iterable[Pixels]) -> bool:
    """Whether aligning these 112x112 images would move their faces' landmarks far, and all in one way."""
    moves, sure = [], []
    for crop in crops:
        try:
            face = max(_detector().scan_at(crop, 1, border=16), key=lambda each: each.side, default=None)
        except FaceletError:  # without the detector there is no telling
            return False
        sure.append(face is not None and face.score >= YuNet.sure_score)
        with contextlib.suppress(FaceletError):
            if face:
                moves.append(np.c_[face.landmarks, np.ones(5)] @ similarity(face.landmarks).T - face.landmarks)
    if len(moves) < _FEWEST_FACES:
        return False
    offset = np.linalg.norm(np.median(moves, axis=0), axis=1).mean()
    return bool(offset > (_MOST_OFFSET if np.mean(sure) > 2 / 3 else _MOST_DOUBTFUL_OFFSET))


def _readable(content: bytes | str, least: int | None) -> tuple[Pixels, float]:
    if isinstance(content, str):
        raise _Skip(content)
    try:
        return decode_reduced(content, least)
    except FaceletError as error:
        raise _Skip(str(error)) from None


@dataclass(frozen=True)
class Cropper:
    alignment: str = "auto"
    """`auto` takes 112x112 and 96x112 images as aligned, and aligns the others. `detect` aligns all; `none` none."""
    keep_all: bool = False
    """For test sets, whose pairs must all be scored: a photo with no face is resized whole."""
    decoded: bool = True

    def __call__(self, photos: list[Photo]) -> list[Outcome]:
        return [self._outcome(photo) for photo in photos]

    def _outcome(self, photo: Photo) -> Outcome:
        try:
            image, factor = _readable(photo.content, None if photo.landmarks is not None else _DECODE_SIDE)
            crop, problem = self._crop(photo, image, factor)
        except _Skip as skip:
            return Outcome(b"", str(skip))
        if self.decoded:
            return Outcome(crop.tobytes(), problem)
        if crop is image and isinstance(photo.content, bytes) and len(photo.content) < CROP_BYTES / 4:
            return Outcome(photo.content)  # encoding it again would only lose detail
        return Outcome(
            cv2.imencode(".jpg", crop[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1].tobytes(), problem
        )

    def _crop(self, photo: Photo, image: Pixels, factor: float) -> tuple[Pixels, str | None]:
        landmarks = photo.landmarks if self.alignment == "auto" else None
        if self.alignment != "detect" and landmarks is None and (crop := as_crop(image)) is not None:
            return crop, None
        require(
            self.alignment != "none",
            f"align is none, but an image is {image.shape[1] * factor}x{image.shape[0] * factor} and not 112x112",
        )
        problem = "no face found"
        if landmarks is None:
            face, rivalled = find_subject(_detector(), image)
            if rivalled and not self.keep_all:
                raise _Skip("several faces, and none is clearly the subject")
            if face and factor > 1 and face.side < _FACE_SIDE:  # decode again, with enough pixels on the face
                image, finer = _readable(photo.content, int(min(image.shape[:2]) * _FACE_SIDE / face.side))
                face = face.mapped(factor / finer)
                face = look_closer(_detector(), image, face) or face
            landmarks = face.landmarks if face else None
        try:
            if landmarks is not None:
                require(
                    ((landmarks >= 0) & (landmarks < image.shape[1::-1])).all(1).any(),
                    "the landmarks lie outside the image",
                )
                return align(image, landmarks), None
        except FaceletError as error:
            problem = str(error)
        if not self.keep_all:
            raise _Skip(problem)
        return np.ascontiguousarray(resize(image, CROP, CROP)), problem
