"""The matrix for a residual stream that makes its int8 error least.

A stream passes through no activation, so any invertible matrix folds into the convolutions around it. A good one
gives the finest steps to the directions that the embedding depends on most, and spreads each loud pattern evenly
over the channels, so that a narrow range holds it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.observe import CLIPPING_COST, Channels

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


def _from_moments(moments: Tensor, sensitivities: Tensor) -> Tensor:
    """The best T if values were Gaussian: it minimises tr(T C T') * tr(T^-T G T^-1), summed over the tensors."""
    metric = torch.eye(moments.shape[-1], dtype=torch.float64)
    for _ in range(3):
        spread = _damped((moments * (metric.inverse() * sensitivities).sum((1, 2), keepdim=True)).sum(0))
        weight = _damped((sensitivities * (metric * moments).sum((1, 2), keepdim=True)).sum(0))
        root, inverse_root = _power(spread, 0.5), _power(spread, -0.5)
        metric = inverse_root @ _power(root @ weight @ root, 0.5) @ inverse_root
    noise = torch.randn(metric.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    mix = torch.linalg.qr(noise).Q @ _power(metric, 0.5)
    return (mix / (mix @ spread @ mix.T).diagonal().sqrt()[:, None]).float()


def _descend(values: Tensor, stakes: Tensor, sensitivities: Tensor, steps: int) -> Tensor:
    """From the identity, down the error of rounding and clipping these values, whose tails are far from Gaussian."""
    generator, size = torch.Generator().manual_seed(0), values.shape[2]
    mean = values.mean(1, keepdim=True)
    # Each tensor is measured in a first guess at half of its range.
    unit = 5 * (values - mean).square().mean((1, 2), keepdim=True).sqrt().clamp_min(1e-12)
    values, mean, sensitivities = (values - mean) / unit, mean / unit, sensitivities * unit**2
    root, loudness = _power(values.mT @ values / values.shape[1], 0.5), _relative(values.square().sum(2))
    # Only loud places clip, so those are drawn more often, and count for less.
    chances = _relative(_relative(loudness**2 * (stakes + 0.3)) + 0.1)
    draws = torch.multinomial(chances, steps * _BATCH, replacement=True, generator=generator)
    tensors, weights = torch.arange(len(values))[:, None], stakes / chances

    mix, log_half, middle = (start.requires_grad_() for start in (torch.eye(size), 0 * unit, 0 * unit))
    groups = [{"params": [mix], "lr": _RATE / size**0.5}, {"params": [log_half, middle], "lr": 0.01}]
    optimizer = torch.optim.Adam(groups, eps=1e-20)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in draws.split(_BATCH, 1):
        noise = torch.randn(*rows.shape, size, generator=generator) @ root * loudness[tensors, rows, None].sqrt()
        blurred = mean + (1 - _BLUR**2) ** 0.5 * values[tensors, rows] + _BLUR * noise
        back, half = mix.inverse(), log_half.exp()
        beyond = F.relu((blurred @ mix.T - middle).abs() - half)
        clipping = (beyond.square() * weights[tensors, rows, None]).mean(1)
        errors = CLIPPING_COST * clipping + (2 * half[:, 0] / 255) ** 2 / 12
        (errors * (sensitivities @ back * back).sum(1)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return mix.detach()


def best_mix(seen: list[Channels], shifts: Tensor, steps: int) -> Tensor:
    """For the tensors of one stream, each less its row of `shifts`."""
    values = torch.stack([torch.cat(each.values) for each in seen]) - shifts[:, None]
    sensitivities = torch.stack([each.sensitivity for each in seen])
    start = _from_moments((values.mT @ values).double(), sensitivities)
    back, stakes = start.inverse(), _relative(torch.stack([torch.cat(each.stakes) for each in seen]))
    return _descend(values @ start.T, stakes, back.T @ sensitivities.float() @ back, steps) @ start
