"""A graph as a TFLite flatbuffer of builtin ops: float, or int8 from end to end.

The file is written from LiteRT's own schema. A converter would quantize the weights again in its own way.
"""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

from facelet import __version__
from facelet.export.graph import Graph
from facelet.export.ops import Op
from facelet.export.ops.base import Pads
from facelet.export.phones import add_mediapipe_ends, describe_for_phones
from facelet.export.quantized import QuantizedModel, WeightLimits
from facelet.models.blocks import same_padding
from facelet.runtime.metadata import INPUT, KEY, OUTPUT

WEIGHT_LIMITS = WeightLimits()

_TYPES = {"float32": schema.TensorType.FLOAT32, "int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}
_ALIGNMENT = 16  # microcontroller kernels read weights in place, with vector loads


def write_tflite(graph: Graph, model: QuantizedModel | None, metadata: str) -> bytes:
    writer = TfliteWriter(graph, model)
    tensors = {INPUT: writer.activation(INPUT, graph.shape(INPUT))}
    for op in graph.ops:
        tensors[op.name] = writer.activation(op.name, op.shape, f"t{len(tensors)}")
        op.write_tflite(writer, [tensors[name] for name in op.inputs], tensors[op.name])
    last = graph.ops[-1].name
    output = writer.activation(last, (graph.embedding,), OUTPUT)
    dimensions = writer.constant(np.array([1, graph.embedding], np.int32))
    writer.operator("RESHAPE", [tensors[last], dimensions], output, int8_version=1)
    entry = schema.MetadataT(name=KEY, buffer=writer.buffer(metadata.encode()))
    written = schema.ModelT(
        version=3,
        description=f"facelet {__version__}",
        operatorCodes=list(writer.codes.values()),
        subgraphs=[schema.SubGraphT(writer.tensors, [tensors[INPUT]], [output], writer.operators, "main")],
        buffers=writer.buffers,
        metadata=[entry],
    )
    return _packed(written)


def with_metadata(content: bytes, metadata: str) -> bytes:
    """The same file, saying something else of itself."""
    model = schema.ModelT.InitFromPackedBuf(content)
    (entry,) = (each for each in model.metadata if each.name == KEY.encode())
    model.buffers[entry.buffer] = schema.BufferT(data=np.frombuffer(metadata.encode(), np.uint8))
    describe_for_phones(model)
    return _packed(model)


def without_metadata(content: bytes) -> bytes:
    """The same ops and weights, and nothing else."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for entry in model.metadata:
        model.buffers[entry.buffer] = schema.BufferT()
    model.metadata = None
    return _packed(model)


def for_mediapipe(content: bytes) -> bytes:
    """The int8 file in the form that MediaPipe's ImageEmbedder takes."""
    model = schema.ModelT.InitFromPackedBuf(content)
    add_mediapipe_ends(model)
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


def _quantization(scale: ArrayLike, zero_point: int = 0, axis: int = 0) -> Any:
    scales = np.atleast_1d(np.asarray(scale, np.float32))
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points, quantizedDimension=axis)


class TfliteWriter:
    def __init__(self, graph: Graph, model: QuantizedModel | None) -> None:
        self.graph = graph
        self.model = model
        """None for a float file."""
        self.buffers = [schema.BufferT()]  # the first is always empty
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: dict[str, Any] = {}

    def buffer(self, content: bytes) -> int:
        self.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.buffers) - 1

    def _tensor(self, shape: tuple[int, ...], dtype: str, name: str, quantization: Any, buffer: int = 0) -> int:
        self.tensors.append(schema.TensorT(list(shape), _TYPES[dtype], buffer, name, quantization))
        return len(self.tensors) - 1

    def constant(self, value: ArrayLike, scale: ArrayLike | None = None, zero_point: int = 0, axis: int = 0) -> int:
        array = np.asarray(value)
        quantization = None if scale is None else _quantization(scale, zero_point, axis)
        name = f"c{len(self.tensors)}"
        return self._tensor(array.shape, array.dtype.name, name, quantization, self.buffer(array.tobytes()))

    def activation(self, like: str, shape: tuple[int, ...], name: str | None = None) -> int:
        """An NHWC tensor for a (C, H, W) `shape`, with the scale and zero point of the graph's tensor `like`."""
        dimensions = (1, *shape[1:], shape[0])
        if self.model is None:
            return self._tensor(dimensions, "float32", name or like, None)
        params = self.model.activations[like]
        return self._tensor(dimensions, "int8", name or like, _quantization(params.scale, params.zero_point))

    def operator(
        self,
        kind: str,
        inputs: list[int],
        output: int,
        options_type: str = "",
        *,
        int8_version: int = 2,
        **options: Any,
    ) -> None:
        """`kind` is a builtin's name, such as CONV_2D, and `options_type` the start of its options', such as Conv2D."""
        code = getattr(schema.BuiltinOperator, kind)
        version = int8_version if self.model else 1
        self.codes.setdefault(kind, schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=version))
        operator = schema.OperatorT(list(self.codes).index(kind), inputs, [output])
        if options_type:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options_type}Options")
            operator.builtinOptions = getattr(schema, f"{options_type}OptionsT")(**options)
        self.operators.append(operator)

    def fused(self, op: Op) -> int:
        return int(getattr(schema.ActivationFunctionType, (op.activation or "none").upper()))

    def window(
        self, op: Op, source: int, reach: tuple[int, int], stride: tuple[int, int], pads: Pads
    ) -> tuple[int, dict[str, Any]]:
        """The input and options of a convolution or pool, with a PAD op only where neither SAME nor VALID fits."""
        options = {"strideH": stride[0], "strideW": stride[1], "fusedActivationFunction": self.fused(op)}
        channels, height, width = self.graph.shape(op.inputs[0])
        top, left, bottom, right = pads
        same = list(map(same_padding, (height, width), reach, stride))
        # Padding that no window reaches need not be there.
        bottom = min(bottom, max(0, (op.shape[1] - 1) * stride[0] + reach[0] - height - top))
        right = min(right, max(0, (op.shape[2] - 1) * stride[1] + reach[1] - width - left))
        if not (top or left or bottom or right):
            return source, options | {"padding": schema.Padding.VALID}
        same_size = op.shape[1:] == (-(-height // stride[0]), -(-width // stride[1]))
        if same_size and [(top, bottom), (left, right)] == same:
            return source, options | {"padding": schema.Padding.SAME}
        larger = (channels, top + height + bottom, left + width + right)
        padded = self.activation(op.inputs[0], larger, f"p{len(self.tensors)}")
        amounts = np.array([(0, 0), (top, bottom), (left, right), (0, 0)], np.int32)
        self.operator("PAD", [source, self.constant(amounts)], padded)
        return padded, options | {"padding": schema.Padding.VALID}
