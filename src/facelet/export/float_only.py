"""A network that cannot be int8 still becomes a float ONNX file, with raw pixels in, thresholds and a self-test."""

import hashlib
import io
import math
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from facelet import __version__
from facelet.export.calibration import Calibration
from facelet.export.files import ModelFile, export_outputs, finish, fit_findings, store, with_self_test
from facelet.export.gate import Judge, float_fault
from facelet.export.pipeline import PROBES, describe, refuse, refuse_chance
from facelet.export.records import CalibrationRecord, Report
from facelet.models.importers import provenance
from facelet.models.inference import embedding_function
from facelet.models.weights import Trained
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, first_line
from facelet.runtime.images import Pixels
from facelet.runtime.metadata import INPUT, OUTPUT, Metadata
from facelet.runtime.signature import Preprocessing

_MACS_A_PARAMETER = 200  # a guess at the network's cost, which only sizes the cohort


@dataclass(frozen=True)
class FloatModel:
    content: bytes
    metadata: Metadata
    original: Callable[[Pixels], Floats]
    """Gives the embeddings that the file must give."""

    @classmethod
    def of_weights(cls, trained: Trained) -> Self:
        """Through PyTorch's own exporter."""
        height, width, channels = trained.shape
        example = torch.zeros(1, channels, height, width)
        content = io.BytesIO()
        try:
            with warnings.catch_warnings(action="ignore"):
                names = {"input_names": [INPUT], "output_names": [OUTPUT]}
                torch.onnx.export(trained.backbone, (example,), content, opset_version=17, dynamo=False, **names)  # type: ignore[arg-type]
        except RuntimeError as error:
            raise FaceletError(f"PyTorch cannot write {trained.name} as ONNX: {first_line(error)}") from None
        return cls(content.getvalue(), describe(trained, 0, {}), embedding_function(trained.backbone, trained.shape))

    @classmethod
    def of_file(cls, file: Embedder, name: str) -> Self:
        """The graph as it is, behind its preprocessing."""
        model = onnx.load(file.path, format="protobuf")
        stated = file.preprocessing or Preprocessing()
        metadata = Metadata(
            name=name,
            precision="float",
            size=file.size,
            channels=file.shape.channels,
            embedding=file.dimensions,
            weights=hashlib.sha256(f"{file.sha256}{asdict(stated)}".encode()).hexdigest(),
            parameters=sum(math.prod(tensor.dims) for tensor in model.graph.initializer),
            macs=0,
            source={"facelet": __version__, "backbone": {"name": "onnx"}, "training": provenance(file)},
        )
        return cls(_behind_preprocessing(model, file, stated).SerializeToString(), metadata, file.embed)


def _behind_preprocessing(model: onnx.ModelProto, file: Embedder, stated: Preprocessing) -> onnx.ModelProto:
    weights = {tensor.name for tensor in model.graph.initializer}
    (source,) = (f"inner/{each.name}" for each in model.graph.input if each.name not in weights)
    model = onnx.compose.add_prefix(model, "inner/")
    layout = file.engine.layout
    (height, width, channels) = file.shape
    constants: dict[str, np.ndarray] = {
        "order": np.arange(channels)[:: -1 if stated.bgr else 1],
        "mean": np.array(stated.mean, np.float32).reshape(-1, 1, 1),
        "std": np.array(stated.std, np.float32).reshape(-1, 1, 1),
    }
    before = [
        helper.make_node("Gather", [INPUT, "order"], ["ordered"], axis=1),
        helper.make_node("Sub", ["ordered", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "std"], ["scaled"]),
        helper.make_node("Transpose", ["scaled"], ["arranged"], perm=[0, 1, 2, 3] if layout.planar else [0, 2, 3, 1]),
        helper.make_node("Cast", ["arranged"], [source], to=helper.np_dtype_to_tensor_dtype(file.engine.dtype)),
    ]
    after = [
        helper.make_node("Cast", [f"inner/{file.output}"], ["widened"], to=TensorProto.FLOAT),
        helper.make_node("Reshape", ["widened", "rows"], [OUTPUT]),
    ]
    batch = layout.batch or 1
    constants["rows"] = np.array([batch, file.dimensions])
    graph = helper.make_graph(
        [*before, *model.graph.node, *after],
        "facelet",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [batch, channels, height, width])],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [batch, file.dimensions])],
        [*model.graph.initializer, *(numpy_helper.from_array(array, name) for name, array in constants.items())],
    )
    model.graph.CopyFrom(graph)
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be listed as inputs
    return model


def export_float(model: FloatModel, out: Path, calibration: Calibration, reason: str) -> Report:
    """`reason` says why there is no int8."""
    outputs = export_outputs(out, model.metadata.name)
    calibration = calibration.for_network(_MACS_A_PARAMETER * model.metadata.parameters)
    calibration.check()
    described = CalibrationRecord(synthetic=calibration.faces.synthetic)
    synthetic = model.metadata.synthetic or calibration.faces.synthetic
    metadata = replace(model.metadata, source=model.metadata.source | {"calibration": described}, synthetic=synthetic)
    crops, labels = calibration.judging_crops()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"{metadata.name}.float.onnx")
        file = ModelFile.at(path, with_self_test("onnx", model.content, metadata))
        embeddings = file.embedder.embed(crops)
        file.figures = Judge(model.original(crops[:PROBES]), None).cosines(embeddings[:PROBES])
        if fault := float_fault(file.figures):
            refuse(outputs, file, fault)
        refuse_chance(Judge(embeddings, labels), metadata)
        file.held_out = None if labels is None else embeddings
        findings = fit_findings([file], described, calibration.evidence)
        return store(outputs, finish([file], findings, {"measured_now": True, "not_int8": reason}))
