"""What every face detector gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from facelet.runtime.alignment import Points
from facelet.runtime.errors import require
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
        return float(np.sqrt(self.box[2] * self.box[3]))

    @property
    def centre(self) -> Points:
        return self.box[:2] + self.box[2:] / 2

    def mapped(self, scale: Points | float, shift: Points | float = 0.0) -> "Face":
        """This face in a picture that is `scale` times as large, and then shifted."""
        box = np.r_[self.box[:2] * scale + shift, self.box[2:] * scale]
        return Face(box, (self.landmarks + 0.5) * scale - 0.5 + shift, self.score)


class Detector(ABC):
    @abstractmethod
    def scan(self, image: Pixels) -> list[Face]:
        """One pass of the network over the image as it is."""

    def scan_at(self, image: Pixels, scale: float, border: int = 0) -> list[Face]:
        """One pass over a resized copy with a black border. Faces come back in the image's own coordinates."""
        require(
            image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3 and image.size,
            f"an image must be uint8 RGB of shape (height, width, 3), not {image.dtype} {image.shape}",
        )
        size = np.array(image.shape[1::-1])
        width, height = np.maximum(1, np.rint(size * scale)).astype(int)
        small = resize(image, width, height)
        if border:
            small = np.pad(small, ((border, border), (border, border), (0, 0)))
        back = size / (width, height)
        return [face.mapped(back, -border * back) for face in self.scan(small)]
