"""ONNX operators in PyTorch. Each takes its node's inputs in order, and its attributes by name."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.runtime.errors import require

_INTEGER_TYPES = (6, 7)  # int32 and int64


def _list(value: Any) -> Any:
    """What was an attribute in an older opset is an input in a newer one."""
    return value.tolist() if isinstance(value, Tensor) else value


def _pads(x: Tensor, kernel: Sequence[int], strides: Sequence[int], auto_pad: str, pads: Any) -> list[int]:
    """Top, left, bottom and right."""
    if not auto_pad.startswith("SAME"):
        return list(pads or (0, 0, 0, 0))
    sides = zip(x.shape[2:], kernel, strides, strict=True)
    totals = [max((math.ceil(size / stride) - 1) * stride + taps - size, 0) for size, taps, stride in sides]
    less = [total // 2 for total in totals]
    more = [total - total // 2 for total in totals]
    return less + more if auto_pad == "SAME_UPPER" else more + less


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "",
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    pads: Any = None,
    strides: Sequence[int] = (1, 1),
    **_: Any,
) -> Tensor:
    reach = [dilation * (taps - 1) + 1 for taps, dilation in zip(weight.shape[2:], dilations, strict=True)]
    top, left, bottom, right = _pads(x, reach, strides, auto_pad, pads)
    if (top, left) != (bottom, right):
        x = F.pad(x, (left, right, top, bottom))
        top = left = 0
    return F.conv2d(x, weight, bias, strides, (top, left), dilations, group)


def _pool(
    function: Callable[..., Tensor],
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "",
    ceil_mode: int = 0,
    pads: Any = None,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    **options: Any,
) -> Tensor:
    top, left, bottom, right = _pads(x, kernel_shape, strides, auto_pad, pads)
    require(max(dilations) == 1 and bottom >= top and right >= left, "dilated or shifted pooling is not supported")
    uneven = (top, left) != (bottom, right)  # one more row after is what rounding up gives
    require(not (uneven and options.get("count_include_pad")), "average pooling that counts uneven padding")
    counted = {"count_include_pad": bool(options.get("count_include_pad"))} if function is F.avg_pool2d else {}
    return function(x, kernel_shape, strides, (top, left), ceil_mode=bool(ceil_mode) or uneven, **counted)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    training: bool,
    epsilon: float = 1e-5,
    **_: Any,
) -> Tensor:
    return F.batch_norm(x, mean, var, scale, bias, training, eps=epsilon)


def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **given: Any) -> Tensor:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    if given.get("alpha", 1) != 1:
        product = product * given["alpha"]
    return product if c is None else product + given.get("beta", 1) * c


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """The slope's shape says where the channels are."""
    axis = x.ndim - slope.ndim + list(slope.shape).index(slope.numel()) if slope.numel() > 1 else 1
    return F.prelu(x.movedim(axis, 1), slope.flatten().to(x.dtype)).movedim(1, axis)


def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (None if bound is None else float(bound) for bound in (min, max))
    return x.clamp(low, high)


def reshape(x: Tensor, shape: Any, **_: Any) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(_list(shape))])


def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank = x.ndim + len(axes)
    return functools.reduce(torch.unsqueeze, sorted(axis % rank for axis in _list(axes)), x)


def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    axes = range(len(starts)) if axes is None else _list(axes)
    steps = [1] * len(starts) if steps is None else _list(steps)
    for axis, start, end, step in zip(axes, _list(starts), _list(ends), steps, strict=True):
        kept = range(x.shape[axis])[start:end:step]
        x = x.narrow(axis, kept.start, len(kept)) if step == 1 else gather(x, torch.tensor(kept), axis=axis)
    return x


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    if indices.ndim == 0:
        return x.select(axis, int(indices))
    chosen = x.index_select(axis, indices.flatten().to(x.device) % x.shape[axis])
    return chosen if indices.ndim == 1 else chosen.unflatten(axis, indices.shape)


def split(x: Tensor, split: Any = None, *, outputs: int, axis: int = 0, **_: Any) -> Sequence[Tensor]:
    return x.chunk(outputs, axis) if split is None else x.split(_list(split), axis)


def pad(x: Tensor, pads: Any, value: Any = None, *, mode: str = "constant") -> Tensor:
    amounts = _list(pads)
    pairs = [amount for axis in reversed(range(x.ndim)) for amount in (amounts[axis], amounts[axis + x.ndim])]
    require(mode == "constant", f"padding in mode {mode} is not supported")
    return F.pad(x, pairs, value=0.0 if value is None else float(value))


def _reduce(function: Callable[..., Tensor], x: Tensor, axes: Any = None, keepdims: int = 1, **_: Any) -> Tensor:
    return function(x, dim=_list(axes), keepdim=bool(keepdims))


def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def layer_norm(
    x: Tensor, scale: Tensor, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, **_: Any
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AveragePool": functools.partial(_pool, F.avg_pool2d),
    "BatchNormalization": batch_norm,
    "Cast": lambda x, to, **_: x.long() if to in _INTEGER_TYPES else x.float(),  # fp16 networks run in float32
    "Clip": clip,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": lambda shape, value=(0.0,): torch.full(_list(shape), value[0]),
    "Conv": conv,
    "Div": divide,
    "Dropout": lambda x, *_, **__: x,
    "Erf": torch.erf,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, _list(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": gather,
    "Gelu": F.gelu,
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: F.relu6(x * (6 * alpha) + 6 * beta) / 6,
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LpNormalization": lambda x, axis=-1, p=2: F.normalize(x, p, axis),
    "MatMul": torch.matmul,
    "Max": torch.maximum,
    "MaxPool": functools.partial(_pool, F.max_pool2d),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "PRelu": prelu,
    "Pad": pad,
    "Pow": operator.pow,
    "Reciprocal": torch.reciprocal,
    "ReduceL2": functools.partial(_reduce, torch.linalg.vector_norm),
    "ReduceMean": functools.partial(_reduce, torch.mean),
    "ReduceSum": functools.partial(_reduce, torch.sum),
    "Relu": F.relu,
    "Reshape": reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], device="cpu"),
    "Sigmoid": torch.sigmoid,
    "Slice": slice_,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze(tuple(range(1, x.ndim) if axes is None else _list(axes))),
    "Sub": operator.sub,
    "Sum": lambda *parts: functools.reduce(operator.add, parts),
    "Transpose": lambda x, perm=None: x.permute(perm or tuple(reversed(range(x.ndim)))),
    "Unsqueeze": unsqueeze,
}

LEARNED_INPUTS = {
    "BatchNormalization": (1, 2),
    "Conv": (1, 2),
    "Gemm": (1, 2),
    "LayerNormalization": (1, 2),
    "MatMul": (1,),
    "PRelu": (1,),
}
"""The positions of the constants that fine-tuning may change."""
