"""The runtime beside the plain pipeline, on one thread."""

import dataclasses
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from facelet.data.synthetic import draw_face
from facelet.evaluation.models import PRESETS
from facelet.runtime import Embedder, Gallery, Recognizer, Watcher
from facelet.runtime.alignment import similarity
from facelet.runtime.assets import YUNET
from facelet.runtime.detectors import Detector, Face, overlap
from facelet.runtime.embedder import unit
from facelet.runtime.gallery import Person
from facelet.runtime.images import CROP, Pixels, read_image, resize
from facelet.runtime.metadata import TEMPLATE
from facelet.runtime.probe import latencies, processor
from facelet.runtime.recognizer import View
from facelet.runtime.video import Video

BASELINE = "YuNet on the whole frame, and EdgeFace-XXS on every face of every frame"


def _plain_pipeline() -> Callable[[np.ndarray], list[Face]]:
    """It takes BGR pictures, as OpenCV reads them."""
    peer = PRESETS["edgeface_xxs"]
    embedder = Embedder(peer.file(), preprocessing=peer.preprocessing)
    detector = cv2.FaceDetectorYN.create(str(YUNET.path()), "", (32, 32), 0.7)

    def run(image: np.ndarray) -> list[Face]:
        detector.setInputSize(image.shape[1::-1])
        rows = detector.detect(image)[1]
        faces = [] if rows is None else [Face(row[:4], row[4:14].reshape(5, 2), row[14]) for row in rows]
        for face in faces:
            embedder.embed([cv2.warpAffine(image, similarity(face.landmarks), (CROP, CROP))[..., ::-1]])
        return faces

    return run


def _timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def _video(recognizer: Recognizer, gallery: Gallery, path: Path) -> dict[str, Any]:
    """Decoding is left out of both sides."""
    plain = _plain_pipeline()
    watcher = Watcher(recognizer, gallery)
    ours = []
    theirs = []
    found = []
    entered = []
    first_seen: list[float] = []
    for frame, now in Video(path):
        frame = resize(frame, 1280, 720)
        events, seconds = _timed(watcher.step, frame, now)
        faces, plain_seconds = _timed(plain, cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        faces = [face for face in faces if face.side >= watcher.pace.smallest]
        ours.append(seconds)
        theirs.append(plain_seconds)
        found += [any(overlap(face, track.face) > 0.5 for track in watcher.visible) for face in faces]
        entered += [now for event in events if event["event"] == "enter"]
        first_seen += [now] * (len(faces) - len(first_seen))
    return {
        "frames": len(ours),
        "ms": round(1000 * float(np.mean(ours)), 1),
        "baseline_ms": round(1000 * float(np.mean(theirs)), 1),
        "speedup": round(sum(theirs) / sum(ours), 2),
        "share_of_its_faces": round(float(np.mean(found)), 3) if found else None,
        "smallest_face": watcher.pace.smallest,
        "tracks": len(entered),
        "seconds_to_name": round(
            max((late - early for late, early in zip(entered, first_seen, strict=False)), default=0), 2
        ),
    }


def _photo(recognizer: Recognizer, gallery: Gallery, frame: Pixels, path: Path) -> dict[str, Any]:
    """From the file to the names."""
    noise = np.random.default_rng(0).integers(0, 8, (3000, 4000, 3), np.uint8)
    cv2.imwrite(str(path), cv2.add(np.pad(resize(frame, 4000, 2250), ((375, 375), (0, 0), (0, 0))), noise)[..., ::-1])
    plain = _plain_pipeline()
    calls = (lambda: recognizer.identify(read_image(path), gallery), lambda: plain(cv2.imread(str(path))))  # type: ignore[arg-type]
    (faces, ours), (plain_faces, theirs) = (
        min((_timed(call) for _ in range(3)), key=lambda each: each[1]) for call in calls
    )
    return {
        "ms": round(1000 * ours),
        "baseline_ms": round(1000 * theirs),
        "speedup": round(theirs / ours, 2),
        "faces": len(faces),
        "baseline_faces": len(plain_faces),
    }


def _crowding_share(embedder: Embedder) -> float:
    """What crowding adds to one comparison of two crops, as a share of its time."""
    crops = np.stack([draw_face(person, 0) for person in range(2)])
    first, second = embedder.embed(crops)
    calls = [lambda: embedder.embed(crops), lambda: embedder.matcher.compare(first, second), lambda: first @ second]
    embedding, crowded, plain = (timing["median_ms"] for timing in latencies(calls))
    return round(float((crowded - plain) / (embedding + plain)), 4)


def _match_ms(recognizer: Recognizer, path: Path, count: int) -> float:
    vectors = unit(np.random.default_rng(0).normal(size=(count, recognizer.embedder.dimensions)))
    with Gallery(path, recognizer.embedder, create=True) as gallery:
        with gallery.writing():
            for number, vector in enumerate(vectors):
                gallery.put(Person(str(number), vector[None], ("front",)))
        return float(latencies([lambda: recognizer.match(View(None, vectors[0], None), gallery)])[0]["median_ms"])


class _Replay(Detector):
    """A face in the middle of whatever it is shown, while `present`."""

    present = True

    def scan(self, image: Pixels) -> list[Face]:
        size = np.array(image.shape[1::-1]) / CROP
        return [Face(np.array([28.0, 28, 56, 56]), np.array(TEMPLATE) / 2 + 28, 1).mapped(size)] * self.present


def _memory(recognizer: Recognizer, gallery: Gallery, frames: int) -> dict[str, Any]:
    """Tracking, embedding and matching as people come and go. A stand-in detector keeps it to a minute."""
    detector = _Replay()
    frame = draw_face(0, 0)
    resident = {}
    watcher = Watcher(dataclasses.replace(recognizer, detector=detector), gallery)
    for number in range(1, frames + 1):
        detector.present = number % 100 < 60
        watcher.step(frame, number / 30)
        if number in (frames // 10, frames):
            resident[number] = round(psutil.Process().memory_info().rss / 1e6, 1)
    return {"resident_megabytes_by_frame": resident}


def bench_runtime(videos: Sequence[Path], scale: float) -> dict[str, Any]:
    cv2.setNumThreads(1)
    recognizer = Recognizer()
    crop = draw_face(0, 0)[None]
    report: dict[str, Any] = {"device": processor(), "threads": 1, "baseline": BASELINE}
    with (
        tempfile.TemporaryDirectory() as scratch,
        threadpool_limits(1),
        Gallery(Path(scratch, "few"), recognizer.embedder, create=True) as gallery,
    ):
        gallery.put(Person("someone", recognizer.embedder.embed(crop), ("front",)))
        report |= {f"{path.name}, enlarged to 720p": _video(recognizer, gallery, path) for path in videos}
        frame = [frame for frame, _ in itertools.islice(Video(videos[-1]), 30)][-1]
        report["its frame, enlarged to 12 megapixels"] = _photo(recognizer, gallery, frame, Path(scratch, "large.jpg"))
        engine, whole = latencies([recognizer.embedder.timed_call(), lambda: recognizer.embedder.embed(crop)])
        report["embed_overhead"] = round(whole["median_ms"] / engine["median_ms"] - 1, 3)
        report["crowding_share"] = _crowding_share(recognizer.embedder)
        count = round(100_000 * scale)
        report["match"] = {
            "vectors": count,
            "values": recognizer.embedder.dimensions,
            "ms": _match_ms(recognizer, Path(scratch, "many"), count),
        }
        cv2.imwrite(str(Path(scratch, "small.jpg")), frame[..., ::-1])
        command = [
            sys.executable,
            "-m",
            "facelet",
            "identify",
            str(Path(scratch, "small.jpg")),
            "--gallery",
            str(gallery.path),
        ]
        settings = {name: value for name, value in os.environ.items() if name != "FACELET_KEY"}
        runs = [
            _timed(lambda: subprocess.run(command, env=settings, capture_output=True, check=True))[1] for _ in range(3)
        ]
        return report | {
            "identify_seconds": round(float(np.median(runs)), 2),
            "memory": _memory(recognizer, gallery, max(10, count)),
        }
