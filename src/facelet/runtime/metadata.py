"""What an exported file says about itself."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from facelet.runtime.errors import FaceletError, check_format, require
from facelet.runtime.images import CROP, Pixels

FORMAT = 1
KEY = "facelet"
"""Name of the JSON entry in the metadata of a TFLite or ONNX file."""

TEMPLATE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
"""ArcFace's eyes, nose tip and mouth corners in a 112 crop, left before right as seen in the picture."""


@dataclass(frozen=True)
class Threshold:
    """Scores at or above `cosine` accepted at most a share `far` of the `impostors` held-out pairs."""

    far: float
    cosine: float
    tar: float
    impostors: int
    interval: tuple[float, ...] = ()
    """Where `cosine` would lie for other people like them, with 95% confidence."""

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["far"], stored["cosine"], stored["tar"], stored["impostors"], tuple(stored["interval"]))


@dataclass(frozen=True)
class Metadata:
    name: str
    precision: str
    size: int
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

    def threshold(self, far: float) -> float:
        """The cosine that accepts a share `far` of strangers. Below the fitted rates it is an extrapolation."""
        require(self.thresholds, f"{self.name} has no thresholds: export it with held-out people (dev=PATH)")
        require(0 < far < 1, f"a false-accept rate is between 0 and 1, not {far:g}")
        decades, cosines = -np.log10([each.far for each in self.thresholds]), [each.cosine for each in self.thresholds]
        beyond = max(0, -np.log10(far) - decades[-1])
        slope = cosines[-1] - cosines[-2] if len(cosines) > 1 else (1 - cosines[-1]) / 4
        return float(min(np.interp(-np.log10(far), decades, cosines) + slope * beyond, (1 + cosines[-1]) / 2))

    def to_json(self) -> str:
        template = [[round(value * self.size / CROP, 4) for value in point] for point in TEMPLATE]
        described = {"format": FORMAT, "pixels": "RGB 0..255", "template": template}
        return json.dumps(described | asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str, origin: object) -> Self:
        try:
            stored = json.loads(text)
            check_format(stored["format"], FORMAT, origin)
            stored["thresholds"] = tuple(Threshold.from_dict(entry) for entry in stored["thresholds"])
            stored["self_test"] = tuple(map(float, stored["self_test"]))
            return cls(**{name: stored[name] for name in cls.__dataclass_fields__})
        except FaceletError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise FaceletError(f"{origin} has damaged metadata ({error!r}): export it again") from None


def self_test_input(size: int) -> Pixels:
    """One picture of integer triangle waves, unlike in each channel, so that a swap or transpose shows."""
    y, x = np.mgrid[:size, :size] * (CROP // size or 1)
    waves = (7 * x + 2 * y, x * y // 9 + 3 * y, 13 * y - 4 * x)
    return np.stack([np.abs(wave % 510 - 255) for wave in waves], axis=-1).astype(np.uint8)[None]
