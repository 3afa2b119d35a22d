"""Any convolutional network of timm's, by name."""

from torch import Tensor, nn

from facelet.models.backbones.adapt import face_embedder
from facelet.models.backbones.config import BackboneConfig
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.shapes import InputShape


class _LastMap(nn.Module):
    def __init__(self, timm: nn.Module) -> None:
        super().__init__()
        self.timm = timm

    def forward(self, pixels: Tensor) -> Tensor:
        last: Tensor = self.timm(pixels)[-1]
        return last


def from_timm(config: BackboneConfig, shape: InputShape) -> nn.Module:
    import timm

    name = str(config.model)
    # A name with a colon would fetch a config, and the name may come from a weights file.
    require(":" not in name and timm.is_model(name), f"timm has no model named {name}: see timm.list_models()")
    try:
        network = timm.create_model(name, pretrained=bool(config.pretrained), features_only=True)
    except Exception as error:  # timm and the hub's client share no base class
        wanted = "with its ImageNet weights" if config.pretrained else "as a feature extractor"
        raise FaceletError(f"timm cannot give {name} {wanted}: {first_line(error)}") from None
    stated = timm.data.resolve_model_data_config(network)
    return face_embedder(_LastMap(network), config, shape, stated["mean"], stated["std"])
