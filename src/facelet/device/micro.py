"""Microcontroller targets that need no board: the TFLite Micro interpreter, and Vela's estimate for an Ethos-U."""

import csv
import io
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from facelet.device.base import Outcome, TargetOptions
from facelet.device.footprint import operators
from facelet.device.process import call
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import TfliteEngine
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import Pixels

_HINT = 'pip install ".[device]" in the facelet folder'
_REFERENCE_ONLY = {"PRELU", "PAD"}  # of the ops that facelet writes, those that ESP-NN or CMSIS-NN leave slow
_ARENA = 2**26


def tflite_micro(embedder: Embedder, crops: Pixels, options: TargetOptions) -> Outcome:
    """The real interpreter with its reference kernels, built for the host. So outputs and arena count, but not time."""
    model = embedder.path
    engine, request = TfliteEngine(model.read_bytes(), 1), io.BytesIO()
    np.save(request, embedder.input_tensor(crops))
    command = [sys.executable, "-m", __name__, str(model)]  # apart, because it aborts on what it cannot load
    out, log = call(command, what="target=tflite-micro", timeout=options.timeout, stdin=request.getvalue(), hint=_HINT)
    arena = re.search(r"Arena allocation total (\d+) bytes", log)
    if arena is None:
        raise FaceletError("TFLite Micro did not report its arena")
    ops = operators(model.read_bytes())
    slow = [op for op in ops if op in _REFERENCE_ONLY]
    report = {
        "kind": "emulated",
        "device": "TFLite Micro, host build",
        "engine": f"tflite-micro {version('tflite-micro')}",
        "memory": {"arena_bytes": int(arena[1]), "flash_bytes": model.stat().st_size},
        "delegation": {
            "delegate": "CMSIS-NN and ESP-NN, by their op lists",
            "ops": len(ops),
            "delegated": len(ops) - len(slow),
            "left": sorted(set(slow)),
        },
    }
    return Outcome(report, np.concatenate([engine.real(row) for row in np.load(io.BytesIO(out))]))


def ethos_u(embedder: Embedder, crops: Pixels, options: TargetOptions) -> Outcome:
    model = embedder.path
    require(embedder.engine.is_integer(), f"an Ethos-U runs int8 files only, and {model.name} is float")
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "ethosu.vela",
            str(model.absolute()),
            f"--accelerator-config={options.accelerator}",
            f"--output-dir={scratch}",
        ]
        call(command, what="target=ethos-u", timeout=options.timeout, hint=_HINT)
        (summary,) = csv.DictReader(next(Path(scratch).glob("*summary*.csv")).read_text().splitlines())
        left = [op for op in operators(next(Path(scratch).glob("*_vela.tflite")).read_bytes()) if op != "CUSTOM"]
    ops, kibibytes = (
        len(operators(model.read_bytes())),
        {key: float(value) for key, value in summary.items() if key.endswith("memory_used")},
    )
    report = {
        "kind": "estimated",
        "device": f"{options.accelerator} at {float(summary['core_clock']) / 1e6:.0f} MHz",
        "engine": f"Vela {version('ethos-u-vela')}",
        "cycles": round(float(summary["cycles_total"])),
        "estimated_ms": round(1000 * float(summary["inference_time"]), 3),
        "memory": {
            "sram_bytes": round(1024 * kibibytes.pop("sram_memory_used")),
            "flash_bytes": round(1024 * sum(kibibytes.values())),
        },
        "delegation": {"delegate": "Ethos-U", "ops": ops, "delegated": ops - len(left), "left": sorted(set(left))},
    }
    return Outcome(report, None)


def _interpret(path: str) -> None:
    from tflite_micro.python.tflite_micro import runtime

    interpreter, outputs = runtime.Interpreter.from_file(path, arena_size=_ARENA), []
    for tensor in np.load(io.BytesIO(sys.stdin.buffer.read())):
        interpreter.set_input(tensor[None], 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).copy())
    interpreter.print_allocations()
    reply = io.BytesIO()
    np.save(reply, np.array(outputs))
    sys.stdout.buffer.write(reply.getvalue())


if __name__ == "__main__":
    _interpret(sys.argv[1])
