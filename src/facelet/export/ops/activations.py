"""Activations that are made of other ops. An int8 engine is fast only at a ReLU or ReLU6 within another op."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from facelet.export.ops.affine import affine
from facelet.export.ops.base import matches, supported_if
from facelet.export.ops.mul import multiply
from facelet.export.ops.sigmoid import sigmoid
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder


@matches("relu")
def relu(builder: Builder, x: View) -> View:
    return affine(builder, x, 1, activation="relu")


@matches("hardtanh", "clamp", "clamp_min")
def clamp(builder: Builder, x: View, low: Any = None, high: Any = None) -> View:
    """Any range is that of a ReLU or ReLU6, moved and stretched."""
    supported_if(isinstance(low, int | float) and isinstance(high, int | float | None), "without a fixed lower bound")
    bounded = high is not None and high < 1e30  # ONNX writes the largest float for no bound
    stretch = (high - low) / 6 if bounded else 1
    y = affine(builder, x, 1 / stretch, -low / stretch, "relu6" if bounded else "relu")
    return y if (stretch, low) == (1, 0) else affine(builder, y, stretch, low)


@matches("hardsigmoid")
def hard_sigmoid(builder: Builder, x: View) -> View:
    return affine(builder, affine(builder, x, 1, 3, "relu6"), 1 / 6)


@matches("hardswish")
def hard_swish(builder: Builder, x: View) -> View:
    """`x / 6 * relu6(x + 3)`. The sixth comes first, where it folds into the convolution before."""
    sixth = affine(builder, x, 1 / 6)
    return multiply(builder, sixth, affine(builder, sixth, 6, 3, "relu6"))


@matches("silu")
def silu(builder: Builder, x: View) -> View:
    x = builder.whole(x)
    return multiply(builder, x, sigmoid(builder, x))
