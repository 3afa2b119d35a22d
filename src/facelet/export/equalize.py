"""Change the basis of each tensor so that int8 rounding hurts least. The float result does not change.

A tensor after ReLU can only have its channels scaled, so that each fills the range. A residual stream takes any matrix.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from facelet.export.graph import Graph
from facelet.export.observe import ChannelStatistics, best_ranges, observe_channels
from facelet.export.ops import Conv, Op
from facelet.export.shaping import best_mix
from facelet.export.threads import side_by_side
from facelet.runtime.images import Pixels
from facelet.runtime.metadata import INPUT

_FLOOR = 0.4  # a channel that calibration hardly woke may be louder on other faces
_DENSE_SHARE = 0.55  # a dense reader pays for the scaling with coarser weights, so it gets only this power of it


@dataclass
class Bases:
    """A tensor x is stored as `mix @ (x - shift)`."""

    mixes: list[tuple[list[str], Tensor]] = field(default_factory=list)
    """Tensors that share a (C, C) matrix, or (C,) gains."""
    shifts: dict[str, Tensor] = field(default_factory=dict)

    def mix_of(self, name: str) -> Tensor | None:
        return next((mix.double() for names, mix in self.mixes if name in names), None)


@dataclass
class _Group:
    """Ops whose outputs must be changed together, because their ties pass a change on."""

    ops: list[Op]
    readers: list[Conv]
    """These take the change back."""

    @property
    def is_linear(self) -> bool:
        return all(op.is_linear and not op.activation for op in self.ops)

    @property
    def is_stream(self) -> bool:
        return self.is_linear and all(op.takes_any_basis for op in (*self.ops, *self.readers))

    @property
    def can_shift(self) -> bool:
        """A reader's padding would not be shifted."""
        return self.is_linear and not any(any(reader.pads) for reader in self.readers)


def _groups(graph: Graph) -> list[_Group]:
    pinned = {INPUT, graph.ops[-1].name, *(name for op in graph.ops for name in op.pins())}
    return [
        _Group([op for op in graph.ops if op.name in names], [op for op in graph.convs if op.inputs[0] in names])
        for names in graph.groups(lambda op: [tie.input for tie in op.ties()])
        if pinned.isdisjoint(names)
    ]


def choose_bases(graph: Graph, crops: Pixels) -> Bases:
    groups = _groups(graph)
    streams = {op.name for group in groups if group.is_stream for op in group.ops}
    seen = observe_channels(graph, crops, streams, {op.name for group in groups for op in group.ops} - streams)
    sharing = graph.sharing_params()

    def choose(group: _Group) -> Bases:
        if group.is_stream:
            return _mix_stream(group, seen, steps=len(crops) // 2)
        return _scale_channels(group, seen, sharing)

    bases = Bases()
    with side_by_side() as pool:
        for chosen in pool.map(choose, groups):
            bases.mixes += chosen.mixes
            bases.shifts |= chosen.shifts
    return bases


def _mix_stream(group: _Group, seen: dict[str, ChannelStatistics], steps: int) -> Bases:
    shifts: dict[str, Tensor] = {}
    for op in group.ops:
        if isinstance(op, Conv):
            shifts[op.name] = torch.cat(seen[op.name].values).mean(0) * group.can_shift
        else:
            shifts[op.name] = shifts[op.inputs[0]] + shifts[op.inputs[1]]
    mix = best_mix([seen[name] for name in shifts], torch.stack(list(shifts.values())), steps)
    return Bases([(list(shifts), mix)], shifts if group.can_shift else {})


def _scale_channels(group: _Group, seen: dict[str, ChannelStatistics], sharing: list[list[str]]) -> Bases:
    shifts = {}
    peaks = {
        op.name: best_ranges(seen[op.name].costs, symmetric=not op.activation)[1] for op in group.ops if op.steers_gains
    }
    if group.can_shift and len(group.ops) == 1:
        (name,) = peaks
        below, above = best_ranges(seen[name].costs)
        shifts[name] = ((above - below) / 2).float()
        peaks[name] = above + below
    classes = _tied_channels(group)
    loudness = torch.zeros(sum(map(len, classes.values())), dtype=torch.float64)
    for names in sharing:
        if together := [name for name in names if name in peaks]:
            usual = torch.cat([peaks[name] for name in together]).quantile(0.75)
            for name in together:
                loudness.scatter_reduce_(0, classes[name], peaks[name] / usual, "amax")
    power = _DENSE_SHARE if any(not reader.is_depthwise for reader in group.readers) else 1
    gains = loudness.clamp_min(_FLOOR).float() ** -power
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, channels in classes.items():
        alike.setdefault(tuple(channels.tolist()), []).append(name)
    return Bases([(names, gains[list(channels)]) for channels, names in alike.items()], shifts)


def _tied_channels(group: _Group) -> dict[str, Tensor]:
    """For each tensor, (C,) numbers. Channels with one number must get one gain."""
    widths = [op.shape[0] for op in group.ops]
    numbers = torch.arange(sum(widths))
    classes = dict(zip((op.name for op in group.ops), numbers.split(widths), strict=True))  # views of `numbers`
    before = None
    while before is None or not torch.equal(before, numbers):
        before = numbers.clone()
        for op in group.ops:
            for tie in op.ties():
                source = classes[tie.input].narrow(0, tie.input_start, tie.channels)
                target = classes[op.name].narrow(0, tie.output_start, tie.channels)
                target.copy_(source.copy_(torch.minimum(source, target)))
    return classes


def rebased(graph: Graph, bases: Bases) -> Graph:
    return Graph(graph.input, [op.rebased(bases) for op in graph.ops])
