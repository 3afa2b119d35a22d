"""Networks from raw NCHW pixels (0 to 255) to an embedding."""

import importlib
import inspect
import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from facelet.models.blocks import ACTIVATIONS, Conv, Residual, Stem, bottleneck, global_depthwise, round_channels
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.files import sha256

SIZES = (56, 112)


@dataclass
class BackboneConfig:
    name: str = "mobilefacenet"
    """A built-in backbone, or `module:callable` for your own, called with this config and the input size."""
    width: float = 1.0
    depth: float = 1.0
    activation: str = "relu"
    embedding: int = 128
    stages: int = 7
    """How many of MobileNetV2's seven stages to keep. The last two hold three quarters of its weights."""
    min_channels: int | None = None
    """FaceletNet's narrowest layers, by default 32. Their maps are its largest, and so decide the arena."""
    pretrained: str | None = None
    """MobileNetV2's ImageNet weights in timm's layout: a Hugging Face repository or a .safetensors file."""

    def __post_init__(self) -> None:
        names = ", ".join(BACKBONES)
        require(self.name in BACKBONES or ":" in self.name, f"backbone.name={self.name} is not one of {names}")
        names = ", ".join(ACTIVATIONS)
        require(self.activation in ACTIVATIONS, f"backbone.activation={self.activation} is not one of {names}")
        require(0 < self.width <= 8, f"backbone.width must be above 0 and at most 8, not {self.width}")
        require(0 < self.depth <= 8, f"backbone.depth must be above 0 and at most 8, not {self.depth}")
        require(2 <= self.embedding <= 4096, f"backbone.embedding must be from 2 to 4096, not {self.embedding}")
        require(1 <= self.stages <= 7, f"backbone.stages must be from 1 to 7, not {self.stages}")
        if self.min_channels is not None:
            require(self.name == "faceletnet", "backbone.min_channels is for faceletnet alone")
            require(8 <= self.min_channels <= 256, f"backbone.min_channels is from 8 to 256, not {self.min_channels}")
        require(not self.pretrained or self.name == "mobilenetv2", "backbone.pretrained is for mobilenetv2 alone")


class _Stack:
    """Collects layers, and keeps track of the channels and the side of the map."""

    def __init__(
        self,
        config: BackboneConfig,
        size: int,
        channels: int,
        *,
        kernel: int,
        stride: int,
        multiple: int = 8,
        least: int = 8,
    ) -> None:
        self.config, self.activation, self.multiple = config, config.activation, multiple
        self.least = least
        self.channels, self.size = self.scaled(channels), math.ceil(size / stride)
        self.layers: list[nn.Module] = [
            Stem(self.channels, kernel, size=size, stride=stride, activation=self.activation)
        ]

    def scaled(self, channels: int) -> int:
        return max(self.least, round_channels(channels * self.config.width, self.multiple))

    def stage(
        self, block: Callable[..., nn.Module], expansion: float, channels: int, blocks: float, stride: int
    ) -> None:
        for index in range(max(1, round(blocks * self.config.depth))):
            step = stride if index == 0 else 1
            hidden, outputs = round_channels(self.channels * expansion, self.multiple), self.scaled(channels)
            self.layers.append(
                block(self.channels, hidden, outputs, size=self.size, stride=step, activation=self.activation)
            )
            self.channels, self.size = outputs, math.ceil(self.size / step)

    def finish(self, hidden: int) -> nn.Module:
        ending = global_depthwise(
            self.channels, hidden, self.config.embedding, size=self.size, activation=self.activation
        )
        return nn.Sequential(*self.layers, ending)


def mobilefacenet(config: BackboneConfig, size: int) -> nn.Module:
    """Table 1 of Chen et al. 2018."""
    stack = _Stack(config, size, 64, kernel=3, stride=2)
    channels = stack.channels
    stack.layers.append(Conv(channels, channels, 3, size=stack.size, groups=channels, activation=config.activation))
    for stage in ((2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1)):
        stack.stage(bottleneck, *stage)
    return stack.finish(stack.scaled(512))


def mobilenetv2(config: BackboneConfig, size: int) -> nn.Module:
    """Table 2 of Sandler et al. 2018, without its last stride, and with MobileFaceNet's ending."""
    stack = _Stack(config, size, 32, kernel=3, stride=2)
    stages = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 1), (6, 320, 1, 1))
    for stage in stages[: config.stages]:
        stack.stage(bottleneck, *stage)
    return stack.finish(stack.scaled(1280 if config.stages == 7 else 512))


def fused(inputs: int, hidden: int, outputs: int, *, size: int, stride: int, activation: str) -> nn.Module:
    """A bottleneck whose expansion and depthwise layer are one dense 3x3 convolution."""
    hidden = max(hidden, outputs)
    layers = Conv(inputs, hidden, 3, size=size, stride=stride, activation=activation), Conv(hidden, outputs)
    return Residual(*layers) if stride == 1 and inputs == outputs else nn.Sequential(*layers)


def faceletnet(config: BackboneConfig, size: int) -> nn.Module:
    """Made for int8 latency. `width` is the one dial: depth follows it, with its square root.

    Engines run dense convolutions at several times the rate of depthwise ones, but a dense layer takes more flash
    for each channel. So it is dense while channels are few, and depthwise once they are many. The stem reaches a
    28x28 map at once from either input size, which keeps a microcontroller's arena small.
    """
    config = replace(config, depth=config.depth * math.sqrt(config.width))
    stack = _Stack(config, size, 32, kernel=4, stride=size // 28, multiple=16, least=config.min_channels or 32)
    stack.stage(fused, 1, 32, 1.7, 1)
    stack.stage(fused, 1, 64, 4, 2)
    stack.stage(fused, 1, 96, 3, 2)
    stack.stage(bottleneck, 3, 96, 4, 1)
    stack.stage(bottleneck, 2.5, 160, 4, 2)
    return stack.finish(stack.scaled(512))


BACKBONES: dict[str, Callable[[BackboneConfig, int], nn.Module]] = {
    "faceletnet": faceletnet,
    "mobilefacenet": mobilefacenet,
    "mobilenetv2": mobilenetv2,
}


def code_hash(name: str) -> str:
    """Of the source file of a backbone of your own, which has been imported."""
    return sha256(Path(inspect.getfile(importlib.import_module(name.partition(":")[0]))))


def build_backbone(config: BackboneConfig, size: int) -> nn.Module:
    """With random weights."""
    require(size in SIZES, f"size must be 56 or 112, not {size}")
    try:
        build = BACKBONES.get(config.name) or pkgutil.resolve_name(config.name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FaceletError(f"backbone.name={config.name} cannot be imported: {first_line(error)}") from None
    backbone = build(config, size)
    if config.name not in BACKBONES:  # facelet's pixels are channels-last, which `view` in a user's code refuses
        backbone.register_forward_pre_hook(lambda _, pixels: pixels[0].contiguous())
    return backbone
