"""MTCNN (Zhang et al. 2016), through the `mtcnn` package, which needs TensorFlow."""

import numpy as np

from facelet.runtime.detectors import Detector, Face
from facelet.runtime.errors import FaceletError
from facelet.runtime.images import Pixels

_POINTS = ("left_eye", "right_eye", "nose", "mouth_left", "mouth_right")
_SMALLEST = 20


class Mtcnn(Detector):
    def __init__(self) -> None:
        try:
            from mtcnn import MTCNN
        except ImportError:
            raise FaceletError('the mtcnn detector needs more packages: pip install ".[mtcnn]"') from None
        self._network = MTCNN()

    def scan(self, image: Pixels) -> list[Face]:
        found = self._network.detect_faces(image) if min(image.shape[:2]) > _SMALLEST else ()
        return [
            Face(
                np.array(face["box"], float),
                np.array([face["keypoints"][name] for name in _POINTS], float),
                float(face["confidence"]),
            )
            for face in found
        ]
