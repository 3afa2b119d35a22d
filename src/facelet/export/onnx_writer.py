"""A graph as one ONNX file: float, or int8 in QDQ form."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, load_from_string, numpy_helper

from facelet import __version__
from facelet.export.graph import Graph
from facelet.export.ops import Op
from facelet.export.ops.base import CEILINGS
from facelet.export.quantized import QuantizedModel, WeightLimits
from facelet.runtime.metadata import INPUT, KEY, OUTPUT

WEIGHT_LIMITS = WeightLimits(pair=128)
"""Without VNNI, x86 adds a dense layer's uint8 x int8 products two by two in 16 bits, which hold 255 * 128."""

OPSET = 13  # the first with per-channel QDQ


def write_onnx(graph: Graph, model: QuantizedModel | None, metadata: str) -> bytes:
    writer = OnnxWriter(model)
    tensors = {INPUT: writer.quantized(INPUT, INPUT)}
    for op in graph.ops:
        result = op.write_onnx(writer, [tensors[name] for name in op.inputs])
        tensors[op.name] = writer.quantized(writer.activated(result, op), op.name)
    writer.nodes.append(helper.make_node("Flatten", [tensors[graph.ops[-1].name]], [OUTPUT]))
    written = helper.make_model(
        helper.make_graph(
            writer.nodes,
            "facelet",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", *graph.shape(INPUT)])],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", graph.embedding])],
            writer.constants,
        ),
        ir_version=7,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="facelet",
        producer_version=__version__,
    )
    helper.set_model_props(written, {KEY: metadata})
    return bytes(written.SerializeToString())


def with_metadata(content: bytes, metadata: str) -> bytes:
    """The same file, saying something else of itself."""
    model = load_from_string(content)
    helper.set_model_props(model, {KEY: metadata})
    return bytes(model.SerializeToString())


def with_batch(content: bytes, batch: int) -> bytes:
    """The same file for a fixed number of images, which some accelerators insist on."""
    model = load_from_string(content)
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = batch
    return bytes(model.SerializeToString())


class OnnxWriter:
    def __init__(self, model: QuantizedModel | None) -> None:
        self.model = model
        """None for a float file."""
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: object) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, kind: str, inputs: list[str], **attributes: Any) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def dequantize(self, *integers_scales_and_zeros: object) -> str:
        """Constants that are quantized for each output channel."""
        return self.node("DequantizeLinear", list(map(self.constant, integers_scales_and_zeros)), axis=0)

    def quantized(self, tensor: str, name: str) -> str:
        if self.model is None:
            return tensor
        # Unsigned, as ONNX Runtime's x86 kernels want: it leaves some signed convolutions in float.
        params = self.model.activations[name]
        scale_and_zero = [self.constant(np.float32(params.scale)), self.constant(np.uint8(params.zero_point + 128))]
        return self.node("DequantizeLinear", [self.node("QuantizeLinear", [tensor, *scale_and_zero]), *scale_and_zero])

    def activated(self, tensor: str, op: Op) -> str:
        if op.activation is None:
            return tensor
        if self.model and self.model.activations[op.name].clips_to(CEILINGS[op.activation]):
            return tensor
        if op.activation == "relu":
            return self.node("Relu", [tensor])
        return self.node("Clip", [tensor, self.constant(np.float32(0)), self.constant(np.float32(6))])
