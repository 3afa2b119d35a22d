"""From a picture to names: detect, align, check quality, embed, match."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from facelet.runtime.alignment import align
from facelet.runtime.detectors import Detector, Face, YuNet, find_faces, find_subject
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.gallery import Gallery
from facelet.runtime.images import Pixels
from facelet.runtime.quality import Quality

LOOSEST = 1e-3
"""No single comparison is given a higher false-accept rate, however small the gallery."""


@dataclass(frozen=True, eq=False)
class View:
    """One face, embedded."""

    face: Face | None
    vector: Floats
    problem: str | None


@dataclass(frozen=True)
class Answer:
    name: str | None
    score: float
    """The cosine to the nearest enrolled view."""
    problem: str | None = None
    box: tuple[int, ...] = ()

    @property
    def status(self) -> str:
        return "too poor to judge" if self.problem else "unknown" if self.name is None else "known"

    def as_dict(self) -> dict[str, Any]:
        scores = {"score": round(self.score, 4), "distance": round(euclidean(self.score), 4)}
        return {"name": self.name, **scores, "box": self.box, "status": self.status, "reason": self.problem}


def euclidean(cosine: float) -> float:
    """The distance between two unit vectors. It ranks as the cosine does."""
    return math.sqrt(max(0, 2 - 2 * cosine))


@dataclass
class Recognizer:
    embedder: Embedder = field(default_factory=Embedder)
    detector: Detector = field(default_factory=YuNet)
    quality: Quality = field(default_factory=Quality)
    far: float = 0.01
    """The most often that a stranger may be taken for anyone in the whole gallery."""
    cosine: float | None = None
    """A fixed threshold in place of the model file's."""

    def __post_init__(self) -> None:
        require(0 < self.far < 1, f"the false-accept rate must be between 0 and 1, not {self.far}")
        require(self.cosine is None or -1 <= self.cosine <= 1, f"a cosine threshold is from -1 to 1, not {self.cosine}")

    def threshold(self, vectors: int = 1, tries: int = 1) -> float:
        """Each enrolled vector is one more chance for a stranger, so the rate is shared among them."""
        if self.cosine is not None:
            return self.cosine
        if self.embedder.metadata is None:
            raise FaceletError(f"{self.embedder.path} carries no thresholds: give a cosine")
        return self.embedder.metadata.threshold(min(LOOSEST, self.far / max(1, vectors)) / tries)

    def view(self, image: Pixels, face: Face) -> View:
        try:
            crop = align(image, face.landmarks)
        except FaceletError:
            return View(face, np.zeros(self.embedder.dimensions, np.float32), "too turned")
        return View(face, self.embedder.embed([crop])[0], self.quality.of_face(face, crop))

    def view_of_crop(self, crop: Pixels) -> View:
        """For a face that is aligned already."""
        return View(None, self.embedder.embed([crop])[0], self.quality.of_crop(crop))

    def subject(self, image: Pixels, which: int | None = None) -> View:
        """The one person that a photo is of, or the `which`-th largest face, from 1. It raises rather than guess."""
        if which is None:
            face, rivalled = find_subject(self.detector, image)
            require(not rivalled, "several faces, and none is clearly the subject")
        else:
            faces = find_faces(self.detector, image)
            require(1 <= which <= len(faces) or not faces, f"there is no face {which} among its {len(faces)}")
            face = faces[which - 1] if faces else None
        if face is None:
            raise FaceletError(self.quality.why_no_face(image))
        return self.view(image, face)

    def match(self, view: View, gallery: Gallery, tries: int = 1) -> Answer:
        names, vectors = gallery.index()
        scores = vectors @ view.vector
        best = float(scores.max()) if names else 0.0
        known = names and not view.problem and best >= self.threshold(len(names), tries)
        box = tuple(round(float(value)) for value in view.face.box) if view.face else ()
        return Answer(names[scores.argmax()] if known else None, best, view.problem, box)

    def identify(self, image: Pixels, gallery: Gallery) -> list[Answer]:
        """An answer for every face, largest first."""
        return [self.match(self.view(image, face), gallery) for face in find_faces(self.detector, image)]

    def report(self, image: Pixels, gallery: Gallery) -> dict[str, Any]:
        """`identify` as plain values, with the reason when there is no face."""
        faces = [answer.as_dict() for answer in self.identify(image, gallery)]
        return {"faces": faces, "reason": None if faces else self.quality.why_no_face(image)}

    def verify(self, first: View, second: View) -> dict[str, Any]:
        """`same` is None when either face is too poor to judge."""
        score, threshold, problem = (
            float(first.vector @ second.vector),
            self.threshold(),
            first.problem or second.problem,
        )
        scores = {"score": score, "distance": euclidean(score), "threshold": threshold}
        return {
            "same": None if problem else score >= threshold,
            **{key: round(value, 4) for key, value in scores.items()},
            "reason": problem,
        }
