"""Vela's estimate for an Ethos-U."""

import csv
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from facelet.device.footprint import operators
from facelet.device.process import call
from facelet.device.reports import Delegation, TargetReport
from facelet.device.targets.base import Outcome, Target
from facelet.runtime.embedder import Embedder
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels


@dataclass
class EthosU(Target):
    """target=ethos-u compiles the file with Vela, which estimates its cycles and memory."""

    accelerator: str = "ethos-u55-128"
    """Vela's accelerator configuration."""

    endings = (".int8.tflite",)
    gives_time = True

    def run(self, embedder: Embedder, crops: Pixels) -> Outcome:
        model = embedder.path
        require(embedder.engine.is_integer(), f"an Ethos-U runs int8 files only, and {model.name} is float")
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", "ethosu.vela", str(model.absolute())]
            command += [f"--accelerator-config={self.accelerator}", f"--output-dir={scratch}"]
            call(
                command,
                what="target=ethos-u",
                timeout=self.timeout,
                hint='pip install ".[device]" in the facelet folder',
            )
            (summary,) = csv.DictReader(next(Path(scratch).glob("*summary*.csv")).read_text().splitlines())
            left = [op for op in operators(next(Path(scratch).glob("*_vela.tflite")).read_bytes()) if op != "CUSTOM"]
        ops = len(operators(model.read_bytes()))
        kibibytes = {key: float(value) for key, value in summary.items() if key.endswith("memory_used")}
        sram = kibibytes.pop("sram_memory_used")
        report = TargetReport(
            kind="estimated",
            device=f"{self.accelerator} at {float(summary['core_clock']) / 1e6:.0f} MHz",
            engine=f"Vela {version('ethos-u-vela')}",
            cycles=round(float(summary["cycles_total"])),
            estimated_ms=round(1000 * float(summary["inference_time"]), 3),
            memory={"sram_bytes": round(1024 * sram), "flash_bytes": round(1024 * sum(kibibytes.values()))},
            delegation=Delegation(delegate="Ethos-U", ops=ops, delegated=ops - len(left), left=sorted(set(left))),
        )
        return Outcome(report, None)
