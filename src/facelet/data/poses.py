"""Head angles of aligned crops, estimated from detected landmarks."""

import numpy as np

from facelet.data.faces import Faces
from facelet.data.parallel import in_parallel
from facelet.runtime.alignment import head_angles
from facelet.runtime.assets import YUNET
from facelet.runtime.detectors import YuNet
from facelet.runtime.engines import Floats
from facelet.runtime.images import CROP, Pixels

_CHUNK = 512
_PROFILE_YAW = 40  # a full profile, as landmarks estimate it. Larger values are mostly their error


def crop_angles(crops: Pixels) -> Floats:
    """Yaw and pitch in degrees for each crop, NaN where no face is found."""
    detector = YuNet(min_score=0.3)
    angles = np.full((len(crops), 2), np.nan, np.float32)
    for crop, row in zip(crops, angles, strict=True):
        if faces := detector.scan_at(crop, 96 / CROP, border=16):
            row[:] = head_angles(max(faces, key=lambda face: face.score).landmarks)
    return angles


def turned_weights(yaw: Floats) -> Floats:
    """How often to draw each face. About half of the draws fall on the most turned fiftieth of web photos."""
    cap = min(_PROFILE_YAW, float(np.quantile(np.abs(yaw), 0.995)))
    return np.asarray(np.minimum(np.abs(yaw), cap) ** 4)


def angles(faces: Faces) -> Floats:
    YUNET.path()  # if it is missing, say so before any worker starts
    path = faces.derived("angles", lambda: in_parallel(crop_angles, faces.chunks(_CHUNK), len(faces), "Head angles"))
    found: Floats = np.load(path)
    return found
