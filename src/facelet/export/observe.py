"""Run calibration crops through a graph, forwards and backwards, and collect what the quantizer needs to know.

The backward pass is of the embedding's direction. The square of its gradient at a value is what an error there costs.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.graph import Graph
from facelet.export.ops import Conv, Op
from facelet.export.threads import side_by_side
from facelet.models.inference import as_tensor
from facelet.runtime.engines import Floats
from facelet.runtime.images import Pixels

_CACHED_VALUES = 1_000_000  # in a batch's largest map, which then stays in the cache
_BATCHES = 4, 32  # the least and most. Under 16, PyTorch on one thread gives 1x1 convolutions a slower kernel
_PLACES = 32  # of each map that are looked at, for each image
_GATHERED = 64  # images whose samples are counted in one go
_MANTISSA_BITS = 4
_BINS_PER_OCTAVE = 2**_MANTISSA_BITS
_OCTAVES = 32
_MOST_INPUTS = 1152  # of a kernel that are rounded together. Their covariance grows with the square
CLIPPING_COST = 2.0  # clipping errs the same way in neighbouring values, so it hurts more than rounding noise

# A value's bin is the exponent and first mantissa bits of its float32, which is far faster than a logarithm.
_BIN_SHIFT = 23 - _MANTISSA_BITS
_FIRST_BIN = (127 - _OCTAVES // 2) * _BINS_PER_OCTAVE
_BINS = _FIRST_BIN + torch.arange(_BINS_PER_OCTAVE * _OCTAVES, dtype=torch.int32)
MAGNITUDES = ((2 * _BINS + 1) << (_BIN_SHIFT - 1)).view(torch.float32).double()
"""The middles of the histograms' bins."""
_OVERSHOOT = F.relu(MAGNITUDES[:, None] - MAGNITUDES) ** 2


@dataclass
class ChannelStatistics:
    """What was seen of one op's output. A residual stream has the last three, and any other tensor the first."""

    costs: Any = 0.0
    """(C, 2, bins): the cost of errors, by sign (negative first) and magnitude of the value. Zeros cost nothing."""
    values: list[Tensor] = field(default_factory=list)
    """(P, C) each, at sampled places."""
    sensitivity: list[Tensor] = field(default_factory=list)
    """(P,) each: the squared length of the gradient there."""
    gradient_moments: Any = 0.0
    """(C, C)."""

    def add(self, other: Self) -> None:
        self.costs += other.costs
        self.values += other.values
        self.sensitivity += other.sensitivity
        self.gradient_moments += other.gradient_moments


@dataclass
class PatchMoments:
    """Of the patches that a convolution reads, summed over `count` places. A block is a group, or a part of one."""

    count: int = 0
    totals: Any = 0.0
    """(blocks, K)."""
    products: Any = 0.0
    """(blocks, K, K)."""

    def add(self, other: Self) -> None:
        self.count += other.count
        self.totals += other.totals.double()
        self.products += other.products.double()


class _Places(NamedTuple):
    """P places in a batch of maps."""

    images: Tensor
    rows: Tensor
    columns: Tensor
    flat: Tensor
    stand_for: float
    """How many places each one stands for."""

    def of(self, maps: Tensor) -> Tensor:
        """maps: (N, C, H, W). Gives (P, C)."""
        return maps.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, self.flat)


class _Sample(NamedTuple):
    values: Tensor
    """(P, C): an op's output at some places."""
    gradients: Tensor
    """(P, C)."""
    patches: Tensor
    """(P, inputs * kernel places): what a convolution read there, if that was asked for."""


def best_ranges(costs: Tensor, *, symmetric: bool = False) -> tuple[Tensor, Tensor]:
    """costs: (R, 2, bins). For each row, how far below and above zero a range costs least in rounding and clipping."""
    clipping = CLIPPING_COST * costs.double() @ _OVERSHOOT
    rounding = costs.sum((1, 2))[:, None] / 12 / 255**2
    if symmetric:
        above = MAGNITUDES[(clipping.sum(1) + rounding * (2 * MAGNITUDES) ** 2).argmin(1)]
        return above, above
    has_negatives = costs[:, 0].any(1)
    below = torch.zeros(len(costs), dtype=torch.float64)
    for _ in range(3):  # each end in turn
        above = MAGNITUDES[(clipping[:, 1] + rounding * (below[:, None] + MAGNITUDES) ** 2).argmin(1)]
        below = MAGNITUDES[(clipping[:, 0] + rounding * (above[:, None] + MAGNITUDES) ** 2).argmin(1)] * has_negatives
    return below, above


def _patches(op: Conv, x: Tensor, places: _Places) -> Tensor:
    if op.weight.shape[2:] == op.stride == (1, 1) and not any(op.pads):
        return places.of(x)
    windows = op.pad(x).unfold(2, op.reach[0], op.stride[0]).unfold(3, op.reach[1], op.stride[1])
    return windows[..., :: op.dilation[0], :: op.dilation[1]][places.images, :, places.rows, places.columns].flatten(1)


def _sample_batch(
    graph: Graph, crops: Pixels, wanted: Collection[str], generator: torch.Generator, *, patches: bool
) -> dict[str, _Sample]:
    found: dict[str, _Sample] = {}

    @functools.cache
    def places_in(height: int, width: int) -> _Places:
        count = min(_PLACES, height * width)
        drawn = torch.rand(len(crops), height * width, generator=generator).topk(count, sorted=False).indices.flatten()
        images = torch.arange(len(crops)).repeat_interleave(count)
        return _Places(images, drawn // width, drawn % width, images * height * width + drawn, height * width / count)

    def step(op: Op, *inputs: Tensor) -> Tensor:
        y = op(*inputs)
        y.requires_grad_()  # the backward pass ends at the first op: nothing needs the pixels' gradient
        if op.name not in wanted:
            return y
        places = places_in(*op.shape[1:])
        values = places.of(y.detach())
        read = _patches(op, inputs[0].detach(), places) if patches and isinstance(op, Conv) else torch.empty(0)

        def keep(gradient: Tensor) -> None:
            found[op.name] = _Sample(values, places.of(gradient).mul_(places.stand_for**0.5), read)

        y.register_hook(keep)
        return y

    with torch.enable_grad():
        unit = F.normalize(graph.run(as_tensor(crops, graph.input), step))
        unit.backward(torch.randn(unit.shape, generator=generator))
    return found


def _channels_last(op: Op) -> Op:
    """PyTorch would otherwise copy a kernel into the maps' layout in every call."""
    return replace(op, weight=op.weight.contiguous(memory_format=torch.channels_last)) if isinstance(op, Conv) else op


def _summaries[Summary](
    graph: Graph, crops: Pixels, wanted: Collection[str], summarise: Callable[[Op, _Sample], Summary], *, patches: bool
) -> Iterator[tuple[str, Summary]]:
    """For each group of crops in turn, each wanted op's name and the summary of its samples."""
    graph = Graph(graph.input, list(map(_channels_last, graph.ops)))
    largest = max(math.prod(op.shape) for op in graph.ops)
    step = 2 ** int(np.log2(np.clip(_CACHED_VALUES / largest, *_BATCHES)))

    def of_group(start: int) -> dict[str, Summary]:
        generator = torch.Generator().manual_seed(start)
        batches = [
            _sample_batch(graph, crops[first : first + step], wanted, generator, patches=patches)
            for first in range(start, min(start + _GATHERED, len(crops)), step)
        ]
        return {
            op.name: summarise(op, _Sample(*map(torch.cat, zip(*(each.pop(op.name) for each in batches), strict=True))))
            for op in graph.ops
            if op.name in wanted
        }

    with side_by_side() as pool:
        for summaries in pool.map(of_group, range(0, len(crops), _GATHERED)):
            yield from summaries.items()


def _histograms(values: Tensor, gradients: Tensor) -> Tensor:
    """values, gradients: (P, C). Gives `ChannelStatistics.costs`."""
    channels = values.shape[1]
    bins = len(MAGNITUDES)
    cells = (values.abs().view(torch.int32) >> _BIN_SHIFT).sub_(_FIRST_BIN).clamp_(0, bins - 1)
    signs = values.sign()
    cells.add_(signs.clamp_min(0).int(), alpha=bins)
    cells.add_(torch.arange(channels, dtype=torch.int32), alpha=2 * bins)
    weights = signs.mul_(gradients).square_()
    return torch.bincount(cells.flatten(), weights.flatten(), 2 * channels * bins).view(-1, 2, bins)


def _products(values: Floats) -> Tensor:
    """values: (blocks, P, K). Gives (blocks, K, K), summed over the places.

    NumPy sees that the result is symmetric, and computes half of it.
    """
    return torch.from_numpy(values.swapaxes(1, 2) @ values)


def observe_channels(graph: Graph, crops: Pixels, streams: set[str], others: set[str]) -> dict[str, ChannelStatistics]:
    def summarise(op: Op, sample: _Sample) -> ChannelStatistics:
        values, gradients, _ = sample
        if op.name not in streams:
            return ChannelStatistics(costs=_histograms(values, gradients))
        moments = _products(gradients.numpy()[None])[0].double()
        return ChannelStatistics(values=[values], sensitivity=[gradients.square().sum(1)], gradient_moments=moments)

    seen = {name: ChannelStatistics() for name in streams | others}
    if seen:
        for name, found in _summaries(graph, crops, seen, summarise, patches=False):
            seen[name].add(found)
    return seen


def parts_of(op: Conv) -> int:
    """Into how many runs of input channels each group is cut. Channels 2i and 2i + 1 stay together."""
    inputs = op.weight.shape[1]
    units = inputs if inputs % 2 else inputs // 2
    fitting = (n for n in range(1, units) if units % n == 0 and op.weight[0].numel() <= n * _MOST_INPUTS)
    return next(fitting, units)


def _patch_moments(op: Conv, patches: Tensor) -> PatchMoments:
    """patches: (P, inputs * kernel places)."""
    blocks = patches.reshape(len(patches), op.groups * parts_of(op), -1).transpose(0, 1)
    return PatchMoments(len(patches), patches.sum(0).view(len(blocks), -1), _products(blocks.numpy()))


def observe_tensors(graph: Graph, crops: Pixels) -> tuple[dict[str, Tensor], dict[str, PatchMoments]]:
    """The (1, 2, bins) costs of each op's output as a whole, and each convolution's patches."""

    def summarise(op: Op, sample: _Sample) -> tuple[Tensor, PatchMoments | None]:
        values, gradients, patches = sample
        histogram = _histograms(values.reshape(-1, 1), gradients.reshape(-1, 1))
        return histogram, _patch_moments(op, patches) if isinstance(op, Conv) else None

    costs = {op.name: torch.zeros(1, 2, len(MAGNITUDES)) for op in graph.ops}
    moments = {op.name: PatchMoments() for op in graph.convs}
    for name, (histogram, found) in _summaries(graph, crops, costs, summarise, patches=True):
        costs[name] += histogram
        if found:
            moments[name].add(found)
    return costs, moments
