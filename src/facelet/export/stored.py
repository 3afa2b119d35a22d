"""`calibration.npz`: all that an export learned from data, so that it can be repeated without any."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from facelet.export.equalize import Bases, rebased
from facelet.export.fold import fold_for_int8, in_float32, merge
from facelet.export.graph import Graph
from facelet.export.ops import Mean
from facelet.export.quantize import Quantized
from facelet.export.quantized import QuantizedConv, QuantizedModel, QuantParams
from facelet.export.records import Findings
from facelet.export.rounding import nearest
from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.metadata import INPUT

FORMAT = 2
CALIBRATION = "calibration.npz"


def dump_calibration(quantized: Quantized, weights: str, findings: Findings) -> bytes:
    """Integer weights are stored as their difference from plain rounding, which compresses to about a bit each."""
    bases = quantized.bases
    arrays = {"mixes": np.concatenate([mix.numpy().flatten() for _, mix in bases.mixes] or [np.empty(0, np.float32)])}
    arrays |= {f"shift/{name}": shift.numpy() for name, shift in bases.shifts.items()}
    for kind, model in quantized.formats.items():
        convs = [(op, model.convs[op.name]) for op in quantized.graph.convs]
        arrays[f"{kind}/scale"] = np.concatenate([conv.scale for _, conv in convs])
        arrays[f"{kind}/bias"] = np.concatenate([conv.bias for _, conv in convs])
        changes = [conv.weight - nearest(op, conv.scale).char() for op, conv in convs]
        arrays[f"{kind}/change"] = np.concatenate([change.flatten() for change in changes])
    activations = next(iter(quantized.formats.values())).activations
    described = {
        "format": FORMAT,
        "weights": weights,
        "formats": list(quantized.formats),
        "grids": {name: [params.scale, params.zero_point] for name, params in activations.items()},
        "findings": findings,
        "mixes": [[names, mix.shape] for names, mix in bases.mixes],
    }
    return _dump(described, arrays)


def with_findings(path: Path, change: Callable[[Findings], Findings]) -> bytes:
    """The same calibration, with other findings."""
    with _reading(path) as (described, arrays):
        return _dump(described | {"findings": change(described["findings"])}, arrays)


def _dump(described: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    np.savez_compressed(
        content, allow_pickle=False, description=np.frombuffer(json.dumps(described).encode(), np.uint8), **arrays
    )
    return content.getvalue()


@contextmanager
def _reading(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The description and the arrays. What fails within is blamed on the file."""
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
        described = json.loads(arrays.pop("description").tobytes())
        check_format(described["format"], FORMAT, path)
        yield described, arrays
    except FaceletError:
        raise
    except (KeyError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise FaceletError(f"{path} is damaged ({first_line(error)}): give data= to calibrate again") from None


def _folded_as_in_format_1(traced: Graph) -> Graph:
    """It kept PReLU, made every mean a convolution, and folded a scaling into a sole, unpadded reader alone."""
    ops = [op.as_conv(traced.shape(op.inputs[0])) if isinstance(op, Mean) else op for op in traced.ops]
    return in_float32(merge(Graph(traced.input, ops)))


def _read_bases(described: dict[str, Any], arrays: dict[str, torch.Tensor], names: dict[str, str]) -> Bases:
    bases = Bases()
    values = arrays["mixes"]
    for tensors, shape in described["mixes"]:
        mix, values = values.tensor_split([math.prod(shape)])
        bases.mixes.append(([names[name] for name in tensors], mix.reshape(shape)))
    for key, array in arrays.items():
        if key.startswith("shift/"):
            bases.shifts[names[key.removeprefix("shift/")]] = array
    return bases


def _read_convs(graph: Graph, arrays: dict[str, torch.Tensor], kind: str) -> dict[str, QuantizedConv]:
    channels = [len(op.bias) for op in graph.convs]
    changes = arrays[f"{kind}/change"].split([op.weight.numel() for op in graph.convs])
    scales = arrays[f"{kind}/scale"].split(channels)
    biases = arrays[f"{kind}/bias"].split(channels)
    return {
        op.name: QuantizedConv(nearest(op, scale).char() + change.reshape(op.weight.shape), scale, bias)
        for op, change, scale, bias in zip(graph.convs, changes, scales, biases, strict=True)
    }


def load_calibration(path: Path, traced: Graph, weights: str) -> tuple[Quantized, Findings]:
    """`traced` is the network's graph before any folding. Also gives the stored findings."""
    with _reading(path) as (described, stored):
        require(described["weights"] == weights, f"{path} was made for other weights: give data= to calibrate again")
        arrays = {name: torch.from_numpy(array) for name, array in stored.items()}
        graph = _folded_as_in_format_1(traced) if described["format"] == 1 else fold_for_int8(traced)
        # Tensors are known by their order, as their names follow the network's code.
        names = dict(zip(described["grids"], [INPUT, *(op.name for op in graph.ops)], strict=True))
        bases = _read_bases(described, arrays, names)
        graph = rebased(graph, bases)
        activations = {names[name]: QuantParams(*params) for name, params in described["grids"].items()}
        formats = {kind: QuantizedModel(activations, _read_convs(graph, arrays, kind)) for kind in described["formats"]}
        return Quantized(graph, bases, formats), described["findings"]
