"""The integer form of a graph: what the quantizer gives to the writers."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from facelet.export.graph import Op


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
class Limits:
    """How large a format's integer weights may be."""

    single: int = 127
    pair: int = 254
    """Of the sum of a dense kernel's weights for input channels 2i and 2i + 1."""

    def of(self, op: Op) -> tuple[int, Tensor | None]:
        """The limit of one weight, and each weight's partner as a place in a flattened kernel, if it has one."""
        if op.groups > 1:
            return self.single, None
        if op.weight.shape[1] % 2:  # pairs then straddle the kernel's positions
            return min(self.single, self.pair // 2), None
        places = torch.arange(op.weight[0].numel())
        return self.single, places.reshape(op.weight.shape[1] // 2, 2, -1).flip(1).flatten()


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
