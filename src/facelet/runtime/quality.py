"""Whether a face is good enough to judge, and if not, why."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from facelet.runtime.alignment import head_angles
from facelet.runtime.detectors import Face
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels, resize

_FLAT = 2.0  # grey levels of standard deviation
_NOISE = 2.1  # sharpness: white noise has about 4.5, and faces stay under 2


@dataclass(frozen=True)
class Quality:
    min_side: float = 20.0
    """Of the face's box, in pixels."""
    min_brightness: float = 20.0
    """The mean grey level of the face, from 0 to 255."""
    min_sharpness: float = 0.25
    """Fine detail as a share of contrast. A sharp face has about 1, and one of 16 pixels about 0.33."""
    min_turn: float = 0.4
    max_turn: float = 2.5
    """The nose's distance to the left eye over that to the right. A frontal face has 1."""
    max_yaw: float = 52.0
    """In degrees, as estimated from landmarks. A three-quarter view reads as about 34, and a profile as 70."""
    min_inside: float = 0.07
    """How far each landmark lies within the picture, as a share of the face's side. A detector puts the landmarks that
    it cannot see at the edge, and strangers who are cut off alike match each other."""

    def __post_init__(self) -> None:
        require(
            0 <= self.min_turn <= 1 <= self.max_turn, "the bounds of the nose-to-eye ratio must lie on either side of 1"
        )
        require(0 < self.max_yaw <= 90, f"the most yaw is from above 0 to 90 degrees, not {self.max_yaw}")

    def of_crop(self, crop: Pixels) -> str | None:
        """What is wrong with an aligned crop, if anything."""
        grey = cv2.cvtColor(resize(crop, 56, 56), cv2.COLOR_RGB2GRAY)[16:50, 14:42]  # from the brows to the mouth
        if grey.mean() < self.min_brightness:
            return "too dark"
        if grey.std() < _FLAT:
            return "blank"
        sharpness = cv2.Laplacian(grey, cv2.CV_32F).std() / grey.std()
        return "too blurred" if sharpness < self.min_sharpness else "too noisy" if sharpness > _NOISE else None

    def of_face(self, face: Face, crop: Pixels) -> str | None:
        left, right = (math.dist(face.landmarks[2], eye) for eye in face.landmarks[:2])
        if face.side < self.min_side:
            return "too small"
        yaw, _ = head_angles(face.landmarks)
        frontal = abs(yaw) <= self.max_yaw and self.min_turn * right <= left <= self.max_turn * right
        return self.of_crop(crop) or (None if frontal else "too turned")

    def of_framing(self, face: Face, image: Pixels) -> str | None:
        to_edges = np.r_[face.landmarks, image.shape[1::-1] - face.landmarks]
        return "cut off" if to_edges.min() < self.min_inside * face.side else None

    def why_no_face(self, image: Pixels) -> str:
        """A detector finds nothing in the dark, and "no face" would then mislead."""
        step = max(1, min(image.shape[:2]) // 64)
        return "too dark" if np.percentile(image[::step, ::step], 95) < 2 * self.min_brightness else "no face"
