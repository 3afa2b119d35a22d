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
from facelet.runtime.outputs import MARK, Outputs
from facelet.runtime.tracking import Track

SUFFIXES = frozenset([".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".gif"])

_CODECS = {".mp4": "mp4v", ".avi": "MJPG"}
# The head of a part that players skip, in each container.
_PADDING = {".mp4": (8 + len(MARK)).to_bytes(4, "big") + b"free", ".avi": b"JUNK" + len(MARK).to_bytes(4, "little")}
_WHOLE = 0.95


class Video:
    """A file, or a camera's number. Iterating gives each RGB frame with its time in seconds."""

    def __init__(self, source: Path | int) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # failures are told in our own words
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.is_live = isinstance(source, int)
        self.name = f"camera {source}" if isinstance(source, int) else str(source)
        require(isinstance(source, int) or source.is_file(), f"{source} does not exist")
        # An absolute path cannot be taken for a network address.
        self._capture = cv2.VideoCapture(source if isinstance(source, int) else str(source.absolute()))
        require(self._capture.isOpened(), f"{self.name} cannot be opened as a video")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= 1000 else 30.0

    def __iter__(self) -> Iterator[tuple[Pixels, float]]:
        start = time.monotonic()
        now = -1 / self.rate
        promised = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        try:
            for number in itertools.count():
                read, frame = self._capture.read()
                if not read:
                    require(number, f"{self.name} gives no frames")
                    require(not self.is_live, f"{self.name} gives no more frames")
                    break
                # Phones and screen recorders vary their frame rate. A stream with no times gives zeros.
                stamp = time.monotonic() - start if self.is_live else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                now = stamp if stamp > now else now + 1 / self.rate
                yield np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)), now
        finally:
            self._capture.release()
        # Some containers only estimate the count from their length, so both must fall short.
        reached = max(number, now * self.rate + 1)
        require(
            reached >= _WHOLE * promised - 2,
            f"{self.name} is cut short or damaged: it ends at {now:.1f} s of {promised / self.rate:.1f}",
        )


def annotated(frame: Pixels, tracks: list[Track]) -> Pixels:
    picture = Image.fromarray(frame)
    draw = ImageDraw.Draw(picture)
    font = ImageFont.load_default(max(12, len(frame) // 30))
    for track in tracks:
        left, top, width, height = track.face.box
        name = track.answer and (track.answer.name or track.answer.problem or "unknown")
        colour = "lime" if track.answer and track.answer.name else "orange"
        draw.rectangle((left, top, left + width, top + height), outline=colour, width=2)
        draw.text(
            (left, top - 2), f"{track.number} {name or ''}", colour, font, "ld", stroke_width=1, stroke_fill="black"
        )
    return np.asarray(picture)


def _is_whole(path: Path, frames: int) -> bool:
    """OpenCV's writer does not tell when the disk is full."""
    capture = cv2.VideoCapture(str(path.absolute()))
    try:
        counted = capture.get(cv2.CAP_PROP_FRAME_COUNT) == frames
        return counted and capture.set(cv2.CAP_PROP_POS_FRAMES, frames - 1) and capture.grab()
    finally:
        capture.release()


@contextlib.contextmanager
def recording(path: Path, rate: float) -> Iterator[Callable[[Pixels], None]]:
    """Yields a function that takes RGB frames. The file appears when the block ends."""
    suffix = path.suffix.lower()
    require(suffix in _CODECS, f"{path} must end in {' or '.join(_CODECS)}")
    Outputs.marked(path).check([path.name])
    writer = cv2.VideoWriter()
    codec = cv2.VideoWriter.fourcc(*_CODECS[suffix])
    frames = 0
    failed = f"{path} cannot be written: is the disk full? What was there before is kept"
    with atomic(path) as partial:

        def write(frame: Pixels) -> None:
            nonlocal frames
            require(writer.isOpened() or writer.open(str(partial.absolute()), codec, rate, frame.shape[1::-1]), failed)
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
            frames += 1

        try:
            yield write
        finally:
            writer.release()
        require(_is_whole(partial, frames), failed)
        with partial.open("ab") as file:
            file.write(_PADDING[suffix] + MARK)
