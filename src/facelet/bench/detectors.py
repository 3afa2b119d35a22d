"""Each detector's time, and how well faces are recognised after it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from facelet.data.formats import open_source
from facelet.evaluation.metrics import all_pairs
from facelet.runtime import FaceletError, Recognizer
from facelet.runtime.detectors import Detector, find_subject
from facelet.runtime.errors import require
from facelet.runtime.images import decode, resize
from facelet.runtime.probe import latencies, processor

_PHOTOS = 2000


def bench_detectors(data: Path, names: list[str], open_detector: Callable[[str], Detector]) -> dict[str, Any]:
    """A photo in which no face is found fails all its genuine pairs."""
    cv2.setNumThreads(1)
    source = open_source(data)
    photos = [decode(source.read(row)) for row in range(min(_PHOTOS, len(source.owners)))]
    require(None not in source.owners, f"accuracy needs person labels, and {data} has photos with none")
    labels = np.unique(np.array(source.owners[: len(photos)]), return_inverse=True)[1]
    frame = resize(photos[0], 640, 480)
    report: dict[str, Any] = {"device": processor(), "data": data.name, "photos": len(photos)}
    for name in names:
        try:
            recognizer = Recognizer(detector=open_detector(name))
        except FaceletError as error:
            report[name] = str(error)
            continue
        faces = [find_subject(recognizer.detector, photo)[0] for photo in photos]
        nothing = np.zeros(recognizer.embedder.dimensions, np.float32)
        scores = all_pairs(
            np.array(
                [
                    recognizer.view(photo, face).vector if face else nothing
                    for photo, face in zip(photos, faces, strict=True)
                ]
            ),
            labels,
        )
        report[name] = {
            "ms_at_640x480": round(latencies([functools.partial(recognizer.detector.scan, frame)])[0]["median_ms"], 1),
            "found": sum(face is not None for face in faces),
            "mean_genuine_cosine": round(float(scores.genuine.mean()), 3),
            "tar_at_far_1e-3": (found := scores.threshold(1e-3)) and round(100 * found.tar, 1),
        }
    return report
