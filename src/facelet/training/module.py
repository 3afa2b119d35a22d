"""The training step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from facelet.data.augment import Augment
from facelet.runtime.errors import FaceletError
from facelet.training.batches import Batch, Batches
from facelet.training.clock import Clock
from facelet.training.graphed import Graphed
from facelet.training.student import Student
from facelet.training.teacher import Teacher

_SYNC_STEPS = 8  # how often ranks agree on the time


class Training(LightningModule):
    """Students that share each batch, its augmentation and one pass of the teacher."""

    def __init__(self, students: list[Student], batches: Batches, teacher: Teacher | None, clock: Clock) -> None:
        """`teacher` is given only when it runs online."""
        super().__init__()
        self.automatic_optimization = False
        self.config, self.students, self.batches, self.clock = students[0].config, students, batches, clock
        self.registered = nn.ModuleList(students)
        self.teacher, self.augment = teacher, Augment(self.config.augment, batches.size)
        self.progress = clock.progress
        """The clock's progress as all ranks have agreed on it."""
        self._step: Callable[[Batch], None] = self._train
        self._sums: dict[tuple[str, str], Tensor] = {}
        self._summed = 0

    def accelerate(self, device: torch.device, *, compiled: bool, graphed: bool) -> None:
        in_torch = self.teacher is None or self.teacher.in_torch
        if compiled:
            torch._dynamo.config.recompile_limit = 8 + len(self.students)
            for student in self.students:
                student.embed = torch.compile(student.embed, dynamic=False)
            if device.type == "cuda":
                self.augment.compile(dynamic=False)
                if self.teacher and in_torch:
                    self.teacher.compile(dynamic=False)
        if graphed and in_torch:
            self._step = Graphed(self._train)

    def configure_optimizers(self) -> None:
        """Each student steps its own."""

    def training_step(self, batch: Batch | FaceletError, *_: Any) -> None:
        if isinstance(batch, FaceletError):
            raise batch
        # Seeded by step, so that a resumed run draws what an unbroken one would.
        seed = np.random.SeedSequence([self.config.seed, self.clock.step, self.global_rank]).generate_state(1)
        generators = torch.cuda.default_generators if self.device.type == "cuda" else [torch.default_generator]
        generators[self.device.index or 0].manual_seed(int(seed[0]))
        for student in self.students:
            student.schedule(self.clock.step, self.progress)
        torch.backends.cudnn.benchmark = True  # timing its algorithms pays off here, but not for one-off shapes
        self._step(batch)
        torch.backends.cudnn.benchmark = False
        self._summed += 1
        self.clock.tick(self.config.batch * self.trainer.world_size)
        if self.trainer.world_size == 1 or not self.config.minutes:
            self.progress = self.clock.progress
        elif self.clock.step % _SYNC_STEPS == 0 or self.clock.step >= self.clock.steps:
            self.progress = self.clock.progress = self.trainer.strategy.broadcast(self.clock.progress)
        self.trainer.should_stop = self.progress >= 1

    def _train(self, batch: Batch) -> None:
        batch = self.batches.complete(batch)
        with torch.no_grad():
            views = self.augment(batch["crops"], batch["yaw"])
            with self.device:  # some timm models make constants on the default device, and a graph cannot copy those
                targets = self.teacher(views.clean) if self.teacher else None
            if "teacher" in batch:
                targets = batch["teacher"][:, 1].where(views.flipped[:, None], batch["teacher"][:, 0])
        labels = batch["labels"][: self.augment.unchanged(len(views.clean))]
        losses = [student(views.degraded, labels, targets) for student in self.students]
        self.manual_backward(torch.stack([loss.value for loss in losses]).sum())
        for student, loss in zip(self.students, losses, strict=True):
            student.update()
            for name, value in (loss.stats | {"skipped": student.skip}).items():
                self._sums.setdefault((student.name, name), torch.zeros_like(value)).add_(value)

    def drain(self) -> dict[str, dict[str, float]]:
        """Each student's mean figures since the last call. This waits for the device."""
        means = (torch.stack(list(self._sums.values())) / self._summed).tolist()
        torch._foreach_zero_(list(self._sums.values()))
        self._summed = 0
        figures: dict[str, dict[str, float]] = {student.name: {} for student in self.students}
        for (student, name), mean in zip(self._sums, means, strict=True):
            figures[student][name] = mean
        return figures
