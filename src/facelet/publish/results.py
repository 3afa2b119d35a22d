"""Replace the published results with new ones."""

import shutil
from dataclasses import replace
from pathlib import Path

from facelet.evaluation.identity import MachineId, ModelId
from facelet.evaluation.records import ModelFacts, loaded
from facelet.evaluation.result_files import TABLE, read_stored, record, result_files, result_outputs


def _kind(key: str, entry: dict[str, object]) -> MachineId:
    return replace(MachineId.of(key, entry), engines=())


def adopt(new: Path, published: Path) -> None:
    """Times from other kinds of machine stay, for each file that is byte for byte the one that they timed."""
    outputs = result_outputs(new)
    earlier = {ModelId.of(loaded(ModelFacts, old["model"])): old for old in map(read_stored, result_files(published))}
    for stored in map(read_stored, result_files(new)):
        model = loaded(ModelFacts, stored["model"])
        if old := earlier.get(ModelId.of(model)):
            for section in ("latency", "targets"):
                measured = {_kind(key, entry) for key, entry in stored[section].items()}
                for key, entry in old[section].items():
                    if _kind(key, entry) not in measured:
                        record(outputs, model, **{section: {entry.get("place", key): entry}})
    published.mkdir(parents=True, exist_ok=True)
    fresh = {path.name for path in result_files(new)}
    for name in fresh:
        shutil.copyfile(new / name, published / name)
    for path in (*result_files(published), published / TABLE):
        if path.name not in fresh:
            path.unlink(missing_ok=True)
