"""Max pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor
from torch.nn import functional as F

from facelet.export.ops.base import Op, Pads, Tie, matches, supported_if
from facelet.export.ops.conv import Conv, pair
from facelet.export.view import View
from facelet.models.blocks import same_padding

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class MaxPool(Op):
    kernel: tuple[int, int]
    stride: tuple[int, int]
    pads: Pads
    """These follow TFLite's SAME rule, or the input is not negative, so that zeros can stand in for them."""

    copies_values: ClassVar[bool] = True

    def compute(self, *inputs: Tensor) -> Tensor:
        top, left, bottom, right = self.pads
        return F.max_pool2d(F.pad(inputs[0], (left, right, top, bottom), value=-math.inf), self.kernel, self.stride)

    def ties(self) -> list[Tie]:
        return [Tie(self.inputs[0], self.shape[0])]

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        return writer.node("MaxPool", inputs, kernel_shape=self.kernel, strides=self.stride, pads=self.pads)

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        source, options = writer.window(self, inputs[0], self.kernel, self.stride, self.pads)
        height, width = self.kernel
        writer.operator("MAX_POOL_2D", [source], output, "Pool2D", filterHeight=height, filterWidth=width, **options)


def _same_pads(sides: Sequence[int], kernel: Sequence[int], stride: Sequence[int]) -> Pads:
    (top, bottom), (left, right) = map(same_padding, sides, kernel, stride)
    return top, left, bottom, right


@matches("max_pool2d_with_indices")
def max_pool(
    builder: Builder,
    x: View,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> View:
    supported_if(max(dilation) == 1, "with dilation")
    source = builder.planar(x)
    channels, *sides = builder.shape(source)
    kernel, stride, (top, left) = pair(kernel), pair(stride or kernel), pair(padding)
    rows, columns = builder.result.shape[2:]
    bottom = max(0, (rows - 1) * stride[0] + kernel[0] - sides[0] - top)
    right = max(0, (columns - 1) * stride[1] + kernel[1] - sides[1] - left)
    pads = (top, left, bottom, right)
    if not any(pads) or pads == _same_pads(sides, kernel, stride) or builder.is_rectified(source):
        return builder.emit(MaxPool, [source], kernel=kernel, stride=stride, pads=pads)
    # Zeros would beat negative values. So pool at every place, where SAME pads rightly, and then take the stride.
    everywhere = _same_pads(sides, kernel, (1, 1))
    counts = [math.ceil(side / step) for side, step in zip(sides, stride, strict=True)]
    supported_if(everywhere[:2] == (top, left) and counts == [rows, columns], "with this padding, of signed values")
    shape = builder.shape(source)
    pooled = MaxPool(
        name=builder.new_name(), inputs=[source], shape=shape, kernel=kernel, stride=(1, 1), pads=everywhere
    )
    builder.add(pooled)
    strided = Conv.scaling(builder.new_name(), pooled.name, (channels, rows, columns), 1, stride=stride)
    return builder.view_of(builder.add(strided))
