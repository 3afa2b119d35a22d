"""What every face detector gives."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from facelet.runtime.alignment import Points
from facelet.runtime.errors import FaceletError
from facelet.runtime.images import Pixels, resize


@dataclass(frozen=True, eq=False)
class Face:
    box: Points
    """Left, top, width and height, in pixels."""
    landmarks: Points
    """Five (x, y) points in the template's order."""
    score: float

    @property
    def side(self) -> float:
        return math.sqrt(max(0, self.box[2] * self.box[3]))

    @property
    def centre(self) -> Points:
        return self.box[:2] + self.box[2:] / 2

    @property
    def roll(self) -> float:
        """Degrees, clockwise in the picture, from the line between the eyes and the mouth."""
        right, down = (-1, -1, 0, 1, 1) @ self.landmarks
        return math.degrees(math.atan2(-right, down))

    def area_in(self, image: Pixels) -> float:
        """Of the part of its box that lies in the picture. A detector guesses at the rest of a face that is cut off."""
        corners = np.clip([self.box[:2], self.box[:2] + self.box[2:]], 0, image.shape[1::-1])
        return float(np.diff(corners, axis=0).prod())

    def turned(self, matrix: Points) -> "Face":
        """This face after a 2x3 rotation and shift. Its box stays upright."""
        points = np.c_[np.r_[self.centre[None], self.landmarks], np.ones(6)] @ matrix.T
        return Face(np.r_[points[0] - self.box[2:] / 2, self.box[2:]], points[1:], self.score)

    def mapped(self, scale: Points | float, shift: Points | float = 0.0) -> "Face":
        """This face in a picture that is `scale` times as large, and then shifted."""
        box = np.concatenate([self.box[:2] * scale + shift, self.box[2:] * scale])
        return Face(box, (self.landmarks + 0.5) * scale - 0.5 + shift, self.score)


def overlap(a: Face, b: Face) -> float:
    """The intersection of two boxes, as a share of the smaller."""
    sides = np.minimum(a.box[:2] + a.box[2:], b.box[:2] + b.box[2:]) - np.maximum(a.box[:2], b.box[:2])
    return float(sides.clip(0).prod() / max(1e-9, min(a.side, b.side) ** 2))


def merged(boxes: Points, points: Points, scores: Points) -> list[Face]:
    """A detector fires several times on each face. The mean of those guesses is steadier than the best one.

    boxes: (N, 4), as left, top, width and height. points: (N, P, 2). scores: (N,).
    """
    faces, left = [], np.argsort(-scores)
    while len(left):
        best = boxes[left[0]]
        others = boxes[left]
        starts = np.maximum(best[:2], others[:, :2])
        ends = np.minimum(best[:2] + best[2:], others[:, :2] + others[:, 2:])
        intersection = (ends - starts).clip(0).prod(1)
        union = best[2:].prod() + others[:, 2:].prod(1) - intersection
        same = intersection >= 0.3 * union
        same[0] = True
        rows, left = left[same], left[~same]
        weights = scores[rows] / scores[rows].sum()
        faces.append(Face(weights @ boxes[rows], np.einsum("i,ijk", weights, points[rows]), float(scores[rows[0]])))
    return faces


class Detector(ABC):
    sure_score = 0.0
    """Below this score, a face may be tilted further than its landmarks say."""
    doubtful_score = 0.0
    """Below this score, it often takes animals and objects for faces."""

    def doubts(self, face: Face) -> bool:
        return face.score < self.doubtful_score

    @property
    def preview(self) -> "Detector":
        """A faster detector that finds the same faces but for rounding, or else this one.

        It is for choosing where to look. Landmarks never come from it, since its rounding would show in crops.
        """
        return self

    @abstractmethod
    def scan(self, image: Pixels) -> list[Face]:
        """One pass of the network over the image as it is."""

    def scan_at(self, image: Pixels, scale: float, border: int = 0) -> list[Face]:
        """One pass over a resized copy with a black border. Faces come back in the image's own coordinates."""
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise FaceletError(
                f"an image must be uint8 RGB of shape (height, width, 3), not {image.dtype} {image.shape}"
            )
        size = np.array(image.shape[1::-1])
        width, height = np.maximum(1, np.rint(size * scale)).astype(int)
        small = resize(image, width, height)
        if border:
            small = np.pad(small, ((border, border), (border, border), (0, 0)))
        back = size / (width, height)
        return [face.mapped(back, -border * back) for face in self.scan(small)]
