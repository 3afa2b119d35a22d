"""Other people's PyTorch face embedders, from weights alone."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from facelet.models.blocks import Normalise
from facelet.models.tensor_files import read_safetensors, read_torch
from facelet.runtime.embedder import Preprocessing
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.files import atomic, cache_folder, sha256
from facelet.runtime.images import CROP

_PACKED = "._packed_params._packed_params"


def _plain(state: dict[str, Any]) -> dict[str, Tensor]:
    """timm's own keys, from the forms that EdgeFace is released in: wrapped, dynamically quantized, or low-rank."""
    state = {key.removeprefix("model."): value for key, value in state.items()}
    for key in list(state):
        if key.endswith(_PACKED):
            layer = key.removesuffix(_PACKED)
            (weight, bias) = state.pop(key)
            for extra in ("scale", "zero_point", "_packed_params.dtype"):
                del state[f"{layer}.{extra}"]
            state |= {f"{layer}.weight": weight.dequantize(), f"{layer}.bias": bias}
        elif key.endswith(".linear1.weight"):
            layer = key.removesuffix(".linear1.weight")
            state[f"{layer}.weight"] = state.pop(f"{layer}.linear2.weight") @ state.pop(key)
            state[f"{layer}.bias"] = state.pop(f"{layer}.linear2.bias", None)
    return {key: value for key, value in state.items() if value is not None}


def load_timm(architecture: str, path: Path, preprocessing: Preprocessing) -> nn.Sequential:
    """A timm network on raw pixels. Its classifier is the embedding layer, and takes its size from the weights."""
    import timm

    require(timm.is_model(architecture), f"timm has no architecture named {architecture}")
    state = read_safetensors(path)[0] if path.suffix == ".safetensors" else read_torch(path)
    try:
        state = _plain(state)
        classifier = getattr(timm.get_pretrained_cfg(architecture), "classifier", None)
        outputs = len(state[f"{classifier}.weight"]) if f"{classifier}.weight" in state else 0
        network = timm.create_model(architecture, num_classes=outputs)
        network.load_state_dict(state)
    except (RuntimeError, TypeError, KeyError, AttributeError) as error:
        raise FaceletError(f"{path} does not hold weights of {architecture}: {first_line(error)}") from None
    return nn.Sequential(Normalise(preprocessing), network).eval()


def timm_as_onnx(architecture: str, path: Path) -> Path:
    """The network in the cache as an ONNX file on normalised pixels, so that it is scored and timed in an engine."""
    out = cache_folder() / "models" / f"{path.stem}-{sha256(path)[:16]}.onnx"
    if not out.exists():
        network = load_timm(architecture, path, Preprocessing())[1]
        with atomic(out) as partial, warnings.catch_warnings(action="ignore"):
            torch.onnx.export(network, (torch.zeros(1, 3, CROP, CROP),), partial, opset_version=17, dynamo=False)
    return out
