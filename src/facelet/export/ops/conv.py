"""Convolution: dense, grouped or depthwise. Linear layers, scalings and average pools are read as it too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.ops.base import MAX_GAIN, NO_PADS, Op, Pads, Shape, Tie, matches, supported_if
from facelet.export.quantized import QuantizedModel
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.equalize import Bases
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class Conv(Op):
    weight: Tensor
    """OIHW."""
    bias: Tensor
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pads: Pads = NO_PADS
    groups: int = 1

    fuses_activation: ClassVar[bool] = True
    is_linear: ClassVar[bool] = True

    @classmethod
    def scaling(cls, name: str, source: str, shape: Shape, scale: Any, shift: Any = 0.0, **fields: Any) -> Self:
        """`scale * x + shift`, with a number or a value for each channel."""
        channels = shape[0]
        scale, shift = (torch.as_tensor(each, dtype=torch.float64).expand(channels) for each in (scale, shift))
        weight = scale.reshape(-1, 1, 1, 1)
        return cls(name=name, inputs=[source], shape=shape, weight=weight, bias=shift, groups=channels, **fields)

    @property
    def is_depthwise(self) -> bool:
        """With one output channel for each input channel."""
        return self.weight.shape[1] == 1 and self.groups == self.shape[0] > 1

    @property
    def is_scaling(self) -> bool:
        return self.weight.shape[1:] == (1, 1, 1) and self.groups == self.shape[0] and self.stride == (1, 1)

    @property
    def reach(self) -> tuple[int, int]:
        """The kernel's height and width, with its dilation."""
        height, width = self.weight.shape[2:]
        return self.dilation[0] * (height - 1) + 1, self.dilation[1] * (width - 1) + 1

    @property
    def macs(self) -> int:
        return self.weight.numel() * self.shape[1] * self.shape[2]

    def pad(self, x: Tensor) -> Tensor:
        top, left, bottom, right = self.pads
        return F.pad(x, (left, right, top, bottom)) if any(self.pads) else x

    def compute(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if self.is_scaling:  # PyTorch's convolution takes many times as long for it
            return torch.addcmul(self.bias[:, None, None], self.pad(x), self.weight[:, 0])
        if self.pads[:2] == self.pads[2:]:  # this spares a copy
            return F.conv2d(x, self.weight, self.bias, self.stride, self.pads[:2], self.dilation, self.groups)
        return F.conv2d(self.pad(x), self.weight, self.bias, self.stride, 0, self.dilation, self.groups)

    def _along_inputs(self, values: Tensor) -> Tensor:
        """values: (C,), one for each input channel. Gives (O, I, 1, 1), which lines up with the weight."""
        outputs = len(self.weight)
        return values.reshape(self.groups, -1, 1, 1).repeat_interleave(outputs // self.groups, 0)

    def of_scaled_input(self, scale: Tensor, shift: Tensor | None = None) -> Self:
        """What it computes of `scale * x + shift`, as a function of x. A shift must reach its padding too."""
        bias = self.bias if shift is None else self.bias + (self.weight * self._along_inputs(shift)).sum((1, 2, 3))
        return replace(self, weight=self.weight * self._along_inputs(scale), bias=bias)

    def ties(self) -> list[Tie]:
        return []

    @property
    def takes_any_basis(self) -> bool:
        return self.groups == 1

    def rebased(self, bases: Bases) -> Self:
        (source,) = self.inputs
        weight = self.weight.double()
        bias = self.bias.double() - bases.shifts.get(self.name, 0)
        if source in bases.shifts:
            bias = bias + (weight * self._along_inputs(bases.shifts[source])).sum((1, 2, 3))
        if (mix := bases.mix_of(source)) is not None:
            if mix.ndim == 1:
                weight = weight / self._along_inputs(mix)
            else:
                weight = torch.einsum("oihw,ij->ojhw", weight, mix.inverse())
        if (mix := bases.mix_of(self.name)) is not None:
            if mix.ndim == 1:
                weight = weight * mix.reshape(-1, 1, 1, 1)
                bias = bias * mix
            else:
                weight = torch.einsum("po,oihw->pihw", mix, weight)
                bias = mix @ bias
        return replace(self, weight=weight.float().contiguous(), bias=bias.float())

    def least_scales(self, scales: dict[str, float]) -> dict[str, float]:
        weight_step = float(self.weight.abs().max()) / 64
        return {self.name: scales[self.inputs[0]] * weight_step / MAX_GAIN}

    def dequantized(self, model: QuantizedModel) -> Self:
        conv = model.convs[self.name]
        bias = conv.bias * conv.scale * model.activations[self.inputs[0]].scale
        return replace(self, weight=conv.weight * conv.scale.reshape(-1, 1, 1, 1), bias=bias)

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        if writer.model is None:
            parameters = [writer.constant(self.weight), writer.constant(self.bias)]
        else:
            conv = writer.model.convs[self.name]
            input_scale = writer.model.activations[self.inputs[0]].scale
            parameters = [
                writer.dequantize(conv.weight, conv.scale, np.zeros(len(conv.scale), np.int8)),
                writer.dequantize(conv.bias, conv.scale * input_scale),
            ]
        geometry = {"kernel_shape": self.weight.shape[2:], "strides": self.stride, "pads": self.pads}
        if self.dilation != (1, 1):
            geometry["dilations"] = self.dilation
        return writer.node("Conv", inputs + parameters, group=self.groups, **geometry)

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        source, options = writer.window(self, inputs[0], self.reach, self.stride, self.pads)
        options |= {"dilationHFactor": self.dilation[0], "dilationWFactor": self.dilation[1]}
        if self.groups > 1 and self.weight.shape[1] == 1:
            kind = "DEPTHWISE_CONV_2D"
            options_type = "DepthwiseConv2D"
            order = (1, 2, 3, 0)
            axis = 3
            options["depthMultiplier"] = self.shape[0] // self.groups
        else:
            kind = "CONV_2D"
            options_type = "Conv2D"
            order = (0, 2, 3, 1)
            axis = 0
        if writer.model is None:
            parameters = [writer.constant(self.weight.permute(order)), writer.constant(self.bias)]
        else:
            conv = writer.model.convs[self.name]
            input_scale = writer.model.activations[self.inputs[0]].scale
            parameters = [
                writer.constant(conv.weight.permute(order), conv.scale, axis=axis),
                writer.constant(conv.bias, conv.scale * input_scale),
            ]
        writer.operator(kind, [source, *parameters], output, options_type, int8_version=3, **options)


def pair(values: Sequence[int]) -> tuple[int, int]:
    """ATen takes one number for both height and width."""
    return values[0], values[-1]


def _added(first: Pads, second: Pads) -> Pads:
    top, left, bottom, right = (a + b for a, b in zip(first, second, strict=True))
    return top, left, bottom, right


@matches("convolution")
def convolution(
    builder: Builder,
    x: View,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> View:
    supported_if(not isinstance(weight, View) and not isinstance(bias, View), "with computed weights")
    supported_if(weight.ndim == 4 and not transposed, "transposed, or not in two dimensions")
    return builder.emit(
        Conv,
        [builder.planar(replace(x, pads=NO_PADS))],
        weight=weight.double(),
        bias=(torch.zeros(len(weight)) if bias is None else bias).double(),
        stride=pair(stride),
        dilation=pair(dilation),
        pads=_added(x.pads, pair(padding) * 2),
        groups=groups,
    )


@matches("constant_pad_nd")
def zero_padding(builder: Builder, x: View, amounts: Sequence[int], value: float = 0) -> View:
    """It waits for the next convolution to take it over."""
    left, right, top, bottom, *others = [*amounts, 0, 0, 0, 0]
    supported_if(value == 0 and min(amounts) >= 0, "that crops, or pads with other values than zero")
    supported_if(x.index.ndim == 4 and not any(others), "of other axes than height and width")
    source = builder.view_of(builder.planar(replace(x, pads=NO_PADS)))
    return replace(source, pads=_added(x.pads, (top, left, bottom, right)))


@matches("addmm")
def linear(builder: Builder, bias: Tensor, x: View, weight: Tensor) -> View:
    """weight: (K, O). Whatever order the map was flattened in, each weight goes to the place that it reads."""
    supported_if(isinstance(x, View) and not isinstance(weight, View) and not isinstance(bias, View), "of two maps")
    source = builder.shape(x.name)
    places = builder.places_in_image(x)
    kernel = torch.zeros(weight.shape[1], math.prod(source), dtype=torch.float64)
    kernel.index_add_(1, places, weight.T.double())
    bias = bias.double().flatten().expand(len(kernel))
    return builder.emit(Conv, [x.name], weight=kernel.reshape(-1, *source), bias=bias)


@matches("mm")
def linear_without_bias(builder: Builder, x: View, weight: Tensor) -> View:
    return linear(builder, torch.zeros(()), x, weight)


def averaging(channels: int, kernel: Sequence[int]) -> dict[str, Any]:
    """The fields of a depthwise convolution that takes the mean under its kernel."""
    weight = torch.full((channels, 1, *kernel), 1 / math.prod(kernel)).double()
    return {"weight": weight, "bias": torch.zeros(channels, dtype=torch.float64), "groups": channels}


@matches("avg_pool2d")
def average_pool(
    builder: Builder,
    x: View,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> View:
    """XNNPACK has no int8 average pool."""
    source = builder.planar(x)
    channels, *sides = builder.shape(source)
    kernel, stride, padding = pair(kernel), pair(stride or kernel), pair(padding)
    whole_windows = [(side + 2 * p - k) // s + 1 for side, k, s, p in zip(sides, kernel, stride, padding, strict=True)]
    supported_if(whole_windows == list(builder.result.shape[2:]), "whose last window is cut short")
    supported_if(divisor is None and (count_include_pad or not any(padding)), "that leaves its padding out")
    return builder.emit(Conv, [source], stride=stride, pads=padding * 2, **averaging(channels, kernel))


@matches("_adaptive_avg_pool2d")
def adaptive_average_pool(builder: Builder, x: View, size: Sequence[int]) -> View:
    sides = list(zip(x.index.shape[2:], size, strict=True))
    supported_if(all(before % after == 0 for before, after in sides), "with windows of several sizes")
    return average_pool(builder, x, [before // after for before, after in sides])
