"""Follow faces through video, and name them with as little work as will do.

The whole frame is searched a few times a second, at reduced size. In between, each face is found again in a small
window. A face is embedded only when it is new, or due for a check.
"""

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from facelet.runtime.detectors import Face, look_closer, overlap, settled
from facelet.runtime.embedder import unit
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.gallery import Gallery
from facelet.runtime.images import Pixels
from facelet.runtime.recognizer import Answer, Recognizer, View

Event = dict[str, Any]

MAX_TRACKS = 64
"""This bounds the queue of faces waiting to be embedded, too."""

_DETECTED_SIDE = 16  # the smallest face that the detector finds reliably
_TRIES = 10  # a stranger in a video is matched again and again, so the false-accept rate is shared among the tries
_CROSSING = 0.15  # the overlap of two boxes
_SAME_FACE = 0.7  # likewise


@dataclass(frozen=True)
class Pace:
    """Times are in seconds of video."""

    smallest: int = 32
    """The smallest face to find, in pixels."""
    search: float = 0.25
    """Between searches of the whole frame."""
    recheck: float = 1.0
    """Between embeddings of a named face. Any other is tried again at every search."""
    patience: float = 1.0
    """How long a face may be missing before it has left."""
    budget: int = 2
    """Embeddings a frame."""

    def __post_init__(self) -> None:
        require(self.smallest > 0 and self.budget > 0, "smallest and budget must be positive")


@dataclass(eq=False)
class Track:
    number: int
    face: Face
    seen: float
    due: float
    answer: Answer | None = None
    """None until it has been judged, and so announced."""
    vector: Floats | None = None
    """A running mean of its good views."""
    crossing: bool = False


class Watcher:
    def __init__(self, recognizer: Recognizer, gallery: Gallery, pace: Pace | None = None) -> None:
        self.recognizer = recognizer
        self.gallery = gallery
        self.pace = pace or Pace()
        self.tracks: list[Track] = []
        self.seconds: defaultdict[str, float] = defaultdict(float)
        """Spent in each stage."""
        self._numbers = itertools.count(1)
        self._searched = -math.inf
        self._now = 0.0
        self._dark = False

    @property
    def visible(self) -> list[Track]:
        return [track for track in self.tracks if track.seen == self._now]

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def step(self, frame: Pixels, now: float) -> list[Event]:
        """Take the frame at time `now`, and say what changed."""
        self._now = now
        events = []
        with self.stage("follow"):
            self._follow(frame)
        if now - self._searched >= self.pace.search - 1e-6:
            with self.stage("search"):
                events += self._search(frame)
        with self.stage("name"):
            events += self._drop_crossed_names() + self._name(frame)
        return events + self._leave([track for track in self.tracks if now - track.seen > self.pace.patience])

    def finish(self) -> list[Event]:
        return self._leave(self.tracks)

    def _is_taken(self, face: Face, least: float) -> bool:
        return any(overlap(face, track.face) > least for track in self.visible)

    def _follow(self, frame: Pixels) -> None:
        # Those seen most lately choose first, so that a hidden face does not take over the one that hides it.
        for track in sorted(self.tracks, key=lambda each: -each.seen):
            face = look_closer(self.recognizer.detector, frame, track.face)
            if face and not self._is_taken(face, _SAME_FACE):
                self._move(track, face)

    def _move(self, track: Track, face: Face) -> None:
        if self._now - track.seen > self.pace.search:  # it may be someone else who came back
            track.due = self._now
        track.face = face
        track.seen = self._now

    def _search(self, frame: Pixels) -> list[Event]:
        self._searched = self._now
        detector = self.recognizer.detector
        scale = min(1, _DETECTED_SIDE / self.pace.smallest)
        for rough in sorted(detector.scan_at(frame, scale), key=lambda face: -face.side):
            if self._is_taken(rough, _SAME_FACE):
                continue
            face = settled(detector, frame, rough, scale)
            if self._is_taken(face, _SAME_FACE):
                continue
            lost = [
                track
                for track in self.tracks
                if track.seen < self._now and math.dist(track.face.centre, face.centre) < 1.5 * face.side
            ]
            if lost:
                nearest = min(lost, key=lambda track: math.dist(track.face.centre, face.centre))
                self._move(nearest, face)
                nearest.due = self._now
            elif len(self.tracks) < MAX_TRACKS:
                self.tracks.append(Track(next(self._numbers), face, self._now, -math.inf))
        was_dark = self._dark
        self._dark = not self.visible and self.recognizer.quality.why_no_face(frame) == "too dark"
        return [{"event": "too dark", "time": round(self._now, 3)}] if self._dark and not was_dark else []

    def _drop_crossed_names(self) -> list[Event]:
        """Tracks can swap faces while they touch, so both lose their names until they are apart."""
        events = []
        for track in self.tracks:
            touching = any(overlap(track.face, other.face) > _CROSSING for other in self.tracks if other is not track)
            if touching != track.crossing:
                track.crossing = touching
                track.vector = None
                track.due = self._now
            if touching and track.answer and track.answer.name:
                events += self._announce(track, Answer(None, 0.0, "faces cross"))
        return events

    def _name(self, frame: Pixels) -> list[Event]:
        events = []
        waiting = sorted((track for track in self.visible if track.due <= self._now), key=lambda track: track.due)
        for track in waiting[: self.pace.budget]:
            view = self.recognizer.view(frame, track.face)
            if view.problem is None and not track.crossing:
                if track.vector is not None and self.recognizer.same(track.vector, view.vector):
                    track.vector = unit(2 * track.vector + view.vector)
                else:
                    track.vector = view.vector
                view = View(track.face, track.vector, None)
            answer = self.recognizer.match(
                View(view.face, view.vector, "faces cross") if track.crossing else view, self.gallery, _TRIES
            )
            # A person who turns away for a moment keeps their name, as long as the face is still like theirs.
            still = (
                track.answer
                and track.answer.name
                and track.vector is not None
                and track.vector @ view.vector >= self.recognizer.threshold() / 2
            )
            if not (answer.problem and still):
                events += self._announce(track, answer)
            track.due = self._now + (self.pace.recheck if answer.name else self.pace.search)
        return events

    def _announce(self, track: Track, answer: Answer) -> list[Event]:
        before = track.answer
        track.answer = answer
        if before and (before.name, before.status) == (answer.name, answer.status):
            return []
        return [self._event("change" if before else "enter", track)]

    def _event(self, kind: str, track: Track) -> Event:
        assert track.answer
        box = [round(float(value)) for value in track.face.box]
        return {"event": kind, "time": round(self._now, 3), "track": track.number, **track.answer.as_dict(), "box": box}

    def _leave(self, gone: list[Track]) -> list[Event]:
        self.tracks = [track for track in self.tracks if track not in gone]
        return [self._event("leave", track) for track in gone if track.answer]
