"""What Android and iOS tools look for in a TFLite file, and the form of it that MediaPipe takes."""

import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from facelet.runtime.metadata import INPUT, OUTPUT

STANDARD_METADATA = b"TFLITE_METADATA"

# From metadata_schema.fbs, which LiteRT's wheel does not carry.
_FEATURE_PROPERTIES = 1
_IMAGE_PROPERTIES = 2
_RGB = 1
_GREY = 2
_NORMALIZATION_OPTIONS = 1


class _Tables(flatbuffers.Builder):
    def table(self, *fields: Any) -> int:
        """Fields in the schema's order: None, text, a byte as `np.uint8`, a list of tables, or another's offset."""
        made = [self.CreateString(each) if isinstance(each, str) else self._vector(each) for each in fields]
        self.StartObject(len(made))
        for slot, field in enumerate(made):
            if isinstance(field, np.uint8):
                self.PrependUint8Slot(slot, int(field), 0)
            elif field is not None:
                self.PrependUOffsetTRelativeSlot(slot, field, 0)
        return int(self.EndObject())

    def _vector(self, field: Any) -> Any:
        if not isinstance(field, list):
            return field
        self.StartVector(4, len(field), 4)
        for offset in reversed(field):
            self.PrependUOffsetTRelative(offset)
        return self.EndVector()

    def floats(self, value: float) -> int:
        return int(self.CreateNumpyVector(np.array([value], np.float32)))


def standard_metadata(channels: int) -> bytes:
    """It says that the input is a picture of raw pixels, and the output a feature vector."""
    tables = _Tables()
    picture = tables.table(np.uint8(_IMAGE_PROPERTIES), tables.table(np.uint8(_RGB if channels == 3 else _GREY)))
    raw_pixels = tables.table(np.uint8(_NORMALIZATION_OPTIONS), tables.table(tables.floats(0), tables.floats(1)))
    given = tables.table(INPUT, "A face, aligned to the five-point template.", None, picture, [raw_pixels])
    features = tables.table(np.uint8(_FEATURE_PROPERTIES), tables.table())
    output = tables.table(OUTPUT, "Compare by cosine.", None, features)
    subgraph = tables.table(None, None, [given], [output])
    description = "A face embedder. The entry named facelet has its template and thresholds."
    tables.Finish(tables.table("facelet", description, None, [subgraph], None, None, None, "1.0.0"), b"M001")
    return bytes(tables.Output())


def describe_for_phones(model: Any) -> None:
    """Give an unpacked model its signature and standard metadata."""
    graph = model.subgraphs[0]
    inputs = [schema.TensorMapT(INPUT, graph.inputs[0])]
    outputs = [schema.TensorMapT(OUTPUT, graph.outputs[0])]
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default", 0)]
    if all(entry.name != STANDARD_METADATA for entry in model.metadata):
        content = standard_metadata(graph.tensors[graph.inputs[0]].shape[3])
        model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        model.metadata.append(schema.MetadataT(name=STANDARD_METADATA, buffer=len(model.buffers) - 1))


def add_mediapipe_ends(model: Any) -> None:
    """Give an unpacked int8 model uint8 pixels in and floats out. Both steps are exact."""
    graph = model.subgraphs[0]
    (source,) = graph.inputs
    (result,) = graph.outputs
    pixels = copy.deepcopy(graph.tensors[source])
    embedding = copy.deepcopy(graph.tensors[result])
    pixels.type = schema.TensorType.UINT8
    pixels.quantization.zeroPoint = np.zeros(1, np.int64)
    embedding.type = schema.TensorType.FLOAT32
    embedding.quantization = None
    graph.tensors[source].name = "signed_pixels"
    graph.tensors[result].name = "int8_embedding"
    graph.inputs = [len(graph.tensors)]
    graph.outputs = [len(graph.tensors) + 1]
    graph.tensors += [pixels, embedding]
    quantize = len(model.operatorCodes)
    for code, version in ((schema.BuiltinOperator.QUANTIZE, 1), (schema.BuiltinOperator.DEQUANTIZE, 2)):
        model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=version))
    graph.operators.insert(0, schema.OperatorT(quantize, graph.inputs, [source]))
    graph.operators.append(schema.OperatorT(quantize + 1, [result], graph.outputs))
    describe_for_phones(model)
