"""How far from a camera a model still knows a face. Enrolment is sharp; the probe is what the camera would see."""

import functools
import math
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np

from facelet.data.pack import as_crop
from facelet.evaluation.camera import Camera, photographed
from facelet.evaluation.metrics import Flags
from facelet.evaluation.suites import Suite
from facelet.evaluation.trial import Trial, percent
from facelet.runtime.alignment import align, similarity
from facelet.runtime.detectors import YuNet, find_subject
from facelet.runtime.errors import FaceletError
from facelet.runtime.images import CROP, Pixels, decode

PIXELS = (10, 14, 18, 24, 32, 48, 80)
"""Across the crop. A camera and a distance come down to one such number, so one sweep serves every camera."""


@dataclass(frozen=True)
class Goal:
    cameras: dict[str, Camera]
    tar: float = 90.0
    metres: float = 3.0
    probes: int = 600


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
    crops, found = (
        np.zeros((len(PIXELS), len(indices), CROP, CROP, 3), np.uint8),
        np.ones((len(PIXELS), len(indices)), np.bool_),
    )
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
            crops[size, place], found[size, place] = 0 if view is None else view, view is not None
    return crops, found, bool(detector.cache_info().currsize)


def least_pixels(tars: list[float], wanted: float) -> float | None:
    """The size above which TAR stays at `wanted` or more. None if even the largest falls short."""
    short = [place for place, tar in enumerate(tars) if tar < wanted]
    if not short or short[-1] == len(tars) - 1:
        return None if short else PIXELS[0]
    around = slice(short[-1], short[-1] + 2)
    return float(np.exp(np.interp(wanted, tars[around], np.log(PIXELS[around]))))


def by_distance(trial: Trial, goal: Goal) -> dict[str, Any]:
    rows = trial.genuine_pairs(goal.probes)
    distinct, places = np.unique(rows[:, 1], return_inverse=True)
    crops, found, detected = _probes(trial.suite, tuple(distinct.tolist()))
    enrolled, labels = trial.embeddings.of(trial.suite.faces, rows[:, 0]), trial.suite.faces.labels[rows[:, 0]]
    accepted, strangers = [], []
    for size in range(len(PIXELS)):
        probes = trial.embeddings.of_crops(crops[size])[places]
        matches = (trial.scores(probes, enrolled) >= trial.threshold) & found[size, places, None]
        accepted.append(matches.diagonal())
        strangers.append(percent(matches[labels[:, None] != labels]))
    tars = list(map(percent, accepted))
    least = least_pixels(tars, goal.tar)
    cameras = {
        name: asdict(camera)
        | {
            "furthest_metres": least and round(camera.metres(least), 2),
            "width_needed": least and math.ceil(camera.width * least / camera.pixels(goal.metres)),
        }
        for name, camera in goal.cameras.items()
    }
    result: dict[str, Any] = {
        "simulated": True,
        "degraded": "photos, before detection" if detected else "aligned crops",
        "probes": len(rows),
    }
    result |= {"pixels": PIXELS, "tar": tars, "far": strangers, "missed": [percent(~each[places]) for each in found]}
    result |= {
        "goal": {"tar": goal.tar, "metres": goal.metres},
        "least_pixels": least and round(least, 1),
        "cameras": cameras,
    }
    groups = {
        group: {"tar": [percent(each[own]) for each in accepted]} for group, own in trial.members(rows[:, 0]).items()
    }
    return result | ({"groups": groups} if groups else {})
