"""Global average pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from facelet.export.ops.base import MAX_GAIN, Op, Shape, Tie, matches, supported_if
from facelet.export.ops.conv import Conv, averaging
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


_FEW_PLACES = 64


@dataclass(kw_only=True, eq=False)
class Mean(Op):
    steers_gains: ClassVar[bool] = False

    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0].mean((2, 3), keepdim=True)

    def as_conv(self, source: Shape) -> Conv:
        return Conv(name=self.name, inputs=self.inputs, shape=self.shape, **averaging(source[0], source[1:]))

    def for_int8(self, source: Shape) -> list[Op]:
        """A convolution can equalize its own output, and microcontrollers have fast ones. But it needs weights."""
        return [self.as_conv(source) if source[1] * source[2] <= _FEW_PLACES else self]

    def ties(self) -> list[Tie]:
        return [Tie(self.inputs[0], self.shape[0])]

    def least_scales(self, scales: dict[str, float]) -> dict[str, float]:
        return super().least_scales(scales) | {self.inputs[0]: scales[self.name] / MAX_GAIN}

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        return writer.node("GlobalAveragePool", inputs)

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        axes = writer.constant(np.array([1, 2], np.int32))
        writer.operator("MEAN", [*inputs, axes], output, "Reducer", keepDims=True)


@matches("mean")
def mean(builder: Builder, x: View, axes: Sequence[int] = (), keepdim: bool = False, dtype: Any = None) -> View:
    x = builder.whole(x)
    channels, height, width = builder.shape(x.name)
    maps = x.index // (height * width)  # which channel of which image each value is in
    index = maps.amin(tuple(axes), keepdim)
    over_places = torch.equal(index, maps.amax(tuple(axes), keepdim)) and maps.numel() == index.numel() * height * width
    supported_if(over_places, "over other axes than height and width")
    return View(builder.add(Mean(name=builder.new_name(), inputs=[x.name], shape=(channels, 1, 1))), index)
