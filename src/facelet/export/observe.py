"""Run calibration crops through a graph, forwards and backwards, and collect what the quantizer needs to know.

The backward pass is of the embedding's direction. The square of its gradient at a value is what an error there costs.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.graph import Graph, Op
from facelet.models.inference import as_tensor
from facelet.runtime.images import Pixels

_BATCH = 16
_PLACES = 32  # of each map that are looked at, for each image
_STEPS, _OCTAVES = 16, 32
_CLIPPING_COST = 2.0  # clipping errs the same way in neighbouring values, so it hurts more than rounding noise

MAGNITUDES = 2 ** ((torch.arange(_STEPS * _OCTAVES, dtype=torch.float64) + 0.5) / _STEPS - _OCTAVES / 2)
"""The middles of the histograms' bins."""


@dataclass
class Seen:
    """Sums over sampled places of one op's output, and over the patches that it reads there."""

    count: int = 0
    costs: Any = 0.0
    """The cost of errors, by channel, sign (negative first) and magnitude of the value. Exact zeros cost nothing."""
    totals: Any = 0.0
    products: Any = 0.0
    """First and second moments of the channels, or of the patches in each group of a convolution."""
    sensitivity: Any = 0.0
    """Second moments of the gradient."""


def best_ranges(costs: Tensor, *, symmetric: bool = False) -> tuple[Tensor, Tensor]:
    """For each row of histograms, how far below and above zero a range costs least in rounding and clipping."""
    clipping = _CLIPPING_COST * costs.double() @ F.relu(MAGNITUDES[:, None] - MAGNITUDES) ** 2
    rounding = costs.sum((1, 2))[:, None] / 12 / 255**2
    if symmetric:
        high = MAGNITUDES[(clipping.sum(1) + rounding * (2 * MAGNITUDES) ** 2).argmin(1)]
        return high, high
    low = torch.zeros(len(costs), dtype=torch.float64)
    for _ in range(3):  # each end in turn
        high = MAGNITUDES[(clipping[:, 1] + rounding * (low[:, None] + MAGNITUDES) ** 2).argmin(1)]
        low = MAGNITUDES[(clipping[:, 0] + rounding * (high[:, None] + MAGNITUDES) ** 2).argmin(1)] * costs[:, 0].any(1)
    return low, high


def _patches(op: Op, x: Tensor, image: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """(groups, patches, values of one kernel)."""
    windows = op.pad(x).unfold(2, op.weight.shape[2], op.stride[0]).unfold(3, op.weight.shape[3], op.stride[1])
    return windows[image, :, down, across].reshape(len(image), op.groups, -1).transpose(0, 1).contiguous()


def observe(graph: Graph, crops: Pixels, *, patches: bool) -> dict[str, Seen]:
    """With `patches`, the moments are of each convolution's input; without, of each op's output."""
    seen, generator = {op.name: Seen() for op in graph.ops}, torch.Generator().manual_seed(0)
    passed: dict[str, tuple[Tensor, Tensor]] = {}

    def step(op: Op, *inputs: Tensor) -> Tensor:
        passed[op.name] = inputs[0].detach(), op(*inputs)
        return passed[op.name][1]

    for start in range(0, len(crops), _BATCH):
        unit = F.normalize(graph.run(as_tensor(crops[start : start + _BATCH], graph.size).requires_grad_(), step))
        gradients = torch.autograd.grad(
            unit, [y for _, y in passed.values()], torch.randn(unit.shape, generator=generator)
        )
        for op, (x, y), gradient in zip(graph.ops, passed.values(), gradients, strict=True):
            channels, height, width = op.shape
            place = torch.rand(len(y), height * width, generator=generator).argsort(1)[:, :_PLACES]
            image, place = torch.arange(len(y)).repeat_interleave(place.shape[1]), place.flatten()
            down, across = place // width, place % width
            values, slopes = y.detach()[image, :, down, across], gradient[image, :, down, across]
            slopes *= (height * width * len(y) / len(place)) ** 0.5  # each stands for the places that were not sampled
            bins = ((values.abs().log2() + _OCTAVES / 2) * _STEPS).clamp_(0, len(MAGNITUDES) - 1).long()
            bins += (values > 0) * len(MAGNITUDES) + (0 if patches else torch.arange(channels) * 2 * len(MAGNITUDES))
            size = (1 if patches else channels) * 2 * len(MAGNITUDES)
            sums = seen[op.name]
            sums.count += len(values)
            sums.costs += torch.bincount(bins.flatten(), (slopes**2 * (values != 0)).flatten(), size).view(
                -1, 2, len(MAGNITUDES)
            )
            if not patches:
                sums.sensitivity += (slopes.T @ slopes).double()
            if not patches or op.kind == "conv":
                rows = _patches(op, x, image, down, across) if patches else values[None]
                sums.totals += rows.sum(1).double()
                sums.products += (rows.mT @ rows).double()
    return seen
