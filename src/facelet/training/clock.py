"""How far a run has come, by steps or by time."""

import math
import time
from collections.abc import Callable


class Clock:
    """`progress` goes from 0 to 1 with whichever of the steps and the seconds runs out first.

    Start-up and compilation count against the seconds but not towards progress: the schedule is spread over
    what is left once steps are running, so that it both starts at its beginning and ends on time.
    """

    def __init__(self, steps: int | None, seconds: float | None, now: Callable[[], float] = time.monotonic) -> None:
        self.steps, self.seconds, self._now = steps or math.inf, seconds or math.inf, now
        self.step, self.images, self.progress = 0, 0, 0.0
        self._origin = now()
        self._last_tick: float | None = None

    @property
    def spent(self) -> float:
        return self._now() - self._origin

    @property
    def done(self) -> bool:
        return self.progress >= 1

    def tick(self, images: int = 0) -> None:
        """One step has finished."""
        self.step += 1
        self.images += images
        spent = self.spent
        last, self._last_tick = self._last_tick or spent, spent
        share = 1.0 if spent >= self.seconds else (spent - last) / (self.seconds - last)
        self.progress = 1.0 if share == 1 else max(self.progress + (1 - self.progress) * share, self.step / self.steps)

    def snapshot(self) -> dict[str, float]:
        return {"step": self.step, "images": self.images, "progress": self.progress, "spent": self.spent}

    def restore(self, snapshot: dict[str, float]) -> None:
        self.step, self.images, self.progress = int(snapshot["step"]), int(snapshot["images"]), snapshot["progress"]
        self._origin -= snapshot["spent"]
