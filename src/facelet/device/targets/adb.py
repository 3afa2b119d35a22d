"""Android, through LiteRT's stock `benchmark_model`."""

import contextlib
import re
import secrets
import shlex
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from facelet.device.process import call, last_lines
from facelet.device.reports import Delegation, TargetReport, Timing
from facelet.device.targets.base import Outcome, TimedTarget
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats, TfliteEngine
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import sha256
from facelet.runtime.images import Pixels

SCRATCH = "/data/local/tmp"

_CROPS = 4  # each costs a launch
_NUMBER = r"(\d+(?:\.\d+)?(?:e[+-]?\d+)?)"
_DELEGATES = {"xnnpack": "--use_xnnpack=true", "gpu": "--use_gpu=true", "nnapi": "--use_nnapi=true"}


def parse_timing(log: str) -> Timing:
    """Old builds print no median or percentile. Those are then missing, and the mean does not stand in for them."""
    runs = re.findall(r"count=\d+.*", log)  # warm-up, then the measurement
    require(len(runs) >= 2, f"benchmark_model printed no timing: {last_lines(log) or 'nothing'}")
    stats = {name: float(value) for name, value in re.findall(rf"(\w+)={_NUMBER}", runs[-1])}
    if "avg" not in stats:  # every run took equally long
        stats |= dict.fromkeys(("avg", "median", "p95"), stats["curr"])
    median, p95, mean = (stats[name] / 1000 if name in stats else None for name in ("median", "p95", "avg"))
    return Timing(median_ms=median, p95_ms=p95, mean_ms=mean, runs=int(stats["count"]))


def parse_delegation(log: str) -> Delegation:
    found = Delegation()
    counts = r"Replacing (\d+) out of (\d+) node\(s\) with delegate \((.+?)\) node, yielding (\d+) partition"
    if part := re.search(counts, log):
        found = Delegation(delegate=part[3], ops=int(part[2]), delegated=int(part[1]), parts=int(part[4]))
    if share := re.search(r"will (?:be (completely|partially)|not be) executed by", log):
        found = replace(found, share=share[1] or "not at all")
    return found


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


@dataclass
class Adb(TimedTarget):
    """target=adb runs it on an Android phone."""

    serial: str | None = None
    """Which phone."""
    benchmark: str | None = None
    """The benchmark_model of tflite/tools/benchmark, built for the phone."""
    delegate: str = "xnnpack"
    """xnnpack, gpu, nnapi, or the path of an external delegate on the phone."""

    endings = (".tflite",)

    def _adb(self, *arguments: str, timeout: float | None = None) -> str:
        command = ["adb", *(("-s", self.serial) if self.serial else ()), *arguments]
        hint = "install Android's platform tools"
        out, err = call(command, what="target=adb", timeout=timeout or self.timeout, hint=hint)
        return out.decode(errors="replace") + err

    def _benchmark(self, folder: str, *flags: str) -> str:
        delegate = _DELEGATES.get(self.delegate, f"--external_delegate_path={self.delegate}")
        common = (f"--graph={folder}/model.tflite", f"--num_threads={self.threads}", delegate)
        log = self._adb("shell", shlex.join([f"{folder}/benchmark_model", *common, *flags]))
        if ignored := re.search(r"Unconsumed cmdline flags:(.*)", log):  # it only warns, and times something else
            names = ", ".join(re.findall(r"--\w+", ignored[1]))
            raise FaceletError(
                f"{self.benchmark} does not know {names}: "
                "use the benchmark_model of tflite/tools/benchmark, and not that of litert/tools"
            )
        return log

    def _output(self, folder: str, embedder: Embedder, crop: Pixels, number: int) -> Floats:
        """(D,). benchmark_model writes all of a model's outputs, one after the other."""
        engine = embedder.engine
        assert isinstance(engine, TfliteEngine)
        with tempfile.TemporaryDirectory() as scratch:
            given = Path(scratch, f"{number}.in")
            got = Path(scratch, f"{number}.out")
            given.write_bytes(embedder.input_tensor(crop[None]).tobytes())
            self._adb("push", str(given), f"{folder}/{given.name}")
            self._benchmark(
                folder,
                f"--input_layer={engine.input['name']}",
                f"--input_layer_shape={','.join(map(str, engine.input['shape']))}",
                f"--input_layer_value_files={engine.input['name']}:{folder}/{given.name}",
                f"--output_filepath={folder}/{got.name}",
                *("--num_runs=1", "--min_secs=0", "--warmup_runs=0", "--warmup_min_secs=0"),
            )
            self._adb("pull", f"{folder}/{got.name}", str(got))
            content = got.read_bytes()
        outputs = engine.interpreter.get_output_details()
        layout = np.dtype([(each["name"], each["dtype"], tuple(each["shape"])) for each in outputs])
        whole = len(content) == layout.itemsize
        require(whole, f"benchmark_model wrote {len(content)} bytes of output, not {layout.itemsize}")
        row: Floats = engine.real(np.frombuffer(content, layout)[embedder.output])[0]
        return row

    def run(self, embedder: Embedder, crops: Pixels) -> Outcome:
        binary = Path(self.benchmark or "")
        wanted = "benchmark=PATH, the benchmark_model binary for the phone (see docs/devices.md)"
        require(binary.is_file(), f"target=adb needs {wanted}")
        known = self.delegate in _DELEGATES or self.delegate.startswith("/")
        require(known, f"delegate={self.delegate} is not {', '.join(_DELEGATES)} or a path on the phone")
        # With no server running, adb first tells of starting one, in lines that begin with a star.
        said = self._adb("shell", "getprop ro.product.model").splitlines()
        phone = next((line.strip() for line in said if line.strip() and not line.startswith(("*", "adb"))), "Android")
        folder = f"{SCRATCH}/facelet-{secrets.token_hex(4)}"
        try:
            self._adb("shell", f"mkdir -p {folder}")
            self._adb("push", str(embedder.path.absolute()), f"{folder}/model.tflite")
            self._adb("push", str(binary.absolute()), f"{folder}/benchmark_model")
            self._adb("shell", f"chmod 700 {folder}/benchmark_model")
            log = self._benchmark(folder, f"--min_secs={self.seconds}")
            memory = re.search(rf"\(MB\): init=\S+ overall={_NUMBER}", log)
            report = TargetReport(
                kind="measured",
                latency=parse_timing(log),
                device=f"{phone}, {_ran_on(self.delegate, log)}",
                engine=f"benchmark_model {sha256(binary)[:8]}",
                threads=self.threads,
                memory={"resident_bytes": round(float(memory[1]) * 2**20)} if memory else {},
                delegation=parse_delegation(log),
            )
            outputs = [self._output(folder, embedder, crop, number) for number, crop in enumerate(crops[:_CROPS])]
        finally:
            with contextlib.suppress(FaceletError):
                self._adb("shell", f"rm -rf {folder}", timeout=min(5, self.timeout))
        return Outcome(report, np.stack(outputs))
