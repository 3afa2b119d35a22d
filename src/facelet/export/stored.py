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
from facelet.export.graph import Graph
from facelet.export.integers import Grid, IntegerConv, Integers
from facelet.export.quantize import Quantized
from facelet.export.rounding import nearest
from facelet.runtime.errors import FaceletError, check_format, first_line, require

FORMAT = 1
CALIBRATION = "calibration.npz"


def dump_calibration(quantized: Quantized, weights: str, findings: dict[str, Any]) -> bytes:
    """Integer weights are stored as their difference from plain rounding, which compresses to about a bit each."""
    bases = quantized.bases
    arrays = {"mixes": np.concatenate([mix.numpy().flatten() for _, mix in bases.mixes] or [np.empty(0, np.float32)])}
    arrays |= {f"shift/{name}": shift.numpy() for name, shift in bases.shifts.items()}
    for kind, integers in quantized.formats.items():
        convs = [(op, integers.convs[op.name]) for op in quantized.graph.convs]
        arrays[f"{kind}/scale"] = np.concatenate([conv.scale for _, conv in convs])
        arrays[f"{kind}/bias"] = np.concatenate([conv.bias for _, conv in convs])
        changes = [conv.weight - nearest(op, conv.scale).char() for op, conv in convs]
        arrays[f"{kind}/change"] = np.concatenate([change.flatten() for change in changes])
    grids = {name: [grid.scale, grid.zero] for name, grid in next(iter(quantized.formats.values())).grids.items()}
    described = {
        "format": FORMAT,
        "weights": weights,
        "formats": list(quantized.formats),
        "grids": grids,
        "findings": findings,
    }
    described["mixes"] = [[names, mix.shape] for names, mix in bases.mixes]
    return _dump(described, arrays)


def with_findings(path: Path, change: Callable[[dict[str, Any]], dict[str, Any]]) -> bytes:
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


def load_calibration(path: Path, graph: Graph, weights: str) -> tuple[Quantized, dict[str, Any]]:
    with _reading(path) as (described, stored):
        require(described["weights"] == weights, f"{path} was made for other weights: give data= to calibrate again")
        arrays = {name: torch.from_numpy(array) for name, array in stored.items()}
        values = (
            arrays["mixes"].split([math.prod(shape) for _, shape in described["mixes"]]) if described["mixes"] else ()
        )
        bases = Bases(
            [(names, mix.reshape(shape)) for (names, shape), mix in zip(described["mixes"], values, strict=True)],
            {name.removeprefix("shift/"): array for name, array in arrays.items() if name.startswith("shift/")},
        )
        graph = rebased(graph, bases)
        grids = {name: Grid(*grid) for name, grid in described["grids"].items()}
        channels, sizes = [len(op.bias) for op in graph.convs], [op.weight.numel() for op in graph.convs]
        formats = {}
        for kind in described["formats"]:
            parts = (
                arrays[f"{kind}/change"].split(sizes),
                arrays[f"{kind}/scale"].split(channels),
                arrays[f"{kind}/bias"].split(channels),
            )
            convs = {
                op.name: IntegerConv(nearest(op, scale).char() + change.reshape(op.weight.shape), scale, bias)
                for op, change, scale, bias in zip(graph.convs, *parts, strict=True)
            }
            formats[kind] = Integers(grids, convs)
        return Quantized(graph, bases, formats), described["findings"]
