"""The product of a map and a gate, which is a map of its shape or one value for each channel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from facelet.export.ops.affine import affine
from facelet.export.ops.base import MAX_GAIN, Op, Tie, matches, supported_if
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class Mul(Op):
    """The gate is the second input."""

    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]

    def ties(self) -> list[Tie]:
        return [Tie(self.inputs[0], self.shape[0])]

    def pins(self) -> list[str]:
        return [self.inputs[1]]

    def least_scales(self, scales: dict[str, float]) -> dict[str, float]:
        x, gate = self.inputs
        return {self.name: scales[x] * scales[gate] / MAX_GAIN, x: scales[self.name] / scales[gate] / 60_000}

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        return writer.node("Mul", inputs)

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        writer.operator("MUL", inputs, output, "Mul")


@matches("mul")
def multiply(builder: Builder, a: Any, b: Any) -> View:
    if not isinstance(b, View):
        return affine(builder, a, b)
    if not isinstance(a, View):
        return affine(builder, b, a)
    for x, gate in ((a, b), (b, a)):
        if builder.shape(gate.name)[1:] == (1, 1) != builder.shape(x.name)[1:]:  # squeeze-and-excitation
            x = builder.whole(x)
            channels, height, width = builder.shape(x.name)
            lined_up = builder.shape(gate.name)[0] == channels and (x.index // (height * width) == gate.index).all()
            supported_if(lined_up, "by other than one value for each channel")
            return builder.elementwise(Mul, x, gate)
    # A gate is computed from what it gates, and so comes later.
    x, gate = sorted(builder.aligned(a, b), key=lambda view: builder.position(view.name))
    return builder.elementwise(Mul, x, gate)
