"""A graph as one ONNX file: float, or int8 in QDQ form."""

import numpy as np
from onnx import NodeProto, TensorProto, helper, load_from_string, numpy_helper

from facelet import __version__
from facelet.export.graph import INPUT, OUTPUT, Graph, Op
from facelet.export.integers import Integers, Limits
from facelet.runtime.metadata import KEY

WEIGHT_LIMITS = Limits(pair=128)
"""Without VNNI, x86 adds a dense layer's uint8 x int8 products two by two in 16 bits, which hold 255 * 128."""

OPSET = 13  # the first with per-channel QDQ


def write_onnx(graph: Graph, integers: Integers | None, metadata: str) -> bytes:
    writer = _Writer(integers)
    tensors = {INPUT: writer.quantized(INPUT, INPUT)}
    for op in graph.ops:
        tensors[op.name] = writer.quantized(writer.op(op, [tensors[name] for name in op.inputs]), op.name)
    writer.nodes.append(helper.make_node("Flatten", [tensors[graph.ops[-1].name]], [OUTPUT]))
    model = helper.make_model(
        helper.make_graph(
            writer.nodes,
            "facelet",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", 3, graph.size, graph.size])],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", graph.embedding])],
            writer.constants,
        ),
        ir_version=7,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="facelet",
        producer_version=__version__,
    )
    helper.set_model_props(model, {KEY: metadata})
    return bytes(model.SerializeToString())


def with_metadata(content: bytes, metadata: str) -> bytes:
    """The same file, saying something else of itself."""
    model = load_from_string(content)
    helper.set_model_props(model, {KEY: metadata})
    return bytes(model.SerializeToString())


class _Writer:
    def __init__(self, integers: Integers | None) -> None:
        self.integers = integers
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: object) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, kind: str, inputs: list[str], **attributes: object) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], None, None, None, None, **attributes))
        return output

    def quantized(self, tensor: str, name: str) -> str:
        if self.integers is None:
            return tensor
        # Unsigned, as ONNX Runtime's x86 kernels want: it leaves some signed convolutions in float.
        grid = self.integers.grids[name]
        scale_and_zero = [self.constant(np.float32(grid.scale)), self.constant(np.uint8(grid.zero + 128))]
        return self.node("DequantizeLinear", [self.node("QuantizeLinear", [tensor, *scale_and_zero]), *scale_and_zero])

    def op(self, op: Op, inputs: list[str]) -> str:
        if op.kind == "prelu":
            return self.node("PRelu", [*inputs, self.constant(op.weight.reshape(-1, 1, 1))])
        if op.kind == "add":
            output = self.node("Add", inputs)
        else:
            geometry = {"kernel_shape": op.weight.shape[2:], "strides": op.stride, "pads": op.pads, "group": op.groups}
            output = self.node("Conv", inputs + self.parameters(op), **geometry)
        if self.integers or not op.activation:  # an int8 grid ends where its activation clips
            return output
        if op.activation == "relu":
            return self.node("Relu", [output])
        return self.node("Clip", [output, self.constant(np.float32(0)), self.constant(np.float32(6))])

    def parameters(self, op: Op) -> list[str]:
        if self.integers is None:
            return [self.constant(op.weight), self.constant(op.bias)]
        conv = self.integers.convs[op.name]
        weight = (conv.weight, conv.scale, np.zeros(len(conv.scale), np.int8))
        bias = (conv.bias, conv.scale * self.integers.grids[op.inputs[0]].scale)
        return [self.node("DequantizeLinear", list(map(self.constant, parts)), axis=0) for parts in (weight, bias)]
