"""`facelet prepare` beside a plain loop, and the opening of a very large RecordIO pack."""

import json
import os
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import joblib
import numpy as np

from facelet.data.formats import open_source
from facelet.data.prepare import prepare
from facelet.data.recordio import MAGIC
from facelet.data.synthetic import draw_face
from facelet.runtime.alignment import similarity
from facelet.runtime.assets import YUNET
from facelet.runtime.images import CROP, Pixels, decode, resize
from facelet.runtime.probe import processor

BASELINE = "read, YuNet at full size, warp and write a JPEG, with one thread of it on each core"
_CASES = {"250x250": ((250, 250), 2000), "4000x3000": ((4000, 3000), 24)}


def _originals(data: Path | None) -> list[Pixels]:
    if data is None:
        return [np.pad(draw_face(person, 0), ((60, 60), (60, 60), (0, 0)), "edge") for person in range(100)]
    source = open_source(data)
    return [decode(source.read(row)) for row in range(min(200, len(source.owners)))]


def _write_photos(folder: Path, originals: list[Pixels], size: tuple[int, int], count: int) -> None:
    """Enlarged photos get a sensor's noise, or their JPEGs would be far smaller and quicker than a camera's."""
    width, height = size
    noise = np.random.default_rng(0).integers(0, 8, (height, width, 3), np.uint8)
    encoded = []
    for original in originals[: min(count, 200 if width < 1000 else 6)]:
        margin = (width - height) // 2
        photo = np.pad(resize(original, height, height), ((0, 0), (margin, margin), (0, 0)), "edge")
        encoded.append(
            cv2.imencode(
                ".jpg", (cv2.add(photo, noise) if width > 1000 else photo)[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 90)
            )[1]
        )
    for number in range(count):
        (folder / f"person{number // 10}").mkdir(parents=True, exist_ok=True)
        encoded[number % len(encoded)].tofile(folder / f"person{number // 10}" / f"{number}.jpg")


def _plain_loop(photos: Path, out: Path) -> int:
    """How many crops it wrote."""
    local = threading.local()
    model = str(YUNET.path())

    def one(path: Path) -> bool:
        image = cv2.imread(str(path))
        assert image is not None
        if not hasattr(local, "detector"):
            local.detector = cv2.FaceDetectorYN.create(model, "", image.shape[1::-1], 0.7)
        faces = local.detector.detect(image)[1]
        if faces is None:
            return False
        face = max(faces, key=lambda row: row[2])
        try:
            return cv2.imwrite(
                str(out / path.name), cv2.warpAffine(image, similarity(face[4:14].reshape(5, 2)), (CROP, CROP))
            )
        except ValueError:
            return False

    out.mkdir()
    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return sum(pool.map(one, photos.glob("*/*.jpg")))


def bench_prepare(data: Path | None, scale: float) -> dict[str, Any]:
    report: dict[str, Any] = {
        "data": data.name if data else "synthetic faces",
        "device": processor(),
        "cores": joblib.cpu_count(),
        "baseline": BASELINE,
    }
    originals = _originals(data)
    for name, (size, usual) in _CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            count = max(2, round(usual * scale))
            photos = Path(scratch, "photos")
            _write_photos(photos, originals, size, count)
            start = time.perf_counter()
            ours = len(prepare(open_source(photos), Path(scratch, "pack")))
            middle = time.perf_counter()
            theirs = _plain_loop(photos, Path(scratch, "plain"))
            end = time.perf_counter()
        report[name] = {
            "photos": count,
            "crops": ours,
            "baseline_crops": theirs,
            "photos_per_second": round(count / (middle - start), 1),
            "baseline_photos_per_second": round(count / (end - middle), 1),
            "speedup": round((end - middle) / (middle - start), 2),
        }
    return report


_OPEN = """
import json, re, sys, time
from pathlib import Path
from facelet.data.datasets import DataConfig, load_data
start = time.perf_counter()
load_data(DataConfig(path=sys.argv[1]))
peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
print(json.dumps({"seconds": round(time.perf_counter() - start, 2), "peak_megabytes": round(peak * 1024 / 1e6)}))
"""


def write_large_recordio(path: Path, count: int) -> None:
    """Records of about 1 KB, 380 to a person as in VGGFace2. They all hold one drawn face."""
    image = cv2.imencode(".webp", draw_face(0, 0), (cv2.IMWRITE_WEBP_QUALITY, 30))[1].tobytes()
    size = 32 + -(-len(image) // 4) * 4
    with path.open("wb") as file:
        for start in range(0, count, 380):
            one = MAGIC + struct.pack("<IIfQQ", 24 + len(image), 0, start // 380, 0, 0) + image
            file.write(one.ljust(size, b"\0") * min(380, count - start))
    path.with_suffix(".idx").write_text("".join(f"{key}\t{key * size}\n" for key in range(count)))


def bench_open(scale: float) -> dict[str, Any]:
    """From a path to labelled training and held-out sets, in a fresh process, with the file in the page cache."""
    count = round(3_300_000 * scale)
    with tempfile.TemporaryDirectory() as scratch:
        write_large_recordio(Path(scratch, "train.rec"), count)
        command = [sys.executable, "-c", _OPEN, str(Path(scratch, "train.rec"))]
        settings = os.environ | {"FACELET_CACHE": scratch}
        first, again = (
            json.loads(subprocess.run(command, env=settings, capture_output=True, check=True).stdout) for _ in range(2)
        )
    return {"records": count, "data": "synthetic", "device": processor(), "first": first, "again": again}
