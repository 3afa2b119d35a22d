"""Result files: one JSON for each model file, which `evaluate` and `validate` add to and `table` reads."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from facelet.runtime.errors import FaceletError, check_format, first_line, require
from facelet.runtime.files import write_atomic

FORMAT = 1
SECTIONS = ("suites", "latency", "targets")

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


def read_results(folder: Path) -> list[Result]:
    require(folder.exists(), f"{folder} does not exist")
    results = list(map(read_result, sorted(folder.glob("[!.]*.json")) if folder.is_dir() else [folder]))
    require(results, f"{folder} holds no results")
    return results


def record(folder: Path, label: str, model: dict[str, Any], **sections: dict[str, Any]) -> Result:
    """Add to the result of this very file. One of another file with the same name is left as it is."""
    model = json.loads(json.dumps(model))  # as it will read back
    for path in (folder / f"{label}.json", folder / f"{label}.{model['sha256'][:8]}.json"):
        result = (
            read_result(path) if path.exists() else {"format": FORMAT, "model": model} | {name: {} for name in SECTIONS}
        )
        if all(result["model"].get(key) == model.get(key) for key in ("sha256", "preprocessing")):
            break
    else:
        raise FaceletError(f"{folder} has results of this file under other preprocessing: give a new out=")
    for name, entries in sections.items():
        result[name] |= entries
    write_atomic(path, json.dumps(result, indent=1) + "\n")
    return result


def having(results: Sequence[Result], key: str) -> Iterator[tuple[Result, str, dict[str, Any]]]:
    """Each suite, of each result, that has a figure named `key`."""
    return ((result, name, suite) for result in results for name, suite in result["suites"].items() if key in suite)
