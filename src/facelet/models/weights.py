"""A trained backbone on disk: in a run folder, a checkpoint or a zoo folder."""

import hashlib
import json
import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from facelet.models.backbones import BACKBONES, BackboneConfig, build_backbone
from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.files import StrPath, bundled, write_atomic
from facelet.runtime.metadata import KEY

FORMAT = 1
CHECKPOINT_FORMAT = 1
WEIGHTS = "weights.safetensors"
CHECKPOINT = "last.ckpt"


@dataclass
class Trained:
    name: str
    config: BackboneConfig
    size: int
    backbone: nn.Module
    training: dict[str, Any]
    """Where the weights came from: data, teacher, head and compute. It holds no path."""

    def description(self) -> dict[str, Any]:
        backbone = asdict(self.config) | {"pretrained": None}
        return {"format": FORMAT, "name": self.name, "backbone": backbone, "size": self.size, "training": self.training}

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.backbone.parameters())

    @property
    def fingerprint(self) -> str:
        """The same for a checkpoint and its float16 copy in a zoo folder."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.backbone.state_dict().items()):
            if tensor.is_floating_point():
                digest.update(tensor.half().cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def save(self, path: Path, *, half: bool = False) -> None:
        """With `half`, matrices are stored in float16. Norms keep float32: a variance can lie outside its range."""
        state = {key: tensor.cpu().contiguous() for key, tensor in self.backbone.state_dict().items()}
        state = {key: tensor.half() if half and tensor.ndim > 1 else tensor for key, tensor in state.items()}
        write_atomic(path, safetensors.torch.save(state, {KEY: json.dumps(self.description())}))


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


def read_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = read_torch(path)
    require(isinstance(checkpoint, dict) and "models" in checkpoint, f"{path} is not a facelet checkpoint")
    check_format(checkpoint.get("format"), CHECKPOINT_FORMAT, path)
    return dict(checkpoint)


def find_weights(source: StrPath) -> Path:
    """The file behind a path or the name of a zoo model."""
    path = Path(source).expanduser()
    if not path.exists() and (bundled("zoo") / path / WEIGHTS).exists():
        path = bundled("zoo") / path
    require(path.exists(), f"{source} does not exist")
    files = [path / WEIGHTS, path / CHECKPOINT] if path.is_dir() else [path]
    require(any(file.exists() for file in files), f"{source} holds neither {WEIGHTS} nor {CHECKPOINT}")
    return next(file for file in files if file.exists())


def _check_layers(backbone: nn.Module, state: dict[str, Tensor], fault: str) -> None:
    built, stored = ({name: tuple(each[name].shape) for name in each} for each in (backbone.state_dict(), state))
    for name in built | stored:
        shapes = f"{stored.get(name, 'absent')} in the file, and {built.get(name, 'absent')} in the code"
        require(built.get(name) == stored.get(name), f"{fault}: {name} is {shapes}")


def load_trained(source: StrPath, *, custom: str | None = None, key: str = "backbone") -> Trained:
    """A backbone of your own is imported only when the caller names it as `custom`, never on a file's word.

    `key` is the caller's setting for that.
    """
    path = find_weights(source)
    if path.suffix.lower() == ".safetensors":
        state, metadata = read_safetensors(path)
        require(KEY in metadata, f"{path} was not written by facelet")
        stored = metadata[KEY]
    else:
        require(path.suffix.lower() not in (".onnx", ".tflite"), f"{path} is an exported file, not weights")
        lead = read_checkpoint(path)["models"][0]
        state, stored = lead["weights"], lead["description"]
    try:
        description = json.loads(stored)
        check_format(description["format"], FORMAT, path)
        config = BackboneConfig(**description["backbone"])
        require(
            config.name in BACKBONES or config.name == custom,
            f"{path} needs the code in {config.name}: if you trust that, name it with {key}={config.name}",
        )
        backbone = build_backbone(config, description["size"])
        _check_layers(backbone, state, f"{path} does not fit the layers that {config.name} builds now")
        backbone.load_state_dict(state)
        return Trained(description["name"], config, description["size"], backbone.eval(), description["training"])
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise FaceletError(f"{path} is damaged: {first_line(error)}") from None
