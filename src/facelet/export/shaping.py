"""The matrix for a residual stream that makes its int8 error least.

A stream passes through no activation, so any invertible matrix folds into the convolutions around it. A good one
gives the finest steps to the directions that the embedding depends on most, and spreads each loud pattern evenly
over the channels, so that a narrow range holds it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.observe import CLIPPING_COST, ChannelStatistics

_DAMPING = 0.01
_BATCH = 256
_RATE = 0.12
_BLUR = 0.3  # noise on the samples: without it, the matrix fits the outliers that it was shown and no others


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(1e-30)[..., None, :] ** exponent @ vectors.mT


def _damped(matrix: Tensor) -> Tensor:
    size = matrix.diagonal().mean().clamp_min(1e-30)
    return matrix / size + _DAMPING * torch.eye(len(matrix))


def _relative(rows: Tensor) -> Tensor:
    rows = rows + 1e-30
    return rows / rows.mean(1, keepdim=True)


def _from_moments(moments: Tensor, gradient_moments: Tensor) -> Tensor:
    """The best T if values were Gaussian: it minimises tr(T C T') * tr(T^-T G T^-1), summed over the tensors."""
    metric = torch.eye(moments.shape[-1], dtype=torch.float64)
    for _ in range(3):
        spread = _damped((moments * (metric.inverse() * gradient_moments).sum((1, 2), keepdim=True)).sum(0))
        weight = _damped((gradient_moments * (metric * moments).sum((1, 2), keepdim=True)).sum(0))
        root = _power(spread, 0.5)
        inverse_root = _power(spread, -0.5)
        metric = inverse_root @ _power(root @ weight @ root, 0.5) @ inverse_root
    noise = torch.randn(metric.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    mix = torch.linalg.qr(noise).Q @ _power(metric, 0.5)
    return (mix / (mix @ spread @ mix.T).diagonal().sqrt()[:, None]).float()


def _descend(values: Tensor, sensitivity: Tensor, gradient_moments: Tensor, steps: int) -> Tensor:
    """From the identity, down the error of rounding and clipping these values, whose tails are far from Gaussian.

    For T tensors: values (T, P, C), sensitivity (T, P) and gradient_moments (T, C, C).
    """
    generator = torch.Generator().manual_seed(0)
    channels = values.shape[2]
    mean = values.mean(1, keepdim=True)
    # Each tensor is measured in a first guess at half of its range.
    unit = 5 * (values - mean).square().mean((1, 2), keepdim=True).sqrt().clamp_min(1e-12)
    values = (values - mean) / unit
    mean = mean / unit
    gradient_moments = gradient_moments * unit**2
    covariance_root = _power(values.mT @ values / values.shape[1], 0.5)
    # Only loud places clip, so those are drawn more often, and count for less.
    loudness = _relative(values.square().sum(2))
    chances = _relative(_relative(loudness**2 * (sensitivity + 0.3)) + 0.1)
    draws = torch.multinomial(chances, steps * _BATCH, replacement=True, generator=generator)
    weights = sensitivity / chances
    tensors = torch.arange(len(values))[:, None]

    mix = torch.eye(channels, requires_grad=True)
    log_half_range = torch.zeros_like(unit, requires_grad=True)
    middle = torch.zeros_like(unit, requires_grad=True)
    groups = [{"params": [mix], "lr": _RATE / channels**0.5}, {"params": [log_half_range, middle], "lr": 0.01}]
    optimizer = torch.optim.Adam(groups, eps=1e-20)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in draws.split(_BATCH, 1):
        noise = torch.randn(*rows.shape, channels, generator=generator) @ covariance_root
        noise *= loudness[tensors, rows, None].sqrt()
        blurred = mean + (1 - _BLUR**2) ** 0.5 * values[tensors, rows] + _BLUR * noise
        half_range = log_half_range.exp()
        beyond = F.relu((blurred @ mix.T - middle).abs() - half_range)
        clipping = (beyond.square() * weights[tensors, rows, None]).mean(1)
        rounding = (2 * half_range[:, 0] / 255) ** 2 / 12
        unmix = mix.inverse()
        cost_by_channel = (gradient_moments @ unmix * unmix).sum(1)
        ((CLIPPING_COST * clipping + rounding) * cost_by_channel).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return mix.detach()


def best_mix(seen: list[ChannelStatistics], shifts: Tensor, steps: int) -> Tensor:
    """(C, C), for the T tensors of one stream, each less its row of the (T, C) `shifts`."""
    values = torch.stack([torch.cat(each.values) for each in seen]) - shifts[:, None]
    gradient_moments = torch.stack([each.gradient_moments for each in seen])
    sensitivity = _relative(torch.stack([torch.cat(each.sensitivity) for each in seen]))
    start = _from_moments((values.mT @ values).double(), gradient_moments)
    unmix = start.inverse()
    with torch.enable_grad():
        return _descend(values @ start.T, sensitivity, unmix.T @ gradient_moments.float() @ unmix, steps) @ start
