"""The picture that a network takes, and how an aligned crop becomes it."""

import re
from typing import NamedTuple

import cv2
import numpy as np

from facelet.runtime.errors import FaceletError
from facelet.runtime.images import Pixels, shrink


class InputShape(NamedTuple):
    """The longer side spans the whole aligned crop, and the shorter its middle, so 112x96 is SphereFace's crop."""

    height: int
    width: int
    channels: int = 3
    """Three for RGB, and one for grey or infrared."""

    @classmethod
    def of(cls, size: "Size | str", channels: int = 3) -> "InputShape":
        """From a side such as 96, or from height and width as "112x96"."""
        if isinstance(size, InputShape):
            return size
        match = re.fullmatch(r"([1-9]\d{0,3})(?:[xX]([1-9]\d{0,3}))?", str(size))
        if not match:
            raise FaceletError(f"size={size} is neither a side such as 96, nor height and width such as 112x96")
        return cls(int(match[1]), int(match[2] or match[1]), channels)

    @property
    def size(self) -> int | str:
        """As the `size` setting has it."""
        return self.height if self.height == self.width else f"{self.height}x{self.width}"

    @property
    def side(self) -> int:
        """Of the square that it is cut from."""
        return max(self.height, self.width)

    @property
    def window(self) -> tuple[slice, slice]:
        """Its rows and columns in that square."""
        top = (self.side - self.height) // 2
        left = (self.side - self.width) // 2
        return slice(top, top + self.height), slice(left, left + self.width)

    def __str__(self) -> str:
        return f"{self.size}{'_grey' if self.channels == 1 else ''}"


Size = int | InputShape
"""A number stands for a square RGB picture."""


def fit(crops: Pixels, size: Size) -> Pixels:
    """crops: (N, H, W, C), square or of that size already. Gives (N, height, width, channels)."""
    shape = InputShape.of(size)
    if crops.shape[1:3] != (shape.height, shape.width):
        rows, columns = shape.window
        crops = shrink(crops, shape.side)[:, rows, columns]
    if crops.shape[3] == shape.channels:
        return crops
    conversion = cv2.COLOR_RGB2GRAY if shape.channels == 1 else cv2.COLOR_GRAY2RGB
    stacked = crops.reshape(-1, shape.width, crops.shape[3])
    return np.asarray(cv2.cvtColor(stacked, conversion), np.uint8).reshape(len(crops), *shape)
