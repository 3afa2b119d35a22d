"""Result files: one JSON for each model file, which `evaluate` and `validate` add to and `table` reads."""

import json
from pathlib import Path
from typing import Any

from facelet.evaluation.identity import MachineId, ModelId, SuiteId
from facelet.evaluation.records import ModelFacts, dumped, loaded
from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.outputs import Outputs

FORMAT = 1
SECTIONS = ("suites", "latency", "targets")
TABLE = "table.md"


def read_stored(path: Path) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        check_format(stored["format"], FORMAT, path)
        require({"model", *SECTIONS} <= set(stored), f"{path} is not a facelet result")
        loaded(ModelFacts, stored["model"])
        return stored
    except FaceletError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise FaceletError(f"{path} is not a facelet result: {first_line(error)}") from None


def result_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))


def result_outputs(folder: Path) -> Outputs:
    """Raises if the folder holds anything in the way of new results."""
    ours = [path.name for path in result_files(folder) if read_stored(path)]
    table = folder / TABLE
    if ours and table.is_file() and table.read_bytes()[:4] in (b"### ", b""):
        ours.append(TABLE)
    outputs = Outputs(folder, ours)
    outputs.check([TABLE])
    return outputs


def _identity(section: str, key: str, entry: dict[str, Any]) -> SuiteId | MachineId:
    return SuiteId.of(key, entry) if section == "suites" else MachineId.of(key, entry)


def _add(section: str, stored: dict[str, Any], key: str, entry: dict[str, Any]) -> None:
    """An entry replaces one of the same identity, and never any other."""
    entry = entry | {"name" if section == "suites" else "place": key}
    own = _identity(section, key, entry)
    taken = {_identity(section, label, other): label for label, other in stored.items()}
    stored[taken.get(own) or next(label for label in own.labels() if label not in stored)] = entry


def record(outputs: Outputs, model: ModelFacts, **sections: dict[str, dict[str, Any]]) -> Path:
    """Add stored entries to the result of this very file. One of another file with its name is left as it is."""
    own = ModelId.of(model)
    paths = [outputs.folder / f"{name}.json" for name in own.file_names()]
    earlier = {path: read_stored(path) for path in paths if path.exists()}
    same = [path for path, stored in earlier.items() if ModelId.of(loaded(ModelFacts, stored["model"])) == own]
    path = same[0] if same else next(path for path in paths if path not in earlier)
    stored = earlier.get(path) or {"format": FORMAT, "model": dumped(model), **{name: {} for name in SECTIONS}}
    for section, entries in sections.items():
        for key, entry in entries.items():
            _add(section, stored[section], key, entry)
    outputs.ours.add(path.name)
    outputs.write({path.name: json.dumps(stored, indent=1) + "\n"})
    return path
