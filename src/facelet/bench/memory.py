"""Memory of a training run that streams its images, at two sizes of dataset."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from facelet.bench.prepare import write_large_recordio
from facelet.data.config import DataConfig
from facelet.models.backbones import BackboneConfig
from facelet.training.config import TrainConfig, TrainerConfig
from facelet.training.run import train

_STEPS = 60


def _peak_megabytes(scratch: Path, count: int) -> int:
    os.environ["FACELET_CACHE"] = str(scratch)
    config = TrainConfig(
        out=str(scratch / f"run{count}"),
        size=56,
        backbone=BackboneConfig("faceletnet", width=0.33),
        data=DataConfig(path=str(scratch / f"{count}.rec"), held_out=0),
        steps=_STEPS,
        trainer=TrainerConfig(accelerator="cpu", checks=1),
    )
    train(config)
    return round(_peak_bytes() / 1e6)


def _peak_bytes() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def bench_memory(scale: float) -> dict[str, Any]:
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        for count in (round(50_000 * scale), round(500_000 * scale)):
            write_large_recordio(Path(scratch, f"{count}.rec"), count)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                peaks[count] = pool.submit(_peak_megabytes, Path(scratch), count).result()
    return {"data": "synthetic, encoded", "steps": _STEPS, "peak_megabytes_by_images": peaks}
