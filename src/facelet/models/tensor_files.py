"""Read files of tensors, without running anything in them."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from facelet.runtime.errors import FaceletError, first_line


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            return {key: file.get_tensor(key) for key in list(file.keys())}, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise FaceletError(f"{path} cannot be read as safetensors: {first_line(error)}") from None


def read_torch(path: Path) -> Any:
    """Tensors and plain values only: nothing in the file is run."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError):
        raise FaceletError(f"{path} is damaged, or holds more than tensors and plain values") from None
