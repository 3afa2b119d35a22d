"""A run's folder: its config, checkpoint, weights and logs."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from facelet.data.config import with_absolute_paths
from facelet.data.faces import Faces
from facelet.data.split import SPLIT, Split
from facelet.models.weights import CHECKPOINT, CHECKPOINT_FORMAT, WEIGHTS, read_checkpoint
from facelet.runtime.errors import require
from facelet.runtime.files import atomic, leftovers, write_atomic
from facelet.runtime.outputs import Outputs
from facelet.training.clock import Clock
from facelet.training.config import TrainConfig
from facelet.training.student import Student

CONFIG = "config.yaml"
BEST = "best.safetensors"
METRICS = "metrics.csv"
CHANGES = "fine_tuning.json"

_FILES = (CONFIG, SPLIT, METRICS, CHANGES, BEST, WEIGHTS, CHECKPOINT)


def _outputs(folder: Path) -> Outputs:
    """A run writes its config first, so that tells whose the folder's files are."""
    config = (folder / CONFIG).read_text(errors="replace") if (folder / CONFIG).is_file() else ""
    keys = set(re.findall(r"^(\w+):", config, re.MULTILINE))
    is_run = keys >= {"backbone", "head", "teacher", "turned", "together"}
    return Outputs(folder, _FILES if is_run else [CHECKPOINT])  # a checkpoint is checked by reading it


class RunFolder:
    def __init__(self, config: TrainConfig, companions: Sequence[TrainConfig] = ()) -> None:
        self.config = config
        self.path = config.folder
        self.history: list[dict[str, Any]] = []
        """The rows of metrics.csv."""
        self.best: dict[str, float] = {}
        self._inputs: list[dict[str, str]] = []
        self._found = read_checkpoint(self.path / CHECKPOINT) if (self.path / CHECKPOINT).exists() else None
        if self._found:
            then = self._found["recipe"]
            now = config.recipe()
            then = TrainConfig().recipe() | then  # a key that did not exist yet had its default's effect
            changes = ", ".join(f"{key} was {then[key]}" for key in now if then[key] != now[key])
            require(
                not changes, f"{self.path} holds another run ({changes}): give a new out=, with init= to build on it"
            )
        else:
            for path in (self.path, *(each.folder for each in companions if each.out)):
                require(not (path / WEIGHTS).exists(), f"{path} already holds trained weights: give a new out=")
        for each in (config, *companions):
            _outputs(each.folder if each is config or each.out else self.path / each.label).check(_FILES)

    def resume(self, students: list[Student], clock: Clock, faces: Faces, teacher: str | None) -> bool:
        """`teacher` is its hash."""
        self._inputs = [student.inputs | ({"teacher.path": teacher} if teacher else {}) for student in students]
        if self._found is None:
            return False
        for then, now in zip(self._found.get("inputs", self._inputs), self._inputs, strict=True):
            replaced = " and ".join(f"{key}=" for key in now if then.get(key) != now[key])
            require(not replaced, f"{self.path} was begun with another model as {replaced}: give a new out=")
        require(
            self._found["data"] == faces.fingerprint,
            f"the data has changed since {self.path} was saved: give a new out=, with init= to build on it",
        )
        for student, model in zip(students, self._found["models"], strict=True):
            student.restore(model)
        clock.restore(self._found["clock"])
        self.history = self._found["history"]
        self.best = self._found["best"]
        self._found = None
        return True

    def of(self, student: Student) -> Path:
        """A companion has a subfolder, unless it names a folder of its own."""
        if student.config is self.config or student.config.out:
            return student.config.folder
        return self.path / student.name

    def write_config(self, students: list[Student], split: Split | None) -> None:
        for student in students:
            # Companions train on the lead's data and schedule, and `init` brings its own backbone.
            own = ("head", "optim", "init", "prune", "grow", "compatible_with")
            resolved = asdict(self.config) | {key: asdict(student.config)[key] for key in own}
            resolved |= {"name": student.name, "backbone": asdict(student.architecture)}
            resolved |= {"size": student.shape.size, "channels": student.shape.channels}
            # Absolute, so that export finds the data from any folder.
            resolved["data"] |= {
                key: with_absolute_paths(resolved["data"][key]) for key in ("path", "dev") if resolved["data"][key]
            }
            _outputs(self.of(student)).write({CONFIG: OmegaConf.to_yaml(resolved)})
            if split:
                split.save(self.of(student) / SPLIT)
            for leftover in leftovers(self.of(student), _FILES):
                leftover.unlink()

    def save(self, students: list[Student], clock: Clock, faces: Faces, training: dict[str, Any]) -> None:
        results = [student.trained(training) for student in students]
        models = [
            student.snapshot()
            | {"weights": result.backbone.state_dict(), "description": json.dumps(result.description())}
            for student, result in zip(students, results, strict=True)
        ]
        checkpoint = {"format": CHECKPOINT_FORMAT, "recipe": self.config.recipe(), "data": faces.fingerprint}
        checkpoint |= {"clock": clock.snapshot(), "models": models, "history": self.history, "best": self.best}
        with atomic(self.path / CHECKPOINT) as partial, partial.open("wb") as file:
            try:
                torch.save(checkpoint | {"inputs": self._inputs}, file)
            except RuntimeError as error:  # PyTorch hides a full disk behind an error of its own
                raise error.__context__ or error from None
        for student, result in zip(students, results, strict=True):
            result.save(self.of(student) / WEIGHTS)
        self.write_history()

    def is_complete(self, students: list[Student]) -> bool:
        """False after a kill between the writing of the checkpoint and of the weights."""
        files = [self.of(student) / WEIGHTS for student in students]
        saved = (self.path / CHECKPOINT).stat().st_mtime
        return all(file.exists() and file.stat().st_mtime >= saved for file in files)

    def write_history(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list({key: None for row in self.history for key in row}))
        writer.writeheader()
        writer.writerows(self.history)
        write_atomic(self.path / METRICS, text.getvalue())
