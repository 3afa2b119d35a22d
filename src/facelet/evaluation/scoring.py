"""Score a model on a suite."""

import re
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from facelet.data.faces import Faces
from facelet.data.parallel import tracked
from facelet.evaluation.metrics import FARS, Scores, all_pairs, interval, resampled_people, tenfold_correct
from facelet.evaluation.models import Model
from facelet.evaluation.suites import Pairs, Suite
from facelet.runtime.embedder import unit
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.images import CROP, Pixels

_CHUNK = 256


def split_name(name: str) -> tuple[str, int | None]:
    """`lfw@16` is LFW with the second face of each pair shrunk to 16 pixels."""
    found = re.fullmatch(r"(.+)@(\d+)", name)
    require(not found or 2 <= int(found[2]) <= CROP, f"the size in suite={name} must be from 2 to {CROP}")
    return (found[1], int(found[2])) if found else (name, None)


def at_pixels(crops: Pixels, pixels: int) -> Pixels:
    """Shrunk by area, and enlarged again bilinearly."""
    return np.stack(
        [cv2.resize(cv2.resize(crop, (pixels, pixels), interpolation=cv2.INTER_AREA), (CROP, CROP)) for crop in crops]
    )


class Embeddings:
    """One model's embeddings. Each image is embedded once for each split, whichever suites share it."""

    def __init__(self, model: Model, *, mirror: bool = False) -> None:
        self.model, self.mirror = model, mirror
        self._known: dict[tuple[str, object], dict[int, Floats]] = {}

    def of(
        self, faces: Faces, indices: np.ndarray, split: object = None, change: Callable[[Pixels], Pixels] | None = None
    ) -> Floats:
        known = self._known.setdefault(("".join(part.fingerprint for part in faces.parts), split), {})
        missing = np.array([index for index in np.unique(indices) if faces.rows[index] not in known], np.int64)
        for start in tracked(range(0, len(missing), _CHUNK), -(-len(missing) // _CHUNK), self.model.label):
            chunk = missing[start : start + _CHUNK]
            crops = change(faces.take(chunk)) if change else faces.take(chunk)
            raw = self.model.raw(crops)
            if self.mirror:  # summed before normalising, as the papers do
                raw = raw + self.model.raw(np.ascontiguousarray(crops[:, :, ::-1]))
            require(np.isfinite(raw).all(), f"{self.model.label} gives embeddings that are not finite")
            known.update(zip(faces.rows[chunk].tolist(), unit(raw), strict=True))
        return np.stack([known[row] for row in faces.rows[indices].tolist()])


def _percent(share: float) -> float:
    return round(100 * float(share), 3)


def _accuracy(scores: Floats, pairs: Pairs) -> dict[str, Any]:
    correct = tenfold_correct(scores, pairs.same, pairs.folds)
    by_fold = [correct[pairs.folds == fold].mean() for fold in np.unique(pairs.folds)]
    first, second = pairs.people.T
    draws = resampled_people(int(pairs.people.max()) + 1)
    weights = (np.where(first == second, drawn[first], drawn[first] * drawn[second]) for drawn in draws)
    return {
        "accuracy": _percent(np.mean(by_fold)),
        "accuracy_std": _percent(np.std(by_fold)),
        "accuracy_interval": list(map(_percent, interval([correct @ each / max(1, each.sum()) for each in weights]))),
        "resampled": "people" if pairs.named else "pairs",
        "pairs": len(correct),
        "wrong_pairs": " ".join(map(str, np.flatnonzero(~correct))),
    }


def _rates(scores: Scores) -> dict[str, Any]:
    """A rate that the impostors are too few to show is null."""
    tars = {
        f"{far:.0e}": (found := scores.threshold(far))
        and {
            "tar": _percent(found.tar),
            "interval": list(map(_percent, interval(scores.resampled(far)[1]))),
            "cosine": round(found.cosine, 4),
        }
        for far in FARS
    }
    return {
        "genuine": len(scores.genuine),
        "impostors": scores.impostors,
        "eer": _percent(scores.equal_error()),
        "tar_at_far": tars,
    }


def score(embeddings: Embeddings, suite: Suite, pixels: int | None = None) -> dict[str, Any]:
    faces, pairs = suite.faces, suite.pairs
    facts = {
        "images": len(faces),
        "images_sha256": faces.fingerprint,
        "protocol_sha256": suite.protocol,
        "mirror": embeddings.mirror,
    }
    facts |= {"synthetic": faces.synthetic, "undetected": sum(len(part.undetected) for part in faces.parts)}
    change = None if pixels is None else lambda crops: at_pixels(crops, pixels)
    if pairs is None:
        require(pixels is None, f"{suite.name} has no pair list, so it has no second face to shrink")
        return facts | _rates(all_pairs(embeddings.of(faces, np.arange(len(faces))), faces.labels))
    scores = (embeddings.of(faces, pairs.rows[:, 0]) * embeddings.of(faces, pairs.rows[:, 1], pixels, change)).sum(1)
    return facts | _accuracy(scores, pairs) | _rates(Scores.of_pairs(scores, pairs.same, pairs.people))
