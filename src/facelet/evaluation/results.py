"""Result files: one JSON for each model file, which `evaluate` and `validate` add to and `table` reads."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from facelet.evaluation.identity import MachineId, ModelId, SuiteId, machine_names, model_names, shortest_labels
from facelet.evaluation.leaks import stages
from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.outputs import Outputs

FORMAT = 1
SECTIONS = ("suites", "latency", "targets")
TABLE = "table.md"

_BENCHMARKS = {"lfw": "LFW", "cplfw": "LFW", "calfw": "LFW", "cfp_f[fp]": "CFP", "pose": "Pointing'04"}
"""Whose people each suite shows."""

Result = dict[str, Any]


def read_result(path: Path) -> Result:
    try:
        result: Result = json.loads(path.read_bytes())
        check_format(result["format"], FORMAT, path)
        require({"model", *SECTIONS} <= set(result), f"{path} is not a facelet result")
        return result
    except FaceletError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise FaceletError(f"{path} is not a facelet result: {first_line(error)}") from None


def _result_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))


def read_results(folder: Path) -> list[Result]:
    require(folder.exists(), f"{folder} does not exist")
    results = list(map(read_result, _result_files(folder) if folder.is_dir() else [folder]))
    require(results, f"{folder} holds no results")
    return results


def _identity(section: str, key: str, entry: dict[str, Any]) -> SuiteId | MachineId:
    return SuiteId.of(key, entry) if section == "suites" else MachineId.of(key, entry)


def _add(section: str, stored: dict[str, Any], key: str, entry: dict[str, Any]) -> None:
    """An entry replaces one of the same identity, and never any other."""
    entry = entry | {"name" if section == "suites" else "place": key}
    own, taken = _identity(section, key, entry), {_identity(section, *each): each[0] for each in stored.items()}
    stored[taken.get(own) or next(label for label in own.labels() if label not in stored)] = entry


def result_outputs(folder: Path) -> Outputs:
    """Raises if the folder holds anything in the way of new results."""
    files = _result_files(folder) if folder.is_dir() else []
    ours = [path.name for path in files if read_result(path)]
    table = folder / TABLE
    outputs = Outputs(
        folder, ours + [TABLE] * bool(ours and table.is_file() and table.read_bytes()[:4] in (b"### ", b""))
    )
    outputs.check([TABLE])
    return outputs


def record(outputs: Outputs, model: dict[str, Any], **sections: dict[str, Any]) -> Result:
    """Add to the result of this very file. One of another file with the same name is left as it is."""
    model = json.loads(json.dumps(model))  # as it will read back
    own = ModelId.of(model)
    paths = [outputs.folder / f"{name}.json" for name in own.file_names()]
    earlier = {path: read_result(path) for path in paths if path.exists()}
    path = next((path for path in earlier if ModelId.of(earlier[path]["model"]) == own), None)
    path = path or next(path for path in paths if path not in earlier)
    result: Result = earlier.get(path) or {"format": FORMAT, "model": model, **{name: {} for name in SECTIONS}}
    for section, entries in json.loads(json.dumps(sections)).items():
        for key, entry in entries.items():
            _add(section, result[section], key, entry)
    outputs.ours.add(path.name)
    outputs.write({path.name: json.dumps(result, indent=1) + "\n"})
    return result


def leak_of(model: dict[str, Any], name: str, figures: dict[str, Any]) -> str | None:
    """Why a figure is flattered, if it is."""
    if figures.get("trained_on"):
        return "trained on these photos"
    benchmark = next((title for start, title in _BENCHMARKS.items() if re.match(rf"{start}($|[@+. ])", name)), None)
    for stage in stages(model.get("training", {})) if benchmark else ():
        data = stage.get("data", {})
        named = data.get("lfw_overlap", {})
        kept = named.get("shared") and not named.get("left_out") and benchmark == "LFW"
        if kept or data.get("in_benchmarks", {}).get(benchmark):
            return "trained on some of its people"
    return "some pairs are one photo twice" if figures.get("copies") else None


def labelled(results: Sequence[Result]) -> list[Result]:
    """Copies for tables and plots, in which equal names mean equal things, and flattered figures carry a `leak`."""
    if all(result.get("labelled") for result in results):
        return list(results)
    merged: dict[ModelId, Result] = {}
    for result in results:  # one file may have been measured into several folders
        own = merged.setdefault(ModelId.of(result["model"]), result | {name: {} for name in SECTIONS})
        for section in SECTIONS:
            own[section] |= {_identity(section, key, entry): entry for key, entry in result[section].items()}
    models = model_names(merged)
    suites = shortest_labels(suite for result in merged.values() for suite in result["suites"])
    machines = machine_names(machine for result in merged.values() for machine in result["latency"])
    return [
        {
            "labelled": True,
            "model": result["model"] | {"name": models[model], "label": model.file_names()},
            "suites": {
                suites[suite]: figures | {"leak": leak_of(result["model"], suite.name, figures)}
                for suite, figures in result["suites"].items()
            },
            "latency": {machines[machine]: timing for machine, timing in result["latency"].items()},
            "targets": {label: result["targets"][each] for each, label in shortest_labels(result["targets"]).items()},
        }
        for model, result in merged.items()
    ]


def having(results: Sequence[Result], key: str) -> Iterator[tuple[Result, str, dict[str, Any]]]:
    """Each suite, of each result, that has a figure named `key`."""
    return ((result, name, suite) for result in results for name, suite in result["suites"].items() if key in suite)
