"""Calls that scale and shift each channel. They are read as 1x1 depthwise convolutions, which then fold away."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from facelet.export.ops.base import matches, supported_if
from facelet.export.ops.conv import Conv
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder


def affine(builder: Builder, x: View, scale: Any, shift: Any = 0, activation: str | None = None) -> View:
    """`scale` and `shift` are numbers, or tensors that broadcast against x."""
    x = builder.whole(x)
    supported_if(x.index.shape == builder.result.shape, "that broadcasts a map")
    scale = builder.per_channel(x, scale)
    shift = builder.per_channel(x, shift)
    op = Conv.scaling(builder.new_name(), x.name, builder.shape(x.name), scale, shift, activation=activation)
    return View(builder.add(op), x.index)


@matches("neg")
def negate(builder: Builder, x: View) -> View:
    return affine(builder, x, -1)


@matches("div")
def divide(builder: Builder, x: View, divisor: Any, rounding_mode: str | None = None) -> View:
    supported_if(not isinstance(divisor, View) and rounding_mode is None, "by a map, or with rounding")
    return affine(builder, x, 1 / torch.as_tensor(divisor, dtype=torch.float64))


@matches("_native_batch_norm_legit_no_training")
def batch_norm(
    builder: Builder, x: View, weight: Any, bias: Any, mean: Tensor, var: Tensor, _momentum: float, eps: float
) -> View:
    scale = (1 if weight is None else weight) / (var.double() + eps).sqrt()
    shift = (0 if bias is None else bias) - mean * scale
    along_channels = (-1, *[1] * (x.index.ndim - 2))
    return affine(builder, x, scale.reshape(along_channels), shift.reshape(along_channels))


@matches("native_batch_norm", "_native_batch_norm_legit")
def batch_norm_in_either_mode(builder: Builder, x: View, *arguments: Any) -> View:
    *parameters, training, momentum, eps = arguments
    supported_if(not training, "with the statistics of each batch")
    weight, bias, mean, var = parameters
    return batch_norm(builder, x, weight, bias, mean, var, momentum, eps)
