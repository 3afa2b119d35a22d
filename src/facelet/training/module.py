"""The training step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from facelet.data.augment import Augment
from facelet.data.pack import UNLABELLED
from facelet.runtime.errors import FaceletError
from facelet.training.batches import Batch, Batches
from facelet.training.clock import Clock
from facelet.training.graphed import Graphed
from facelet.training.replay import Lesson, Replay
from facelet.training.student import Student
from facelet.training.teacher import Teacher

_SYNC_STEPS = 8  # how often ranks agree on the time


class Training(LightningModule):
    """Students that share each batch, its augmentation and one pass of the teacher."""

    def __init__(
        self, students: list[Student], batches: Batches, teacher: Teacher | None, clock: Clock, views: int = 1
    ) -> None:
        """`teacher` is given only when it runs online. With several `views`, `batches` are that much smaller."""
        super().__init__()
        self.automatic_optimization = False
        self.config = students[0].config
        self.students = students
        self.batches = batches
        self.clock = clock
        self.registered = nn.ModuleList(students)
        self.teacher = teacher
        self.augment = Augment(self.config.augment, batches.size)
        self.replay = Replay(views) if views > 1 else None
        self.progress = clock.progress
        """The clock's progress as all ranks have agreed on it."""
        self._step: Callable[[Batch], None] = self._train
        self._compose: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = self.augment.compose
        self._degrade: Callable[[Tensor], Tensor] = self.augment.degrade
        self._sums: dict[tuple[str, str], Tensor] = {}
        self._summed = 0

    def accelerate(self, device: torch.device, *, compiled: bool, graphed: bool) -> None:
        in_torch = self.teacher is None or self.teacher.in_torch
        if compiled:
            torch._dynamo.config.recompile_limit = 8 + len(self.students)
            for student in self.students:
                student.embed = torch.compile(student.embed, dynamic=False)
            if device.type == "cuda":
                self._compose = torch.compile(self._compose, dynamic=False)
                self._degrade = torch.compile(self._degrade, dynamic=False)
                if self.teacher and in_torch:
                    self.teacher.compile(dynamic=False)
        if graphed and in_torch:
            self._step = Graphed(self._train)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """For callbacks to see. Each student steps its own, inside the CUDA graph where there is one."""
        return [optimizer for student in self.students for optimizer in student.optimizers]

    def on_train_start(self) -> None:
        """Fill the replay with what the steps before this one put there, or would have."""
        if self.replay is None:
            return
        for step in range(self.clock.step - self.replay.length + 1, self.clock.step):
            batch = self.batches[step]
            if isinstance(batch, FaceletError):
                raise batch
            self._seed(step)
            self.replay.push(self._lesson({name: column.to(self.device) for name, column in batch.items()}))

    def _seed(self, step: int) -> None:
        """By step, so that a resumed run draws what an unbroken one would."""
        seed = np.random.SeedSequence([self.config.seed, step % 2**32, self.global_rank]).generate_state(1)
        generators = torch.cuda.default_generators if self.device.type == "cuda" else [torch.default_generator]
        generators[self.device.index or 0].manual_seed(int(seed[0]))

    def training_step(self, batch: Batch | FaceletError, *_: Any) -> None:
        if isinstance(batch, FaceletError):
            raise batch
        self._seed(self.clock.step)
        for student in self.students:
            student.schedule(self.clock.step, self.progress)
        torch.backends.cudnn.benchmark = True  # timing its algorithms pays off here, but not for one-off shapes
        self._step(batch)
        torch.backends.cudnn.benchmark = False
        self._summed += 1
        self.clock.tick(self.config.batch * self.trainer.world_size)
        if self.trainer.world_size == 1 or not self.config.minutes:
            self.progress = self.clock.progress
        elif self.clock.step % _SYNC_STEPS == 0 or self.clock.counted == 1:
            self.progress = self.clock.progress = self.trainer.strategy.broadcast(self.clock.progress)
        self.trainer.should_stop = self.progress >= 1

    @torch.no_grad()
    def _lesson(self, batch: Batch) -> Lesson:
        batch = self.batches.complete(batch)
        pixels, flipped = self._compose(batch["crops"], batch["yaw"])
        with self.device:  # some timm models make constants on the default device, and a graph cannot copy those
            targets = self.teacher(pixels) if self.teacher else None
        if "teacher" in batch:
            targets = batch["teacher"][:, 1].where(flipped[:, None], batch["teacher"][:, 0])
        labels = batch["labels"].clone()
        labels[self.augment.unchanged(len(labels)) :].fill_(UNLABELLED)  # new faces, which only a teacher can judge
        return Lesson(pixels, labels, targets)

    def _train(self, batch: Batch) -> None:
        pixels, labels, targets = lesson = self._lesson(batch)
        if self.replay:
            self.replay.push(lesson)
            pixels, labels, targets = self.replay.batch()
            pixels, _ = self.augment.mirror(pixels)  # the same person, and so a new view at no cost
        degraded = self._degrade(pixels)
        losses = [student(degraded, labels, targets) for student in self.students]
        scaled = [student.scaler.scale(loss.value) for student, loss in zip(self.students, losses, strict=True)]
        self.manual_backward(torch.stack(scaled).sum())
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
