"""Let one pass of the teacher serve several steps."""

from typing import NamedTuple

import torch
from torch import Tensor

GAP = 8
"""Steps between two views of a face. In consecutive steps, the second would teach little."""


class Lesson(NamedTuple):
    """Faces with their geometry and blending fixed, before any degradation, and what is known of them."""

    pixels: Tensor
    """(N, 3, H, W), 0 to 255."""
    labels: Tensor
    """(N,), with `UNLABELLED` for new faces too."""
    teacher: Tensor | None
    """(N, D), the teacher's unit embeddings."""


class Replay:
    """A delay line. A batch is this step's new faces, and those of `GAP`, `2 * GAP`, ... steps ago.

    Its contents follow from the seed and the step, so a resumed run refills it and stores nothing. Shapes are static
    and the cursor is a tensor, so a CUDA graph can replay it.
    """

    def __init__(self, views: int) -> None:
        self.views = views
        self.length = (views - 1) * GAP + 1
        """How many steps' faces it holds."""
        self._slots: list[Tensor] = []

    def push(self, lesson: Lesson) -> None:
        assert lesson.teacher is not None
        columns = (lesson.pixels.round().clamp(0, 255).byte(), lesson.labels, lesson.teacher)
        if not self._slots:
            self._slots = [column.new_zeros(self.length, *column.shape) for column in columns]
            self._cursor = lesson.labels.new_zeros(1)
        self._cursor.add_(1).remainder_(self.length)
        for slots, column in zip(self._slots, columns, strict=True):
            slots.index_copy_(0, self._cursor, column[None])

    def batch(self) -> Lesson:
        """`views` times as many faces as were last pushed."""
        ages = torch.arange(self.views, device=self._cursor.device) * GAP
        chosen = (self._cursor - ages) % self.length
        pixels, labels, teacher = (slots.index_select(0, chosen).flatten(0, 1) for slots in self._slots)
        return Lesson(pixels.float(), labels, teacher)
