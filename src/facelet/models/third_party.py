"""Other people's PyTorch face embedders, from weights alone."""

from pathlib import Path

import torch
from torch import Tensor, nn

from facelet.models.weights import read_safetensors, read_torch
from facelet.runtime.embedder import Preprocessing
from facelet.runtime.errors import FaceletError, first_line, require


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.bgr = preprocessing.bgr
        self.register_buffer("mean", torch.tensor(preprocessing.mean).reshape(-1, 1, 1))
        self.register_buffer("std", torch.tensor(preprocessing.std).reshape(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.flip(1) if self.bgr else pixels) - self.mean) / self.std


def load_timm(architecture: str, path: Path, preprocessing: Preprocessing) -> nn.Module:
    """A timm network on raw pixels. Its classifier is the embedding layer, and takes its size from the weights."""
    import timm

    require(path.is_file(), f"{path} is missing: put it in FACELET_MODELS (docs/data.md says where to get it)")
    require(timm.is_model(architecture), f"timm has no architecture named {architecture}")
    state = read_safetensors(path)[0] if path.suffix == ".safetensors" else read_torch(path)
    try:
        classifier = timm.create_model(architecture).pretrained_cfg["classifier"]
        outputs = len(state[f"{classifier}.weight"]) if f"{classifier}.weight" in state else 0
        network = timm.create_model(architecture, num_classes=outputs)
        network.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise FaceletError(f"{path} does not hold weights of {architecture}: {first_line(error)}") from None
    return nn.Sequential(Normalise(preprocessing), network).eval()
