"""A run of channels. The `Builder` makes one when an op reads a part of a map."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from torch import Tensor

from facelet.export.ops.base import Op, Tie

if TYPE_CHECKING:
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class Slice(Op):
    start: int

    copies_values: ClassVar[bool] = True

    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0].narrow(1, self.start, self.shape[0])

    def ties(self) -> list[Tie]:
        return [Tie(self.inputs[0], self.shape[0], input_start=self.start)]

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        start_end_and_axis = (self.start, self.start + self.shape[0], 1)
        return writer.node("Slice", inputs + [writer.constant(np.array([each])) for each in start_end_and_axis])

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        channels, height, width = self.shape
        begin = writer.constant(np.array([0, 0, 0, self.start], np.int32))
        size = writer.constant(np.array([1, height, width, channels], np.int32))
        writer.operator("SLICE", [*inputs, begin, size], output, "Slice")
