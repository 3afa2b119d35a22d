"""MediaPipe's BlazeFace (Bazarevsky et al. 2019) through LiteRT."""

import contextlib

import numpy as np

from facelet.runtime.alignment import Points, similarity
from facelet.runtime.assets import BLAZEFACE_FULL, BLAZEFACE_SHORT
from facelet.runtime.detectors.base import Detector, Face, merged
from facelet.runtime.engines import TfliteEngine
from facelet.runtime.errors import FaceletError
from facelet.runtime.images import Pixels, resize
from facelet.runtime.metadata import TEMPLATE

_TEMPLATE = np.array(TEMPLATE)
_FOUR_POINTS = np.r_[_TEMPLATE[:3], _TEMPLATE[3:].mean(0, keepdims=True)]


def _anchors(grid: int, repeats: int) -> Points:
    """Centres as shares of the side, row by row."""
    return (np.mgrid[:grid, :grid][::-1].reshape(2, -1).T.repeat(repeats, 0) + 0.5) / grid


def _five_points(four: Points) -> Points:
    """BlazeFace gives the mouth's centre. Its corners are put where the template would have them."""
    turn = similarity(four, _FOUR_POINTS)[:, :2]
    return np.r_[four[:3], four[3] + (_TEMPLATE[3:] - _FOUR_POINTS[3]) @ np.linalg.inv(turn).T]


class BlazeFace(Detector):
    """The short-range model is for faces within about two metres, and the full-range one for five."""

    def __init__(self, *, full_range: bool = False) -> None:
        self._engine = TfliteEngine((BLAZEFACE_FULL if full_range else BLAZEFACE_SHORT).path().read_bytes(), 1)
        self._min_score = 0.6 if full_range else 0.5
        self._anchors = _anchors(48, 1) if full_range else np.r_[_anchors(16, 2), _anchors(8, 6)]

    def scan(self, image: Pixels) -> list[Face]:
        side = self._engine.layout.shape.side
        longest = max(image.shape[:2])
        interpreter = self._engine.interpreter
        width, height = (max(1, round(length * side / longest)) for length in image.shape[1::-1])
        corner = np.array([side - width, side - height]) // 2
        square = np.zeros((1, side, side, 3), np.float32)
        square[0, corner[1] : corner[1] + height, corner[0] : corner[0] + width] = resize(image, width, height)
        self._engine.invoke(square / 127.5 - 1)
        outputs = [interpreter.get_tensor(output["index"])[0] for output in interpreter.get_output_details()]
        logits, values = sorted(outputs, key=lambda output: output.shape[1])
        scores = 1 / (1 + np.exp(-logits[:, 0].clip(-80, 80)))

        found = scores >= self._min_score
        offsets = values[found].reshape(-1, 8, 2).astype(np.float64)  # centre, size, eyes, nose, mouth and ears
        points = offsets + side * self._anchors[found, None]
        sizes = offsets[:, 1]
        faces = []
        for face in merged(np.c_[points[:, 0] - sizes / 2, sizes], points[:, 2:6], scores[found]):
            with contextlib.suppress(FaceletError):  # the points are not those of a face
                faces.append(Face(face.box, _five_points(face.landmarks), face.score))
        return [face.mapped(longest / side, -corner * longest / side) for face in faces]
