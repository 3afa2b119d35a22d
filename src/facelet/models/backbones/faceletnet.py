"""FaceletNet, which is made for int8 latency. `width` is the one dial: depth follows it, with its square root.

Engines run dense convolutions at several times the rate of depthwise ones, but a dense layer takes more flash for each
channel. So it is dense while channels are few, and depthwise once they are many. The stem reaches a map of about 28x28
at once from any input size, which keeps a microcontroller's arena small.
"""

import math
from dataclasses import replace

from torch import nn

from facelet.models.backbones.config import BackboneConfig
from facelet.models.backbones.stack import Stack
from facelet.models.blocks import Conv, MapSize, Residual, bottleneck
from facelet.runtime.shapes import InputShape


def fused(inputs: int, hidden: int, outputs: int, *, size: MapSize, stride: int, activation: str) -> nn.Module:
    """A bottleneck whose expansion and depthwise layer are one dense 3x3 convolution."""
    hidden = max(hidden, outputs)
    layers = Conv(inputs, hidden, 3, size=size, stride=stride, activation=activation), Conv(hidden, outputs)
    return Residual(*layers) if stride == 1 and inputs == outputs else nn.Sequential(*layers)


def faceletnet(config: BackboneConfig, shape: InputShape) -> nn.Module:
    config = replace(config, depth=config.depth * math.sqrt(config.width))
    stride = round(shape.side / 28)
    stack = Stack(config, shape, 32, kernel=4, stride=stride, multiple=16, least=config.min_channels or 32)
    stack.stage(fused, 1, 32, 1.7, 1)
    stack.stage(fused, 1, 64, 4, 2)
    stack.stage(fused, 1, 96, 3, 2)
    stack.stage(bottleneck, 3, 96, 4, 1)
    stack.stage(bottleneck, 2.5, 160, 4, 2)
    return stack.finish(stack.scaled(512))
