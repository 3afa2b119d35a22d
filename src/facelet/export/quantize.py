"""One quantizer for both formats: shared activation ranges, and integer weights for each format's range."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.equalize import Bases, choose_bases, rebased
from facelet.export.graph import CEILINGS, INPUT, Graph, Op
from facelet.export.integers import PIXEL_GRID, Grid, Integers, Limits
from facelet.export.observe import best_ranges, observe_tensors
from facelet.export.rounding import round_conv
from facelet.models.inference import as_tensor
from facelet.runtime.images import Pixels

_WATCHED = 2048  # most crops for choosing bases, which holds their samples in memory


@dataclass
class Quantized:
    graph: Graph
    """In the new `bases`. It still computes the float model."""
    bases: Bases
    formats: dict[str, Integers]


def quantize(graph: Graph, crops: Pixels, limits: dict[str, Limits]) -> Quantized:
    bases = choose_bases(graph, crops[:_WATCHED])
    graph = rebased(graph, bases)
    (costs, patches), grids = observe_tensors(graph, crops), {INPUT: PIXEL_GRID}
    for op in graph.ops:
        low, high = map(float, best_ranges(costs[op.name]))
        grids[op.name] = Grid.spanning(-low, min(high, CEILINGS[op.activation or "relu"]))
    formats = {
        name: Integers(
            grids,
            {
                op.name: round_conv(op, grids[op.inputs[0]], grids[op.name], patches[op.name], limit)
                for op in graph.convs
            },
        )
        for name, limit in limits.items()
    }
    return Quantized(graph, bases, formats)


def dequantized(op: Op, integers: Integers) -> Op:
    if op.kind != "conv":
        return op
    conv = integers.convs[op.name]
    bias = conv.bias * conv.scale * integers.grids[op.inputs[0]].scale
    return replace(op, weight=conv.weight * conv.scale.reshape(-1, 1, 1, 1), bias=bias)


def simulated(graph: Graph, integers: Integers, crops: Pixels) -> Tensor:
    """(N, D): what an int8 engine should give, computed in float."""

    def step(op: Op, *inputs: Tensor) -> Tensor:
        return integers.grids[op.name].snap(dequantized(op, integers)(*inputs))

    return graph.run(as_tensor(crops, graph.size), step)


def damage(graph: Graph, integers: Integers, crops: Pixels) -> list[tuple[str, float]]:
    """For each op, one minus the cosine to float when it alone is int8. The worst comes first."""
    pixels = as_tensor(crops, graph.size)
    exact = graph.run(pixels)

    def alone(chosen: Op) -> float:
        def step(op: Op, *inputs: Tensor) -> Tensor:
            return integers.grids[op.name].snap(dequantized(op, integers)(*inputs)) if op is chosen else op(*inputs)

        return float(1 - F.cosine_similarity(graph.run(pixels, step), exact).mean())

    return sorted(((op.name, alone(op)) for op in graph.ops), key=lambda entry: -entry[1])


def dead_channels(graph: Graph) -> int:
    """Output channels whose weights are all but zero."""
    peaks = [op.weight.flatten(1).abs().amax(1) for op in graph.convs]
    return int(torch.cat([peak <= 1e-6 * peak.max() for peak in peaks]).sum())
