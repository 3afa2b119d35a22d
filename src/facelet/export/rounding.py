"""Integer weights for one convolution."""

import torch
from torch import Tensor

from facelet.export.graph import Op
from facelet.export.integers import Grid, IntegerConv, Limits
from facelet.export.observe import Patches

_DAMPING = 0.01


def weight_scales(op: Op, source: Grid, output: Grid, limits: Limits) -> Tensor:
    """One step for each output channel. The floors are for channels that training left nearly dead."""
    weight, (limit, partners) = op.weight.flatten(1), limits.of(op)
    scale = weight.abs().amax(1) / limit
    if partners is not None:
        scale = scale.maximum((weight + weight[:, partners]).abs().amax(1) / limits.pair)
    scale = scale.maximum(op.bias.abs() / source.scale / 2**29)  # the bias must fit in int32, with room for the sum
    return scale.clamp_min(output.scale / source.scale / 2**24)  # and the rescaling factor in the kernels' range


def nearest(op: Op, scale: Tensor) -> Tensor:
    return (op.weight / scale.reshape(-1, 1, 1, 1)).round()


def round_conv(op: Op, source: Grid, output: Grid, patches: Patches, limits: Limits) -> IntegerConv:
    """Round one weight at a time, and let the weights that follow make up for its error (Frantar et al. 2022).

    What remains of the error has a mean, which goes into the bias.
    """
    scale = weight_scales(op, source, output, limits)
    exact = (op.weight.double() / scale.reshape(-1, 1, 1, 1)).reshape(op.groups, len(scale) // op.groups, -1)
    mean = patches.totals / patches.count
    covariance = patches.products / patches.count - mean[:, :, None] * mean[:, None, :]
    variances = covariance.diagonal(dim1=1, dim2=2)
    order = variances.mean(0).argsort(descending=True, stable=True)  # the inputs that matter most go first
    damping = _DAMPING * variances.mean(1, keepdim=True).clamp_min(0) + source.scale**2
    damped = (covariance + torch.diag_embed(damping.expand_as(variances)))[:, order][:, :, order]
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(damped)), upper=True)
    weights = exact[:, :, order].mT.contiguous()
    limit, partners = limits.of(op)
    turns = order.argsort()
    for i, partner in enumerate((turns if partners is None else turns[partners])[order].tolist()):
        rounded = weights[:, i].round().clamp(-limit, limit)
        if partner < i:
            rounded = rounded.clamp(-limits.pair - weights[:, partner], limits.pair - weights[:, partner])
        error = (weights[:, i] - rounded) / spread[:, i, i, None]
        weights[:, i + 1 :].addcmul_(spread[:, i, i + 1 :, None], error[:, None], value=-1)
        weights[:, i] = rounded
    steps = weights.mT[:, :, turns]
    shift = ((exact - steps) @ mean[:, :, None]).flatten()
    bias = ((op.bias / scale + shift) / source.scale).round()
    return IntegerConv(steps.reshape(op.weight.shape).to(torch.int8), scale, bias.to(torch.int32))
