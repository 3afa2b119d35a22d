"""Someone else's trained network as `Trained` weights: from an ONNX file, or from a live module."""

import copy
import re
from collections import Counter, OrderedDict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from facelet.models.backbones import IMPORTED, LIVE, BackboneConfig, with_plain_layout
from facelet.models.blocks import Normalise
from facelet.models.inference import as_tensor, raw_embeddings
from facelet.models.onnx_network import Node, OnnxNetwork, Structure, layer_name
from facelet.models.onnx_ops import OPERATORS
from facelet.models.weights import CHECKPOINT, WEIGHTS, Trained
from facelet.runtime.embedder import Embedder, unit
from facelet.runtime.errors import FaceletError, first_line, require
from facelet.runtime.files import StrPath
from facelet.runtime.lookup import SUFFIXES, locate
from facelet.runtime.metadata import self_test_input
from facelet.runtime.shapes import InputShape
from facelet.runtime.signature import Preprocessing, embedding_output

_SAME_COSINE = 0.999  # an fp16 file rounds in its engine, and not here


class NotImportable(FaceletError):
    """The file runs in its engine, but facelet cannot rebuild it in PyTorch."""


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name).lstrip(".-") or "model"


def provenance(file: Embedder) -> dict[str, Any]:
    """What takes the place of a training record."""
    if file.metadata:
        return dict(file.metadata.source["training"])
    assert file.preprocessing
    return {"imported": {"file": file.path.name, "sha256": file.sha256, "preprocessing": asdict(file.preprocessing)}}


def onnx_source(model: StrPath) -> Path | None:
    """The file to import, if that is how `model` becomes weights: it is one, or an export's folder without any."""
    path = locate(model)
    if not path.is_dir():
        return path if path.suffix.lower() in SUFFIXES else None
    if (path / WEIGHTS).exists() or (path / CHECKPOINT).exists():
        return None
    return next(path.glob("[!.]*.float.onnx"), None)


def import_onnx(file: Embedder) -> Trained:
    """With the file's stated preprocessing as its first layer. The result is checked against ONNX Runtime."""
    import onnx

    path = file.path
    require(
        path.suffix.lower() == ".onnx",
        f"{path} is an exported file that cannot be read back: give the model that it came from",
    )
    require(not file.engine.is_integer(), f"{path} is quantized already: give the float model that it came from")
    graph = onnx.load(path, format="protobuf").graph
    nodes = _needed(graph, file.output)
    unknown = Counter(node.op_type for node in nodes if node.op_type not in (*OPERATORS, "Constant"))
    if unknown:
        listed = ", ".join(f"{name} ({count})" for name, count in unknown.items())
        raise NotImportable(f"{path.name} has operators that facelet cannot import: {listed}")
    structure, state = _read(graph, nodes, file)
    network = OnnxNetwork(structure, state).eval()
    _check(network, file)
    name = file.metadata.name if file.metadata else safe_name(path.stem)
    return Trained(name, BackboneConfig(IMPORTED, embedding=file.dimensions), file.shape, network, provenance(file))


def _needed(graph: Any, output: str) -> list[Any]:
    """The nodes that lead to `output`, in running order. A classifier or a second head is left behind."""
    wanted, nodes = {output}, []
    for node in reversed(graph.node):
        if wanted & set(node.output):
            wanted |= set(node.input) - {""}
            nodes.append(node)
    return nodes[::-1]


def _attribute(attribute: Any) -> Any:
    import onnx

    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _read(graph: Any, nodes: list[Any], file: Embedder) -> tuple[Structure, dict[str, Tensor]]:
    import onnx

    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (source,) = (each.name for each in graph.input if each.name not in constants)
    layers: list[Node] = []
    state = {}
    for node in nodes:
        attributes = {each.name: _attribute(each) for each in node.attribute}
        if node.op_type == "Constant":
            constants[node.output[0]] = np.asarray(*attributes.values())
            continue
        if node.op_type in ("Identity", "Cast") and node.input[0] in constants:
            as_type = onnx.helper.tensor_dtype_to_np_dtype(attributes["to"]) if "to" in attributes else None
            constants[node.output[0]] = np.asarray(constants[node.input[0]], as_type)
            continue
        plain = {name: np.asarray(value).tolist() for name, value in attributes.items()}
        layer = Node(node.name, node.op_type, [name or None for name in node.input], list(node.output), plain)
        for place, name in enumerate(node.input):
            if name in constants:
                array = constants[name]
                integer = array.dtype.kind in "iub"
                is_setting = integer or array.ndim == 0
                layer.inputs[place] = {"value": array.tolist() if is_setting else None, "integer": integer}
                if not is_setting:
                    key = f"layers.{layer_name(layer, len(layers))}.input{place}"
                    state[key] = torch.from_numpy(array.astype(np.float32))
        layers.append(layer)
    stated = file.preprocessing or Preprocessing()
    layout = file.engine.layout
    structure = Structure(
        source, file.output, layout.planar, layout.batch or 1, list(stated.mean), list(stated.std), stated.bgr, layers
    )
    return structure, state


def _probes(shape: InputShape) -> np.ndarray:
    """Three pictures, so that a batch that is written into the graph shows."""
    waves = self_test_input(shape)
    return np.concatenate([waves, 255 - waves, waves[:, ::-1] // 2])


def _check(network: OnnxNetwork, file: Embedder) -> None:
    crops = _probes(file.shape)
    try:
        own = unit(raw_embeddings(network, file.shape, crops))
    except (RuntimeError, TypeError, ValueError, KeyError, IndexError) as error:
        reason = f"facelet cannot rebuild {file.path.name} for any number of images ({first_line(error)})"
        raise NotImportable(reason) from None
    cosine = float((own * file.embed(crops)).sum(1).min())
    if not cosine >= _SAME_COSINE:
        raise NotImportable(f"{file.path.name} cannot be imported: the copy's cosine to it is {cosine:.4f}")


class _Chosen(nn.Module):
    """A module's embedding, as (N, D). It may give other outputs too."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.output = "0"

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        given = self.network(x)
        named = given.items() if isinstance(given, dict) else enumerate([given] if torch.is_tensor(given) else given)
        return {str(name): value for name, value in named if torch.is_tensor(value)}

    def forward(self, x: Tensor) -> Tensor:
        return self.outputs(x)[self.output].flatten(1)


def import_module(module: nn.Module, stated: Preprocessing, channels: int = 3) -> Trained:
    """A copy on the CPU, in float32 and eval mode. The caller's module is left as it is."""
    shape = InputShape.of(stated.size or 112, channels)
    stated.check(shape)
    normalise = Normalise(stated)
    chosen = _Chosen(copy.deepcopy(module).to("cpu", torch.float32).eval())
    crops = _probes(shape)
    try:
        with torch.no_grad():
            outputs = chosen.outputs(normalise(as_tensor(crops, shape).contiguous()))
    except (RuntimeError, TypeError, ValueError, AssertionError) as error:
        taken = f"size={shape.size} and channels={channels}"
        raise FaceletError(f"{type(module).__name__} does not run on {taken}: {first_line(error)}") from None
    chosen.output = embedding_output({name: each.shape for name, each in outputs.items()}, len(crops), stated.output)
    config = BackboneConfig(LIVE, embedding=outputs[chosen.output][0].numel())
    network = with_plain_layout(nn.Sequential(OrderedDict(normalise=normalise, module=chosen)).eval())
    training = {"imported": {"module": type(module).__name__, "preprocessing": asdict(stated)}}
    return Trained(safe_name(type(module).__name__.lower()), config, shape, network, training)
