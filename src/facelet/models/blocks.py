"""Layers that the backbones share. All of them fold into ops that int8 engines accelerate."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

ACTIVATIONS: dict[str, Callable[[int], nn.Module]] = {
    "relu": lambda channels: nn.ReLU(inplace=True),
    "relu6": lambda channels: nn.ReLU6(inplace=True),
    "prelu": nn.PReLU,
}


def same_padding(size: int, kernel: int, stride: int) -> tuple[int, int]:
    """TFLite's SAME rule: the odd pixel goes after. Training with it spares the exported file a PAD op."""
    total = max((-(-size // stride) - 1) * stride + kernel - size, 0)
    return total // 2, total - total // 2


def round_channels(channels: float, multiple: int) -> int:
    return max(multiple, int(channels / multiple + 0.5) * multiple)


class Conv(nn.Module):
    """Convolution, BatchNorm and an optional activation, on a map `size` wide. With no `size`, no padding."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        *,
        size: int | None = None,
        stride: int = 1,
        groups: int = 1,
        activation: str | None = None,
    ) -> None:
        super().__init__()
        before, after = (0, 0) if size is None else same_padding(size, kernel, stride)
        self.extra = after - before
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=before, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.activation = ACTIVATIONS[activation](outputs) if activation else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        if self.extra:
            x = F.pad(x, (0, self.extra, 0, self.extra))
        y: Tensor = self.activation(self.norm(self.conv(x)))
        return y


class Stem(nn.Module):
    """The first convolution, on raw pixels. It pads with black before centring, so that centring folds into it."""

    def __init__(self, outputs: int, kernel: int, *, size: int, stride: int, activation: str) -> None:
        super().__init__()
        self.padding = same_padding(size, kernel, stride) * 2
        self.layer = Conv(3, outputs, kernel, stride=stride, activation=activation)

    def forward(self, pixels: Tensor) -> Tensor:
        if any(self.padding):
            pixels = F.pad(pixels, self.padding)
        y: Tensor = self.layer((pixels - 128) / 64)
        return y


class Residual(nn.Module):
    def __init__(self, *layers: Conv) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        # A quiet branch at the start lets a deep stack train at a high learning rate.
        nn.init.constant_(layers[-1].norm.weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = x + self.layers(x)
        return y


def bottleneck(inputs: int, hidden: int, outputs: int, *, size: int, stride: int, activation: str) -> nn.Module:
    """MobileNetV2's inverted residual (Sandler et al. 2018)."""
    layers = [Conv(inputs, hidden, activation=activation)] if hidden != inputs else []
    layers += [Conv(hidden, hidden, 3, size=size, stride=stride, groups=hidden, activation=activation)]
    layers += [Conv(hidden, outputs)]
    return Residual(*layers) if stride == 1 and inputs == outputs else nn.Sequential(*layers)


def global_depthwise(inputs: int, hidden: int, embedding: int, *, size: int, activation: str) -> nn.Module:
    """MobileFaceNet's ending: pooling that learns a weight for each position, then a linear projection."""
    return nn.Sequential(
        Conv(inputs, hidden, activation=activation),
        Conv(hidden, hidden, size, groups=hidden),
        Conv(hidden, embedding),
        nn.Flatten(),
    )
