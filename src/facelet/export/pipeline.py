"""From trained weights to files that have been run and judged."""

import itertools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from facelet import __version__
from facelet.data.augment import new_faces
from facelet.data.faces import Faces
from facelet.data.synthetic import draw_face
from facelet.evaluation.leaks import refuse_test_data
from facelet.export.decision import Evidence
from facelet.export.files import (
    FAILED,
    WEIGHT_LIMITS,
    WRITERS,
    ModelFile,
    describe_export,
    export_outputs,
    finish,
    fit_findings,
    store,
    write_file,
)
from facelet.export.finetune import finetune
from facelet.export.fold import fold
from facelet.export.gate import Budget, Judge, chance_fault, float_fault, int8_fault, simulation_fault
from facelet.export.graph import Graph
from facelet.export.quantize import Quantized, damage, dead_channels, quantize, simulated
from facelet.export.stored import CALIBRATION, dump_calibration, load_calibration
from facelet.models.inference import raw_embeddings
from facelet.models.weights import Trained
from facelet.runtime.embedder import unit
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import Pixels
from facelet.runtime.metadata import Metadata
from facelet.runtime.outputs import Outputs

MIN_CROPS = 16
_PROBES = 64
_AMPLE_CROPS, _AMPLE_STEPS = 4096, 400


@dataclass(frozen=True)
class Calibration:
    faces: Faces
    evidence: Evidence
    """The files are judged on its held-out people, and get their thresholds from it."""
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
        refuse_test_data(self.faces)

    @property
    def _blends(self) -> int:
        """Ranges and roundings that were fitted to a few faces do not suit others. Blends make up the number."""
        return max(0, min(self.crops, Calibration.crops) - len(self.faces))

    def quantize(self, graph: Graph) -> Quantized:
        # Shuffled, so that no batch is of one person.
        chosen = np.random.default_rng(0).permutation(self.faces.sample(self.crops))
        crops = self.faces.take(chosen, graph.size)
        quantized = quantize(graph, np.concatenate([crops, new_faces(crops, self._blends)]), WEIGHT_LIMITS)
        if self.finetune:
            for kind, integers in quantized.formats.items():
                limits = WEIGHT_LIMITS[kind]
                quantized.formats[kind] = finetune(quantized.graph, integers, limits, self.faces, self.finetune)
        return quantized

    def description(self) -> dict[str, Any]:
        return {
            "crops": min(self.crops, len(self.faces)),
            "blends": self._blends,
            "sha256": self.faces.fingerprint,
            "synthetic": self.faces.synthetic,
            "finetune_steps": self.finetune,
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


def export(
    trained: Trained, out: Path, calibration: Calibration | Path, budget: Budget | None = None, *, rank: bool = False
) -> dict[str, Any]:
    """Write all four files and the report, or raise and write none of them.

    `calibration` is data, or the `calibration.npz` of an earlier export of the same weights.
    """
    budget = budget or Budget()
    outputs = export_outputs(out, trained.name)
    graph = fold(trained.backbone, trained.size)
    require(
        all(op.weight.isfinite().all() and op.bias.isfinite().all() for op in graph.ops), "the weights are not finite"
    )
    crops, labels = _judging_crops(calibration, graph.size)
    judge = Judge(unit(raw_embeddings(trained.backbone.eval(), trained.size, crops)), labels)
    if isinstance(calibration, Calibration):
        fault = chance_fault(judge)
        require(not fault, f"{trained.name} {fault}. No model was written: train for longer, or check the labels")
    if isinstance(calibration, Path):
        quantized, findings = load_calibration(calibration, graph, trained.fingerprint)
    else:
        quantized, findings = calibration.quantize(graph), {"calibration": calibration.description()}
    metadata = describe(trained, graph, findings["calibration"])

    def fault_of(file: ModelFile) -> str | None:
        """Run the file, and keep its figures with it."""
        if not file.is_int8:  # it scores as PyTorch does
            file.figures = judge.cosines(file.embedder.embed(crops[:_PROBES]))
            file.held_out = None if labels is None else judge.reference
            return float_fault(file.figures)
        embeddings = file.embedder.embed(crops)
        if isinstance(calibration, Path):  # the stored figures hold if the file computes the stored model
            file.figures = dict(findings["files"][file.variant])
            expected = unit(simulated(quantized.graph, quantized.formats[file.kind], crops))
            return simulation_fault(embeddings, expected) or int8_fault(file.figures, budget)
        file.figures = judge.measure(embeddings)
        file.held_out = None if labels is None else embeddings
        return int8_fault(file.figures, budget)

    with tempfile.TemporaryDirectory() as scratch:
        files = []
        for precision, kind in itertools.product(("float", "int8"), WRITERS):
            integers = quantized.formats[kind] if precision == "int8" else None
            path = Path(scratch, f"{trained.name}.{precision}.{kind}")
            file = ModelFile.at(path, write_file(kind, graph, integers, metadata))
            fault = fault_of(file)
            if integers and (fault or rank):
                file.figures["layers"] = dict(damage(quantized.graph, integers, crops[:32]))
            if fault:
                _refuse(outputs, file, fault, _advice(calibration, crops))
            files.append(file)
        if isinstance(calibration, Calibration):
            findings = fit_findings(files, findings["calibration"], calibration.evidence)
        facts = {"measured_now": isinstance(calibration, Calibration), "dead_channels": dead_channels(graph)}
        contents = finish(files, findings, facts)
    return store(outputs, contents | {CALIBRATION: dump_calibration(quantized, trained.fingerprint, findings)})


def _judging_crops(calibration: Calibration | Path, size: int) -> tuple[Pixels, np.ndarray | None]:
    if isinstance(calibration, Path):
        return np.stack([draw_face(person, 0) for person in range(_PROBES)]), None
    if (held_out := calibration.evidence.held_out) is None:
        return calibration.faces.take(calibration.faces.sample(256), size), None
    return held_out.take(np.arange(len(held_out)), size), held_out.labels


def _colourfulness(crops: Pixels) -> float:
    return float(np.ptp(crops[:64], axis=-1).mean())


def _advice(calibration: Calibration | Path, judged: Pixels) -> str:
    """What is most likely to help int8 past the gate, of the things that have not been tried."""
    if isinstance(calibration, Path):
        return "Give data= to calibrate again"
    faces = calibration.faces
    if _colourfulness(faces.take(faces.sample(64))) < 0.25 * _colourfulness(judged):
        return "The calibration photos are grey and the held-out ones are not: give data= some in colour"
    if len(faces) < min(calibration.crops, Calibration.crops):
        return f"There are only {len(faces):,} photos to calibrate on: give data= more, which need no labels"
    untried = [f"crops={_AMPLE_CROPS}"] if calibration.crops < min(_AMPLE_CROPS, len(faces)) else []
    untried += [f"finetune={_AMPLE_STEPS}"] if calibration.finetune < _AMPLE_STEPS else []
    return f"Try {' '.join(untried)}" if untried else "Try a longer training, or photos more like the held-out ones"


def _refuse(outputs: Outputs, file: ModelFile, fault: str, advice: str) -> NoReturn:
    report = describe_export(file.metadata, file.metadata.source["calibration"])
    report |= {"failed": file.path.name, "fault": fault, "found": file.figures}
    outputs.write({FAILED: json.dumps(report, indent=1)})
    message = f"{file.path.name}: {fault}. No model was written"
    if layers := file.figures.get("layers"):
        worst = ", ".join(f"{name} ({cost:.1e})" for name, cost in list(layers.items())[:3])
        message += f". Most damage: {worst}. {advice}"
    raise FaceletError(f"{message} (see {outputs.folder / FAILED})")
