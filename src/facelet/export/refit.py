"""New thresholds for files that are exported already. Every weight stays as it was validated."""

import json
import tempfile
from pathlib import Path

import numpy as np

from facelet.evaluation.leaks import refuse_test_data
from facelet.export.decision import Evidence
from facelet.export.files import REPORT, WRITERS, ModelFile, export_outputs, finish, fit_findings, store, write_file
from facelet.export.fold import fold
from facelet.export.gate import Judge
from facelet.export.records import Facts, FileFindings, Findings, Report
from facelet.export.stored import CALIBRATION, with_findings
from facelet.export.trace import trace
from facelet.models.weights import Trained
from facelet.runtime.errors import require


def refit(paths: list[Path], out: Path, evidence: Evidence, trained: Trained | None = None) -> Report:
    """`paths` are the files of one folder. With its `trained` weights, float files that it lacks are written too."""
    folder = paths[0].parent
    refuse_test_data(evidence.held_out, evidence.others)
    with tempfile.TemporaryDirectory() as scratch:
        files = [ModelFile.at(Path(scratch, path.name), path.read_bytes()) for path in paths]
        metadata = files[0].metadata
        outputs = export_outputs(out, metadata.name)
        weights = {file.metadata.weights for file in files} | ({trained.fingerprint} if trained else set())
        require(len(weights) == 1, f"{folder} holds files of several models: give each a folder of its own")
        if trained and all(file.is_int8 for file in files):
            graph = fold(trace(trained.backbone, trained.shape))
            for kind in WRITERS:
                path = Path(scratch, f"{metadata.name}.float.{kind}")
                files.append(ModelFile.at(path, write_file(kind, graph, None, metadata)))
        files.sort(key=lambda file: (file.is_int8, file.kind != "tflite"))
        _measure(files, evidence)
        findings = fit_findings(files, metadata.source["calibration"], evidence)
        contents = finish(files, findings, _facts(folder))
    if (folder / CALIBRATION).exists():
        contents[CALIBRATION] = with_findings(folder / CALIBRATION, lambda old: _merged(old, findings))
    return store(outputs, contents)


def _measure(files: list[ModelFile], evidence: Evidence) -> None:
    """int8 is compared with float on the new people, where there is a float file. That is told, and is no gate."""
    faces = evidence.held_out
    assert faces
    crops = faces.take(np.arange(len(faces)))
    variants = {file.variant: file for file in files}
    embeddings = {variant: file.embedder.embed(crops) for variant, file in variants.items()}
    judge = Judge(embeddings["float"], faces.labels) if "float" in embeddings else None
    for file in files:
        file.held_out = embeddings[file.variant]
        file.figures = judge.measure(file.held_out) if judge and file.is_int8 else {}


def _merged(old: Findings, new: Findings) -> Findings:
    """A variant whose file was not in the folder keeps its figures, but its old thresholds would mislead."""
    unfitted: FileFindings = {"thresholds": [], "crowding": None}
    return new | {"files": {name: each | new["files"].get(name, unfitted) for name, each in old["files"].items()}}


def _facts(folder: Path) -> Facts:
    """What the weights decide stays as it was reported."""
    report = json.loads((folder / REPORT).read_bytes()) if (folder / REPORT).exists() else {}
    facts = Facts(measured_now=True)
    if "dead_channels" in report:
        facts["dead_channels"] = report["dead_channels"]
    if "not_int8" in report:
        facts["not_int8"] = report["not_int8"]
    return facts
