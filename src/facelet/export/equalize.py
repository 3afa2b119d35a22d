"""Scale channels so that each fills its tensor's int8 range. The float result does not change."""

from dataclasses import replace

import torch
from torch import Tensor

from facelet.export.graph import INPUT, Graph, Op

_FLOOR = 0.05  # a channel that calibration hardly woke may be louder on other faces
_DENSE_SHARE = 0.75  # a dense reader pays for the scaling with coarser weights, so it gets only this power of it


def _groups(graph: Graph) -> list[list[Op]]:
    """Ops whose outputs must be scaled alike, because sums and PReLU pass a scaling on."""
    group_of = {op.name: [op] for op in graph.ops}
    group_of[INPUT] = [Op("conv", INPUT, [], graph.shape(INPUT))]
    for op in graph.ops:
        for name in op.inputs if op.kind != "conv" else ():
            if group_of[name] is not group_of[op.name]:
                joined = group_of[name] + group_of[op.name]
                group_of |= {member.name: joined for member in joined}
    groups = {id(group): group for group in group_of.values()}.values()
    fixed = (INPUT, graph.ops[-1].name)
    return [group for group in groups if not any(op.name in fixed or op.activation == "relu6" for op in group)]


def channel_gains(graph: Graph, peaks: dict[str, Tensor]) -> dict[str, Tensor]:
    """A factor for each channel of each tensor that may be scaled, from the size of its largest values."""
    gains = {}
    for group in _groups(graph):
        relative = torch.stack([peaks[op.name] / peaks[op.name].max().clamp_min(1e-12) for op in group]).amax(0)
        dense = any(reader.kind == "conv" and reader.groups == 1 for op in group for reader in graph.readers(op.name))
        gain = relative.clamp_min(_FLOOR) ** -(_DENSE_SHARE if dense else 1)
        gains |= {op.name: gain for op in group}
    return gains


def rescaled(graph: Graph, gains: dict[str, Tensor]) -> Graph:
    def convert(op: Op) -> Op:
        if op.kind != "conv":
            return op
        out, into = gains.get(op.name, torch.ones(1)), gains.get(op.inputs[0], torch.ones(1))
        into = into.reshape(1, -1, 1, 1) if op.groups == 1 else into.reshape(-1, 1, 1, 1)
        return replace(op, weight=op.weight * out.reshape(-1, 1, 1, 1) / into, bias=op.bias * out)

    return Graph(graph.size, [convert(op) for op in graph.ops])
