"""The graph that the quantizer and both writers read."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from facelet.export.ops import Conv, Op
from facelet.export.ops.base import Shape
from facelet.runtime.metadata import INPUT
from facelet.runtime.shapes import InputShape


@dataclass
class Graph:
    """Ops in running order, from `INPUT` (raw pixels) to the last, whose 1x1 map is the embedding."""

    input: InputShape
    ops: list[Op]

    @property
    def convs(self) -> list[Conv]:
        return [op for op in self.ops if isinstance(op, Conv)]

    @property
    def macs(self) -> int:
        return sum(op.macs for op in self.ops)

    @property
    def embedding(self) -> int:
        return self.ops[-1].shape[0]

    def shape(self, name: str) -> Shape:
        if name == INPUT:
            return self.input.channels, self.input.height, self.input.width
        return next(op.shape for op in self.ops if op.name == name)

    def readers(self, name: str) -> list[Op]:
        return [op for op in self.ops if name in op.inputs]

    def groups(self, joined: Callable[[Op], list[str]]) -> list[list[str]]:
        """The tensors in sets, where each op's output is in one set with its `joined` inputs. In running order."""
        names = [INPUT, *(op.name for op in self.ops)]
        leader = {name: name for name in names}
        for op in self.ops:
            merged = {leader[name] for name in (*joined(op), op.name)}
            first = min(merged, key=names.index)
            leader = {name: first if each in merged else each for name, each in leader.items()}
        return [[name for name in names if leader[name] == first] for first in dict.fromkeys(leader.values())]

    def sharing_params(self) -> list[list[str]]:
        """The sets of tensors that have one scale and zero point in int8."""
        return self.groups(lambda op: op.inputs if op.copies_values else [])

    def run(self, pixels: Tensor, step: Callable[..., Tensor] = Op.__call__) -> Tensor:
        """pixels: (N, C, H, W). Gives (N, D). `step(op, *inputs)` computes each op, and may watch or change it."""
        last_reader = {name: op.name for op in self.ops for name in op.inputs}
        values = {INPUT: pixels}
        for op in self.ops:
            values[op.name] = step(op, *(values[name] for name in op.inputs))
            values = {name: value for name, value in values.items() if last_reader.get(name) != op.name}
        return values[self.ops[-1].name].flatten(1)
