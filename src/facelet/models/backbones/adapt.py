"""Turn an ImageNet classifier's feature extractor into a face embedder."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import nn

from facelet.models.backbones.config import BackboneConfig
from facelet.models.blocks import Normalise, global_depthwise
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.shapes import InputShape
from facelet.runtime.signature import Preprocessing

# PyTorch's default. With the 0.01 of torchvision's MobileNetV3, a short run ends on statistics that are far behind.
_NORM_MOMENTUM = 0.1


def face_embedder(
    features: nn.Module, config: BackboneConfig, shape: InputShape, mean: Sequence[float], std: Sequence[float]
) -> nn.Module:
    """`features` gives an (N, C, H, W) map for RGB pictures from 0 to 1, less `mean` and over `std`.

    Its stem loses its stride, and global pooling gives way to MobileFaceNet's ending, which knows where things are.
    """
    for stem in _first_convolutions(features):
        if max(stem.kernel_size) != stem.stride[0] or config.stem_stride or stem.stride[0] <= 2:  # not a patch stem
            stem.stride = (config.stem_stride or 1,) * 2
        if shape.channels == 1:  # grey is equal in all three colours
            stem.weight = nn.Parameter(stem.weight.detach().sum(1, keepdim=True))
            stem.in_channels = 1
    for norm in features.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = _NORM_MOMENTUM
    if shape.channels == 1:
        mean = [sum(mean) / len(mean)]
        std = [sum(std) / len(std)]
    try:
        with torch.no_grad():
            example = features.eval()(torch.zeros(1, shape.channels, shape.height, shape.width))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise FaceletError(f"{config.model} cannot take size={shape.size}: {first_line(error)}") from None
    require(example.ndim == 4, f"{config.model} gives no feature map: choose a convolutional network")
    _, channels, height, width = example.shape
    layers = OrderedDict[str, nn.Module](
        normalise=Normalise(Preprocessing(tuple(255 * each for each in mean), tuple(255 * each for each in std))),
        features=features,
        ending=global_depthwise(channels, 512, config.embedding, size=(height, width), activation="relu"),
    )
    return nn.Sequential(layers).train()


def _first_convolutions(features: nn.Module) -> list[nn.Conv2d]:
    """Several, where the stem has branches."""
    return [each for each in features.modules() if isinstance(each, nn.Conv2d) and each.in_channels == 3]
