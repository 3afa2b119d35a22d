"""Find faces of any size without running the detector over every pixel.

A detector sees faces of about 10 to 300 pixels, and its cost grows with the area that it scans. So it scans
reduced copies, and then looks again, more closely, at each face that was small there.
"""

import math

import numpy as np

from facelet.runtime.detectors.base import Detector, Face
from facelet.runtime.images import Pixels

_SHARP_SIDE = 44  # landmarks are as good as they get from this face size on
_CLOSE_SIDE = 64
_TIGHT = 128, 32  # longest side and border, for a face that fills its picture
_RIVAL = 0.75


def overlap(a: Face, b: Face) -> float:
    """The intersection of two boxes, as a share of the smaller."""
    sides = np.minimum(a.box[:2] + a.box[2:], b.box[:2] + b.box[2:]) - np.maximum(a.box[:2], b.box[:2])
    return float(sides.clip(0).prod() / max(1e-9, min(a.side, b.side) ** 2))


def look_closer(detector: Detector, image: Pixels, face: Face) -> Face | None:
    """Detect again in a window around `face`, at the size at which landmarks are best."""
    left, top = np.maximum(0, face.centre - face.side).astype(int)
    right, bottom = np.maximum(0, face.centre + face.side).astype(int)
    window = image[top:bottom, left:right]
    if not window.size:
        return None
    found = [each.mapped(1, np.array([left, top])) for each in detector.scan_at(window, _CLOSE_SIDE / face.side)]
    return min(
        (each for each in found if overlap(each, face) > 0.4),
        key=lambda each: math.dist(each.centre, face.centre),
        default=None,
    )


def _scan(detector: Detector, image: Pixels, longest: int, border: int = 0) -> tuple[list[Face], float]:
    scale = min(1.0, longest / max(1, *image.shape[:2]))
    return detector.scan_at(image, scale, border), scale


def _sharpened(detector: Detector, image: Pixels, face: Face, scale: float) -> Face:
    return (look_closer(detector, image, face) if face.side * scale < _SHARP_SIDE and scale < 1 else None) or face


def find_faces(detector: Detector, image: Pixels, longest: int = 960) -> list[Face]:
    """Every face down to about 15 / `longest` of the image's longer side, largest first."""
    faces: list[Face] = []
    for side, border in (_TIGHT, (min(320, longest), 0), (longest, 0)):
        found, scale = _scan(detector, image, side, border)
        # A coarse pass is trusted for large faces only: the next one sees the others better.
        found = [
            face for face in found if side == longest or face.side * scale >= _SHARP_SIDE or (scale == 1 and not border)
        ]
        faces += [
            _sharpened(detector, image, face, scale)
            for face in found
            if all(overlap(face, known) < 0.5 for known in faces)
        ]
        if scale == 1 and not border:
            break
    return sorted(faces, key=lambda face: -face.side)


def find_subject(detector: Detector, image: Pixels) -> tuple[Face | None, bool]:
    """The largest and most central face, and whether another comes close enough to make that a guess."""
    size = np.array(image.shape[1::-1])

    def prominence(face: Face) -> float:
        return face.side * math.exp(-((math.hypot(*(face.centre / size - 0.5)) / 0.4) ** 2))

    # On a large photo a finer first pass costs little beside the decoding.
    passes = ((128, 0), _TIGHT, (320, 0), (960, 0)) if size.max() <= 400 else ((320, 0), _TIGHT, (960, 0))
    for side, border in passes:
        found, scale = _scan(detector, image, side, border)
        if ranked := sorted(found, key=prominence, reverse=True):
            rivalled = len(ranked) > 1 and prominence(ranked[1]) > _RIVAL * prominence(ranked[0])
            return _sharpened(detector, image, ranked[0], scale), rivalled
    return None, False
