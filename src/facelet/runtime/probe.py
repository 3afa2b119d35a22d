"""Measure a model on the machine at hand. `facelet validate` runs this module on its target."""

import importlib
import io
import json
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from facelet.runtime.embedder import Embedder, Preprocessing
from facelet.runtime.errors import FaceletError, check_format

FORMAT = 1
# The features that decide which int8 kernels run.
_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimd", "asimddp", "i8mm")
_ROUNDS = 10


def _proc(file: str, field: str) -> str | None:
    path = Path("/proc", file)
    found = re.search(rf"^(?:{field})\s*:\s*(.+)$", path.read_text() if path.exists() else "", re.MULTILINE)
    return found[1] if found else None


def processor() -> str:
    return _proc("cpuinfo", "Model") or _proc("cpuinfo", "model name") or platform.processor() or platform.machine()


def design() -> str | None:
    """The CPU's own numbers. Cloud hosts give one name to several generations, and most Arm CPUs have no name."""
    if part := _proc("cpuinfo", "CPU part"):
        return f"part {part}"
    family = _proc("cpuinfo", "cpu family")
    return f"family {family} model {_proc('cpuinfo', 'model')}" if family else None


def cpu_flags() -> set[str]:
    return set((_proc("cpuinfo", "flags|Features") or "").split())


class Machine(TypedDict):
    device: str
    architecture: str
    design: str | None
    features: list[str]
    """Those of the CPU that int8 speed depends on."""
    cores: int | None


class Latency(TypedDict):
    median_ms: float
    p95_ms: float
    runs: int


def machine() -> Machine:
    present = cpu_flags()
    features = [feature for feature in _FEATURES if feature in present]
    return Machine(
        device=processor(), architecture=platform.machine(), design=design(), features=features, cores=os.cpu_count()
    )


def boot() -> str:
    """Tells one running machine from another."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text() if path.exists() else platform.node()


def where(device: str, threads: int) -> str:
    """The name of a latency column. Figures under one name can be compared."""
    return f"{device}, {threads} thread{'s' * (threads > 1)}"


def latencies(calls: Sequence[Callable[[], object]], seconds: float = 1.0) -> list[Latency]:
    """About `seconds` of each call. They take turns, so that a change in the machine's load touches all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, samples in zip(calls, times, strict=True):
            call()  # brings its weights back into the cache
            now = time.perf_counter()
            end = now + seconds / _ROUNDS
            while now < end:
                call()
                start, now = now, time.perf_counter()
                samples.append(1000 * (now - start))
    return [
        {"median_ms": round(float(np.median(t)), 4), "p95_ms": round(float(np.percentile(t, 95)), 4), "runs": len(t)}
        for t in times
    ]


def _resident_bytes() -> int | None:
    found = _proc("self/status", "VmRSS")
    return 1024 * int(found.split()[0]) if found else None


def serve(request: bytes) -> bytes:
    """An .npz of a model and crops in, an .npz of its outputs and measurements out."""
    with np.load(io.BytesIO(request)) as given, tempfile.TemporaryDirectory() as scratch:
        options = json.loads(given["options"].tobytes())
        crops = given["crops"]
        check_format(options["format"], FORMAT, "the host's request")
        path = Path(scratch, "model.tflite" if options["suffix"] == ".tflite" else "model.onnx")
        path.write_bytes(given["model"].tobytes())
        importlib.import_module("ai_edge_litert.interpreter" if path.suffix == ".tflite" else "onnxruntime")
        stated = options.get("preprocessing")
        before = _resident_bytes()
        embedder = Embedder(path, threads=options["threads"], preprocessing=stated and Preprocessing(**stated))
        after = _resident_bytes()
        report = machine() | {"engine": embedder.engine.name, "threads": options["threads"], "boot": boot()}
        report["memory"] = {"resident_bytes": after - before} if after and before else {}
        report["delegation"] = embedder.engine.delegation()
        if options["seconds"]:
            report["latency"] = latencies([embedder.timed_call()], options["seconds"])[0]
        reply = io.BytesIO()
        np.savez(reply, outputs=embedder.raw(crops), report=np.frombuffer(json.dumps(report).encode(), np.uint8))
    return reply.getvalue()


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(serve(sys.stdin.buffer.read()))
    except FaceletError as error:
        sys.exit(str(error))
