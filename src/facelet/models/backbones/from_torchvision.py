"""Any convolutional classifier of torchvision's, by name."""

from collections import OrderedDict

from torch import nn

from facelet.models.backbones.adapt import face_embedder
from facelet.models.backbones.config import BackboneConfig
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.shapes import InputShape

_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)
_HEADS = ("avgpool", "classifier", "dropout", "fc", "flatten", "head", "heads")


def from_torchvision(config: BackboneConfig, shape: InputShape) -> nn.Module:
    from torchvision import models

    names = models.list_models(models)
    require(config.model in names, f"torchvision has no classifier named {config.model}: see its list_models()")
    try:
        network = models.get_model(config.model, weights="DEFAULT" if config.pretrained else None)
    except OSError as error:
        raise FaceletError(f"the ImageNet weights of {config.model} cannot be fetched: {first_line(error)}") from None
    features = OrderedDict((name, layer) for name, layer in network.named_children() if name not in _HEADS)
    return face_embedder(nn.Sequential(features), config, shape, _MEAN, _STD)
