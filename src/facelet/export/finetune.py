"""Quantization-aware fine-tuning: the integer model learns to give the float model's embeddings. It needs no labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.data.faces import Faces
from facelet.data.parallel import tracked
from facelet.export.graph import Graph, Op
from facelet.export.integers import IntegerConv, Integers, Limits
from facelet.export.quantize import dequantized
from facelet.models.inference import as_tensor

_BATCH = 16
_RATE = 0.02  # in steps of the weights' and the outputs' own grids


def _rounded(x: Tensor) -> Tensor:
    """Rounding that lets the gradient straight through."""
    return x + (x.round() - x).detach()


def _within(weight: Tensor, op: Op, limits: Limits) -> Tensor:
    limit, partners = limits.of(op)
    rows = weight.flatten(1).clamp(-limit, limit)
    if partners is not None:
        sums, most = rows + rows[:, partners], limits.pair - 0.01  # short of the limit, as both may round up
        rows = rows - (sums - sums.clamp(-most, most)) / 2
    return rows.reshape(weight.shape)


def finetune(graph: Graph, integers: Integers, limits: Limits, faces: Faces, steps: int) -> Integers:
    """The tuned weights, or `integers` itself if they do no better on a sample of `faces`."""
    grids = integers.grids
    weights = {name: conv.weight.float().requires_grad_() for name, conv in integers.convs.items()}
    shifts = {name: torch.zeros(len(conv.scale), requires_grad=True) for name, conv in integers.convs.items()}

    def current(op: Op) -> IntegerConv:
        conv = integers.convs[op.name]
        shift = shifts[op.name] * grids[op.name].scale / (conv.scale * grids[op.inputs[0]].scale)
        return IntegerConv(_rounded(_within(weights[op.name], op, limits)), conv.scale, conv.bias + _rounded(shift))

    def loss(indices: np.ndarray) -> Tensor:
        pixels = as_tensor(faces.take(indices), graph.size)
        now = Integers(grids, {op.name: current(op) for op in graph.convs})

        def step(op: Op, *inputs: Tensor) -> Tensor:
            grid, y = grids[op.name], replace(dequantized(op, now), activation=None)(*inputs)  # the grid clips
            return torch.fake_quantize_per_tensor_affine(y, grid.scale, grid.zero, -128, 127)

        return 1 - F.cosine_similarity(graph.run(pixels, step), graph.run(pixels)).mean()

    check = faces.sample(16 * _BATCH)
    with torch.no_grad():
        before = loss(check)
    optimizer = torch.optim.Adam([*weights.values(), *shifts.values()], _RATE, eps=1e-12)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    random = np.random.default_rng(0)
    for _ in tracked(range(steps), steps, "Fine-tuning"):
        loss(random.integers(len(faces), size=_BATCH)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    with torch.no_grad():
        if loss(check) >= before:
            return integers
        tuned = {op.name: current(op) for op in graph.convs}
        return Integers(
            grids,
            {name: IntegerConv(c.weight.round().char(), c.scale, c.bias.round().int()) for name, c in tuned.items()},
        )
