"""The graph under construction, as the ops' matchers see it."""

import math
from typing import Any

import torch
from torch import Tensor

from facelet.export.ops import Conv, Op, Slice
from facelet.export.ops.base import Shape, supported_if
from facelet.export.view import IMAGES, View
from facelet.runtime.metadata import INPUT


def shape_of(tensor: Tensor) -> Shape:
    """The graph's shape for an (N, C, H, W) or (N, C) tensor."""
    channels, height, width = (*tensor.shape[1:], 1, 1)[:3]
    return channels, height, width


class Builder:
    def __init__(self, source: Shape) -> None:
        self.ops: dict[str, Op] = {}
        self.result = torch.empty(0)
        """What PyTorch gave for the call that is being read."""
        self.place = ""
        """Where that call is, as a module's name."""
        self._shapes = {INPUT: source}
        self._in_order: dict[Shape, Tensor] = {}

    def shape(self, name: str) -> Shape:
        return self._shapes[name]

    def position(self, name: str) -> int:
        return list(self._shapes).index(name)

    def is_rectified(self, name: str) -> bool:
        return name == INPUT or (name in self.ops and self.ops[name].activation is not None)

    def has_fixed_params(self, name: str) -> bool:
        if name not in self.ops:
            return True
        op = self.ops[name]
        return bool(op.fixed_params) or (op.copies_values and any(map(self.has_fixed_params, op.inputs)))

    def new_name(self) -> str:
        return f"{self.place}_{len(self._shapes)}" if self.place in self._shapes else self.place

    def add(self, op: Op) -> str:
        self.ops[op.name] = op
        return self.declare(op.name, op.shape)

    def declare(self, name: str, shape: Shape) -> str:
        self._shapes[name] = shape
        return name

    def view_of(self, name: str) -> View:
        """A tensor as it is: (IMAGES, C, H, W)."""
        shape = self.shape(name)
        if shape not in self._in_order:
            self._in_order[shape] = torch.arange(IMAGES * math.prod(shape), dtype=torch.int32).reshape(IMAGES, *shape)
        return View(name, self._in_order[shape])

    def emit(self, kind: type[Op], inputs: list[str], **fields: Any) -> View:
        """An op that gives `result`."""
        op = kind(name=self.new_name(), inputs=inputs, shape=shape_of(self.result), **fields)
        return self.view_of(self.add(op))

    def elementwise(self, kind: type[Op], *inputs: View, **fields: Any) -> View:
        """An op whose output is laid out as its first input, which is `whole`."""
        names = [view.name for view in inputs]
        op = kind(name=self.new_name(), inputs=names, shape=self.shape(names[0]), **fields)
        return View(self.add(op), inputs[0].index)

    def padded(self, view: View) -> View:
        """With its pending zeros made real."""
        channels, height, width = self.shape(view.name)
        top, left, bottom, right = view.pads
        shape = (channels, top + height + bottom, left + width + right)
        return self.view_of(self.add(Conv.scaling(self.new_name(), view.name, shape, 1, pads=view.pads)))

    def planar(self, view: View) -> str:
        """The name of a tensor that is `view` in NCHW. Channels that it picks or reorders cost an op."""
        channels, height, width = self.shape(view.name)
        index = view.index
        in_order = self.view_of(view.name).index
        supported_if(2 <= index.ndim <= 4 and shape_of(index)[1:] == (height, width), "of a reshaped or cropped map")
        index = index.reshape(len(index), *shape_of(index))
        if torch.equal(index, in_order):
            return view.name
        chosen = index[0, :, 0, 0] // (height * width) % channels
        supported_if(torch.equal(index, in_order[:, chosen]), "of a transposed or mirrored map")
        name = self.new_name()
        shape = (len(chosen), height, width)
        start = int(chosen[0])
        if chosen.tolist() == list(range(start, start + len(chosen))):
            return self.add(Slice(name=name, inputs=[view.name], shape=shape, start=start))
        weight = torch.eye(channels, dtype=torch.float64)[chosen, :, None, None]
        bias = torch.zeros(len(chosen), dtype=torch.float64)
        return self.add(Conv(name=name, inputs=[view.name], shape=shape, weight=weight, bias=bias))

    def _in_nchw(self, view: View) -> View:
        return View((name := self.planar(view)), self.view_of(name).index.reshape(view.index.shape))

    def whole(self, view: View) -> View:
        """The same values, as a view that has each value of its tensor once, in any order."""
        count = IMAGES * math.prod(self.shape(view.name))
        if view.index.numel() == count and torch.bincount(view.index.flatten()).eq(1).all():
            return view
        return self._in_nchw(view)

    def aligned(self, a: View, b: View) -> tuple[View, View]:
        """Whole views of two tensors of one shape, in one order."""
        supported_if(a.index.shape == b.index.shape, "that broadcasts a map")
        a = self.whole(a)
        b = self.whole(b)
        if self.shape(a.name) == self.shape(b.name) and torch.equal(a.index, b.index):
            return a, b
        return self._in_nchw(a), self._in_nchw(b)

    def per_channel(self, view: View, constant: Any) -> Tensor:
        """(C,): the value that each channel of a `whole` view meets, when `constant` is broadcast against it."""
        supported_if(not isinstance(constant, View), "with computed parameters")
        channels, height, width = self.shape(view.name)
        values = torch.as_tensor(constant, dtype=torch.float64)
        if values.numel() == 1:
            return values.flatten().expand(channels)
        met = torch.empty(IMAGES, channels, height * width, dtype=torch.float64)
        met.view(-1)[view.index] = values.expand(view.index.shape)
        first = met[0, :, 0]
        supported_if(torch.isclose(met, first[:, None], 0, 0, equal_nan=True).all(), "that differs from place to place")
        return first.clone()

    def places_in_image(self, view: View) -> Tensor:
        """view: (IMAGES, K). Gives (K,): where each column lies in one image's flattened (C, H, W)."""
        starts = torch.arange(IMAGES)[:, None] * math.prod(self.shape(view.name))
        by_image = len(view.index) == IMAGES and (view.index - starts == view.index[0]).all()
        supported_if(by_image, "at each place of a map, where a 1x1 convolution would do")
        return view.index[0].long()
