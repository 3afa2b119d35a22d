"""Integer weights for one convolution."""

from typing import NamedTuple

import torch
from torch import Tensor

from facelet.export.observe import PatchMoments
from facelet.export.ops import Conv
from facelet.export.quantized import QuantizedConv, QuantParams, WeightLimits

_DAMPING = 0.01
_PANEL = 32  # weights whose errors are passed on to the later ones in one product


class InputStatistics(NamedTuple):
    """Of a convolution's patches, in blocks of K values. They serve every format."""

    mean: Tensor
    """(blocks, K)."""
    order: Tensor
    """(K,): the inputs that matter most come first."""
    spread: Tensor
    """(blocks, K, K), in that order: the upper Cholesky factor of the inverse covariance."""

    @classmethod
    def of(cls, patches: PatchMoments, source: QuantParams) -> "InputStatistics":
        mean = patches.totals / patches.count
        covariance = patches.products / patches.count - mean[:, :, None] * mean[:, None, :]
        variances = covariance.diagonal(dim1=1, dim2=2)
        order = variances.mean(0).argsort(descending=True, stable=True)
        damping = _DAMPING * variances.mean(1, keepdim=True).clamp_min(0) + source.scale**2
        damped = (covariance + torch.diag_embed(damping.expand_as(variances)))[:, order][:, :, order]
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(damped))
        return cls(mean, order, torch.linalg.cholesky(inverse, upper=True))


def weight_scales(op: Conv, source: QuantParams, output: QuantParams, limits: WeightLimits) -> Tensor:
    """(O,): one step for each output channel. The floors are for channels that training left nearly dead."""
    weight = op.weight.flatten(1)
    limit, partners = limits.of(op.weight.shape, depthwise=op.is_depthwise)
    scale = weight.abs().amax(1) / limit
    if partners is not None:
        scale = scale.maximum((weight + weight[:, partners]).abs().amax(1) / limits.pair)
    scale = scale.maximum(op.bias.abs() / source.scale / 2**29)  # the bias must fit in int32, with room for the sum
    return scale.clamp_min(output.scale / source.scale / 2**24)  # and the rescaling factor in the kernels' range


def nearest(op: Conv, scale: Tensor) -> Tensor:
    return (op.weight / scale.reshape(-1, 1, 1, 1)).round()


def _compensated(weights: Tensor, spread: Tensor, partners: list[int], limit: int, pair_limit: int) -> Tensor:
    """weights: (blocks, K, outputs), in steps and in the order of `spread`. They are rounded in place."""
    for start in range(0, len(partners), _PANEL):
        stop = min(start + _PANEL, len(partners))
        errors = torch.empty_like(weights[:, start:stop])
        for i in range(start, stop):
            rounded = weights[:, i].round().clamp(-limit, limit)
            if partners[i] < i:
                partner = weights[:, partners[i]]
                rounded = rounded.clamp(-pair_limit - partner, pair_limit - partner)
            errors[:, i - start] = error = (weights[:, i] - rounded) / spread[:, i, i, None]
            weights[:, i + 1 : stop].addcmul_(spread[:, i, i + 1 : stop, None], error[:, None], value=-1)
            weights[:, i] = rounded
        weights[:, stop:] -= spread[:, start:stop, stop:].mT @ errors
    return weights


def round_conv(
    op: Conv, source: QuantParams, output: QuantParams, inputs: InputStatistics, limits: WeightLimits
) -> QuantizedConv:
    """Round one weight at a time, and let the weights that follow make up for its error (GPTQ, Frantar et al. 2022).

    What remains of the error has a mean, which goes into the bias.
    """
    scale = weight_scales(op, source, output, limits)
    blocks, size = inputs.mean.shape
    by_block = (op.groups, len(scale) // op.groups, blocks // op.groups, size)
    exact = (op.weight.double() / scale.reshape(-1, 1, 1, 1)).reshape(by_block)

    limit, partners = limits.of(op.weight.shape, depthwise=op.is_depthwise)
    turns = inputs.order.argsort()
    partner_turns = (turns if partners is None else turns[partners[:size]])[inputs.order]
    in_order = exact.permute(0, 2, 3, 1).flatten(0, 1)[:, inputs.order].contiguous()
    rounded = _compensated(in_order, inputs.spread, partner_turns.tolist(), limit, limits.pair)
    steps = rounded[:, turns].unflatten(0, (op.groups, -1)).permute(0, 3, 1, 2)

    shift = ((exact - steps) * inputs.mean.reshape(op.groups, 1, -1, size)).sum((2, 3)).flatten()
    bias = ((op.bias / scale + shift) / source.scale).round()
    return QuantizedConv(steps.reshape(op.weight.shape).to(torch.int8), scale, bias.to(torch.int32))
