"""Frames from a file or a camera, and annotated frames to a file."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facelet.runtime.errors import require
from facelet.runtime.files import atomic
from facelet.runtime.images import Pixels
from facelet.runtime.tracking import Track

SUFFIXES = frozenset([".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".gif"])

_CODECS = {".mp4": "mp4v", ".avi": "MJPG"}


class Video:
    """A file, or a camera's number. Iterating gives each RGB frame with its time in seconds."""

    def __init__(self, source: Path | int) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # failures are told in our own words
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.is_live, self.name = (
            isinstance(source, int),
            f"camera {source}" if isinstance(source, int) else str(source),
        )
        require(isinstance(source, int) or source.is_file(), f"{source} does not exist")
        # An absolute path cannot be taken for a network address.
        self._capture = cv2.VideoCapture(source if isinstance(source, int) else str(source.absolute()))
        require(self._capture.isOpened(), f"{self.name} cannot be opened as a video")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= 1000 else 30.0

    def __iter__(self) -> Iterator[tuple[Pixels, float]]:
        start = time.monotonic()
        try:
            for number in itertools.count():
                read, frame = self._capture.read()
                require(read or (number and not self.is_live), f"{self.name} gives no {'more ' * bool(number)}frames")
                if not read:
                    return
                yield (
                    np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)),
                    time.monotonic() - start if self.is_live else number / self.rate,
                )
        finally:
            self._capture.release()


def annotated(frame: Pixels, tracks: list[Track]) -> Pixels:
    picture = Image.fromarray(frame)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(max(12, len(frame) // 30))
    for track in tracks:
        left, top, width, height = track.face.box
        name = track.answer and (track.answer.name or track.answer.problem or "unknown")
        colour = "lime" if track.answer and track.answer.name else "orange"
        draw.rectangle((left, top, left + width, top + height), outline=colour, width=2)
        draw.text(
            (left, top - 2), f"{track.number} {name or ''}", colour, font, "ld", stroke_width=1, stroke_fill="black"
        )
    return np.asarray(picture)


@contextlib.contextmanager
def recording(path: Path, rate: float) -> Iterator[Callable[[Pixels], None]]:
    """Yields a function that takes RGB frames. The file appears when the block ends."""
    require(path.suffix.lower() in _CODECS, f"{path} must end in {' or '.join(_CODECS)}")
    writer, codec = cv2.VideoWriter(), cv2.VideoWriter.fourcc(*_CODECS[path.suffix.lower()])
    with atomic(path) as partial:

        def write(frame: Pixels) -> None:
            require(
                writer.isOpened() or writer.open(str(partial.absolute()), codec, rate, frame.shape[1::-1]),
                f"{path} cannot be written",
            )
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

        try:
            yield write
        finally:
            writer.release()
