"""PReLU and leaky ReLU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from facelet.export.ops.add import Add
from facelet.export.ops.base import Op, Shape, Tie, matches
from facelet.export.ops.conv import Conv
from facelet.export.quantized import QuantParams
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class PRelu(Op):
    slope: Tensor
    """(C,)."""

    def compute(self, *inputs: Tensor) -> Tensor:
        return F.prelu(inputs[0], self.slope)

    def for_int8(self, source: Shape) -> list[Op]:
        """No int8 engine has a fast PRELU. For a slope a of at most 1, `prelu(x) = x + relu((a - 1) * x)`.

        For a steeper one, that holds for -x, and gives the result's negative. The signs fold into the neighbours.
        """
        sign = torch.where(self.slope > 1, -1.0, 1.0)
        signed = Conv.scaling(f"{self.name}.input", self.inputs[0], self.shape, sign)
        bend = Conv.scaling(f"{self.name}.bend", signed.name, self.shape, self.slope.double() - 1, activation="relu")
        total = Add(name=f"{self.name}.sum", inputs=[signed.name, bend.name], shape=self.shape)
        if (sign > 0).all():
            return [replace(bend, inputs=self.inputs), replace(total, name=self.name, inputs=[*self.inputs, bend.name])]
        return [signed, bend, total, Conv.scaling(self.name, total.name, self.shape, sign)]

    def ties(self) -> list[Tie]:
        return [Tie(self.inputs[0], self.shape[0])]

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        return writer.node("PRelu", [*inputs, writer.constant(self.slope.reshape(-1, 1, 1))])

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        slope = self.slope.reshape(1, 1, -1)
        if writer.model is None:
            constant = writer.constant(slope)
        else:  # from a calibration of format 1, which kept this op
            params = QuantParams.spanning(float(slope.min()), float(slope.max()))
            steps = (params.fake_quantize(slope) / params.scale + params.zero_point).round()
            constant = writer.constant(steps.to(torch.int8), params.scale, params.zero_point)
        writer.operator("PRELU", [*inputs, constant], output, int8_version=1)


@matches("_prelu_kernel", "leaky_relu")
def prelu(builder: Builder, x: View, slope: Any = 0.01) -> View:
    x = builder.whole(x)
    return builder.elementwise(PRelu, x, slope=builder.per_channel(x, slope).float().contiguous())
