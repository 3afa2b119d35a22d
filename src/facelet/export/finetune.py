"""Quantization-aware fine-tuning: the integer model learns to give the float model's embeddings. It needs no labels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.data.faces import Faces
from facelet.data.parallel import tracked
from facelet.export.graph import Graph
from facelet.export.ops import Conv, Op
from facelet.export.ops.base import CEILINGS
from facelet.export.quantized import QuantizedConv, QuantizedModel, WeightLimits
from facelet.models.inference import as_tensor

_BATCH = 16
_LEARNING_RATE = 0.02  # in int8 steps of the weights and of the outputs


def _rounded(x: Tensor) -> Tensor:
    """Rounding that lets the gradient straight through."""
    return x + (x.round() - x).detach()


def _within(weight: Tensor, op: Conv, limits: WeightLimits) -> Tensor:
    limit, partners = limits.of(weight.shape, depthwise=op.is_depthwise)
    rows = weight.flatten(1).clamp(-limit, limit)
    if partners is not None:
        sums = rows + rows[:, partners]
        most = limits.pair - 0.01  # short of the limit, as both may round up
        rows = rows - (sums - sums.clamp(-most, most)) / 2
    return rows.reshape(weight.shape)


def finetune(graph: Graph, model: QuantizedModel, limits: WeightLimits, faces: Faces, steps: int) -> QuantizedModel:
    """The tuned weights, or `model` itself if they do no better on a sample of `faces`."""
    activations = model.activations
    weights = {name: conv.weight.float().requires_grad_() for name, conv in model.convs.items()}
    shifts = {name: torch.zeros(len(conv.scale), requires_grad=True) for name, conv in model.convs.items()}

    def current(op: Conv) -> QuantizedConv:
        conv = model.convs[op.name]
        shift = shifts[op.name] * activations[op.name].scale / (conv.scale * activations[op.inputs[0]].scale)
        return QuantizedConv(_rounded(_within(weights[op.name], op, limits)), conv.scale, conv.bias + _rounded(shift))

    def loss(indices: np.ndarray) -> Tensor:
        pixels = as_tensor(faces.take(indices), graph.input)
        now = QuantizedModel(activations, {op.name: current(op) for op in graph.convs})

        def step(op: Op, *inputs: Tensor) -> Tensor:
            params = activations[op.name]
            op = op.dequantized(now)
            clipped_anyway = op.activation and params.clips_to(CEILINGS[op.activation])
            y = op.compute(*inputs) if clipped_anyway else op(*inputs)
            return torch.fake_quantize_per_tensor_affine(y, params.scale, params.zero_point, -128, 127)

        return 1 - F.cosine_similarity(graph.run(pixels, step), graph.run(pixels)).mean()

    check = faces.sample(16 * _BATCH)
    with torch.no_grad():
        before = loss(check)
    optimizer = torch.optim.Adam([*weights.values(), *shifts.values()], _LEARNING_RATE, eps=1e-12)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    random = np.random.default_rng(0)
    for _ in tracked(range(steps), steps, "Fine-tuning"):
        loss(random.integers(len(faces), size=_BATCH)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    with torch.no_grad():
        if loss(check) >= before:
            return model
        convs = {}
        for op in graph.convs:
            tuned = current(op)
            convs[op.name] = QuantizedConv(tuned.weight.round().char(), tuned.scale, tuned.bias.round().int())
        return QuantizedModel(activations, convs)
