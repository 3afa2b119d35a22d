"""How far from a camera a model still knows a face. Enrolment is sharp; the probe is what the camera would see."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from facelet.data.pack import as_crop
from facelet.evaluation.camera import CAMERAS, Camera, open_camera, photographed
from facelet.evaluation.formats import Table, number
from facelet.evaluation.metrics import Flags
from facelet.evaluation.protocols.base import Entry, Protocol, Row, one_file_each
from facelet.evaluation.suites import Suite
from facelet.evaluation.titles import suite_title
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.alignment import align, similarity
from facelet.runtime.detectors import YuNet, find_subject
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import CROP, Pixels, decode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PIXELS = (10, 14, 18, 24, 32, 48, 80)
"""Across the crop. A camera and a distance come down to one such number, so one sweep serves every camera."""


@dataclass(frozen=True)
class Reach:
    width: int
    fov: float
    height: float
    furthest_metres: float | None
    width_needed: int | None

    @property
    def camera(self) -> Camera:
        return Camera(self.width, self.fov, self.height)


@dataclass(frozen=True)
class Goal:
    tar: float
    metres: float


@dataclass(frozen=True)
class GroupTars:
    tar: list[float | None]


@dataclass(frozen=True, kw_only=True)
class DistanceFigures:
    degraded: str
    probes: int
    pixels: list[int]
    """The next three have a percentage for each of these."""
    tar: list[float]
    far: list[float | None]
    missed: list[float]
    goal: Goal
    least_pixels: float | None
    cameras: dict[str, Reach]
    groups: dict[str, GroupTars] = field(default_factory=dict)


def _from_photo(detector: YuNet, photo: Pixels) -> list[Pixels | None]:
    """The whole photo is degraded, and the face must then be found again."""

    def landmarks(image: Pixels) -> Any:
        face = find_subject(detector, image)[0]
        try:
            return face.landmarks if face and similarity(face.landmarks).any() else None
        except FaceletError:
            return None

    if (sharp := landmarks(photo)) is None:
        return [None] * len(PIXELS)
    native = CROP / math.hypot(*similarity(sharp)[0, :2])
    far = [photographed(photo, min(1, pixels / native)) for pixels in PIXELS]
    return [None if (found := landmarks(image)) is None else align(image, found) for image in far]


@functools.lru_cache(1)  # the same for every model
def _probes(suite: Suite, indices: tuple[int, ...]) -> tuple[Pixels, Flags, bool]:
    """Crops by size and probe, whether each face was found, and whether it had to be."""
    crops = np.zeros((len(PIXELS), len(indices), CROP, CROP, 3), np.uint8)
    found = np.zeros((len(PIXELS), len(indices)), np.bool_)
    originals = suite.originals(indices)
    detector = functools.cache(YuNet)
    for place, (index, original) in enumerate(originals):
        photo = None if original is None else decode(original)
        if photo is not None and as_crop(photo) is None:
            views = _from_photo(detector(), photo)
        else:
            crop = suite.faces.take(np.array([index]))[0]
            views = [np.asarray(cv2.resize(photographed(crop, pixels / CROP), (CROP, CROP))) for pixels in PIXELS]
        for size, view in enumerate(views):
            if view is not None:
                crops[size, place] = view
                found[size, place] = True
    return crops, found, bool(detector.cache_info().currsize)


def least_pixels(tars: list[float], wanted: float) -> float | None:
    """The size above which TAR stays at `wanted` or more. None if even the largest falls short."""
    short = [place for place, tar in enumerate(tars) if tar < wanted]
    if not short or short[-1] == len(tars) - 1:
        return None if short else PIXELS[0]
    around = slice(short[-1], short[-1] + 2)
    return float(np.exp(np.interp(wanted, tars[around], np.log(PIXELS[around]))))


@dataclass
class Distance(Protocol[DistanceFigures]):
    """For a suite@distance:"""

    camera: list[str] = field(default_factory=lambda: list(CAMERAS))
    """Presets, or WIDTH:FOV:HEIGHT in pixels, degrees and metres."""
    tar: float = 90.0
    """The TAR that a model must hold at its furthest distance."""
    metres: float = 3.0
    """The distance to size a camera for."""
    probes: int = 600
    """Genuine pairs at each distance."""

    Figures = DistanceFigures

    def __post_init__(self) -> None:
        require(1 <= self.tar <= 100, f"tar must be from 1 to 100, not {self.tar}")
        require(0.1 <= self.metres <= 1000, f"metres must be from 0.1 to 1000, not {self.metres}")
        require(1 <= self.probes <= 6000, f"probes must be from 1 to 6000, not {self.probes}")
        self._cameras = {name: open_camera(name) for name in self.camera}

    @property
    def simulated(self) -> bool:
        return True

    def _reach(self, camera: Camera, least: float | None) -> Reach:
        if least is None:
            return Reach(camera.width, camera.fov, camera.height, None, None)
        width_needed = math.ceil(camera.width * least / camera.pixels(self.metres))
        return Reach(camera.width, camera.fov, camera.height, round(camera.metres(least), 2), width_needed)

    def score(self, trial: Trial) -> DistanceFigures:
        rows = trial.genuine_pairs(self.probes)
        distinct, places = np.unique(rows[:, 1], return_inverse=True)
        crops, found, detected = _probes(trial.suite, tuple(distinct.tolist()))
        enrolled = trial.embeddings.of(trial.suite.faces, rows[:, 0])
        labels = trial.suite.faces.labels[rows[:, 0]]
        accepted, strangers = [], []
        for size in range(len(PIXELS)):
            probes = trial.embeddings.of_crops(crops[size])[places]
            matches = (trial.scores(probes, enrolled) >= trial.threshold) & found[size, places, None]
            accepted.append(matches.diagonal())
            strangers.append(percent(matches[labels[:, None] != labels]))
        tars = list(map(percent, accepted))
        least = least_pixels(tars, self.tar)
        members = trial.members(rows[:, 0])
        return DistanceFigures(
            degraded="photos, before detection" if detected else "aligned crops",
            probes=len(rows),
            pixels=list(PIXELS),
            tar=tars,
            far=strangers,
            missed=[percent(~each[places]) for each in found],
            goal=Goal(self.tar, self.metres),
            least_pixels=least and round(least, 1),
            cameras={name: self._reach(camera, least) for name, camera in self._cameras.items()},
            groups={group: GroupTars([percent(each[own]) for each in accepted]) for group, own in members.items()},
        )

    @classmethod
    def tables(cls, entries: Sequence[Entry[DistanceFigures]]) -> list[Table]:
        rows = []
        for entry in entries:
            found = entry.figures
            pose = entry.others.get("pose")
            beyond = "over " if found.least_pixels == found.pixels[0] else ""
            for title, reach in found.cameras.items():
                furthest = "never" if reach.furthest_metres is None else f"{beyond}{reach.furthest_metres:.1f}"
                pitch = reach.camera.pitch(1)
                cells = {
                    "Camera": f"{title} ({reach.width} px, {reach.fov:g} deg, {reach.height:g} m up)",
                    f"Metres at TAR {found.goal.tar:g}": furthest,
                    f"Width needed at {found.goal.metres:g} m": number(reach.width_needed, 0),
                    "Pitch at 1 m": number(pitch, 0),
                    "TAR kept at that pitch": number(100 * pose.figures.kept_at(pitch) if pose else None),
                }
                rows.append(entry.row() | cells)
        note = "Simulated. facelet's models train on similar degradation, which favours them. "
        note += "The cost of pitch is read from the pose map, and is not in the metres."
        return [Table.of("Distance", rows, note)]

    @classmethod
    def plot(cls, entries: Sequence[Entry[DistanceFigures]]) -> "Figure | None":
        from facelet.evaluation.drawing import colours_of, legend, panels, plain_text

        curves = one_file_each(entries)
        colours = colours_of(entry.model.name for entry in curves)
        places = list(dict.fromkeys((entry.suite, camera) for entry in curves for camera in entry.figures.cameras))
        if not places:
            return None
        figure, axes = panels(len(places))
        for entry in curves:
            for title, reach in entry.figures.cameras.items():
                panel = axes[places.index((entry.suite, title))]
                metres = list(map(reach.camera.metres, entry.figures.pixels))
                panel.plot(metres, entry.figures.tar, ".-", color=colours[entry.model.name])
                panel.axhline(entry.figures.goal.tar, color="0.6", lw=0.8, ls="--")
                panel.set_title(plain_text(f"{title}, {reach.width} px wide (simulated)"))
                panel.set(xlabel="Metres", ylabel=plain_text(f"TAR on {suite_title(entry.suite)}, %"), ylim=(0, 101))
                panel.grid(alpha=0.25)
        legend(figure, colours)
        return figure

    @classmethod
    def groups(cls, figures: DistanceFigures) -> Iterator[tuple[str, str, Row]]:
        for group, found in figures.groups.items():
            yield "", group, {"tar": ", ".join(number(tar, 2) for tar in found.tar)}
