"""Quantization-aware fine-tuning: the integer model learns to give the float model's embeddings. It needs no labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.data.faces import Faces
from facelet.data.pack import Indices
from facelet.data.parallel import tracked
from facelet.export.graph import Graph
from facelet.export.ops import Conv, Op
from facelet.export.ops.base import CEILINGS
from facelet.export.quantize import Quantized
from facelet.export.quantized import QuantizedConv, QuantizedModel, WeightLimits
from facelet.export.threads import side_by_side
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


class _Tuning:
    """One format's integer weights and biases, in training."""

    def __init__(self, graph: Graph, start: QuantizedModel, limits: WeightLimits, steps: int) -> None:
        self.graph = graph
        self.start = start
        self.limits = limits
        self.weights = {name: conv.weight.float().requires_grad_() for name, conv in start.convs.items()}
        self.shifts = {name: torch.zeros(len(conv.scale), requires_grad=True) for name, conv in start.convs.items()}
        self.optimizer = torch.optim.Adam([*self.weights.values(), *self.shifts.values()], _LEARNING_RATE, eps=1e-12)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, steps)

    def _current(self, op: Conv) -> QuantizedConv:
        activations = self.start.activations
        conv = self.start.convs[op.name]
        shift = self.shifts[op.name] * activations[op.name].scale / (conv.scale * activations[op.inputs[0]].scale)
        weight = _rounded(_within(self.weights[op.name], op, self.limits))
        return QuantizedConv(weight, conv.scale, conv.bias + _rounded(shift))

    def loss(self, pixels: Tensor, exact: Tensor) -> Tensor:
        """pixels: (N, C, H, W). exact: (N, D), the float model's embeddings of them."""
        now = QuantizedModel(self.start.activations, {op.name: self._current(op) for op in self.graph.convs})

        def in_int8(op: Op, *inputs: Tensor) -> Tensor:
            params = now.activations[op.name]
            op = op.dequantized(now)
            clipped_anyway = op.activation and params.clips_to(CEILINGS[op.activation])
            y = op.compute(*inputs) if clipped_anyway else op(*inputs)
            return torch.fake_quantize_per_tensor_affine(y, params.scale, params.zero_point, -128, 127)

        return 1 - F.cosine_similarity(self.graph.run(pixels, in_int8), exact).mean()

    def step(self, pixels: Tensor, exact: Tensor) -> None:
        self.loss(pixels, exact).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()

    @torch.no_grad()
    def tuned(self) -> QuantizedModel:
        convs = {}
        for op in self.graph.convs:
            conv = self._current(op)
            convs[op.name] = QuantizedConv(conv.weight.round().char(), conv.scale, conv.bias.round().int())
        return QuantizedModel(self.start.activations, convs)


def finetune(quantized: Quantized, limits: dict[str, WeightLimits], faces: Faces, steps: int) -> Quantized:
    """Each format gets its tuned weights, unless they do no better on a sample of `faces`."""
    graph = quantized.graph
    tunings = {kind: _Tuning(graph, model, limits[kind], steps) for kind, model in quantized.formats.items()}

    def batch(indices: Indices) -> tuple[Tensor, Tensor]:
        pixels = as_tensor(faces.take(indices), graph.input)
        return pixels, graph.run(pixels)

    check = batch(faces.sample(16 * _BATCH))
    with torch.no_grad():
        before = {kind: tuning.loss(*check) for kind, tuning in tunings.items()}
    random = np.random.default_rng(0)
    with side_by_side(len(tunings)) as pool:
        for _ in tracked(range(steps), steps, "Fine-tuning"):
            pixels, exact = batch(random.integers(len(faces), size=_BATCH))
            for running in [pool.submit(tuning.step, pixels, exact) for tuning in tunings.values()]:
                running.result()
    with torch.no_grad():
        better = {kind: tuning.tuned() for kind, tuning in tunings.items() if tuning.loss(*check) < before[kind]}
    return replace(quantized, formats=quantized.formats | better)
