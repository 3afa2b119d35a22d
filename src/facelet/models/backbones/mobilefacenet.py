"""MobileFaceNet: table 1 of Chen et al. 2018."""

from torch import nn

from facelet.models.backbones.config import BackboneConfig
from facelet.models.backbones.stack import Stack
from facelet.models.blocks import Conv, bottleneck
from facelet.runtime.shapes import InputShape

# Expansion, channels, blocks and stride.
STAGES = ((2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1))


def mobilefacenet(config: BackboneConfig, shape: InputShape) -> nn.Module:
    stack = Stack(config, shape, 64, kernel=3, stride=2)
    channels = stack.channels
    stack.layers.append(Conv(channels, channels, 3, size=stack.size, groups=channels, activation=config.activation))
    for stage in STAGES:
        stack.stage(bottleneck, *stage)
    return stack.finish(stack.scaled(512))
