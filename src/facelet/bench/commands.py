"""Every command from start to end, with a cold cache, on few drawn faces and on ten times as many."""

import contextlib
import io
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from facelet import api
from facelet.data.synthetic import draw_face
from facelet.device.process import call
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels
from facelet.runtime.probe import machine
from facelet.runtime.video import recording

_FIRST_PERSON = 700_000  # no test or other benchmark draws these
_PICTURES = 6
_FACELET = (sys.executable, "-m", "facelet")
_TOKEN = "a token for this benchmark alone"


def _photo(person: int, picture: int) -> Pixels:
    """A face in a 320x240 frame."""
    return np.pad(draw_face(_FIRST_PERSON + person, picture), ((64, 64), (104, 104), (0, 0)), "edge")


def _write_inputs(folder: Path, people: int) -> None:
    for person in range(people):
        (folder / "photos" / f"p{person}").mkdir(parents=True)
        for picture in range(_PICTURES):
            Image.fromarray(_photo(person, picture)).save(folder / "photos" / f"p{person}" / f"{picture}.jpg")
    with recording(folder / "clip.mp4", 25) as write:
        for frame in range(2 * people):
            write(_photo(frame // 50, 0))


def _keyed_commands(photos: Path) -> dict[str, dict[str, Any]]:
    """Those that `facelet.api` has too. Each takes what the one before it made."""
    training = {"experiment": "demo", "data.synthetic": 0, "data.path": str(photos), "epochs": 3, "batch": 32}
    training |= {"trainer.checks": 1}
    return {
        "train": training | {"out": "run"},
        "export": {"checkpoint": "run", "min_cosine": 0, "max_tar_loss": 100, "out": "model"},
        "evaluate": {"model": "model/demo.int8.onnx", "suite": str(photos)},
        "validate": {"model": "model/demo.int8.tflite", "target": "local"},
        "table": {},
        "study": training | {"export.min_cosine": 0, "export.max_tar_loss": 100, "suite": str(photos), "out": "study"},
    }


def _flagged_commands(inputs: Path) -> dict[str, list[object]]:
    photos = inputs / "photos"
    first_photos = sorted(photos.glob("*/0.jpg"))
    clear = photos / "p2" / "0.jpg"  # the detector doubts some drawn faces, and not this one
    gallery = ["--gallery", "people.db"]
    return {
        "inspect": [photos],
        "prepare": [photos, "--out", "pack"],
        "enrol": ["Ada", *[clear] * (1 + len(first_photos) // 10), *gallery],
        "identify": [*first_photos, *gallery],
        "verify": [clear, clear],
        "watch": [inputs / "clip.mp4", *gallery],
        "gallery": ["list", *gallery],
    }


def _run(command: str, words: Sequence[object]) -> None:
    call([*_FACELET, command, *map(str, words)], what=f"facelet {command}", timeout=3600)


def _serve(photos: list[Path]) -> None:
    """From its start until it has identified each photo."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*_FACELET, "serve", "--gallery", "people.db", "--port", str(port)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=os.environ | {"FACELET_TOKEN": _TOKEN}, stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            require(any(b"running on" in line for line in server.stderr), "facelet serve did not start")
            for photo in photos:
                headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": "image/jpeg"}
                direct.open(urllib.request.Request(f"http://127.0.0.1:{port}/identify", photo.read_bytes(), headers))
        finally:
            server.kill()


@contextlib.contextmanager
def _fresh_folder() -> Iterator[None]:
    """To work in, with an empty cache and no dataset."""
    models = {"FACELET_MODELS": os.path.abspath(os.environ.get("FACELET_MODELS", "models"))}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        own = {"FACELET_CACHE": f"{scratch}/cache", "FACELET_DATA": f"{scratch}/data"}
        with mock.patch.dict(os.environ, models | own):
            yield


def _timed(jobs: dict[str, Callable[[], object]]) -> dict[str, float]:
    seconds = {}
    with _fresh_folder(), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name] = round(time.perf_counter() - start, 1)
    return seconds


def _seconds(people: int) -> tuple[dict[str, float], dict[str, float]]:
    """By command: through the command line, and through `facelet.api`."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Path(scratch)
        _write_inputs(inputs, people)
        keyed = _keyed_commands(inputs / "photos")
        lines = {name: [f"{key}={value}" for key, value in keys.items()] for name, keys in keyed.items()}
        jobs = {name: partial(_run, name, words) for name, words in (lines | _flagged_commands(inputs)).items()}
        by_line = _timed({**jobs, "serve": partial(_serve, sorted(inputs.glob("photos/*/0.jpg")))})
        return by_line, _timed({name: partial(getattr(api, name), **keys) for name, keys in keyed.items()})


def bench_commands(scale: float) -> dict[str, Any]:
    """Seconds. Those of `facelet.api` leave out Python's start and the imports."""
    people = max(50, round(60 * scale))
    rows: dict[str, dict[str, float]] = {}
    for size, count in {"small": people, "large": 10 * people}.items():
        for way, seconds in zip(("command line", "api"), _seconds(count), strict=True):
            for command, taken in seconds.items():
                rows.setdefault(command, {})[f"{way}, {size}"] = taken
    return {**machine(), "photos": [people * _PICTURES, 10 * people * _PICTURES], **rows}
