"""How far a run has come, by images, steps or time."""

import math
import time
from collections.abc import Callable


class Clock:
    """`progress` goes from 0 to 1 with whichever of the images, the steps and the seconds runs out first.

    Epochs are counted in images, since a step holds more or fewer of them when a run resumes on other devices.

    Start-up and compilation count against the seconds but not towards progress: the schedule is spread over
    what is left once steps are running, so that it both starts at its beginning and ends on time.
    """

    def __init__(self, steps: int | None, seconds: float | None, now: Callable[[], float] = time.monotonic) -> None:
        self.max_steps = steps or math.inf
        self.max_seconds = seconds or math.inf
        self.max_images = math.inf
        self.step = 0
        self.images = 0
        self.progress = 0.0
        self._now = now
        self._origin = now()
        self._last_tick: float | None = None

    @property
    def spent(self) -> float:
        return self._now() - self._origin

    @property
    def counted(self) -> float:
        """Progress by images and steps alone, which is the same on every rank."""
        return min(1.0, max(self.step / self.max_steps, self.images / self.max_images))

    @property
    def done(self) -> bool:
        return self.progress >= 1

    def tick(self, images: int = 0) -> None:
        """One step has finished, on this many images over all ranks."""
        self.step += 1
        self.images += images
        spent = self.spent
        last = self._last_tick or spent
        self._last_tick = spent
        if spent >= self.max_seconds:
            self.progress = 1.0
        else:
            share_of_time_left = (spent - last) / (self.max_seconds - last)
            self.progress = max(self.progress + (1 - self.progress) * share_of_time_left, self.counted)

    def snapshot(self) -> dict[str, float]:
        return {"step": self.step, "images": self.images, "progress": self.progress, "spent": self.spent}

    def restore(self, snapshot: dict[str, float]) -> None:
        self.step = int(snapshot["step"])
        self.images = int(snapshot["images"])
        self.progress = snapshot["progress"]
        self._origin -= snapshot["spent"]
