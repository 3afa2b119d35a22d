"""Run calibration crops through a graph, forwards and backwards, and collect what the quantizer needs to know.

The backward pass is of the embedding's direction. The square of its gradient at a value is what an error there costs.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.graph import Graph, Op
from facelet.models.inference import as_tensor
from facelet.runtime.images import Pixels

Places = tuple[Tensor, slice, Tensor, Tensor]

_BATCH = 16
_PLACES = 32  # of each map that are looked at, for each image
_STEPS, _OCTAVES = 16, 32
CLIPPING_COST = 2.0  # clipping errs the same way in neighbouring values, so it hurts more than rounding noise

MAGNITUDES = 2 ** ((torch.arange(_STEPS * _OCTAVES, dtype=torch.float64) + 0.5) / _STEPS - _OCTAVES / 2)
"""The middles of the histograms' bins."""


@dataclass
class Channels:
    """What was seen of one op's output."""

    costs: Any = 0.0
    """The cost of errors, by channel, sign (negative first) and magnitude of the value. Exact zeros cost nothing."""
    values: list[Tensor] = field(default_factory=list)
    stakes: list[Tensor] = field(default_factory=list)
    sensitivity: Any = 0.0
    """For a residual stream: the values at each sampled place, its squared gradient, and the gradient's moments."""


@dataclass
class Patches:
    """First and second moments of what each group of a convolution reads, summed over `count` places."""

    count: int = 0
    totals: Any = 0.0
    products: Any = 0.0


def best_ranges(costs: Tensor, *, symmetric: bool = False) -> tuple[Tensor, Tensor]:
    """For each row of histograms, how far below and above zero a range costs least in rounding and clipping."""
    clipping = CLIPPING_COST * costs.double() @ F.relu(MAGNITUDES[:, None] - MAGNITUDES) ** 2
    rounding = costs.sum((1, 2))[:, None] / 12 / 255**2
    if symmetric:
        high = MAGNITUDES[(clipping.sum(1) + rounding * (2 * MAGNITUDES) ** 2).argmin(1)]
        return high, high
    low = torch.zeros(len(costs), dtype=torch.float64)
    for _ in range(3):  # each end in turn
        high = MAGNITUDES[(clipping[:, 1] + rounding * (low[:, None] + MAGNITUDES) ** 2).argmin(1)]
        low = MAGNITUDES[(clipping[:, 0] + rounding * (high[:, None] + MAGNITUDES) ** 2).argmin(1)] * costs[:, 0].any(1)
    return low, high


def _samples(graph: Graph, crops: Pixels) -> Iterator[tuple[Op, Tensor, Tensor, Tensor, Places]]:
    """For each batch and op: its output and the gradient there at some places, its first input, and the places."""
    generator = torch.Generator().manual_seed(0)
    passed: dict[str, tuple[Tensor, Tensor]] = {}

    def step(op: Op, *inputs: Tensor) -> Tensor:
        passed[op.name] = inputs[0].detach(), op(*inputs)
        return passed[op.name][1]

    for start in range(0, len(crops), _BATCH):
        unit = F.normalize(graph.run(as_tensor(crops[start : start + _BATCH], graph.size).requires_grad_(), step))
        direction = torch.randn(unit.shape, generator=generator)
        gradients = torch.autograd.grad(unit, [y for _, y in passed.values()], direction)
        for op, (x, y), gradient in zip(graph.ops, passed.values(), gradients, strict=True):
            _, height, width = op.shape
            place = torch.rand(len(y), height * width, generator=generator).argsort(1)[:, :_PLACES]
            image, place = torch.arange(len(y)).repeat_interleave(place.shape[1]), place.flatten()
            places = image, slice(None), place // width, place % width
            share = len(place) / (height * width * len(y))  # each stands for places that were not sampled
            yield op, y.detach()[places], gradient[places] / share**0.5, x, places


def _histograms(values: Tensor, slopes: Tensor) -> Tensor:
    """`Channels.costs` of these columns."""
    rows = 2 * torch.arange(values.shape[1]) + (values > 0)
    bins = ((values.abs().log2() + _OCTAVES / 2) * _STEPS).clamp_(0, len(MAGNITUDES) - 1).long()
    weights, size = slopes**2 * (values != 0), 2 * values.shape[1] * len(MAGNITUDES)
    return torch.bincount((rows * len(MAGNITUDES) + bins).flatten(), weights.flatten(), size).view(
        -1, 2, len(MAGNITUDES)
    )


def observe_channels(graph: Graph, crops: Pixels, streams: Collection[str]) -> dict[str, Channels]:
    seen = {op.name: Channels() for op in graph.ops}
    for op, values, slopes, *_ in _samples(graph, crops):
        if op.name in streams:
            seen[op.name].values.append(values)
            seen[op.name].stakes.append(slopes.square().sum(1))
            seen[op.name].sensitivity += (slopes.T @ slopes).double()
        else:
            seen[op.name].costs += _histograms(values, slopes)
    return seen


def observe_tensors(graph: Graph, crops: Pixels) -> tuple[dict[str, Tensor], dict[str, Patches]]:
    """The costs of each op's output as a whole, and each convolution's patches."""
    costs = {op.name: torch.zeros(1, 2, len(MAGNITUDES)) for op in graph.ops}
    patches = {op.name: Patches() for op in graph.convs}
    for op, values, slopes, x, places in _samples(graph, crops):
        costs[op.name] += _histograms(values.reshape(-1, 1), slopes.reshape(-1, 1))
        if sums := patches.get(op.name):
            windows = op.pad(x).unfold(2, op.weight.shape[2], op.stride[0]).unfold(3, op.weight.shape[3], op.stride[1])
            rows = windows[places].reshape(len(values), op.groups, -1).transpose(0, 1).contiguous()
            sums.count += len(values)
            sums.totals += rows.sum(1).double()
            sums.products += (rows.mT @ rows).double()
    return costs, patches
