"""YuNet (Wu et al. 2023) through OpenCV."""

import cv2
import numpy as np

from facelet.runtime.assets import YUNET
from facelet.runtime.detectors.base import Detector, Face, merged
from facelet.runtime.images import Pixels


class YuNet(Detector):
    sure_score = 0.9
    doubtful_score = 0.84

    def __init__(self, min_score: float = 0.7) -> None:
        # OpenCV 5 warns about a backend choice that its own wrapper makes.
        cv2.utils.logging.setLogLevel(min(cv2.utils.logging.getLogLevel(), cv2.utils.logging.LOG_LEVEL_ERROR))
        self._network = cv2.FaceDetectorYN.create(str(YUNET.path()), "", (32, 32), min_score, 1.0)

    def scan(self, image: Pixels) -> list[Face]:
        self._network.setInputSize(image.shape[1::-1])
        rows = self._network.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        found = np.empty((0, 15)) if rows is None else np.asarray(rows, np.float64)  # with no suppression by OpenCV
        found = found[np.isfinite(found).all(1)]
        return merged(found[:, :4], found[:, 4:14].reshape(-1, 5, 2), found[:, 14])
