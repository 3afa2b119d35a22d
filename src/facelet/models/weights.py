"""A trained backbone on disk: in a run folder, a checkpoint or a zoo folder."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from facelet.models.backbones import IMPORTED, BackboneConfig, build_backbone
from facelet.models.onnx_network import STRUCTURE, OnnxNetwork
from facelet.models.tensor_files import read_safetensors, read_torch
from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.files import StrPath, write_atomic
from facelet.runtime.lookup import locate
from facelet.runtime.metadata import KEY
from facelet.runtime.plugins import import_path
from facelet.runtime.shapes import InputShape

FORMAT = 1
CHECKPOINT_FORMAT = 1
WEIGHTS = "weights.safetensors"
CHECKPOINT = "last.ckpt"


@dataclass
class Trained:
    name: str
    config: BackboneConfig
    shape: InputShape
    backbone: nn.Module
    training: dict[str, Any]
    """Where the weights came from: data, teacher, head and compute. It holds no path."""

    def description(self) -> dict[str, Any]:
        backbone = asdict(self.config) | {"pretrained": None}
        return {
            "format": FORMAT,
            "name": self.name,
            "backbone": backbone,
            "size": self.shape.size,
            "channels": self.shape.channels,
            "training": self.training,
        }

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.backbone.parameters())

    @property
    def fingerprint(self) -> str:
        """The same for a checkpoint and its float16 copy in a zoo folder."""
        digest = hashlib.sha256()
        for key, tensor in sorted(self.backbone.state_dict().items()):
            if tensor.is_floating_point():
                digest.update(tensor.half().cpu().contiguous().numpy().tobytes())
            elif key == STRUCTURE and self.config.name == IMPORTED:
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def save(self, path: Path, *, half: bool = False) -> None:
        """With `half`, matrices are stored in float16. Norms keep float32: a variance can lie outside its range."""
        state = {key: tensor.cpu().contiguous() for key, tensor in self.backbone.state_dict().items()}
        state = {key: tensor.half() if half and tensor.ndim > 1 else tensor for key, tensor in state.items()}
        write_atomic(path, safetensors.torch.save(state, {KEY: json.dumps(self.description())}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = read_torch(path)
    require(isinstance(checkpoint, dict) and "models" in checkpoint, f"{path} is not a facelet checkpoint")
    check_format(checkpoint.get("format"), CHECKPOINT_FORMAT, path)
    return dict(checkpoint)


def find_weights(source: StrPath) -> Path:
    """The file behind a path or the name of a zoo model."""
    path = locate(source)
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
        state = lead["weights"]
        stored = lead["description"]
    try:
        description = json.loads(stored)
        check_format(description["format"], FORMAT, path)
        config = BackboneConfig(**description["backbone"] | {"pretrained": None})
        require(
            not config.is_custom or config.name == (custom and import_path(custom)),
            f"{path} needs the code in {config.name}: if you trust that, name it with {key}={config.name}",
        )
        shape = InputShape.of(description["size"], description.get("channels", 3))
        backbone = OnnxNetwork.of_state(state) if config.name == IMPORTED else build_backbone(config, shape)
        _check_layers(backbone, state, f"{path} does not fit the layers that {config.name} builds now")
        backbone.load_state_dict(state)
        return Trained(description["name"], config, shape, backbone.eval(), description["training"])
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise FaceletError(f"{path} is damaged: {first_line(error)}") from None
