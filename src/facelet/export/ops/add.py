"""The sum of two maps of one shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from facelet.export.ops.affine import affine
from facelet.export.ops.base import Op, Tie, matches
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class Add(Op):
    fuses_activation: ClassVar[bool] = True
    is_linear: ClassVar[bool] = True

    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0] + inputs[1]

    def ties(self) -> list[Tie]:
        return [Tie(name, self.shape[0]) for name in self.inputs]

    @property
    def takes_any_basis(self) -> bool:
        return True

    def least_scales(self, scales: dict[str, float]) -> dict[str, float]:
        return super().least_scales(scales) | dict.fromkeys(self.inputs, scales[self.name] / 1000)

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        return writer.node("Add", inputs)

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        writer.operator("ADD", inputs, output, "Add", fusedActivationFunction=writer.fused(self))


@matches("add")
def add(builder: Builder, a: Any, b: Any, alpha: float = 1) -> View:
    if not isinstance(b, View):
        return affine(builder, a, 1, alpha * b)
    if not isinstance(a, View):
        return affine(builder, b, alpha, a)
    if alpha != 1:
        b = affine(builder, b, alpha)
    a, b = builder.aligned(a, b)
    return builder.elementwise(Add, a, b)


@matches("sub")
def subtract(builder: Builder, a: Any, b: Any, alpha: float = 1) -> View:
    return add(builder, a, b, -alpha)


@matches("rsub")
def subtract_from(builder: Builder, a: Any, b: Any, alpha: float = 1) -> View:
    return add(builder, b, a, -alpha)
