"""What every target takes and gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from facelet.device.reports import TargetReport
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import MAX_THREADS, Floats
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels


class Outcome(NamedTuple):
    report: TargetReport
    outputs: Floats | None
    """(N, D): raw embeddings of the first crops, if the target computes any."""


@dataclass
class Target(ABC):
    """A dataclass, whose fields are keys of `validate`."""

    timeout: float = 120.0
    """Seconds that any one call to the target may take."""

    endings: ClassVar[tuple[str, ...]] = (".onnx", ".tflite")
    """Of the files of an export that it is meant for."""
    gives_time: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require(0 < self.timeout <= 86400, f"timeout must be positive and at most a day, not {self.timeout}")

    @abstractmethod
    def run(self, embedder: Embedder, crops: Pixels) -> Outcome:
        """crops: (N, H, W, C), at the model's size. `embedder.input_tensor` gives what its engine takes."""

    def on_host(self, embedder: Embedder) -> tuple[Embedder, float]:
        """What its outputs are compared with, and the least mean cosine.

        Phone GPUs compute float files in 16 bits, and int8 kernels round each in their own way.
        """
        return embedder, 0.97 if embedder.engine.is_integer() else 0.999


@dataclass
class TimedTarget(Target):
    threads: int = 1
    seconds: float = 2.0
    """Of timing for each file."""

    gives_time = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.threads <= MAX_THREADS, f"threads must be from 1 to {MAX_THREADS}, not {self.threads}")
        require(0 < self.seconds < self.timeout, "seconds must be positive and below timeout")
