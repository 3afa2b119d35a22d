"""What a user states about a third party's file."""

from dataclasses import dataclass, field
from pathlib import Path

from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import open_engine
from facelet.runtime.signature import Preprocessing


@dataclass
class StatedPreprocessing:
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    bgr: bool = False
    """A third party's file takes (pixel - mean) / std, with one or three values each, in RGB or BGR order."""
    output: str | None = None
    """The name of its embedding, if several outputs could be it."""

    def preprocessing(self, size: int | str | None = None) -> Preprocessing | None:
        """`size` is for a file whose height and width are symbolic."""
        if not (self.mean or self.std or self.bgr):
            return None
        mean = tuple(self.mean or [0.0])
        std = tuple(self.std or [1.0])
        return Preprocessing(mean, std, self.bgr, str(size) if size else None, self.output)


def open_file(path: Path, preprocessing: Preprocessing | None, threads: int = 1) -> Embedder:
    """The preprocessing is for a third party's file. facelet's own need none."""
    if preprocessing and open_engine(path, size=preprocessing.size).metadata:
        preprocessing = None
    return Embedder(path, threads=threads, preprocessing=preprocessing)
