"""From five landmarks to an aligned crop, and to the angle of the head."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from facelet.runtime.errors import require
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.metadata import TEMPLATE

Points = NDArray[np.float64]

_TEMPLATE = np.array(TEMPLATE)
_LEVEL_NOSE = _TEMPLATE[2] + (0, 3.5)  # where YuNet puts it on the median face of CelebA
_NOSE_DEPTH = 18.0  # template pixels in front of the eyes and mouth: about half the distance between the eyes


def similarity(landmarks: ArrayLike, template: Points = _TEMPLATE) -> Points:
    """The 2x3 rotation, scale and shift that carries the landmarks closest to the template, by least squares."""
    points = np.asarray(landmarks, np.float64)
    require(points.shape == template.shape, f"landmarks must have shape {template.shape}, not {points.shape}")
    # A similarity is a complex multiplication.
    source = points @ (1, 1j)
    target = template @ (1, 1j)
    middle = source.sum() / len(source)
    target_middle = target.sum() / len(target)
    centred = source - middle
    wanted = target - target_middle
    spread = np.vdot(centred, centred).real
    require(np.isfinite(spread) and spread > 1, "the landmarks are not finite, or lie on one point")
    turn = np.vdot(centred, wanted) / spread
    fitted = abs(turn) ** 2 * spread / np.vdot(wanted, wanted).real
    require(fitted > 0.5, "the landmarks do not have the shape of a face")
    shift = target_middle - turn * middle
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def align(image: Pixels, landmarks: ArrayLike) -> Pixels:
    """The 112 crop of one face. What lies outside the image is black."""
    matrix = similarity(landmarks)
    # Bilinear sampling skips pixels of a large face. So sample at a multiple of the size, then average.
    factor = max(1, math.ceil(1 / math.hypot(*matrix[0, :2]) - 0.5))
    matrix *= factor
    matrix[:, 2] += (factor - 1) / 2
    crop = cv2.warpAffine(image, matrix, (CROP * factor, CROP * factor), flags=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(crop, (CROP, CROP), interpolation=cv2.INTER_AREA), np.uint8)


def head_angles(landmarks: ArrayLike) -> tuple[float, float]:
    """Estimated yaw and pitch in degrees: positive when facing the picture's right, and up.

    Eyes and mouth lie nearly in one plane. The nose stands out of it, so it shifts with the tangent of each angle.
    """
    points = np.asarray(landmarks, np.float64)
    plane = [0, 1, 3, 4]
    points = np.c_[points - points.mean(0), np.ones(5)]
    right, down = points[2] @ np.linalg.lstsq(points[plane], _TEMPLATE[plane])[0] - _LEVEL_NOSE
    return math.degrees(math.atan2(right, _NOSE_DEPTH)), math.degrees(math.atan2(-down, _NOSE_DEPTH))
