"""Concatenation of channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from facelet.export.ops.base import Op, Tie, matches, supported_if
from facelet.export.ops.conv import Conv
from facelet.export.view import View

if TYPE_CHECKING:
    from facelet.export.builder import Builder
    from facelet.export.onnx_writer import OnnxWriter
    from facelet.export.tflite_writer import TfliteWriter


@dataclass(kw_only=True, eq=False)
class Concat(Op):
    widths: list[int]
    """The channels of each input."""

    copies_values: ClassVar[bool] = True

    def compute(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, 1)

    def ties(self) -> list[Tie]:
        return [
            Tie(name, width, output_start=sum(self.widths[:place]))
            for place, (name, width) in enumerate(zip(self.inputs, self.widths, strict=True))
        ]

    def write_onnx(self, writer: OnnxWriter, inputs: list[str]) -> str:
        return writer.node("Concat", inputs, axis=1)

    def write_tflite(self, writer: TfliteWriter, inputs: list[int], output: int) -> None:
        writer.operator("CONCATENATION", inputs, output, "Concatenation", axis=3)


_MOST_INPUTS = 4  # that XNNPACK takes


@matches("cat")
def concatenate(builder: Builder, parts: Sequence[View], axis: int = 0) -> View:
    supported_if(all(isinstance(part, View) for part in parts), "with a constant")
    supported_if(axis % builder.result.ndim == 1, "along another axis than the channels")
    names = [_with_free_params(builder, builder.planar(part)) for part in parts]
    while len(names) > 1:
        joined = names[:_MOST_INPUTS]
        names = names[_MOST_INPUTS:]
        widths = [builder.shape(name)[0] for name in joined]
        shape = (sum(widths), *builder.shape(joined[0])[1:])
        names.insert(0, builder.add(Concat(name=builder.new_name(), inputs=joined, shape=shape, widths=widths)))
    return builder.view_of(names[0])


def _with_free_params(builder: Builder, name: str) -> str:
    """All parts share one scale. So pixels and a sigmoid's output, whose scales are prescribed, are copied first."""
    if not builder.has_fixed_params(name):
        return name
    return builder.add(Conv.scaling(builder.new_name(), name, builder.shape(name), 1))
