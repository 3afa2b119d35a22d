"""The tracker's logic, with people as coloured squares and stand-ins for the detector and the embedder."""

from pathlib import Path

import numpy as np
import pytest

from facelet.runtime import Gallery, Pace, Recognizer, Watcher
from facelet.runtime.detectors import Detector, Face
from facelet.runtime.embedder import unit
from facelet.runtime.gallery import Person
from facelet.runtime.metadata import TEMPLATE
from facelet.runtime.quality import Quality

SIDE = 60


class Squares(Detector):
    def scan(self, image):
        faces = []
        for channel in range(3):
            rows, columns = np.nonzero(image[..., channel] > 200)
            if len(rows) and np.ptp(columns) > 0.6 * np.ptp(rows):  # not mostly hidden
                box = np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1], float)
                faces.append(Face(box, box[:2] + np.array(TEMPLATE) / 112 * box[2:], 1))
        return faces


class Colours:
    dimensions, space, path, calls = 3, "colours", Path("colours"), 0

    def serves(self, space):
        return space == self.space

    def embed(self, crops):
        self.calls += 1
        return unit([crops[0][56, 56] > 200])


class Anything(Quality):
    def of_crop(self, crop):
        return None


def watcher(**pace):
    gallery = Gallery("people.db", Colours(), create=True)
    for name, vector in zip(["red", "green"], np.eye(3, dtype="f4"), strict=False):
        gallery.put(Person(name, vector[None], ("front",)))
    return Watcher(Recognizer(Colours(), Squares(), Anything(), cosine=0.8), gallery, Pace(**pace))


def play(watcher, frames):
    """Each frame gives the left edge of red, green and blue, or None. Later ones hide earlier ones."""
    events = []
    for number, lefts in enumerate(frames):
        frame = np.full((160, 480, 3), 100, np.uint8)
        for channel, left in enumerate(lefts):
            if left is not None:
                frame[50 : 50 + SIDE, left : left + SIDE] = 255 * np.eye(3)[channel]
        events += watcher.step(frame, number / 20)
    return events + watcher.finish()


def test_people_enter_and_leave_and_are_embedded_only_when_due():
    following = watcher()
    events = play(following, [(None,)] * 7 + [(10 + 2 * step,) for step in range(60)] + [(None,)] * 40)
    assert [(event["event"], event["name"], event["track"]) for event in events] == [
        ("enter", "red", 1),
        ("leave", "red", 1),
    ]
    assert events[0]["time"] - 7 / 20 <= 0.25 and events[1]["time"] == pytest.approx(66 / 20 + 1, abs=0.06)
    assert following.recognizer.embedder.calls == 3 and not following.tracks


def test_the_budget_spreads_newcomers_over_frames():
    events = play(watcher(budget=1), [(10, 200, 400)] * 3)
    assert [(event["time"], event["status"]) for event in events[:3]] == [
        (0, "known"),
        (0.05, "known"),
        (0.1, "unknown"),
    ]


def test_names_are_dropped_when_faces_cross_and_found_again():
    events = play(watcher(), [(100 + 3 * step, 300 - 3 * step) for step in range(70)])
    assert sum(event["reason"] == "faces cross" for event in events) == 2
    named = [event for event in events if event["name"]]
    for event in named:  # no name is ever on the wrong square
        step = round(event["time"] * 20)
        left = 100 + 3 * step if event["name"] == "red" else 300 - 3 * step
        assert left <= event["box"][0] + event["box"][2] / 2 <= left + SIDE
    assert sorted(event["name"] for event in named if event["event"] == "leave") == ["green", "red"]


def test_someone_who_takes_anothers_place_does_not_inherit_the_name():
    events = play(watcher(), [(100,)] * 4 + [(None,)] * 8 + [(None, None, 100)] * 2)
    assert [(event["event"], event["name"], event["time"]) for event in events[:2]] == [
        ("enter", "red", 0),
        ("change", None, 0.6),
    ]


def test_darkness_is_told_once():
    following = watcher()
    assert [event["event"] for now in range(5) for event in following.step(np.zeros((90, 90, 3), np.uint8), now)] == [
        "too dark"
    ]
