"""Run a PyTorch backbone as the runtime runs an exported file."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from facelet.runtime.embedder import unit
from facelet.runtime.engines import Floats
from facelet.runtime.images import Pixels
from facelet.runtime.shapes import Size, fit


def as_tensor(crops: Pixels, size: Size, device: torch.device | str = "cpu") -> Tensor:
    """NCHW float pixels, laid out channels-last."""
    return torch.tensor(fit(crops, size), device=device).permute(0, 3, 1, 2).float()


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    """Mixed precision, without the cache of cast weights that a CUDA graph cannot capture."""
    enabled = precision != torch.float32
    return torch.autocast(device.type, precision if enabled else None, enabled=enabled, cache_enabled=False)


@torch.no_grad()
def raw_embeddings(backbone: nn.Module, size: Size, crops: Pixels) -> Floats:
    """`backbone` must be in eval mode."""
    device = next(iter(backbone.state_dict().values())).device
    step = 16 if device.type == "cpu" else 512  # on a CPU, a small batch stays in the cache
    rows = [backbone(as_tensor(crops[i : i + step], size, device)) for i in range(0, len(crops), step)]
    return np.asarray(torch.cat(rows).float().cpu())


def embedding_function(backbone: nn.Module, size: Size) -> Callable[[Pixels], Floats]:
    """From crops to unit embeddings, as an `Embedder`'s `embed`."""
    return lambda crops: unit(raw_embeddings(backbone, size, crops))
