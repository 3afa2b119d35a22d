"""Layers that the backbones share. All of them fold into ops that int8 engines accelerate."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facelet.runtime.shapes import InputShape
from facelet.runtime.signature import Preprocessing

MapSize = int | tuple[int, int]
"""A map's side, or its height and width."""

ACTIVATIONS: dict[str, Callable[[int], nn.Module]] = {
    "relu": lambda channels: nn.ReLU(inplace=True),
    "relu6": lambda channels: nn.ReLU6(inplace=True),
    "prelu": nn.PReLU,
}


def same_padding(size: int, kernel: int, stride: int) -> tuple[int, int]:
    """TFLite's SAME rule: the odd pixel goes after. Training with it spares the exported file a PAD op."""
    total = max((-(-size // stride) - 1) * stride + kernel - size, 0)
    return total // 2, total - total // 2


def _sides(size: MapSize) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def strided(size: MapSize, stride: int) -> tuple[int, int]:
    """The height and width after a convolution with SAME padding."""
    height, width = _sides(size)
    return -(-height // stride), -(-width // stride)


def round_channels(channels: float, multiple: int) -> int:
    return max(multiple, int(channels / multiple + 0.5) * multiple)


class Conv(nn.Module):
    """Convolution, BatchNorm and an optional activation, on a map of `size`. With no `size`, no padding."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: MapSize = 1,
        *,
        size: MapSize | None = None,
        stride: int = 1,
        groups: int = 1,
        activation: str | None = None,
    ) -> None:
        super().__init__()
        top = bottom = left = right = 0
        if size is not None:
            (top, bottom), (left, right) = map(same_padding, _sides(size), _sides(kernel), _sides(stride))
        self.extra = (0, right - left, 0, bottom - top)
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(top, left), groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.activation = ACTIVATIONS[activation](outputs) if activation else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        if any(self.extra):
            x = F.pad(x, self.extra)
        y: Tensor = self.activation(self.norm(self.conv(x)))
        return y


class Stem(nn.Module):
    """The first convolution, on raw pixels. It pads with black before centring, so that centring folds into it."""

    def __init__(self, outputs: int, kernel: int, *, shape: InputShape, stride: int, activation: str) -> None:
        super().__init__()
        self.padding = same_padding(shape.width, kernel, stride) + same_padding(shape.height, kernel, stride)
        self.layer = Conv(shape.channels, outputs, kernel, stride=stride, activation=activation)

    def forward(self, pixels: Tensor) -> Tensor:
        if any(self.padding):
            pixels = F.pad(pixels, self.padding)
        y: Tensor = self.layer((pixels - 128) / 64)
        return y


class Normalise(nn.Module):
    """From raw pixels to what another party's network takes."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.bgr = preprocessing.bgr
        self.register_buffer("mean", torch.tensor(preprocessing.mean, dtype=torch.float32).reshape(-1, 1, 1))
        self.register_buffer("std", torch.tensor(preprocessing.std, dtype=torch.float32).reshape(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.flip(1) if self.bgr else pixels) - self.mean) / self.std


class Residual(nn.Module):
    def __init__(self, *layers: Conv) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        # A quiet branch at the start lets a deep stack train at a high learning rate.
        nn.init.constant_(layers[-1].norm.weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = x + self.layers(x)
        return y


def bottleneck(inputs: int, hidden: int, outputs: int, *, size: MapSize, stride: int, activation: str) -> nn.Module:
    """MobileNetV2's inverted residual (Sandler et al. 2018)."""
    layers = [Conv(inputs, hidden, activation=activation)] if hidden != inputs else []
    layers += [Conv(hidden, hidden, 3, size=size, stride=stride, groups=hidden, activation=activation)]
    layers += [Conv(hidden, outputs)]
    return Residual(*layers) if stride == 1 and inputs == outputs else nn.Sequential(*layers)


def global_depthwise(inputs: int, hidden: int, embedding: int, *, size: MapSize, activation: str) -> nn.Module:
    """MobileFaceNet's ending: pooling that learns a weight for each position, then a linear projection."""
    return nn.Sequential(
        Conv(inputs, hidden, activation=activation),
        Conv(hidden, hidden, size, groups=hidden),
        Conv(hidden, embedding),
        nn.Flatten(),
    )
