"""One quantizer for both formats: shared activation ranges, and integer weights for each format's range."""

from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.equalize import Bases, choose_bases, rebased
from facelet.export.graph import Graph
from facelet.export.observe import best_ranges, observe_tensors
from facelet.export.ops import Op
from facelet.export.ops.base import CEILINGS
from facelet.export.quantized import PIXEL_PARAMS, QuantizedModel, QuantParams, WeightLimits
from facelet.export.rounding import InputStatistics, round_conv
from facelet.models.inference import as_tensor
from facelet.runtime.images import Pixels
from facelet.runtime.metadata import INPUT

# From this many crops, each of the two passes takes half. Ranges fit better on crops that the bases never saw.
_HALVED = 768
_WATCHED = 2048  # most crops for choosing bases, which holds their samples in memory


@dataclass
class Quantized:
    graph: Graph
    """In the new `bases`. It still computes the float model."""
    bases: Bases
    formats: dict[str, QuantizedModel]


def _activation_params(graph: Graph, costs: dict[str, Tensor]) -> dict[str, QuantParams]:
    """For the input and each op, in running order."""
    ops = {op.name: op for op in graph.ops}
    prescribed = {INPUT: PIXEL_PARAMS} | {op.name: op.fixed_params for op in graph.ops if op.fixed_params}
    chosen: dict[str, QuantParams] = {}
    for names in graph.sharing_params():
        params = next((prescribed[name] for name in names if name in prescribed), None)
        if params is None:
            computed = [ops[name] for name in names if not ops[name].copies_values]
            below, above = map(float, best_ranges(torch.stack([costs[op.name] for op in computed]).sum(0)))
            ceiling = max(CEILINGS[op.activation or "relu"] for op in computed)
            params = QuantParams.spanning(-below, min(above, ceiling))
        chosen |= dict.fromkeys(names, params)
    _widen_dead_ranges(graph, chosen, prescribed)
    return {name: chosen[name] for name in (INPUT, *ops)}


def _widen_dead_ranges(graph: Graph, chosen: dict[str, QuantParams], prescribed: Container[str]) -> None:
    sharing = {name: names for names in graph.sharing_params() for name in names}
    for op in (*graph.ops, *reversed(graph.ops), *graph.ops):  # a floor can pass on in either direction
        scales = {name: chosen[name].scale for name in (*op.inputs, op.name)}
        for name, least in op.least_scales(scales).items():
            if chosen[name].scale < least and not any(each in prescribed for each in sharing[name]):
                chosen |= dict.fromkeys(sharing[name], replace(chosen[name], scale=float(np.float32(least))))


def quantize(graph: Graph, crops: Pixels, limits: dict[str, WeightLimits]) -> Quantized:
    """`limits` has each format's, by its name."""
    for_bases, for_ranges = (crops[::2], crops[1::2]) if len(crops) >= _HALVED else (crops, crops)
    bases = choose_bases(graph, for_bases[:_WATCHED])
    graph = rebased(graph, bases)
    costs, patches = observe_tensors(graph, for_ranges)
    activations = _activation_params(graph, costs)
    formats = {kind: QuantizedModel(activations, {}) for kind in limits}
    for op in graph.convs:
        source = activations[op.inputs[0]]
        output = activations[op.name]
        inputs = InputStatistics.of(patches.pop(op.name), source)
        for kind, model in formats.items():
            model.convs[op.name] = round_conv(op, source, output, inputs, limits[kind])
    return Quantized(graph, bases, formats)


def _in_int8(model: QuantizedModel, op: Op, *inputs: Tensor) -> Tensor:
    return model.activations[op.name].fake_quantize(op.dequantized(model)(*inputs))


def simulated(graph: Graph, model: QuantizedModel, crops: Pixels) -> Tensor:
    """(N, D): what an int8 engine should give, computed in float."""
    return graph.run(as_tensor(crops, graph.input), lambda op, *inputs: _in_int8(model, op, *inputs))


def damage(graph: Graph, model: QuantizedModel, crops: Pixels) -> list[tuple[str, float]]:
    """For each op, one minus the cosine to float when it alone is int8. The worst comes first."""
    pixels = as_tensor(crops, graph.input)
    exact = graph.run(pixels)

    def alone(chosen: Op) -> float:
        def step(op: Op, *inputs: Tensor) -> Tensor:
            return _in_int8(model, op, *inputs) if op is chosen else op(*inputs)

        return float(1 - F.cosine_similarity(graph.run(pixels, step), exact).mean())

    return sorted(((op.name, alone(op)) for op in graph.ops), key=lambda entry: -entry[1])


def dead_channels(graph: Graph) -> int:
    """Output channels whose weights are all but zero."""
    peaks = [op.weight.flatten(1).abs().amax(1) for op in graph.convs]
    return int(torch.cat([peak <= 1e-6 * peak.max() for peak in peaks]).sum())
