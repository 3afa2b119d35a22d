"""A graph as a TFLite flatbuffer of builtin ops: float, or int8 from end to end.

The file is written from LiteRT's own schema. A converter would quantize the weights again in its own way.
"""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

from facelet import __version__
from facelet.export.graph import INPUT, OUTPUT, Graph, Op
from facelet.export.integers import Grid, Integers, Limits
from facelet.models.blocks import same_padding
from facelet.runtime.metadata import KEY

WEIGHT_LIMITS = Limits()

_TYPES = {"float32": schema.TensorType.FLOAT32, "int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}
_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "ADD": 2, "PAD": 2}
_ALIGNMENT = 16  # microcontroller kernels read weights in place, with vector loads


def write_tflite(graph: Graph, integers: Integers | None, metadata: str) -> bytes:
    writer = _Writer(graph, integers)
    tensors = {INPUT: writer.activation(INPUT, graph.shape(INPUT))}
    for op in graph.ops:
        tensors[op.name] = writer.activation(op.name, op.shape)
        writer.op(op, [tensors[name] for name in op.inputs], tensors[op.name])
    last = graph.ops[-1].name
    output = writer.activation(last, (graph.embedding,), OUTPUT)
    writer.operator("RESHAPE", [tensors[last], writer.constant(np.array([1, graph.embedding], np.int32))], output)
    entry = schema.MetadataT(name=KEY, buffer=writer.buffer(metadata.encode()))
    model = schema.ModelT(
        version=3,
        description=f"facelet {__version__}",
        operatorCodes=list(writer.codes.values()),
        subgraphs=[schema.SubGraphT(writer.tensors, [tensors[INPUT]], [output], writer.operators, "main")],
        buffers=writer.buffers,
        metadata=[entry],
    )
    return _packed(model)


def with_metadata(content: bytes, metadata: str) -> bytes:
    """The same file, saying something else of itself."""
    model = schema.ModelT.InitFromPackedBuf(content)
    (entry,) = (each for each in model.metadata if each.name == KEY.encode())
    model.buffers[entry.buffer] = schema.BufferT(data=np.frombuffer(metadata.encode(), np.uint8))
    return _packed(model)


def _packed(model: Any) -> bytes:
    builder = _Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _Builder(flatbuffers.Builder):
    """Aligns buffers, and stores equal arrays once: per-channel zero points would be a tenth of a small file."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: NDArray[Any]) -> int:
        key = (x.dtype.name, x.tobytes())
        if key not in self.arrays:
            if x.dtype == np.uint8:
                self.Prep(_ALIGNMENT, x.size)
            self.arrays[key] = super().CreateNumpyVector(x)
        return self.arrays[key]


def _quantization(scale: ArrayLike, zero: int = 0, axis: int = 0) -> Any:
    scales = np.atleast_1d(np.asarray(scale, np.float32))
    zeros = np.full(len(scales), zero, np.int64)
    return schema.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=axis)


class _Writer:
    def __init__(self, graph: Graph, integers: Integers | None) -> None:
        self.graph, self.integers = graph, integers
        self.buffers = [schema.BufferT()]  # the first is always empty
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: dict[str, Any] = {}

    def buffer(self, content: bytes) -> int:
        self.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.buffers) - 1

    def tensor(self, shape: tuple[int, ...], dtype: str, name: str, quantization: Any, buffer: int = 0) -> int:
        self.tensors.append(schema.TensorT(list(shape), _TYPES[dtype], buffer, name, quantization))
        return len(self.tensors) - 1

    def constant(self, value: ArrayLike, quantization: Any = None) -> int:
        array = np.asarray(value)
        name = f"c{len(self.tensors)}"
        return self.tensor(array.shape, array.dtype.name, name, quantization, self.buffer(array.tobytes()))

    def activation(self, grid_name: str, shape: tuple[int, ...], name: str | None = None) -> int:
        grid = self.integers and self.integers.grids[grid_name]
        quantization = _quantization(grid.scale, grid.zero) if grid else None
        return self.tensor((1, *shape[1:], shape[0]), "int8" if grid else "float32", name or grid_name, quantization)

    def operator(self, kind: str, inputs: list[int], output: int, options: Any = None) -> None:
        code = getattr(schema.BuiltinOperator, kind)
        version = _INT8_VERSIONS.get(kind, 1) if self.integers else 1
        self.codes.setdefault(kind, schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=version))
        options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")) if options else 0
        self.operators.append(schema.OperatorT(list(self.codes).index(kind), inputs, [output], options_type, options))

    def op(self, op: Op, inputs: list[int], output: int) -> None:
        fused = getattr(schema.ActivationFunctionType, (op.activation or "none").upper())
        if op.kind == "add":
            self.operator("ADD", inputs, output, schema.AddOptionsT(fusedActivationFunction=fused))
        elif op.kind == "prelu":
            self.operator("PRELU", [*inputs, self.slopes(op)], output)
        else:
            source, padding = self.padded(op, inputs[0])
            fields = {"padding": padding, "strideH": op.stride[0], "strideW": op.stride[1]}
            fields["fusedActivationFunction"] = fused
            if op.groups == 1:
                kind, options = "CONV_2D", schema.Conv2DOptionsT(**fields)
            else:
                kind, options = "DEPTHWISE_CONV_2D", schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **fields)
            self.operator(kind, [source, *self.parameters(op)], output, options)

    def padded(self, op: Op, source: int) -> tuple[int, int]:
        """The convolution's input and padding mode, with a PAD op only where neither SAME nor VALID fits."""
        channels, height, width = self.graph.shape(op.inputs[0])
        top, left, bottom, right = op.pads
        if not any(op.pads):
            return source, schema.Padding.VALID
        if [(top, bottom), (left, right)] == list(map(same_padding, (height, width), op.weight.shape[2:], op.stride)):
            return source, schema.Padding.SAME
        larger = self.activation(
            op.inputs[0], (channels, top + height + bottom, left + width + right), f"{op.name}.pad"
        )
        amounts = np.array([(0, 0), (top, bottom), (left, right), (0, 0)], np.int32)
        self.operator("PAD", [source, self.constant(amounts)], larger)
        return larger, schema.Padding.VALID

    def parameters(self, op: Op) -> list[int]:
        order, axis = ((0, 2, 3, 1), 0) if op.groups == 1 else ((1, 2, 3, 0), 3)
        if self.integers is None:
            return [self.constant(op.weight.permute(order)), self.constant(op.bias)]
        conv = self.integers.convs[op.name]
        return [
            self.constant(conv.weight.permute(order), _quantization(conv.scale, axis=axis)),
            self.constant(conv.bias, _quantization(conv.scale * self.integers.grids[op.inputs[0]].scale)),
        ]

    def slopes(self, op: Op) -> int:
        slopes = op.weight.reshape(1, 1, -1)
        if self.integers is None:
            return self.constant(slopes)
        grid = Grid.spanning(float(slopes.min()), float(slopes.max()))
        steps = (grid.snap(slopes) / grid.scale + grid.zero).round()
        return self.constant(steps.numpy().astype(np.int8), _quantization(grid.scale, grid.zero))
