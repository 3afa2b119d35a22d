"""Run calibration crops through a graph, and collect what the quantizer needs to know."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.graph import CEILINGS, Graph, Op
from facelet.export.integers import Grid
from facelet.models.inference import as_tensor
from facelet.runtime.images import Pixels

_BATCH = 32
_BINS = 1024
_PATCHES = 16  # for each image and layer
_CLIPPING_COST = 4.0  # clipping errs in one direction and on the strongest features, so it hurts more than noise


def _batches(graph: Graph, crops: Pixels) -> list[Tensor]:
    return [as_tensor(crops[i : i + _BATCH], graph.size) for i in range(0, len(crops), _BATCH)]


def channel_extremes(graph: Graph, crops: Pixels) -> dict[str, Tensor]:
    """For each tensor, the lowest and highest value of each channel in each batch: (batches, 2, channels)."""
    seen: dict[str, list[Tensor]] = {op.name: [] for op in graph.ops}

    def step(op: Op, *inputs: Tensor) -> Tensor:
        y = op(*inputs)
        rows = y.permute(0, 2, 3, 1).flatten(0, 2)
        seen[op.name].append(torch.stack([rows.amin(0), rows.amax(0)]))
        return y

    for batch in _batches(graph, crops):
        graph.run(batch, step)
    return {name: torch.stack(rows) for name, rows in seen.items()}


@dataclass
class Moments:
    """Sums over the patches that a convolution reads, for each of its groups."""

    count: int
    total: Tensor
    products: Tensor

    @property
    def mean(self) -> Tensor:
        return self.total / self.count

    @property
    def covariance(self) -> Tensor:
        return self.products / self.count - self.mean[:, :, None] * self.mean[:, None, :]


def _patches(op: Op, x: Tensor, generator: torch.Generator) -> Tensor:
    """Some of the op's input patches: (groups, patches, values of one kernel)."""
    (height, width), (down, across) = op.weight.shape[2:], op.stride
    windows = op.pad(x).unfold(2, height, down).unfold(3, width, across)
    places = op.shape[1] * op.shape[2]
    image = torch.arange(len(x)).repeat_interleave(min(_PATCHES, places))
    place = torch.randint(places, image.shape, generator=generator)
    chosen = windows[image, :, place // op.shape[2], place % op.shape[2]]
    return chosen.reshape(len(image), op.groups, -1).transpose(0, 1).contiguous()


def observe(
    graph: Graph, crops: Pixels, spans: dict[str, tuple[float, float]]
) -> tuple[dict[str, Grid], dict[str, Moments]]:
    """The grid of least error for each tensor, within its span, and the input moments of each convolution."""
    counts = {op.name: torch.zeros(_BINS, dtype=torch.float64) for op in graph.ops}
    moments = {op.name: Moments(0, torch.zeros(()).double(), torch.zeros(()).double()) for op in graph.convs}
    generator = torch.Generator().manual_seed(0)

    def step(op: Op, *inputs: Tensor) -> Tensor:
        if op.kind == "conv":
            patches, sums = _patches(op, inputs[0], generator), moments[op.name]
            moments[op.name] = Moments(
                sums.count + patches.shape[1],
                sums.total + patches.sum(1).double(),
                sums.products + (patches.mT @ patches).double(),
            )
        y = op(*inputs)
        values = y.permute(0, 2, 3, 1).flatten()
        values = values[:: 1 if len(values) < 2**17 else 11]  # a prime, so that every channel is met
        counts[op.name] += torch.histc(values, _BINS, *spans[op.name])
        counts[op.name][int(-spans[op.name][0] / (spans[op.name][1] - spans[op.name][0]) * (_BINS - 1))] -= (
            values == 0
        ).sum()
        return y

    for batch in _batches(graph, crops):
        graph.run(batch, step)
    return {op.name: _best_grid(op, counts[op.name].clamp_min(0), *spans[op.name]) for op in graph.ops}, moments


def _best_grid(op: Op, counts: Tensor, low: float, high: float) -> Grid:
    """Least squared error: rounding within the range, plus clipping outside it. Zeros are exact, and not counted."""
    centres = torch.linspace(low, high, 2 * _BINS + 1, dtype=torch.float64)[1::2]
    shares = torch.linspace(0.2, 1, 41, dtype=torch.float64)
    lows, highs = shares * low, shares * high
    below = F.relu(lows[:, None] - centres) ** 2 @ counts
    above = F.relu(centres - highs[:, None]) ** 2 @ counts
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * counts.sum()
    i, j = divmod(int((rounding + _CLIPPING_COST * (below[:, None] + above)).argmin()), len(shares))
    return Grid.spanning(float(lows[i]), min(float(highs[j]), CEILINGS[op.activation or "relu"]))
