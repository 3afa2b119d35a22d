"""Networks from raw NCHW pixels (0 to 255) to an embedding. Each is one file, and is listed here."""

import importlib
import inspect
from collections.abc import Callable
from pathlib import Path

from torch import nn

from facelet.models.backbones.config import IMPORTED, LIVE, BackboneConfig
from facelet.models.backbones.faceletnet import faceletnet
from facelet.models.backbones.from_timm import from_timm
from facelet.models.backbones.from_torchvision import from_torchvision
from facelet.models.backbones.mobilefacenet import mobilefacenet
from facelet.models.backbones.mobilenetv2 import mobilenetv2
from facelet.runtime.errors import require
from facelet.runtime.files import sha256
from facelet.runtime.plugins import built, import_path
from facelet.runtime.shapes import InputShape, Size

__all__ = ["BACKBONES", "IMPORTED", "LIVE", "BackboneConfig", "build_backbone", "check_backbone", "code_hash"]

BACKBONES: dict[str, Callable[[BackboneConfig, InputShape], nn.Module]] = {
    "faceletnet": faceletnet,
    "mobilefacenet": mobilefacenet,
    "mobilenetv2": mobilenetv2,
    "timm": from_timm,
    "torchvision": from_torchvision,
}
SIDES = range(32, 113)


def check_backbone(config: BackboneConfig, shape: InputShape) -> None:
    """What can be told without building it."""
    known = config.name in BACKBONES or config.is_custom
    require(known, f"backbone.name={config.name} is not one of {', '.join(BACKBONES)}")
    require(shape.height in SIDES and shape.width in SIDES, f"size must be from 32 to 112, not {shape.size}")
    require((shape.height - shape.width) % 2 == 0, f"in size={shape.size}, both sides must be even, or both odd")
    require(shape.channels in (1, 3), f"channels must be 1 or 3, not {shape.channels}")


def code_hash(name: str) -> str:
    """Of the source file of a backbone of your own, which has been imported."""
    return sha256(Path(inspect.getfile(importlib.import_module(import_path(name).partition(":")[0]))))


def build_backbone(config: BackboneConfig, size: Size) -> nn.Module:
    """With random weights, unless the config asks for pretrained ones."""
    shape = InputShape.of(size)
    check_backbone(config, shape)
    if not config.is_custom:
        return BACKBONES[config.name](config, shape)
    is_plain = shape == InputShape.of(shape.side)
    return with_plain_layout(built(config.name, "backbone", config, shape.side if is_plain else shape, **config.args))


def with_plain_layout(backbone: nn.Module) -> nn.Module:
    """facelet's pixels are channels-last in memory, which `view` in a user's code refuses."""
    backbone.register_forward_pre_hook(lambda _, pixels: pixels[0].contiguous())
    return backbone
