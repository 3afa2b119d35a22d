"""From trained weights to files that have been run and judged."""

import itertools
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from facelet import __version__
from facelet.data.faces import Faces
from facelet.data.synthetic import draw_face
from facelet.export import onnx_writer, tflite_writer
from facelet.export.c_writer import write_c
from facelet.export.finetune import finetune
from facelet.export.fold import fold
from facelet.export.gate import Budget, Judge, float_fault, int8_fault
from facelet.export.graph import Graph
from facelet.export.integers import Integers
from facelet.export.quantize import Quantized, damage, dead_channels, quantize
from facelet.export.stored import CALIBRATION, dump_calibration, load_calibration
from facelet.models.inference import raw_embeddings
from facelet.models.weights import Trained
from facelet.runtime.embedder import Embedder, Preprocessing, unit
from facelet.runtime.engines import ENGINES
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import write_atomic
from facelet.runtime.images import Pixels
from facelet.runtime.metadata import Metadata, Threshold, self_test_input
from facelet.runtime.probe import latencies, machine

FORMAT = 1
WRITERS = {"tflite": tflite_writer.write_tflite, "onnx": onnx_writer.write_onnx}
WEIGHT_LIMITS = {"tflite": tflite_writer.WEIGHT_LIMITS, "onnx": onnx_writer.WEIGHT_LIMITS}
MIN_CROPS = 16
_PROBES = 64


@dataclass(frozen=True)
class Calibration:
    faces: Faces
    held_out: Faces | None = None
    """Other people, on whom the files are judged and thresholds fitted."""
    crops: int = 1024
    finetune: int = 0
    """Steps of quantization-aware fine-tuning for each format."""

    def __post_init__(self) -> None:
        require(MIN_CROPS <= self.crops <= 16384, f"crops must be from {MIN_CROPS} to 16384, not {self.crops}")
        require(
            len(self.faces) >= MIN_CROPS,
            f"calibration needs at least {MIN_CROPS} crops, and the data has {len(self.faces)}",
        )
        require(self.finetune >= 0, f"finetune must not be negative, not {self.finetune}")

    def quantize(self, graph: Graph) -> Quantized:
        # Shuffled, so that no batch is of one person.
        chosen = np.random.default_rng(0).permutation(self.faces.sample(self.crops))
        quantized = quantize(graph, self.faces.take(chosen, graph.size), WEIGHT_LIMITS)
        for kind, integers in quantized.formats.items() if self.finetune else ():
            quantized.formats[kind] = finetune(
                quantized.graph, integers, WEIGHT_LIMITS[kind], self.faces, self.finetune
            )
        return quantized

    def description(self) -> dict[str, Any]:
        return {
            "crops": min(self.crops, len(self.faces)),
            "sha256": self.faces.fingerprint,
            "synthetic": self.faces.synthetic,
            "finetune_steps": self.finetune,
            "held_out": self.held_out
            and {
                "images": len(self.held_out),
                "people": len(self.held_out.people),
                "sha256": self.held_out.fingerprint,
            },
        }


def describe(trained: Trained, graph: Graph, calibration: dict[str, Any]) -> Metadata:
    source = {
        "facelet": __version__,
        "backbone": trained.description()["backbone"],
        "training": trained.training,
        "calibration": calibration,
    }
    synthetic = bool(trained.training.get("synthetic") or calibration.get("synthetic"))
    sizes = (graph.size, graph.embedding, trained.fingerprint, trained.parameters, graph.macs)
    return Metadata(trained.name, "float", *sizes, source, synthetic)


def write_file(kind: str, graph: Graph, integers: Integers | None, metadata: Metadata) -> bytes:
    """The file, carrying its own output for the self-test."""
    engine = ENGINES[f".{kind}"](WRITERS[kind](graph, integers, ""), 1)
    output = engine.invoke(engine.prepare(self_test_input(graph.size)))[0]
    self_test = tuple(float(f"{value:.5g}") for value in output)
    metadata = replace(metadata, precision="int8" if integers else "float", self_test=self_test)
    return WRITERS[kind](graph, integers, metadata.to_json())


@dataclass
class _Files:
    """Writes each of the four files into `folder` and judges it there."""

    folder: Path
    graph: Graph
    quantized: Quantized
    metadata: Metadata
    judge: Judge
    crops: Pixels
    measured: dict[str, Any]
    """What held-out people gave for each variant. One that is missing is measured and added."""

    def path(self, precision: str, kind: str) -> Path:
        return self.folder / f"{self.metadata.name}.{precision}.{kind}"

    def write(self, precision: str, kind: str) -> dict[str, Any]:
        """The file's figures. It is run without metadata first, since its thresholds come from its own output."""
        path, integers = self.path(precision, kind), self.quantized.formats[kind] if precision == "int8" else None
        path.write_bytes(WRITERS[kind](self.graph, integers, ""))
        embed = Embedder(path, threads=torch.get_num_threads(), preprocessing=Preprocessing()).embed
        variant = f"int8.{kind}" if integers else "float"  # a float file scores as PyTorch does
        if variant not in self.measured:
            self.measured[variant] = self.judge.measure(embed(self.crops) if integers else self.judge.reference)
        found = dict(self.measured[variant])
        if not integers:
            found = self.judge.cosines(embed(self.crops[:_PROBES])) | {"thresholds": found["thresholds"]}
        metadata = replace(self.metadata, thresholds=tuple(map(Threshold.from_dict, found["thresholds"])))
        path.write_bytes(write_file(kind, self.graph, integers, metadata))
        return found

    def layers(self, kind: str) -> dict[str, float]:
        return dict(damage(self.quantized.graph, self.quantized.formats[kind], self.crops[:32]))


def export(
    trained: Trained, out: Path, calibration: Calibration | Path, budget: Budget | None = None, *, rank: bool = False
) -> dict[str, Any]:
    """Write all four files and the report, or raise and write none of them.

    `calibration` is data, or the `calibration.npz` of an earlier export of the same weights.
    """
    graph = fold(trained.backbone, trained.size)
    require(
        all(op.weight.isfinite().all() and op.bias.isfinite().all() for op in graph.ops), "the weights are not finite"
    )
    crops, labels = _judging_crops(calibration, graph.size)
    judge = Judge(unit(raw_embeddings(trained.backbone.eval(), trained.size, crops)), labels)
    if isinstance(calibration, Path):
        quantized, findings = load_calibration(calibration, graph, trained.fingerprint)
    else:
        quantized, findings = calibration.quantize(graph), {"calibration": calibration.description(), "files": {}}
    metadata = describe(trained, graph, findings["calibration"])
    report: dict[str, Any] = {
        "format": FORMAT,
        "name": trained.name,
        "synthetic": metadata.synthetic,
        "machine": machine(),
        "calibration": findings["calibration"],
        "measured_now": not isinstance(calibration, Path),
        "dead_channels": dead_channels(graph),
        "files": {},
    }
    with tempfile.TemporaryDirectory() as scratch:
        staged = _Files(Path(scratch), graph, quantized, metadata, judge, crops, findings["files"])
        for precision, kind in itertools.product(("float", "int8"), WRITERS):
            name, found = staged.path(precision, kind).name, staged.write(precision, kind)
            fault = int8_fault(found, budget or Budget()) if precision == "int8" else float_fault(found)
            if precision == "int8" and (fault or rank):
                found["layers"] = staged.layers(kind)
            if fault:
                _refuse(out, report | {"failed": name, "fault": fault, "found": found})
            report["files"][name] = found
        files = {name: (staged.folder / name).read_bytes() for name in report["files"]}
        embedders = [Embedder(staged.folder / name) for name in files]
        timings = latencies([embedder.timed_call() for embedder in embedders], seconds=0.5)
        for name, embedder, timing in zip(files, embedders, timings, strict=True):
            facts = {"bytes": len(files[name]), "engine": embedder.engine.name, "host_ms": timing["median_ms"]}
            report["files"][name] |= facts
        files |= {f"c/{name}": text.encode() for name, text in write_c(staged.path("int8", "tflite")).items()}
    files[CALIBRATION] = dump_calibration(quantized, trained.fingerprint, findings)
    files["export.json"] = json.dumps(report, indent=1).encode()
    for name, content in files.items():
        write_atomic(out / name, content)
    (out / "export.failed.json").unlink(missing_ok=True)
    return report


def _judging_crops(calibration: Calibration | Path, size: int) -> tuple[Pixels, np.ndarray | None]:
    if isinstance(calibration, Path):
        return np.stack([draw_face(person, 0) for person in range(_PROBES)]), None
    if (held_out := calibration.held_out) is None:
        return calibration.faces.take(calibration.faces.sample(256), size), None
    return held_out.take(np.arange(len(held_out)), size), held_out.labels


def _refuse(out: Path, report: dict[str, Any]) -> None:
    write_atomic(out / "export.failed.json", json.dumps(report, indent=1))
    message = f"{report['failed']}: {report['fault']}. No model was written"
    if layers := report["found"].get("layers"):
        worst = ", ".join(f"{name} ({cost:.1e})" for name, cost in list(layers.items())[:3])
        message += f". Most damage: {worst}. Try crops=4096 finetune=400, or a longer training"
    raise FaceletError(f"{message} (see {out / 'export.failed.json'})")
