"""The settings that backbones share."""

from dataclasses import dataclass, field
from typing import Any

from facelet.models.blocks import ACTIVATIONS
from facelet.runtime.errors import require

IMPORTED = "onnx"
"""The name of a network that was read from an ONNX file. Its weights carry its structure."""
LIVE = "module"
"""The name of an `nn.Module` that was handed to `export`. It cannot be built again."""

LIBRARIES = ("timm", "torchvision")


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
    pretrained: bool | str | None = None
    """ImageNet weights. For timm and torchvision, true. For MobileNetV2, a hub repository or file in timm's layout."""
    model: str | None = None
    """The name of a timm or torchvision network."""
    stem_stride: int | None = None
    """Of that network's first convolution. By default 1, so that a face of 112 gets the maps of a photo of 224."""
    args: dict[str, Any] = field(default_factory=dict)
    """Further keywords for a backbone of your own."""

    def __post_init__(self) -> None:
        names = ", ".join(ACTIVATIONS)
        require(self.activation in ACTIVATIONS, f"backbone.activation={self.activation} is not one of {names}")
        require(0 < self.width <= 8, f"backbone.width must be above 0 and at most 8, not {self.width}")
        require(0 < self.depth <= 8, f"backbone.depth must be above 0 and at most 8, not {self.depth}")
        require(2 <= self.embedding <= 4096, f"backbone.embedding must be from 2 to 4096, not {self.embedding}")
        require(1 <= self.stages <= 7, f"backbone.stages must be from 1 to 7, not {self.stages}")
        if self.min_channels is not None:
            require(self.name == "faceletnet", "backbone.min_channels is for faceletnet alone")
            require(8 <= self.min_channels <= 256, f"backbone.min_channels is from 8 to 256, not {self.min_channels}")
        if self.name in LIBRARIES:
            self._check_library()
        else:
            require(not (self.model or self.stem_stride), "backbone.model and stem_stride are for timm and torchvision")
            has_weights = self.name == "mobilenetv2"
            require(has_weights or not self.pretrained, "backbone.pretrained is for mobilenetv2, timm and torchvision")

    def _check_library(self) -> None:
        require(self.model, f"backbone={self.name} needs backbone.model=NAME")
        require(not isinstance(self.pretrained, str), f"with backbone={self.name}, pretrained is true or false")
        require(self.stem_stride in (None, 1, 2, 4), f"backbone.stem_stride is 1, 2 or 4, not {self.stem_stride}")
        unscaled = (self.width, self.depth, self.activation, self.stages) == (1, 1, "relu", 7)
        require(unscaled, f"with backbone={self.name}, the model's name decides width, depth, activation and stages")

    @property
    def is_custom(self) -> bool:
        return ":" in self.name

    @property
    def label(self) -> str:
        return self.model or self.name.rpartition(":")[2]
