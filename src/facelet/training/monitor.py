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
        self.training = training
        self.folder = folder
        self.sets = sets
        self.provenance = provenance
        self.options = training.config.trainer
        self.clock = training.clock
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
        for logger in trainer.loggers:
            logger.log_hyperparams(self.training.config.recipe())
        if trainer.is_global_zero and not trainer.progress_bar_callback:
            self._bar.start()

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_exception(self, *_: Any, **__: Any) -> None:
        self.teardown()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        checks = int(self.training.progress * self.options.checks)
        verify = checks > self._checks
        self._checks = checks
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
        metrics = self._report(figures, verify) if trainer.is_global_zero else {}
        self._tell_lightning(trainer, trainer.strategy.broadcast(metrics), verify)
        overdue = time.monotonic() - self._saved >= 60 * self.options.save_minutes
        if trainer.is_global_zero and (verify or stopping or overdue):
            self.save()
        self._logged = (self.clock.step, self.clock.spent)

    def _report(self, figures: dict[str, dict[str, float]], verify: bool) -> dict[str, float]:
        """To the history and the progress bar. Gives all students' metrics, by the names that loggers show."""
        step, spent = self._logged
        images = (self.clock.step - step) * self.training.config.batch * self.training.trainer.world_size
        speed = images / (self.clock.spent - spent)
        metrics: dict[str, float] = {}
        for student in self.training.students:
            row = figures[student.name] | {"lr": float(student.rate), "images_per_second": speed}
            if verify:
                row |= self._verify(student, row)
            position = {"model": student.name, "step": self.clock.step, "seconds": round(self.clock.spent, 2)}
            self.folder.history.append(position | {name: float(f"{value:.6g}") for name, value in row.items()})
            prefix = f"{student.name}/" if len(self.training.students) > 1 else ""
            metrics |= {prefix + name: value for name, value in row.items()}
        description = f"loss {figures[self.training.students[0].name]['loss']:.3f}, {speed:,.0f} images/s"
        self._bar.update(self._task, completed=1000 * self.training.progress, description=description)
        return metrics

    def _tell_lightning(self, trainer: Trainer, metrics: dict[str, float], verified: bool) -> None:
        """Lightning's own validation loop goes by steps, and a run's checks by its progress, which may be time."""
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for logger in trainer.loggers:
            logger.log_metrics(metrics, self.clock.step)
        if verified:
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                callback.on_validation_end(trainer, self.training)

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
        verified = self.sets.verify(embedding_function(student.averaged.eval(), student.shape))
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
