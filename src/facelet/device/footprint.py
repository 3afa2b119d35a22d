"""What a TFLite file asks of a microcontroller."""

import math
from typing import Any

from ai_edge_litert import schema_py_generated as schema

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}


def _unpacked(content: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(content)


def operators(content: bytes) -> list[str]:
    """The name of each op, in running order."""
    model = _unpacked(content)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    return [_NAMES[codes[op.opcodeIndex]] for op in model.subgraphs[0].operators]


def arena_estimate(content: bytes) -> int:
    """Bytes of TFLite Micro arena for an int8 file, erring upwards. `validate target=tflite-micro` measures it."""
    graph = _unpacked(content).subgraphs[0]
    born = {graph.inputs[0]: 0} | {op.outputs[0]: step for step, op in enumerate(graph.operators)}
    dies = {tensor: step for step, op in enumerate(graph.operators) for tensor in (*op.inputs, *op.outputs)}
    sizes = {tensor: 16 * math.ceil(math.prod(map(int, graph.tensors[tensor].shape)) / 16) for tensor in born}
    placed: dict[int, int] = {}
    for tensor in sorted(sizes, key=lambda tensor: -sizes[tensor]):  # largest first, each in the lowest free gap
        offset = 0
        for other in sorted(placed, key=placed.__getitem__):
            together = born[tensor] <= dies[other] and born[other] <= dies[tensor]
            if together and placed[other] < offset + sizes[tensor]:
                offset = max(offset, placed[other] + sizes[other])
        placed[tensor] = offset
    activations = max(placed[tensor] + sizes[tensor] for tensor in placed)
    # Each channel of a convolution keeps a multiplier and a shift.
    channels = sum(int(graph.tensors[op.outputs[0]].shape[-1]) for op in graph.operators if len(op.inputs) == 3)
    bookkeeping = 8 * channels + 256 * len(graph.operators) + 24 * len(graph.tensors) + 4096
    return 1024 * math.ceil((1.1 * activations + bookkeeping) / 1024)
