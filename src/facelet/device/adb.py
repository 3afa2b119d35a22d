"""Android, through LiteRT's stock `benchmark_model`."""

import contextlib
import re
import secrets
import shlex
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from facelet.device.base import Outcome, TargetOptions
from facelet.device.process import call, last_lines
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import TfliteEngine
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import sha256
from facelet.runtime.images import Pixels

SCRATCH = "/data/local/tmp"

_CROPS = 4  # each costs a launch
_NUMBER = r"(\d+(?:\.\d+)?(?:e[+-]?\d+)?)"
_DELEGATES = {"xnnpack": "--use_xnnpack=true", "gpu": "--use_gpu=true", "nnapi": "--use_nnapi=true"}


def parse_log(log: str) -> dict[str, Any]:
    """Old builds print no median or percentile. Those are then missing, and the mean does not stand in for them."""
    runs = re.findall(r"count=\d+.*", log)  # warm-up, then the measurement
    require(len(runs) >= 2, f"benchmark_model printed no timing: {last_lines(log) or 'nothing'}")
    stats = {name: float(value) for name, value in re.findall(rf"(\w+)={_NUMBER}", runs[-1])}
    if "avg" not in stats:  # every run took equally long
        stats |= dict.fromkeys(("avg", "median", "p95"), stats["curr"])
    names = {"median": "median_ms", "p95": "p95_ms", "avg": "mean_ms"}
    report: dict[str, Any] = {"memory": {}, "delegation": {}}
    report["latency"] = {ours: stats[theirs] / 1000 for theirs, ours in names.items() if theirs in stats} | {
        "runs": int(stats["count"])
    }
    if memory := re.search(rf"\(MB\): init=\S+ overall={_NUMBER}", log):
        report["memory"] = {"resident_bytes": round(float(memory[1]) * 2**20)}
    if part := re.search(
        r"Replacing (\d+) out of (\d+) node\(s\) with delegate \((.+?)\) node, yielding (\d+) partition", log
    ):
        report["delegation"] = {
            "delegate": part[3],
            "ops": int(part[2]),
            "delegated": int(part[1]),
            "parts": int(part[4]),
        }
    if share := re.search(r"will (?:be (completely|partially)|not be) executed by", log):
        report["delegation"]["share"] = share[1] or "not at all"
    return report


def _ran_on(delegate: str, log: str) -> str:
    """The name that the times go under. benchmark_model falls back to the CPU, and still ends well."""
    name = Path(delegate).name
    if delegate == "xnnpack":
        return name
    taken = [
        int(ops) < int(total)
        for ops, total, taker in re.findall(r"Replacing (\d+) out of (\d+) node\(s\) with delegate \((.+?)\)", log)
        if int(ops) and "xnnpack" not in taker.lower()
    ]
    applied = [line for line in log.splitlines() if "executed by" in line and "xnnpack" not in line.lower()]
    taken += ["partially" in line for line in applied if "not be executed" not in line]
    require(
        taken,
        f"delegate={delegate} took no op of the model, so its time would be the CPU's: {last_lines(log, 'ERROR')}",
    )
    return f"{name} and CPU" if any(taken) else name


def adb(embedder: Embedder, crops: Pixels, options: TargetOptions) -> Outcome:
    model = embedder.path
    binary = Path(options.benchmark or "")
    require(
        binary.is_file(),
        "target=adb needs benchmark=PATH, the benchmark_model binary for the phone (see docs/devices.md)",
    )
    require(
        options.delegate in _DELEGATES or options.delegate.startswith("/"),
        f"delegate={options.delegate} is not {', '.join(_DELEGATES)} or a path on the phone",
    )
    engine, folder = TfliteEngine(model.read_bytes(), 1), f"{SCRATCH}/facelet-{secrets.token_hex(4)}"

    def run(*arguments: str, timeout: float = options.timeout) -> str:
        command = ["adb", *(("-s", options.serial) if options.serial else ()), *arguments]
        out, err = call(command, what="target=adb", timeout=timeout, hint="install Android's platform tools")
        return out.decode(errors="replace") + err

    def benchmark(*flags: str) -> str:
        delegate = _DELEGATES.get(options.delegate, f"--external_delegate_path={options.delegate}")
        common = (f"--graph={folder}/model.tflite", f"--num_threads={options.threads}", delegate)
        return run("shell", shlex.join([f"{folder}/benchmark_model", *common, *flags]))

    # With no server running, adb first tells of starting one, in lines that begin with a star.
    said = run("shell", "getprop ro.product.model").splitlines()
    device = next((line.strip() for line in said if line.strip() and not line.startswith(("*", "adb"))), "Android")
    outputs = []
    try:
        run("shell", f"mkdir -p {folder}")
        run("push", str(model.absolute()), f"{folder}/model.tflite")
        run("push", str(binary.absolute()), f"{folder}/benchmark_model")
        run("shell", f"chmod 700 {folder}/benchmark_model")
        log = benchmark(f"--min_secs={options.seconds}")
        report = parse_log(log)
        ran_on = _ran_on(options.delegate, log)
        tensor = (
            f"--input_layer={engine.input['name']}",
            f"--input_layer_shape={','.join(map(str, engine.input['shape']))}",
        )
        with tempfile.TemporaryDirectory() as scratch:
            for number, crop in enumerate(crops[:_CROPS]):
                given, got = Path(scratch, f"{number}.in"), Path(scratch, f"{number}.out")
                given.write_bytes(embedder.input_tensor(crop[None]).tobytes())
                run("push", str(given), f"{folder}/{given.name}")
                files = (
                    f"--input_layer_value_files={engine.input['name']}:{folder}/{given.name}",
                    f"--output_filepath={folder}/{got.name}",
                )
                benchmark(*tensor, *files, "--num_runs=1", "--min_secs=0", "--warmup_runs=0", "--warmup_min_secs=0")
                run("pull", f"{folder}/{got.name}", str(got))
                expected = engine.output["shape"].prod() * np.dtype(engine.output["dtype"]).itemsize
                require(
                    got.stat().st_size == expected,
                    f"benchmark_model wrote {got.stat().st_size} bytes of output, not {expected}",
                )
                outputs.append(engine.real(np.fromfile(got, engine.output["dtype"])))
    finally:
        with contextlib.suppress(FaceletError):
            run("shell", f"rm -rf {folder}", timeout=min(5, options.timeout))
    described = {"kind": "measured", "device": f"{device}, {ran_on}", "threads": options.threads}
    return Outcome(report | described | {"engine": f"benchmark_model {sha256(binary)[:8]}"}, np.concatenate(outputs))
