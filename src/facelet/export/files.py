"""The files of one export, in a scratch folder until all of them have been judged."""

import contextlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from facelet.export import onnx_writer, tflite_writer
from facelet.export.c_writer import c_files, write_c
from facelet.export.decision import Decision, Evidence, fit_decision
from facelet.export.graph import Graph
from facelet.export.quantized import QuantizedModel
from facelet.export.records import (
    CalibrationRecord,
    Facts,
    Figures,
    FileFindings,
    Findings,
    Galleries,
    Refusal,
    Report,
    ReportHead,
)
from facelet.export.stored import CALIBRATION
from facelet.export.succession import Successor, measure_succession
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import ENGINES, Floats
from facelet.runtime.errors import FaceletError
from facelet.runtime.matching import Matcher
from facelet.runtime.metadata import Metadata, Predecessor, self_test_input
from facelet.runtime.outputs import Outputs
from facelet.runtime.probe import latencies, machine

FORMAT = 1
REPORT = "export.json"
FAILED = "export.failed.json"
WRITERS = {"tflite": tflite_writer.write_tflite, "onnx": onnx_writer.write_onnx}
WEIGHT_LIMITS = {"tflite": tflite_writer.WEIGHT_LIMITS, "onnx": onnx_writer.WEIGHT_LIMITS}

_RELABEL = {"tflite": tflite_writer.with_metadata, "onnx": onnx_writer.with_metadata}


def write_file(kind: str, graph: Graph, model: QuantizedModel | None, metadata: Metadata) -> bytes:
    """Float, unless there is a quantized `model`."""
    precision = "int8" if model else "float"
    return with_self_test(kind, WRITERS[kind](graph, model, ""), replace(metadata, precision=precision))


def with_self_test(kind: str, content: bytes, metadata: Metadata) -> bytes:
    """The file, carrying the metadata and its own output for the self-test."""
    engine = ENGINES[f".{kind}"](content, 1)
    output = engine.invoke(engine.prepare(self_test_input(metadata.shape)))[0]
    self_test = tuple(float(f"{value:.5g}") for value in output)
    return _RELABEL[kind](content, replace(metadata, self_test=self_test).to_json())


@dataclass
class ModelFile:
    embedder: Embedder
    figures: Figures = field(default_factory=Figures)
    """How it compares with the float model."""
    held_out: Floats | None = None
    """(N, D): its embeddings of the held-out faces."""

    @classmethod
    def at(cls, path: Path, content: bytes) -> "ModelFile":
        path.write_bytes(content)
        return cls(Embedder(path, threads=torch.get_num_threads()))

    @property
    def path(self) -> Path:
        return self.embedder.path

    @property
    def metadata(self) -> Metadata:
        assert self.embedder.metadata
        return self.embedder.metadata

    @property
    def kind(self) -> str:
        return self.path.suffix[1:].lower()

    @property
    def is_int8(self) -> bool:
        return self.metadata.precision == "int8"

    @property
    def variant(self) -> str:
        """Files of one variant give the same embeddings."""
        return f"int8.{self.kind}" if self.is_int8 else "float"


def fit_findings(files: list[ModelFile], calibration: CalibrationRecord, evidence: Evidence) -> Findings:
    """All that was learned from data, besides the integer weights. Each variant gets thresholds of its own."""
    variants = {file.variant: file for file in files}
    net = evidence.crowding_net(variants.get("int8.onnx", files[0]).embedder.embed)
    decisions = {
        name: fit_decision(evidence, net, each.embedder.embed, each.held_out) for name, each in variants.items()
    }
    successors = [
        Successor(Matcher(decisions[name].thresholds, decisions[name].crowding), file.held_out)
        for name, file in variants.items()
        if file.held_out is not None
    ]
    return {
        "calibration": calibration | evidence.description(),
        "crowding_net": asdict(net) if net else None,
        "files": {name: FileFindings(**file.figures, **decisions[name].as_dict()) for name, file in variants.items()},
        "galleries": _galleries(files[0].metadata, successors, evidence),
    }


def _galleries(own: Metadata, successors: list[Successor], evidence: Evidence) -> Galleries:
    """The earlier weights whose galleries open, and why those of the others do not."""
    opened: dict[str, Predecessor] = {}
    refused: dict[str, Refusal] = {}
    for earlier in {each.sha256: each for each in (evidence.parent, *evidence.earlier) if each}.values():
        assert earlier.metadata
        if earlier.space == own.weights:  # exported again: what was measured of these weights still holds
            opened |= {each.weights: each for each in earlier.metadata.predecessors}
            continue
        predecessor, refusal = measure_succession(earlier, successors, evidence.held_out)
        if predecessor:
            opened[earlier.space] = predecessor
        else:
            refused[earlier.space] = {"name": earlier.metadata.name, "reason": refusal}
    return {
        "opened": [asdict(predecessor) for predecessor in opened.values()],
        "refused": [entry for space, entry in refused.items() if space not in opened],
    }


def describe_export(metadata: Metadata, calibration: CalibrationRecord) -> ReportHead:
    """The head of `export.json`."""
    return ReportHead(
        format=FORMAT, name=metadata.name, synthetic=metadata.synthetic, machine=machine(), calibration=calibration
    )


def finish(files: list[ModelFile], findings: Findings, facts: Facts) -> dict[str, bytes]:
    """The content of the export's folder by name: the files with their thresholds, the C source and the report."""
    head = describe_export(files[0].metadata, findings["calibration"])
    galleries = findings.get("galleries", Galleries(opened=[], refused=[]))
    predecessors = tuple(Predecessor(**entry) for entry in galleries["opened"])
    report: Report = {**head, **facts, "galleries": galleries, "files": {}, "beside": []}
    contents = {}
    for file in files:
        found = findings["files"][file.variant]
        decision = Decision.from_dict(found, findings.get("crowding_net"))
        source = file.metadata.source | {"calibration": findings["calibration"]}
        metadata = replace(file.metadata, source=source, predecessors=predecessors)
        metadata = replace(metadata, thresholds=decision.thresholds, crowding=decision.crowding)
        contents[file.path.name] = _RELABEL[file.kind](file.path.read_bytes(), metadata.to_json())
        file.path.write_bytes(contents[file.path.name])
        report["files"][file.path.name] = {**found, **file.figures}
        if file.variant == "int8.tflite":
            contents |= {f"c/{name}": text.encode() for name, text in write_c(file.path).items()}
            if metadata.channels == 3:  # MediaPipe's embedder takes no grey
                contents[_mediapipe_file(metadata.name)] = tflite_writer.for_mediapipe(contents[file.path.name])
    embedders = [Embedder(file.path) for file in files]
    for embedder, timing in zip(embedders, latencies([each.timed_call() for each in embedders], 0.2), strict=True):
        name = embedder.path.name
        report["files"][name] |= {
            "bytes": len(contents[name]),
            "engine": embedder.engine.name,
            "host_ms": timing["median_ms"],
        }
    report["beside"] = [name for name in contents if name not in report["files"]]
    return contents | {REPORT: json.dumps(report, indent=1).encode()}


def export_outputs(out: Path, name: str) -> Outputs:
    """Earlier files there are this model's if the folder's reports say so. Raises if any is in the way."""
    ours: set[str] = set()
    for report in (REPORT, FAILED):
        described = _read_report(out / report)
        if described.get("name") == name and "calibration" in described:
            ours.add(report)
            if report == REPORT:
                # Release 0.1 wrote no list, and no other files than these.
                beside = described.get("beside", _beside(name)[:2])
                ours |= {CALIBRATION, *described["files"], *(set(beside) & set(_beside(name)))}
    outputs = Outputs(out, ours)
    models = [f"{name}.{precision}.{kind}" for precision in ("float", "int8") for kind in WRITERS]
    outputs.check([REPORT, FAILED, CALIBRATION, *models, *_beside(name)])
    return outputs


def exported_weights(out: Path) -> str | None:
    """The hash of the weights whose files are in a folder."""
    names = _read_report(out / REPORT).get("files", ())
    with contextlib.suppress(FaceletError):
        return next((Embedder(out / name).space for name in names if (out / name).exists()), None)
    return None


def _mediapipe_file(name: str) -> str:
    return f"mediapipe/{name}.tflite"


def _beside(name: str) -> list[str]:
    """What is derived from the int8 TFLite file."""
    return [*(f"c/{file}" for file in c_files(name)), _mediapipe_file(name)]


def _read_report(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def store(outputs: Outputs, contents: dict[str, bytes]) -> Report:
    """Gives the report."""
    outputs.write(contents, whole=True)
    report: Report = json.loads(contents[REPORT])
    return report
