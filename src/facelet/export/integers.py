"""The integer form of a graph: what the quantizer gives to the writers."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Grid:
    """The 256 values of an int8 activation: `(q - zero) * scale`."""

    scale: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> Self:
        low, high = min(low, 0.0), max(high, 1e-6)  # padding needs an exact zero
        scale = float(torch.tensor((high - low) / 255, dtype=torch.float32))
        return cls(scale, round(-low / scale) - 128)

    def snap(self, x: Tensor) -> Tensor:
        return (x / self.scale).round_().clamp_(-128 - self.zero, 127 - self.zero).mul_(self.scale)


PIXEL_GRID = Grid(1.0, -128)


@dataclass(frozen=True)
class IntegerConv:
    weight: Tensor
    """int8, OIHW."""
    scale: Tensor
    """float32, one for each output channel."""
    bias: Tensor
    """int32, in steps of `scale` times the scale of the input."""


@dataclass(frozen=True)
class Integers:
    grids: dict[str, Grid]
    convs: dict[str, IntegerConv]
