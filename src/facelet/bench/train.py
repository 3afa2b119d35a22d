"""The training engine beside the usual PyTorch loop."""

import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import joblib
import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler

from facelet.data.augment import Augment
from facelet.data.config import DataConfig
from facelet.data.formats import open_source
from facelet.data.synthetic import write_faces
from facelet.models.backbones import build_backbone
from facelet.models.heads import HEADS
from facelet.models.inference import autocast
from facelet.runtime.images import decode, shrink
from facelet.runtime.probe import machine, processor
from facelet.training.config import TrainConfig, TrainerConfig
from facelet.training.hardware import choose_hardware
from facelet.training.module import Training
from facelet.training.run import train

BASELINE = "eager loop, per-image decoding in a DataLoader, NCHW, AdamW, and autocast on a GPU"
_WARMUP = 6


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class _Photos(Dataset[tuple[Tensor, int]]):
    def __init__(self, path: Path, size: int) -> None:
        source = open_source(path)
        numbers = {person: label for label, person in enumerate(dict.fromkeys(source.owners))}
        # Held in memory, which spares the baseline the reading of files.
        self.files = [(source.read(index), numbers[person]) for index, person in enumerate(source.owners)]
        self.size = size
        self.classes = len(numbers)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        encoded, label = self.files[index]
        return torch.tensor(shrink(decode(encoded)[None], self.size)[0]), label


def _baseline(config: TrainConfig, steps: int) -> dict[str, float]:
    """Seconds a step. It shares the network, the head and the batch augmentation with facelet."""
    hardware = choose_hardware(config.trainer)
    gpu = torch.backends.cudnn.benchmark = hardware.gpu
    device = torch.device("cuda" if gpu else "cpu")
    photos = _Photos(Path(config.data.path), config.shape.side)
    sampler = RandomSampler(photos, num_samples=config.batch * (steps + _WARMUP))
    workers = min(12, joblib.cpu_count())
    loader = DataLoader(
        photos, config.batch, sampler=sampler, num_workers=workers, pin_memory=gpu, multiprocessing_context="fork"
    )
    backbone = build_backbone(config.backbone, config.shape.side).to(device)
    augment = Augment(config.augment, config.shape.side).to(device)
    head = HEADS[config.head.name](config.head, config.backbone.embedding, photos.classes).to(device)
    optimizer = torch.optim.AdamW([*backbone.parameters(), *head.parameters()])
    ramp = torch.ones((), device=device)
    start = 0.0
    for step, (crops, labels) in enumerate(loader):
        if step == _WARMUP:
            start = _now()
        pixels = augment(crops.to(device, non_blocking=True), ramp).degraded.contiguous()
        with autocast(device, hardware.dtype if gpu else torch.float32):
            embeddings = backbone(pixels)
        head(embeddings, labels.to(device, non_blocking=True), ramp).value.backward()
        optimizer.step()
        optimizer.zero_grad()
        end = _now() if step == _WARMUP + steps - 1 else start
    return {"step": (end - start) / steps}


class _Stopwatch(Callback):
    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.start = 0.0
        self.seconds: dict[str, float] = {}

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        training = trainer.lightning_module
        assert isinstance(training, Training)
        if training.clock.step == _WARMUP:
            self.start = _now()
            self.seconds["start_up"] = training.clock.spent
        if training.clock.step == _WARMUP + self.steps:
            middle = _now()
            with torch.no_grad():
                for step in range(self.steps):
                    batch = training.batches.complete(trainer.strategy.batch_to_device(training.batches[step]))
                    training.augment(batch["crops"], batch["yaw"])
            self.seconds |= {"step": (middle - self.start) / self.steps, "data": (_now() - middle) / self.steps}


def time_steps(config: TrainConfig, steps: int, companions: Sequence[TrainConfig] = ()) -> dict[str, float]:
    """Seconds a step of a real run, and of its data and augmentation alone."""
    stopwatch = _Stopwatch(steps)
    config.steps = _WARMUP + steps + 1
    train(config, companions, callbacks=[stopwatch])
    return stopwatch.seconds


def in_fresh_process[Result](work: Callable[..., Result], *arguments: Any) -> Result:
    """So that neither side inherits the other's settings."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def bench_train(data: Path | None, scale: float) -> dict[str, Any]:
    hardware = choose_hardware(TrainerConfig())
    gpu = hardware.gpu
    size, batch, steps = (112, 512, 100) if gpu else (56, 128, 40)
    with tempfile.TemporaryDirectory() as scratch:
        photos = data or Path(scratch, "drawn.zip")
        if data is None:
            write_faces(photos, range(max(8, round(400 * scale))), 10)
        config = TrainConfig(
            out=str(Path(scratch, "run")),
            size=size,
            batch=batch,
            data=DataConfig(path=str(photos), held_out=0),
            trainer=TrainerConfig(compile=gpu, checks=1),  # as in any run of real length
        )
        steps = max(2, round(steps * min(1, scale)))
        ours = in_fresh_process(time_steps, config, steps)
        baseline = in_fresh_process(_baseline, config, steps)
    return {
        "model": f"MobileFaceNet {size}, ReLU, ArcFace, batch {batch}",
        "data": data.name if data else "synthetic faces",
        "device": torch.cuda.get_device_name() if gpu else processor(),
        "features": machine()["features"],
        "precision": hardware.precision,
        "cores": joblib.cpu_count(),
        "torch": torch.__version__,
        "baseline": BASELINE,
        "baseline_images_per_second": round(batch / baseline["step"], 1),
        "images_per_second": round(batch / ours["step"], 1),
        "speedup": round(baseline["step"] / ours["step"], 2),
        "data_share": round(ours["data"] / ours["step"], 3),
        "start_up_seconds": round(ours["start_up"], 1),
    }
