"""YuNet (Wu et al. 2023) through OpenCV."""

import cv2
import numpy as np

from facelet.runtime.assets import YUNET
from facelet.runtime.detectors.base import Detector, Face
from facelet.runtime.images import Pixels


class YuNet(Detector):
    def __init__(self, min_score: float = 0.7) -> None:
        # OpenCV 5 warns about a backend choice that its own wrapper makes.
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        self._network = cv2.FaceDetectorYN.create(str(YUNET.path()), "", (32, 32), min_score, 0.3)
        cv2.utils.logging.setLogLevel(level)

    def scan(self, image: Pixels) -> list[Face]:
        self._network.setInputSize(image.shape[1::-1])
        rows = self._network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        found = () if rows is None else np.asarray(rows, np.float64)
        return [Face(row[:4], row[4:14].reshape(5, 2), float(row[14])) for row in found if np.isfinite(row).all()]
