"""A study's grid, and the work of one cell of it."""

import hashlib
import itertools
import json
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from facelet.api.training import is_first_rank, train_config
from facelet.runtime.errors import FaceletError, one_line, require
from facelet.runtime.files import write_atomic
from facelet.training.compose import compose, quoted, typed
from facelet.training.config import TrainConfig

MAX_CELLS = 1000

_DONE = "done.json"
_FAILED = "failed.txt"


def _digest(settings: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]


@dataclass(frozen=True)
class Steps:
    """What follows training in each cell. It is sent to the launcher's jobs."""

    out: Path
    format: str
    export: dict[str, Any]
    evaluate: dict[str, Any]

    def folder(self, config: TrainConfig) -> Path:
        """Named by the recipe's hash, so that a cell is found again when the grid grows."""
        return self.out / "cells" / config.folder.name

    def export_folder(self, config: TrainConfig) -> Path:
        return self.folder(config) / (f"export-{_digest(self.export)}" if self.export else "export")

    @property
    def _settings(self) -> dict[str, Any]:
        return {"format": self.format, "export": self.export, "evaluate": self.evaluate}

    def finished(self, config: TrainConfig) -> list[tuple[Path, Path]] | None:
        """Each file that was scored, and its result, if the cell has been through these very steps."""
        folder = self.folder(config)
        done = json.loads((folder / _DONE).read_bytes()) if (folder / _DONE).exists() else {}
        files = [(folder / file, folder / result) for file, result in done.get("files", ())]
        intact = all(path.exists() for pair in files for path in pair)
        return files if done.get("settings") == self._settings and intact else None

    def failure(self, config: TrainConfig) -> str:
        path = self.folder(config) / _FAILED
        return path.read_text("utf-8").splitlines()[0] if path.exists() else "its job did not finish"

    def _work(self, config: TrainConfig, folder: Path) -> None:
        from facelet.api import evaluate, export

        exported = self.export_folder(config)
        config.out = str(folder / "run")
        run = train_config(config)
        if not is_first_rank():
            return
        if not (exported / "export.json").exists():
            export(run, out=exported, name=folder.name, **self.export)
        files = sorted(exported.glob(f"*.{self.format}")) or sorted(exported.glob("*.onnx"))
        results = evaluate(files, out=folder / f"results-{_digest(self._settings)}", seconds=0, **self.evaluate)
        pairs = [[str(Path(path).relative_to(folder)) for path in pair] for pair in zip(files, results, strict=True)]
        write_atomic(folder / _DONE, json.dumps({"settings": self._settings, "files": pairs}))
        (folder / _FAILED).unlink(missing_ok=True)

    def run(self, raw: DictConfig) -> None:
        """Whatever goes wrong is recorded, so that the other cells go on."""
        try:
            config = typed(raw)
        except FaceletError:  # the study found that out for itself
            return
        if self.finished(config):
            return
        folder = self.folder(config)
        try:
            self._work(config, folder)
        except Exception as error:
            reason = one_line(error) if isinstance(error, FaceletError | OSError | MemoryError) else repr(error)
            print(f"{folder.name} failed: {reason}", file=sys.stderr, flush=True)
            write_atomic(folder / _FAILED, f"{reason}\n\n{traceback.format_exc()}")


@dataclass(frozen=True)
class Planned:
    varying: dict[str, str]
    """Its value of each key that the grid varies."""
    config: TrainConfig | None
    fault: str | None = None
    """Why these settings make no config."""


def plan(arguments: list[str]) -> list[Planned]:
    """The cells of Hydra's overrides, in its order. It raises if none of them is a valid config."""
    choices, swept = [], {}
    for place, argument in enumerate(map(quoted, arguments)):
        require("=" in argument, f"{argument} is not of the form key=value (see --help)")
        (override,) = OverridesParser.create().parse_overrides([argument])
        if not override.is_sweep_override():
            choices.append([argument])
            continue
        enumerable = override.is_choice_sweep() or override.is_range_sweep()
        require(enumerable, f"{argument} is no grid: list the values, or use range()")
        values = dict.fromkeys(override.sweep_string_iterator())
        choices.append([f"{override.get_key_element()}={value}" for value in values])
        swept[place] = override.key_or_group
    combinations = list(itertools.islice(itertools.product(*choices), MAX_CELLS + 1))
    require(len(combinations) <= MAX_CELLS, f"the grid is over the limit of {MAX_CELLS:,} cells")
    cells = []
    for overrides in combinations:
        varying = {key: overrides[place].partition("=")[2].strip("'\"") for place, key in swept.items()}
        try:
            cells.append(Planned(varying, compose(*overrides)))
        except FaceletError as error:
            cells.append(Planned(varying, None, str(error)))
    require(any(cell.config for cell in cells), str(cells[0].fault))
    return cells
