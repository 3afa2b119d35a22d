"""What happens between steps: logging, health checks, verification and saving."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from rich.progress import Progress

from facelet.data.config import MAIN_SET
from facelet.data.parallel import progress_bar
from facelet.evaluation.held_out import HeldOutSets, mean_tar
from facelet.models.inference import embedding_function
from facelet.runtime.errors import require
from facelet.training.folder import BEST, RunFolder
from facelet.training.module import Training
from facelet.training.student import Student

COLLAPSED_SPREAD = 0.01
"""Mean distance of a batch's unit embeddings from their centre. Healthy runs are near 1."""


class Monitor(Callback):
    def __init__(self, training: Training, folder: RunFolder, sets: HeldOutSets, provenance: dict[str, Any]) -> None:
        self.training, self.folder, self.sets, self.provenance = training, folder, sets, provenance
        self.options, self.clock = training.config.trainer, training.clock
        self._checks = int(training.progress * self.options.checks)
        self._logged = (self.clock.step, self.clock.spent)
        self._saved = time.monotonic()
        self.asked_to_stop = False
        self._bar: Progress = progress_bar()
        self._task = self._bar.add_task("Training", total=1000)

    @contextlib.contextmanager
    def saving_on_interrupt(self) -> Iterator[None]:
        """Ctrl-C then ends the run at a step's end, with a save. A second one ends it at once."""

        def ask(*_: Any) -> None:
            self.asked_to_stop = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGINT, ask)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            self._bar.start()

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_exception(self, *_: Any, **__: Any) -> None:
        self.teardown()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        checks = int(self.training.progress * self.options.checks)
        verify, self._checks = checks > self._checks, checks
        stopping = self.asked_to_stop or trainer.received_sigterm
        # Several ranks must stop at one step, so they settle that where they meet anyway.
        if not verify and self.clock.step % self.options.log_steps and not (stopping and trainer.world_size == 1):
            return
        stopping = trainer.strategy.reduce_boolean_decision(stopping, all=False)
        if stopping:
            self.asked_to_stop = trainer.should_stop = True
        figures = self.training.drain()
        for student in self.training.students:
            self._check_health(student, figures[student.name], trainer)
        if not trainer.is_global_zero:
            return
        (step, spent), batch = self._logged, self.training.config.batch * trainer.world_size
        rate = (self.clock.step - step) * batch / (self.clock.spent - spent)
        for student in self.training.students:
            row = figures[student.name] | {"lr": float(student.rate), "images_per_second": rate}
            self._log(student, row | (self._verify(student, row) if verify else {}), trainer)
        loss = figures[self.training.students[0].name]["loss"]
        self._bar.update(
            self._task, completed=1000 * self.training.progress, description=f"loss {loss:.3f}, {rate:,.0f} images/s"
        )
        if verify or stopping or time.monotonic() - self._saved >= 60 * self.options.save_minutes:
            self.save()
        self._logged = (self.clock.step, self.clock.spent)

    def save(self) -> None:
        self.folder.save(self.training.students, self.clock, self.training.batches.faces, self._provenance())
        self._saved = time.monotonic()

    def _provenance(self) -> dict[str, Any]:
        done = {
            "images_seen": self.clock.images,
            "minutes": round(self.clock.spent / 60, 2),
            "finished": self.training.progress >= 1,
        }
        return self.provenance | done

    def _check_health(self, student: Student, figures: dict[str, float], trainer: Trainer) -> None:
        """Every rank reaches the same verdict, so none is left waiting for another."""
        kept = f"{student.name} at step {self.clock.step}; the last good checkpoint is kept"
        faults = torch.tensor([student.has_diverged(figures["skipped"]), figures["spread"] < COLLAPSED_SPREAD])
        diverged, collapsed = trainer.strategy.reduce(faults.float().to(student.rate.device), reduce_op="sum").tolist()
        require(not diverged, f"training diverged: loss or weights are not finite ({kept}). Try a lower optim.lr")
        require(
            not collapsed,
            f"the embeddings collapsed to one point ({kept}). Try a lower optim.lr, head.mining=semihard or a teacher",
        )

    def _verify(self, student: Student, row: dict[str, float]) -> dict[str, float]:
        figures = {}
        line = f"{self.training.progress:4.0%} {student.name}: step {self.clock.step:,}, loss {row['loss']:.3f}"
        line += f", {row['images_per_second']:,.0f} images/s"
        verified = self.sets.verify(embedding_function(student.averaged.eval(), student.size))
        for name, found in verified.items():
            figures[f"{name}_eer"] = found.eer
            figures |= {f"{name}_tar_{rate.far:.0e}": rate.tar for rate in found.rates}
            line += f"; {'held-out' if name == MAIN_SET else name} EER {found.eer:.2%}"
            line += "".join(f", TAR {rate.tar:.1%} at FAR {rate.far:.0e}" for rate in found.rates[-1:])
        if verified:
            # One set may be too small for a steady TAR. The EERs of several would be ruled by the hardest.
            error = 1 - mean_tar(verified) if len(verified) > 1 else next(iter(verified.values())).eer
            if error <= self.folder.best.get(student.name, 1):
                self.folder.best[student.name] = error
                student.trained(self._provenance()).save(self.folder.of(student) / BEST)
        print(line, file=sys.stderr, flush=True)
        return figures

    def _log(self, student: Student, row: dict[str, float], trainer: Trainer) -> None:
        position = {"model": student.name, "step": self.clock.step, "seconds": round(self.clock.spent, 2)}
        self.folder.history.append(position | {name: float(f"{value:.6g}") for name, value in row.items()})
        prefix = f"{student.name}/" if len(self.training.students) > 1 else ""
        for logger in trainer.loggers:
            logger.log_metrics({prefix + name: value for name, value in row.items()}, self.clock.step)
