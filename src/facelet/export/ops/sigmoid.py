"""The logistic function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from facelet.export.ops.base import Op, Tie, matches
from facelet.export.quantized import QuantParams
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class Sigmoid(Op):
    fixed_params: ClassVar[QuantParams] = QuantParams(1 / 256, -128)

    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0].sigmoid()

    def ties(self) -> list[Tie]:
        return []

    def pins(self) -> list[str]:
        return [*self.inputs, self.name]

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        return writer.node("Sigmoid", inputs)

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        writer.operator("LOGISTIC", inputs, output)


@matches("sigmoid")
def sigmoid(builder: Builder, x: View) -> View:
    return builder.elementwise(Sigmoid, builder.whole(x))
