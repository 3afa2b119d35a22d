"""From trained weights to files that have been run and judged."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from facelet import __version__
from facelet.data.synthetic import draw_face
from facelet.export.calibration import Calibration
from facelet.export.files import (
    FAILED,
    WRITERS,
    ModelFile,
    describe_export,
    export_outputs,
    finish,
    fit_findings,
    store,
    write_file,
)
from facelet.export.fold import fold, fold_for_int8
from facelet.export.gate import Budget, Judge, chance_fault, float_fault, int8_fault, simulation_fault
from facelet.export.graph import Graph
from facelet.export.onnx_writer import with_batch
from facelet.export.quantize import Quantized, damage, dead_channels, simulated
from facelet.export.records import CalibrationRecord, Facts, Findings, Report
from facelet.export.stored import CALIBRATION, dump_calibration, load_calibration
from facelet.export.trace import trace
from facelet.models.inference import raw_embeddings
from facelet.models.weights import Trained
from facelet.runtime.embedder import unit
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import Pixels
from facelet.runtime.metadata import Metadata
from facelet.runtime.outputs import Outputs

PROBES = 32
"""Crops on which a float file is compared with PyTorch."""


@dataclass(frozen=True)
class Extras:
    rank_layers: bool = False
    """By their int8 damage, in the report."""
    onnx_batch: int | None = None
    """A fixed number of images for the ONNX files."""


class Refused(FaceletError):
    """A file did not pass the gate, and `report` has its figures."""

    def __init__(self, reason: str, report: Path) -> None:
        super().__init__(reason, report)
        self.reason = reason
        self.report = report

    def __str__(self) -> str:
        return f"{self.reason} (see {self.report})"


def describe(trained: Trained, macs: int, calibration: CalibrationRecord) -> Metadata:
    return Metadata(
        name=trained.name,
        precision="float",
        size=trained.shape.size,
        channels=trained.shape.channels,
        embedding=trained.config.embedding,
        weights=trained.fingerprint,
        parameters=trained.parameters,
        macs=macs,
        source={
            "facelet": __version__,
            "backbone": trained.description()["backbone"],
            "training": trained.training,
            "calibration": calibration,
        },
        synthetic=bool(trained.training.get("synthetic") or calibration.get("synthetic")),
    )


def refuse_chance(judge: Judge, metadata: Metadata) -> None:
    fault = chance_fault(judge)
    imported = "imported" in metadata.source["training"]
    advice = "check mean=, std= and bgr=" if imported else "train for longer, or check the labels"
    require(not fault, f"{metadata.name} {fault}. No model was written: {advice}")


def refuse(outputs: Outputs, file: ModelFile, fault: str, advice: str = "") -> NoReturn:
    head = describe_export(file.metadata, file.metadata.source["calibration"])
    report = {**head, "failed": file.path.name, "fault": fault, "found": file.figures}
    outputs.write({FAILED: json.dumps(report, indent=1)})
    message = f"{file.path.name}: {fault}. No model was written"
    if layers := file.figures.get("layers"):
        worst = ", ".join(f"{name} ({cost:.1e})" for name, cost in list(layers.items())[:3])
        message += f". Most damage: {worst}. {advice}"
    raise Refused(message, outputs.folder / FAILED)


@dataclass
class _Job:
    """What the steps of one export share."""

    trained: Trained
    metadata: Metadata
    outputs: Outputs
    scratch: Path
    budget: Budget
    extras: Extras
    crops: Pixels
    """That the files are judged on."""

    def write(self, kind: str, graph: Graph, quantized: Quantized | None = None) -> ModelFile:
        content = write_file(kind, graph, quantized.formats[kind] if quantized else None, self.metadata)
        if kind == "onnx" and self.extras.onnx_batch:
            content = with_batch(content, self.extras.onnx_batch)
        name = f"{self.trained.name}.{'int8' if quantized else 'float'}.{kind}"
        return ModelFile.at(self.scratch / name, content)

    def float_files(self, graph: Graph) -> list[ModelFile]:
        probes = self.crops[:PROBES]
        pytorch = Judge(unit(raw_embeddings(self.trained.backbone.eval(), self.trained.shape, probes)), None)
        files = [self.write(kind, graph) for kind in WRITERS]
        for file in files:
            file.figures = pytorch.cosines(file.embedder.embed(probes))
            if fault := float_fault(file.figures):
                refuse(self.outputs, file, fault)
        return files

    def pass_gate(self, file: ModelFile, quantized: Quantized, fault: str | None, advice: str) -> None:
        fault = fault or int8_fault(file.figures, self.budget)
        if fault or self.extras.rank_layers:
            file.figures["layers"] = dict(damage(quantized.graph, quantized.formats[file.kind], self.crops[:8]))
        if fault:
            refuse(self.outputs, file, fault, advice)


def export(
    trained: Trained,
    out: Path,
    calibration: Calibration | Path,
    budget: Budget | None = None,
    extras: Extras | None = None,
) -> Report:
    """Write all four files and the report, or raise and write none of them.

    `calibration` is data, or the `calibration.npz` of an earlier export of the same weights.
    """
    outputs = export_outputs(out, trained.name)
    traced = trace(trained.backbone, trained.shape)
    graph = fold(traced)
    finite = all(op.weight.isfinite().all() and op.bias.isfinite().all() for op in graph.convs)
    require(finite, "the weights are not finite")
    with tempfile.TemporaryDirectory() as scratch:
        settings = (outputs, Path(scratch), budget or Budget(), extras or Extras())
        if isinstance(calibration, Path):
            quantized, findings = load_calibration(calibration, traced, trained.fingerprint)
            drawn = np.stack([draw_face(person, 0) for person in range(PROBES)])
            job = _Job(trained, describe(trained, graph.macs, findings["calibration"]), *settings, drawn)
            files = job.float_files(graph) + _stored_int8_files(job, quantized, findings)
            stored = calibration.read_bytes()
        else:
            calibration = calibration.for_network(graph.macs)
            calibration.check()
            crops, labels = calibration.judging_crops()
            job = _Job(trained, describe(trained, graph.macs, calibration.description()), *settings, crops)
            files = job.float_files(graph)
            judge = _float_judge(job, files, labels)
            quantized = calibration.quantize(fold_for_int8(traced))
            files += _measured_int8_files(job, quantized, judge, calibration.advice(crops))
            findings = fit_findings(files, calibration.description(), calibration.evidence)
            stored = dump_calibration(quantized, trained.fingerprint, findings)
        facts = Facts(measured_now=isinstance(calibration, Calibration), dead_channels=dead_channels(graph))
        contents = finish(files, findings, facts)
    return store(outputs, contents | {CALIBRATION: stored})


def _float_judge(job: _Job, files: list[ModelFile], labels: np.ndarray | None) -> Judge:
    """The float files have been shown to give PyTorch's embeddings, and LiteRT gives them faster."""
    judge = Judge(next(file for file in files if file.kind == "tflite").embedder.embed(job.crops), labels)
    refuse_chance(judge, job.metadata)
    for file in files:
        file.held_out = None if labels is None else judge.reference
    return judge


def _measured_int8_files(job: _Job, quantized: Quantized, judge: Judge, advice: str) -> list[ModelFile]:
    files = [job.write(kind, quantized.graph, quantized) for kind in WRITERS]
    for file in files:
        embeddings = file.embedder.embed(job.crops)
        file.figures = judge.measure(embeddings)
        file.held_out = None if judge.labels is None else embeddings
        job.pass_gate(file, quantized, None, advice)
    return files


def _stored_int8_files(job: _Job, quantized: Quantized, findings: Findings) -> list[ModelFile]:
    """The stored figures hold if a file computes the stored model."""
    files = [job.write(kind, quantized.graph, quantized) for kind in WRITERS]
    for file in files:
        file.figures = findings["files"][file.variant].copy()
        expected = unit(simulated(quantized.graph, quantized.formats[file.kind], job.crops))
        fault = simulation_fault(file.embedder.embed(job.crops), expected)
        job.pass_gate(file, quantized, fault, "Give data= to calibrate again")
    return files
