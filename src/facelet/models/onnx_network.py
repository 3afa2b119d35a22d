"""An ONNX graph as a PyTorch module that can be fine-tuned and exported.

Its structure is plain data, which is stored among its weights. So a weights file rebuilds it, and runs no code.
"""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from facelet.models.blocks import Normalise
from facelet.models.onnx_ops import LEARNED_INPUTS, OPERATORS
from facelet.runtime.signature import Preprocessing

STRUCTURE = "structure"


@dataclass
class Node:
    name: str
    operator: str
    inputs: list[Any]
    """For each: the name of a tensor, None if it is left out, or a constant's value as `{"value": ...}`.

    A constant that is a weight has the value None, and is in the state.
    """
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass
class Structure:
    input: str
    output: str
    planar: bool
    """Whether the graph takes NCHW, and not NHWC."""
    batch: int
    """The number of images that the graph's constant shapes were written for."""
    mean: list[float]
    std: list[float]
    bgr: bool
    nodes: list[Node]


def layer_name(node: Node, position: int) -> str:
    return f"{position}_{re.sub(r'[^A-Za-z0-9]+', '_', node.name or node.operator).strip('_')[-48:]}"


def _gain(weight: Tensor) -> Tensor:
    """Powers of two that bring each filter's values to about a half.

    Adam's steps have one size, and a trained file's filters span many orders of magnitude. Without this, fine-tuning
    would overwrite the small ones at once.
    """
    within_filter = (1, 2, 3) if weight.ndim == 4 else tuple(range(weight.ndim))
    size = weight.double().square().mean(within_filter, keepdim=True).sqrt()
    return (2 ** (2 * size).clamp_min(1e-30).log2().round()).float()


def _per_image(structure: Structure) -> set[str]:
    """The tensors that grow with the batch. The others, such as a position encoding, are the same for any."""
    names = {structure.input}
    for node in structure.nodes:
        reads_one = any(isinstance(given, str) and given in names for given in node.inputs)
        if node.operator == "Expand" or (reads_one and node.operator != "Shape"):
            names.update(node.outputs)
    return names


class _Layer(nn.Module):
    gain: Tensor

    def __init__(self, node: Node, weights: dict[int, Tensor], *, per_image: bool) -> None:
        super().__init__()
        self.node = node
        self.per_image = per_image
        # Shapes and axes stay on the CPU, wherever the module goes.
        self.settings = {
            place: torch.tensor(given["value"], dtype=torch.int64 if given["integer"] else torch.float32)
            for place, given in enumerate(node.inputs)
            if isinstance(given, dict) and given["value"] is not None
        }
        for place, weight in weights.items():
            weight = weight.float().clone()
            if place not in LEARNED_INPUTS.get(node.operator, ()):
                self.register_buffer(f"input{place}", weight)
                continue
            if place == 1 and node.operator in ("Conv", "Gemm", "MatMul"):
                self.register_buffer("gain", _gain(weight))
                weight = weight / self.gain
            self.register_parameter(f"input{place}", nn.Parameter(weight))

    def forward(self, values: dict[str, Tensor], batch: int, images: int) -> Any:
        node = self.node
        inputs = [self._input(place, values) for place in range(len(node.inputs))]
        if hasattr(self, "gain"):
            inputs[1] = inputs[1] * self.gain
        attributes = dict(node.attributes)
        if node.operator == "BatchNormalization":
            attributes["training"] = self.training
        elif node.operator == "Split":
            attributes["outputs"] = len(node.outputs)
        elif node.operator in ("Reshape", "Expand") and 1 in self.settings and inputs[0].is_floating_point():
            first, *rest = inputs[1].tolist()
            if self.per_image and first > 0 and first % batch == 0:  # a fixed batch is written into the shape
                inputs[1] = torch.tensor([first // batch * images, *rest], device="cpu")
        return OPERATORS[node.operator](*inputs, **attributes)

    def _input(self, place: int, values: dict[str, Tensor]) -> Any:
        given = self.node.inputs[place]
        if isinstance(given, dict):
            return self.settings[place] if place in self.settings else getattr(self, f"input{place}")
        return given and values[given]


class OnnxNetwork(nn.Module):
    """From raw NCHW pixels to the embedding, for any number of images."""

    def __init__(self, structure: Structure, state: dict[str, Tensor]) -> None:
        """`state` has each layer's weights, as `layers.NAME.inputN`."""
        super().__init__()
        self.plan = structure
        self.normalise = Normalise(Preprocessing(tuple(structure.mean), tuple(structure.std), structure.bgr))
        self.layers = nn.ModuleDict()
        per_image = _per_image(structure)
        for position, node in enumerate(structure.nodes):
            name = layer_name(node, position)
            keys = {place: f"layers.{name}.input{place}" for place in range(len(node.inputs))}
            weights = {place: state[key] for place, key in keys.items() if key in state}
            self.layers[name] = _Layer(node, weights, per_image=node.outputs[0] in per_image)
        self._last_reader = {given: node for node in structure.nodes for given in node.inputs if isinstance(given, str)}
        text = bytearray(json.dumps(asdict(structure)).encode())
        self.register_buffer(STRUCTURE, torch.frombuffer(text, dtype=torch.uint8))

    @classmethod
    def of_state(cls, state: dict[str, Tensor]) -> Self:
        stored = json.loads(state[STRUCTURE].numpy().tobytes())
        return cls(Structure(**stored | {"nodes": [Node(**node) for node in stored["nodes"]]}), state)

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.normalise(pixels)
        values = {self.plan.input: x if self.plan.planar else x.permute(0, 2, 3, 1)}
        for node, layer in zip(self.plan.nodes, self.layers.values(), strict=True):
            result = layer(values, self.plan.batch, len(pixels))
            values.update(zip(node.outputs, [result] if isinstance(result, Tensor) else result, strict=False))
            values = {name: value for name, value in values.items() if self._last_reader.get(name) is not node}
        return values[self.plan.output].reshape(len(pixels), -1)
