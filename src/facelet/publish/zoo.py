"""Put a trained model into the zoo, or among the candidates for it."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from facelet.data.datasets import Data
from facelet.evaluation.held_out import HeldOutSets
from facelet.export.calibration import Calibration
from facelet.export.crowding import MAX_COHORT
from facelet.export.decision import Evidence
from facelet.export.gate import Budget
from facelet.export.pipeline import Refused, export
from facelet.export.records import Refusal
from facelet.export.stored import CALIBRATION
from facelet.models.inference import embedding_function
from facelet.models.weights import WEIGHTS, Trained, load_trained
from facelet.publish.budget import FACELETNETS, SHARES
from facelet.publish.entry import MAX_INT8_LOSS, Figures, described, entry_fault
from facelet.publish.last_layer import align, whiten
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import FaceletError, require

_CROPS = 4096


def _figures(trained: Trained, sets: HeldOutSets, enrolled_by: Trained | None = None) -> Figures:
    enrol = embedding_function(enrolled_by.backbone, enrolled_by.shape) if enrolled_by else None
    return sets.verify(embedding_function(trained.backbone, trained.shape), enrol)


def _stored(folder: Path) -> Trained | None:
    return load_trained(folder) if (folder / WEIGHTS).exists() else None


def _in_float16(trained: Trained, folder: Path) -> Trained:
    trained.save(folder / WEIGHTS, half=True)
    return load_trained(folder)


def require_galleries(successor: Embedder, shipped: Sequence[Embedder], refused: Sequence[Refusal] = ()) -> None:
    """`refused` is what export found of the galleries that it tried and could not list."""
    if refused:
        why = f"{refused[0]['reason']}. Train with compatible_with=, or give --align"
    else:
        why = "name each released file that the zoo no longer holds with --earlier"
    for file in shipped:
        assert file.metadata
        for space in (file.space, *(each.weights for each in file.metadata.predecessors)):
            require(
                successor.serves(space),
                f"galleries of {file.metadata.name}'s weights {space[:8]} would no longer open: {why}",
            )


def add(
    source: Path,
    zoo: Path,
    data: Data,
    finetune: int = 0,
    earlier: Sequence[Path] = (),
    *,
    whitened: bool = False,
    aligned: bool = False,
) -> Path:
    """Export from the weights as the zoo stores them, in float16. Worse weights never replace better ones.

    `earlier` are released files that the zoo no longer holds, whose galleries must open too.
    """
    require(data.dev, "a zoo model needs held-out people for its thresholds")
    with tempfile.TemporaryDirectory() as scratch:
        staged = Path(scratch)
        trained = load_trained(source)
        folder = zoo / trained.name
        current = _stored(folder)
        if whitened:
            whiten(trained, data.faces)
        if aligned:
            if not current or current.config.embedding != trained.config.embedding:
                raise FaceletError(f"{folder} has no weights with embeddings of the same length to align with")
            align(trained, current, data.faces)
        trained = _in_float16(trained, staged)
        if current and current.fingerprint != trained.fingerprint:
            sets = HeldOutSets(data)
            fault = entry_fault(_figures(trained, sets), _figures(current, sets))
            require(not fault, f"{source} cannot replace {folder}: {fault}")
        shipped = tuple(map(Embedder, folder.glob("*.int8.onnx")))
        evidence = Evidence(data.dev, data.faces, cohort=MAX_COHORT, earlier=(*shipped, *map(Embedder, earlier)))
        budget = Budget(measured_tar=MAX_INT8_LOSS) if trained.name in SHARES else Budget()
        try:
            report = export(trained, staged, Calibration(data.faces, evidence, _CROPS, finetune), budget)
        except Refused as refusal:  # its report is deleted with the staging folder
            raise FaceletError(f"{source} is not added: {refusal.reason}") from None
        if trained.name in FACELETNETS:  # users keep galleries of these
            require_galleries(Embedder(staged / f"{trained.name}.int8.onnx"), shipped, report["galleries"]["refused"])
        folder.mkdir(parents=True, exist_ok=True)
        for name in (WEIGHTS, CALIBRATION, "export.json", f"{trained.name}.int8.tflite", f"{trained.name}.int8.onnx"):
            shutil.copyfile(staged / name, folder / name)
    return folder


def keep(source: Path, zoo: Path, candidates: Path, data: Data) -> str:
    """Store weights for training to go on from, if their mean TAR is the best so far. Returns their figures."""
    sets = HeldOutSets(data)
    with tempfile.TemporaryDirectory() as scratch:
        trained = _in_float16(load_trained(source), Path(scratch))
    folder = candidates / trained.name
    shipped = _stored(zoo / trained.name)
    figures = _figures(trained, sets)
    lines = [f"{folder}: {described(figures)}"]
    if earlier := _stored(folder) or shipped:
        before = _figures(earlier, sets)
        fault = entry_fault(figures, before, max_loss=1)
        require(not fault, f"{source} is not kept: {fault}")
        lines.append(f"  before: {described(before)}")
    if shipped and shipped.config.embedding == trained.config.embedding:
        lines.append(f"  enrolled by the zoo's weights: {described(_figures(trained, sets, shipped))}")
    trained.save(folder / WEIGHTS, half=True)
    return "\n".join(lines)
