"""Change the basis of each tensor so that int8 rounding hurts least. The float result does not change.

A tensor after ReLU can only have its channels scaled, so that each fills the range. A residual stream passes
through no activation, so any invertible matrix folds into the convolutions around it. There the matrix gives
the finest steps to the directions that the embedding depends on most, and spreads outliers over all channels.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from facelet.export.graph import INPUT, Graph, Op
from facelet.export.observe import Seen, best_ranges

_FLOOR = 0.4  # a channel that calibration hardly woke may be louder on other faces
_DENSE_SHARE = 0.4  # a dense reader pays for the scaling with coarser weights, so it gets only this power of it
_DAMPING = 0.01


@dataclass
class Bases:
    """A tensor x is stored as `mix @ (x - shift)`."""

    mixes: list[tuple[list[str], Tensor]]
    """Tensors that share a matrix, or a vector of gains."""
    shifts: dict[str, Tensor]


def _groups(graph: Graph) -> list[list[Op]]:
    """Ops whose outputs must be changed alike, because sums and PReLU pass a change on."""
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


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(1e-30) ** exponent @ vectors.T


def _damped(matrix: Tensor) -> Tensor:
    size = matrix.diagonal().mean().clamp_min(1e-30)
    return matrix / size + _DAMPING * torch.eye(len(matrix))


def _shaping(seen: list[Seen]) -> Tensor:
    """The T that minimises step size squared times sensitivity, summed: tr(T C T') * tr(T^-T G T^-1)."""
    metric = torch.eye(len(seen[0].sensitivity), dtype=torch.float64)
    for _ in range(3):
        inverse = metric.inverse()
        spread = _damped(
            torch.stack([each.products[0] / each.count * (inverse * each.sensitivity).sum() for each in seen]).sum(0)
        )
        weight = _damped(
            torch.stack([each.sensitivity * (metric * each.products[0] / each.count).sum() for each in seen]).sum(0)
        )
        root, inverse_root = _power(spread, 0.5), _power(spread, -0.5)
        metric = inverse_root @ _power(root @ weight @ root, 0.5) @ inverse_root
    noise = torch.randn(metric.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    mix = torch.linalg.qr(noise).Q @ _power(metric, 0.5)
    return mix / (mix @ spread @ mix.T).diagonal().sqrt()[:, None]


def choose_bases(graph: Graph, channels: dict[str, Seen]) -> Bases:
    bases = Bases([], {})
    for group in _groups(graph):
        names, seen = [op.name for op in group], [channels[op.name] for op in group]
        readers = [reader for name in names for reader in graph.readers(name) if reader.kind == "conv"]
        linear = not any(op.activation or op.kind == "prelu" for op in group)
        if linear and all(op.groups == 1 for op in group + readers):
            bases.mixes.append((names, _shaping(seen).float()))
            continue
        peaks = [best_ranges(each.costs, symmetric=not op.activation)[1] for op, each in zip(group, seen, strict=True)]
        share = _DENSE_SHARE if any(reader.groups == 1 for reader in readers) else 1
        if linear and len(group) == 1 and not any(any(reader.pads) for reader in readers):  # padding is not shifted
            low, high = best_ranges(seen[0].costs)
            bases.shifts[names[0]], peaks = ((high - low) / 2).float(), [high + low]
        relative = torch.stack([peak / peak.quantile(0.75) for peak in peaks]).amax(0)
        bases.mixes.append((names, relative.clamp_min(_FLOOR).float() ** -share))
    return bases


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
