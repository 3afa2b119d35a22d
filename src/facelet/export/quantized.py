"""The integer form of a graph: what the quantizer gives to the writers."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class QuantParams:
    """An int8 activation `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int

    @classmethod
    def spanning(cls, low: float, high: float) -> Self:
        low = min(low, 0.0)  # padding needs an exact zero
        high = max(high, 1e-6)
        scale = float(torch.tensor((high - low) / 255, dtype=torch.float32))
        return cls(scale, round(-low / scale) - 128)

    def fake_quantize(self, x: Tensor) -> Tensor:
        return (x / self.scale).round_().clamp_(-128 - self.zero_point, 127 - self.zero_point).mul_(self.scale)

    def clips_to(self, ceiling: float) -> bool:
        """Whether quantizing alone does the work of an activation that keeps values from 0 to `ceiling`."""
        return self.zero_point == -128 and 255 * self.scale <= ceiling * (1 + 1e-6)


PIXEL_PARAMS = QuantParams(1.0, -128)


@dataclass(frozen=True)
class WeightLimits:
    """How large a format's integer weights may be."""

    single: int = 127
    pair: int = 254
    """Of the sum of a dense kernel's weights for input channels 2i and 2i + 1."""

    def of(self, kernel: torch.Size, *, depthwise: bool) -> tuple[int, Tensor | None]:
        """kernel: OIHW. Gives the limit of one weight, and each weight's partner as a place in a flattened IHW."""
        if depthwise:
            return self.single, None
        inputs = kernel[1]
        if inputs % 2:  # pairs then straddle the kernel's positions
            return min(self.single, self.pair // 2), None
        places = torch.arange(kernel[1:].numel())
        return self.single, places.reshape(inputs // 2, 2, -1).flip(1).flatten()


@dataclass(frozen=True)
class QuantizedConv:
    weight: Tensor
    """int8, OIHW."""
    scale: Tensor
    """float32, (O,)."""
    bias: Tensor
    """int32, (O,), in steps of `scale` times the scale of the input."""


@dataclass(frozen=True)
class QuantizedModel:
    activations: dict[str, QuantParams]
    """By the name of each tensor."""
    convs: dict[str, QuantizedConv]
