"""What an exported file says about itself."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from facelet.runtime.crowding import Crowding
from facelet.runtime.errors import FaceletError, check_format, require
from facelet.runtime.images import CROP, Pixels
from facelet.runtime.shapes import InputShape, Size
from facelet.runtime.thresholds import Threshold, threshold_at

FORMAT = 1
KEY = "facelet"
"""Name of the JSON entry in the metadata of a TFLite or ONNX file."""
INPUT = "pixels"
OUTPUT = "embedding"

TEMPLATE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
"""ArcFace's eyes, nose tip and mouth corners in a 112 crop, left before right as seen in the picture."""


@dataclass(frozen=True)
class Predecessor:
    """Earlier weights whose galleries a file was measured to serve."""

    name: str
    weights: str
    far: float
    tar_before: float
    """In percent, on held-out people who are enrolled and probed by the earlier weights."""
    tar: float
    """With the same enrolments, and probes by the new weights."""


@dataclass(frozen=True)
class Metadata:
    name: str
    precision: str
    size: int | str
    """The input's side, or its height and width as "112x96"."""
    embedding: int
    weights: str
    """Hash of the trained weights. Files that share it give embeddings that can be compared."""
    parameters: int
    macs: int
    source: dict[str, Any] = field(default_factory=dict)
    synthetic: bool = False
    """Trained or calibrated on drawn faces, so of no use on real ones."""
    thresholds: tuple[Threshold, ...] = ()
    self_test: tuple[float, ...] = ()
    """The raw output for `self_test_input`."""
    crowding: Crowding | None = None
    """None in a file of release 0.1, or of a model with too few faces to learn it from."""
    channels: int = 3
    predecessors: tuple[Predecessor, ...] = ()

    @property
    def shape(self) -> InputShape:
        return InputShape.of(self.size, self.channels)

    @property
    def template(self) -> list[list[float]]:
        """Where the five landmarks lie in the input, as x and y."""
        rows, columns = self.shape.window
        points = np.array(TEMPLATE) * self.shape.side / CROP - (columns.start, rows.start)
        return [[round(value, 4) for value in point] for point in points.tolist()]

    def threshold(self, far: float) -> float:
        """The plain cosine that accepts a share `far` of strangers who are like the held-out people.

        Other faces need more: `Embedder.matcher` decides for everyone.
        """
        require(self.thresholds, f"{self.name} has no thresholds: export it with held-out people (dev=PATH)")
        return threshold_at(self.thresholds, far)

    def to_json(self) -> str:
        pixels = "grey 0..255" if self.channels == 1 else "RGB 0..255"
        described = {"format": FORMAT, "pixels": pixels, "template": self.template}
        return json.dumps(described | asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str, origin: object) -> Self:
        try:
            stored = json.loads(text)
            check_format(stored["format"], FORMAT, origin)
            stored["thresholds"] = tuple(Threshold.from_dict(entry) for entry in stored["thresholds"])
            stored["self_test"] = tuple(map(float, stored["self_test"]))
            stored["crowding"] = crowding = stored.get("crowding") and Crowding.from_dict(stored["crowding"])
            if crowding and not np.isfinite(crowding.traits(np.zeros(stored["embedding"], np.float32))).all():
                raise ValueError("its crowding is not finite")
            stored.setdefault("channels", 3)
            stored["predecessors"] = tuple(Predecessor(**entry) for entry in stored.get("predecessors", ()))
            return cls(**{name: stored[name] for name in cls.__dataclass_fields__})
        except FaceletError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise FaceletError(f"{origin} has damaged metadata ({error!r}): export it again") from None


def self_test_input(size: Size) -> Pixels:
    """One picture of integer triangle waves, unlike in each channel, so that a swap or transpose shows."""
    shape = InputShape.of(size)
    y, x = np.mgrid[: shape.height, : shape.width] * (CROP // shape.side or 1)
    waves = (7 * x + 2 * y, x * y // 9 + 3 * y, 13 * y - 4 * x)[: shape.channels]
    return np.stack([np.abs(wave % 510 - 255) for wave in waves], axis=-1).astype(np.uint8)[None]
