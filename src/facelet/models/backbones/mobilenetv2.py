"""MobileNetV2: table 2 of Sandler et al. 2018, without its last stride, and with MobileFaceNet's ending."""

from torch import nn

from facelet.models.backbones.config import BackboneConfig
from facelet.models.backbones.stack import Stack
from facelet.models.blocks import bottleneck
from facelet.models.imagenet import load_imagenet
from facelet.runtime.shapes import InputShape

# Expansion, channels, blocks and stride.
STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 1), (6, 320, 1, 1))
IMAGENET = "timm/mobilenetv2_100.ra_in1k"


def mobilenetv2(config: BackboneConfig, shape: InputShape) -> nn.Module:
    stack = Stack(config, shape, 32, kernel=3, stride=2)
    for stage in STAGES[: config.stages]:
        stack.stage(bottleneck, *stage)
    network = stack.finish(stack.scaled(1280 if config.stages == len(STAGES) else 512))
    if config.pretrained:
        load_imagenet(network, IMAGENET if config.pretrained is True else config.pretrained)
    return network
