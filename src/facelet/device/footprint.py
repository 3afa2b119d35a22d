"""What a TFLite file asks of a microcontroller."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

KERNELS = ("reference", "cmsis-nn", "esp-nn")

_ALIGNMENT = 16
_BYTES_A_VALUE = {0: 4, 1: 2, 2: 4, 4: 8, 7: 2}  # by the schema's type, where that is not one


class Footprint(NamedTuple):
    arena: int
    """Bytes for TFLite Micro with its reference kernels, on a 64-bit host. A 32-bit board needs a little less."""
    scratch: dict[str, int]
    """How much each of `KERNELS` adds to that, estimated from its own formulas."""


class _Buffer(NamedTuple):
    size: int
    first: int
    last: int
    """The steps between which it lives."""


class _Conv(NamedTuple):
    depthwise: bool
    height: int
    width: int
    inputs: int
    outputs: int
    kernel: tuple[int, int]

    @property
    def taps(self) -> int:
        return self.kernel[0] * self.kernel[1]

    @property
    def padded_input(self) -> int:
        return (self.height + self.kernel[0] - 1) * (self.width + self.kernel[1] - 1) * self.inputs


def _unpacked(content: bytes) -> Any:
    from ai_edge_litert import schema_py_generated as schema

    return schema.ModelT.InitFromPackedBuf(content)


def operators(content: bytes) -> list[str]:
    """The name of each op, in running order."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    names = {code: name for name, code in vars(BuiltinOperator).items() if isinstance(code, int)}
    model = _unpacked(content)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    return [names[codes[op.opcodeIndex]] for op in model.subgraphs[0].operators]


def _up(value: int, multiple: int) -> int:
    return multiple * math.ceil(value / multiple)


def _planned(buffers: list[_Buffer]) -> int:
    """TFLite Micro's greedy plan: the largest first, the later of equals first, each in the lowest free gap."""
    placed: list[tuple[int, _Buffer]] = []
    for buffer in sorted(buffers, key=lambda each: each.size)[::-1]:
        offset = 0
        for start, other in sorted(placed):
            together = buffer.first <= other.last and other.first <= buffer.last
            if together and start < offset + buffer.size:
                offset = max(offset, start + other.size)
        placed.append((offset, buffer))
    return max(start + buffer.size for start, buffer in placed)


def _cmsis_nn(conv: _Conv) -> int:
    """The larger of the DSP and the Helium kernels' buffers."""
    if conv.depthwise:
        return conv.taps * max(2 * conv.inputs, 4 * 124)
    return 0 if conv.taps == 1 else 4 * _up(conv.taps * conv.inputs, 16)


def _esp_nn(conv: _Conv) -> int:
    """On an ESP32-S3, which copies the kernel and the padded input."""
    if conv.depthwise:
        in_8_bits = conv.kernel == (3, 3) and conv.inputs % 16 == 0
        source = conv.padded_input if in_8_bits else conv.height * conv.width * conv.inputs
        return (1 if in_8_bits else 2) * (source + conv.taps * conv.outputs) + 32
    if conv.taps == 1:
        inputs = _up(conv.inputs, 8)
        source = conv.height * conv.width * inputs if conv.inputs % 8 else 0
        return source + inputs * (conv.outputs + 16) + 32
    return conv.padded_input + (conv.taps * _up(conv.inputs, 16) + 4) * conv.outputs + 32


def footprint(content: bytes) -> Footprint:
    graph = _unpacked(content).subgraphs[0]
    shapes = [[] if tensor.shape is None else list(map(int, tensor.shape)) for tensor in graph.tensors]
    born = {graph.inputs[0]: -1} | {tensor: step for step, op in enumerate(graph.operators) for tensor in op.outputs}
    dies = {tensor: step for step, op in enumerate(graph.operators) for tensor in (*op.inputs, *op.outputs)}
    dies |= dict.fromkeys(graph.outputs, len(graph.operators))
    activations = []
    for tensor in sorted(born):
        size = math.prod(shapes[tensor]) * _BYTES_A_VALUE.get(graph.tensors[tensor].type, 1)
        activations.append(_Buffer(_up(size, _ALIGNMENT), born[tensor], dies[tensor]))
    convs = {}
    for step, (op, name) in enumerate(zip(graph.operators, operators(content), strict=True)):
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            (_, height, width, inputs) = shapes[op.inputs[0]]
            (_, rows, columns, _) = shapes[op.inputs[1]]
            convs[step] = _Conv(name != "CONV_2D", height, width, inputs, shapes[op.outputs[0]][3], (rows, columns))

    def scratch(needed: Callable[[_Conv], int]) -> int:
        buffers = [_Buffer(_up(needed(conv), _ALIGNMENT), step, step) for step, conv in convs.items()]
        return _up(max(0, _planned(activations + buffers) - _planned(activations)), 1024)

    channels = sum(conv.outputs for conv in convs.values())  # each keeps a multiplier and a shift
    bookkeeping = 8 * channels + 216 * len(graph.operators) + 24 * len(graph.tensors) + 2048
    arena = _up(_planned(activations) + bookkeeping, 1024)
    return Footprint(arena, {"reference": 0, "cmsis-nn": scratch(_cmsis_nn), "esp-nn": scratch(_esp_nn)})
