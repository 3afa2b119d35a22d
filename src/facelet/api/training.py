"""`train`."""

import contextlib
import csv
import dataclasses
import json
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from facelet.api.keys import flattened
from facelet.api.overrides import composed
from facelet.api.shown import Shown, guarded
from facelet.data.settings import refuse_idle
from facelet.evaluation.formats import Table, number
from facelet.export.trace import UnsupportedOps, trace
from facelet.models.backbones import BACKBONES, IMPORTED
from facelet.models.backbones.config import LIBRARIES
from facelet.runtime.files import StrPath
from facelet.training import run
from facelet.training.changes import Change, changes_table
from facelet.training.config import TrainConfig
from facelet.training.folder import CHANGES, METRICS
from facelet.training.student import starting_point

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class Run(Shown):
    folder: Path
    name: str
    history: list[dict[str, float]]
    """The rows of metrics.csv for this model. Those of a held-out check have its figures too."""
    changes: list[Change] | None
    """Before and after on each held-out set, if the run was fine-tuning."""

    @classmethod
    def of(cls, folder: Path, name: str) -> Self:
        history, changes = [], None
        with contextlib.suppress(FileNotFoundError), (folder / METRICS).open() as file:  # only the first rank writes
            rows = [row for row in csv.DictReader(file) if row.pop("model") == name]
            history = [{key: float(value) for key, value in row.items() if value} for row in rows]
        if (folder / CHANGES).exists():
            changes = [Change(**each) for each in json.loads((folder / CHANGES).read_bytes())]
        return cls(folder, name, history, changes)

    def tables(self) -> list[Table]:
        rows = []
        for last in self.history[-1:]:
            row = {"Run": self.name, "Steps": number(last["step"], 0), "Minutes": number(last["seconds"] / 60)}
            rates = {key: value for key, value in last.items() if key.endswith("_eer") or "_tar_" in key}
            rows.append(row | {"Loss": number(last["loss"], 3)} | {key: number(100 * rates[key], 2) for key in rates})
        return [Table.of("", rows), *([] if self.changes is None else [changes_table(self.changes)])]

    def plot(self) -> "Figure":
        """The loss, and the equal error rate on each held-out set."""
        from facelet.evaluation.drawing import panels, plain_text

        figure, (loss, error) = panels(2, size=(3.6, 3))
        loss.plot([row["step"] for row in self.history], [row["loss"] for row in self.history])
        loss.set(xlabel="Step", ylabel="Loss")
        for key in (key for key in self.history[-1] if key.endswith("_eer")):
            checks = [(row["step"], 100 * row[key]) for row in self.history if key in row]
            error.plot(*zip(*checks, strict=True), "o-", label=plain_text(key.removesuffix("_eer")))
            error.legend(frameon=False)
        error.set(xlabel="Step", ylabel="EER, %")
        return figure


def refuse_idle_keys(config: TrainConfig, given: Iterable[str]) -> None:
    head = config.head.name
    imports = config.init and Path(config.init).suffix.lower() == ".onnx"
    idle = {
        "teacher.": None if config.teacher.path else "without a teacher",
        "head.": "with head=none" if head == "none" and not config.together else None,
        "head.mining head.k": None if head == "triplet" or ":" in head else f"with head={head}",
        "optim.anchor optim.fine_tune": None if config.init else "without init=",
        "mean std bgr output": None if imports else "without init=FILE.onnx (a teacher's are teacher.mean and so on)",
    }
    refuse_idle([key for key in given if key not in ("teacher.path", "head.name")], idle)


def _check_export(config: TrainConfig) -> None:
    """Before the hours go in. A network that stays float may still be wanted, as a teacher or for a server."""
    if config.backbone.name in BACKBONES and config.backbone.name not in LIBRARIES and not config.init:
        return
    with torch.random.fork_rng([]):
        start = starting_point(
            dataclasses.replace(config, backbone=dataclasses.replace(config.backbone, pretrained=None))
        )
    if start.config.is_custom or start.config.name in (*LIBRARIES, IMPORTED):
        try:
            trace(start.backbone, start.shape)
        except UnsupportedOps as reason:
            advice = "It will export as a float ONNX file alone, which a network that can be int8 may learn from"
            print(f"warning: {reason}. {advice} (teacher.path=).", file=sys.stderr, flush=True)


def is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def train_config(config: TrainConfig, callbacks: Sequence[Callback] = (), logger: Logger | None = None) -> Run:
    if is_first_rank():
        _check_export(config)
    return Run.of(run.train(config, callbacks=callbacks, logger=logger), config.label)


@guarded
def train(
    *, config_dir: StrPath | None = None, callbacks: Sequence[Callback] = (), logger: Any = None, **keys: Any
) -> Run:
    """Train a backbone, or resume a run. The keys are those of `facelet train`.

    `config_dir` holds config groups of your own. `callbacks` are Lightning's objects. `logger` is a Lightning logger,
    or the name of a config such as "wandb".
    """
    if isinstance(logger, str):
        keys["logger"] = logger
        logger = None
    config = composed(keys, config_dir)
    refuse_idle_keys(config, flattened(keys))
    return train_config(config, callbacks, logger)
