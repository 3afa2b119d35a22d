"""The folded graph that the quantizer and both writers read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

INPUT = "pixels"
OUTPUT = "embedding"
CEILINGS = {"relu": float("inf"), "relu6": 6.0}


@dataclass
class Op:
    """One op, named like the tensor that it makes."""

    kind: Literal["conv", "add", "prelu"]
    name: str
    inputs: list[str]
    shape: tuple[int, int, int]
    """Channels, height and width of the output."""
    weight: Tensor = field(default_factory=lambda: torch.empty(0))
    """A convolution's OIHW kernel, or PReLU's slope for each channel."""
    bias: Tensor = field(default_factory=lambda: torch.empty(0))
    stride: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Zeros added at the top, left, bottom and right."""
    groups: int = 1
    activation: str | None = None

    @property
    def macs(self) -> int:
        return self.weight.numel() * self.shape[1] * self.shape[2] if self.kind == "conv" else 0

    def pad(self, x: Tensor) -> Tensor:
        top, left, bottom, right = self.pads
        return F.pad(x, (left, right, top, bottom)) if any(self.pads) else x

    def linear(self, x: Tensor) -> Tensor:
        """The convolution before its activation."""
        return F.conv2d(self.pad(x), self.weight, self.bias, self.stride, groups=self.groups)

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self.kind == "prelu":
            return F.prelu(inputs[0], self.weight)
        y = self.linear(inputs[0]) if self.kind == "conv" else inputs[0] + inputs[1]
        return y.clamp(0, CEILINGS[self.activation]) if self.activation else y


@dataclass
class Graph:
    """Ops in running order, from `INPUT` (raw pixels) to the last, whose 1x1 map is the embedding."""

    size: int
    ops: list[Op]

    @property
    def convs(self) -> list[Op]:
        return [op for op in self.ops if op.kind == "conv"]

    @property
    def macs(self) -> int:
        return sum(op.macs for op in self.ops)

    @property
    def embedding(self) -> int:
        return self.ops[-1].shape[0]

    def shape(self, name: str) -> tuple[int, int, int]:
        return (3, self.size, self.size) if name == INPUT else next(op.shape for op in self.ops if op.name == name)

    def readers(self, name: str) -> list[Op]:
        return [op for op in self.ops if name in op.inputs]

    def run(self, pixels: Tensor, step: Callable[..., Tensor] = Op.__call__) -> Tensor:
        """Embeddings of NCHW pixels. `step(op, *inputs)` computes each op, and may watch or change it."""
        last_reader = {name: op.name for op in self.ops for name in op.inputs}
        values = {INPUT: pixels}
        for op in self.ops:
            values[op.name] = step(op, *(values[name] for name in op.inputs))
            values = {name: value for name, value in values.items() if last_reader.get(name) != op.name}
        return values[self.ops[-1].name].flatten(1)
