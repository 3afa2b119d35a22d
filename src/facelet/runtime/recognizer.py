"""From a picture to names: detect, align, check quality, embed, match."""

import math
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from facelet.runtime.alignment import align
from facelet.runtime.detectors import Detector, Face, YuNet, find_faces, find_subject, search_faces
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.gallery import Gallery
from facelet.runtime.images import Pixels
from facelet.runtime.matching import TOO_CROWDED, Lineup, Matcher, shared_rate
from facelet.runtime.quality import Quality


@dataclass(frozen=True, eq=False)
class View:
    """One face, embedded."""

    face: Face | None
    vector: Floats
    problem: str | None


class FaceReport(TypedDict):
    name: str | None
    score: float
    distance: float
    box: tuple[int, ...]
    status: str
    reason: str | None


class PhotoReport(TypedDict):
    faces: list[FaceReport]
    reason: str | None
    """Why there is no face."""
    smallest: int
    """The side of the smallest face that was sought, in pixels."""


class PairReport(TypedDict):
    same: bool | None
    score: float
    distance: float
    threshold: float
    reason: str | None


@dataclass(frozen=True)
class Answer:
    name: str | None
    score: float
    """The cosine to the enrolled view that came nearest to matching."""
    problem: str | None = None
    box: tuple[int, ...] = ()

    @property
    def status(self) -> str:
        return "too poor to judge" if self.problem else "unknown" if self.name is None else "known"

    def as_dict(self) -> FaceReport:
        return {
            "name": self.name,
            "score": round(self.score, 4),
            "distance": round(euclidean(self.score), 4),
            "box": self.box,
            "status": self.status,
            "reason": self.problem,
        }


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
    """A fixed threshold for every face, in place of the model file's."""
    _lineup: Lineup | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(0 < self.far < 1, f"the false-accept rate must be between 0 and 1, not {self.far}")
        require(self.cosine is None or -1 <= self.cosine <= 1, f"a cosine threshold is from -1 to 1, not {self.cosine}")

    @property
    def matcher(self) -> Matcher:
        return self.embedder.matcher if self.cosine is None else Matcher(fixed=self.cosine)

    def threshold(self, vectors: int = 1, tries: int = 1) -> float:
        """The least that any face needs in a gallery of that many views. A crowded face needs more."""
        return self.matcher.threshold(shared_rate(self.far, vectors, tries))

    def same(self, first: Floats, second: Floats) -> bool:
        """Whether two embeddings are one person."""
        return self.matcher.compare(first, second, shared_rate(self.far, 1)).same

    def view(self, image: Pixels, face: Face) -> View:
        try:
            crop = align(image, face.landmarks)
        except FaceletError:
            return View(face, np.zeros(self.embedder.dimensions, np.float32), "too turned")
        return self._embedded(crop, face, self.quality.of_face(face, crop) or self.quality.of_framing(face, image))

    def view_of_crop(self, crop: Pixels) -> View:
        """For a face that is aligned already."""
        return self._embedded(crop, None, self.quality.of_crop(crop))

    def _embedded(self, crop: Pixels, face: Face | None, problem: str | None) -> View:
        vector = self.embedder.embed([crop])[0]
        return View(face, vector, problem or self._too_crowded(vector, face))

    def _too_crowded(self, vector: Floats, face: Face | None) -> str | None:
        if self.cosine is not None or not (self.embedder.metadata and self.embedder.metadata.crowding):
            return None
        margin = self.matcher.traits(vector)[0]
        most = self.matcher.most_margin
        if face and self.detector.doubts(face) and margin > most / 2:  # neither network has met its like
            return "not a face"
        return TOO_CROWDED if margin > most else None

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
        box = tuple(round(float(value)) for value in view.face.box) if view.face else ()
        if not names:
            return Answer(None, 0.0, view.problem, box)
        matcher = self.matcher
        if not (self._lineup and self._lineup.views is vectors and self._lineup.matcher == matcher):
            self._lineup = Lineup(matcher, vectors, names)
        best, verdict = self._lineup.search(view.vector, self.far, tries)
        return Answer(names[best] if verdict.same and not view.problem else None, verdict.score, view.problem, box)

    def identify(self, image: Pixels, gallery: Gallery) -> list[Answer]:
        """An answer for every face, largest first."""
        return self._identify(image, gallery)[0]

    def _identify(self, image: Pixels, gallery: Gallery, smallest: float | None = None) -> tuple[list[Answer], float]:
        faces, sought = search_faces(self.detector, image, smallest)
        return [self.match(self.view(image, face), gallery) for face in faces], sought

    def report(self, image: Pixels, gallery: Gallery, smallest: float | None = None) -> PhotoReport:
        """`identify` as plain values, with the reason when there is no face. `smallest` is as in `search_faces`."""
        answers, sought = self._identify(image, gallery, smallest)
        reason = None if answers else self.quality.why_no_face(image)
        return {"faces": [answer.as_dict() for answer in answers], "reason": reason, "smallest": round(sought)}

    def verify(self, first: View, second: View) -> PairReport:
        """`same` is None when either face is too poor to judge."""
        verdict = self.matcher.compare(first.vector, second.vector, shared_rate(self.far, 1))
        problem = first.problem or second.problem or verdict.problem
        return {
            "same": None if problem else verdict.same,
            "score": round(verdict.score, 4),
            "distance": round(euclidean(verdict.score), 4),
            "threshold": round(verdict.threshold, 4),
            "reason": problem,
        }
