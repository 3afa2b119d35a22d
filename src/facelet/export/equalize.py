"""Change the basis of each tensor so that int8 rounding hurts least. The float result does not change.

A tensor after ReLU can only have its channels scaled, so that each fills the range. A residual stream takes any matrix.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from facelet.export.graph import INPUT, Graph, Op
from facelet.export.observe import best_ranges, observe_channels
from facelet.export.shaping import best_mix
from facelet.runtime.images import Pixels

_FLOOR = 0.4  # a channel that calibration hardly woke may be louder on other faces
_DENSE_SHARE = 0.55  # a dense reader pays for the scaling with coarser weights, so it gets only this power of it


@dataclass
class Bases:
    """A tensor x is stored as `mix @ (x - shift)`."""

    mixes: list[tuple[list[str], Tensor]]
    """Tensors that share a matrix, or a vector of gains."""
    shifts: dict[str, Tensor]


def _groups(graph: Graph) -> list[list[Op]]:
    """Ops whose outputs must be changed alike, because sums and PReLU pass a change on. In running order."""
    group_of = {op.name: [op] for op in graph.ops}
    group_of[INPUT] = [Op("conv", INPUT, [], graph.shape(INPUT))]
    for op in graph.ops:
        for name in op.inputs if op.kind != "conv" else ():
            if group_of[name] is not group_of[op.name]:
                joined = group_of[name] + group_of[op.name]
                group_of |= {member.name: joined for member in joined}
    order = {name: place for place, name in enumerate(group_of)}
    groups = {id(group): sorted(group, key=lambda op: order[op.name]) for group in group_of.values()}.values()
    fixed = (INPUT, graph.ops[-1].name)
    return [group for group in groups if not any(op.name in fixed or op.activation == "relu6" for op in group)]


def choose_bases(graph: Graph, crops: Pixels) -> Bases:
    groups = [
        (group, [reader for op in group for reader in graph.readers(op.name) if reader.kind == "conv"])
        for group in _groups(graph)
    ]
    linear = {op.name for group, _ in groups if not any(_bends(op) for op in group) for op in group}
    streams = {
        op.name for group, readers in groups if all(op.groups == 1 for op in group + readers) for op in group
    } & linear
    channels, bases = observe_channels(graph, crops, streams), Bases([], {})
    for group, readers in groups:
        names, seen = [op.name for op in group], [channels[op.name] for op in group]
        shiftable = names[0] in linear and not any(any(reader.pads) for reader in readers)  # padding is not shifted
        if names[0] in streams:
            shifts: dict[str, Tensor] = {}
            for op, each in zip(group, seen, strict=True):
                mean = torch.cat(each.values).mean(0) * shiftable
                shifts[op.name] = mean if op.kind == "conv" else shifts[op.inputs[0]] + shifts[op.inputs[1]]
            bases.mixes.append((names, best_mix(seen, torch.stack(list(shifts.values())), steps=len(crops) // 2)))
            bases.shifts |= shifts if shiftable else {}
            continue
        peaks = [best_ranges(each.costs, symmetric=not op.activation)[1] for op, each in zip(group, seen, strict=True)]
        share = _DENSE_SHARE if any(reader.groups == 1 for reader in readers) else 1
        if shiftable and len(group) == 1:
            low, high = best_ranges(seen[0].costs)
            bases.shifts[names[0]], peaks = ((high - low) / 2).float(), [high + low]
        relative = torch.stack([peak / peak.quantile(0.75) for peak in peaks]).amax(0)
        bases.mixes.append((names, relative.clamp_min(_FLOOR).float() ** -share))
    return bases


def _bends(op: Op) -> bool:
    return bool(op.activation) or op.kind == "prelu"


def rebased(graph: Graph, bases: Bases) -> Graph:
    mixes = {name: mix.double() for names, mix in bases.mixes for name in names}

    def convert(op: Op) -> Op:
        weight, bias = op.weight.double(), op.bias.double() - bases.shifts.get(op.name, 0)
        along_inputs = (1, -1, 1, 1) if op.groups == 1 else (-1, 1, 1, 1)
        if (shift := bases.shifts.get(op.inputs[0])) is not None:
            bias = bias + (weight * shift.reshape(along_inputs)).sum((1, 2, 3))
        if (mix := mixes.get(op.inputs[0])) is not None:
            weight = (
                weight / mix.reshape(along_inputs)
                if mix.ndim == 1
                else torch.einsum("oihw,ij->ojhw", weight, mix.inverse())
            )
        if (mix := mixes.get(op.name)) is not None:
            weight = weight * mix.reshape(-1, 1, 1, 1) if mix.ndim == 1 else torch.einsum("po,oihw->pihw", mix, weight)
            bias = bias * mix if mix.ndim == 1 else mix @ bias
        return replace(op, weight=weight.float().contiguous(), bias=bias.float())

    return Graph(graph.size, [convert(op) if op.kind == "conv" else op for op in graph.ops])
