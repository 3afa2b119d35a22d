"""A run from config to weights."""

import contextlib
import dataclasses
import math
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from lightning.pytorch import Callback, Trainer

from facelet.data.datasets import load_data
from facelet.data.faces import Faces
from facelet.data.poses import angles
from facelet.data.samplers import PeopleByPictures, Sampler, Shuffled
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.probe import machine, where
from facelet.training.batches import Batches
from facelet.training.clock import Clock
from facelet.training.config import DEFAULT_EPOCHS, TrainConfig
from facelet.training.folder import RunFolder
from facelet.training.launch import make_trainer, on_every_rank
from facelet.training.module import Training
from facelet.training.monitor import Monitor
from facelet.training.student import Student
from facelet.training.teacher import Teacher

# A run on a GPU repays compilation from about this many images and minutes. On a CPU it only slows the step.
_COMPILE_IMAGES, _COMPILE_MINUTES = 5_000_000, 4


def train(config: TrainConfig, companions: Sequence[TrainConfig] = (), callbacks: Sequence[Callback] = ()) -> Path:
    """Train, or resume, and return the run folder.

    Of each companion only name, size, backbone, head, optim and init count: the rest is shared with `config`.
    """
    names = [each.label for each in (config, *companions)]
    require(len(set(names)) == len(names), f"together names a model twice: {', '.join(names)}")
    on_every_rank(config.trainer, _run, config, companions, callbacks)
    return config.folder


def _run(config: TrainConfig, companions: Sequence[TrainConfig], callbacks: Sequence[Callback]) -> None:
    now = time.process_time if config.trainer.clock == "cpu" else time.monotonic
    clock = Clock(None, config.minutes and 60 * config.minutes, now)
    trainer = make_trainer(config.trainer, config.folder)
    folder, device = RunFolder(config), trainer.strategy.root_device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    teacher = Teacher(config.teacher).to(device) if config.teacher.path else None
    online = teacher is not None and _is_online(config, teacher, device)
    if not online and (config.augment.mix or config.augment.reshape):
        raise FaceletError("augment.mix and augment.reshape make new faces, so they need teacher.mode=online")
    faces, dev = load_data(config.data)
    epochs = config.epochs or (None if config.steps or config.minutes else DEFAULT_EPOCHS)
    by_epochs = math.ceil(epochs * len(faces) / (config.batch * trainer.world_size)) if epochs else math.inf
    clock.steps = min(by_epochs, config.steps or math.inf)

    torch.manual_seed(config.seed)
    shared = [dataclasses.replace(each, teacher=config.teacher) for each in companions]
    students = [Student(each, len(faces.people), device) for each in (config, *shared)]
    cache = teacher.cache(faces, device) if teacher and not online else None
    sample = _teacher_sample(teacher, cache, faces, device) if teacher else None
    for student in students:
        student.begin(faces, sample)
    resumed = folder.resume(students, clock, faces)

    yaw = np.nan_to_num(angles(faces)[:, 0]) if config.turned else np.zeros(len(faces), np.float32)
    size = max(each.size for each in (*students, *([teacher] if teacher and online else ())))
    batches = Batches(faces, size, _sampler(students, faces, yaw, trainer), yaw, cache)
    training = Training(students, batches, teacher if online else None, clock)
    if any(student.head for student in students):
        require(len(faces.people) > 1, f"a head needs two or more people, and there are {_counts(faces, dev)}")
        require(training.augment.unchanged(config.batch) > 1, "a head needs augment.mix and augment.reshape below 1")
    training.accelerate(
        device,
        compiled=_compiles(config, clock, device),
        graphed=config.trainer.graphs and device.type == "cuda" and trainer.world_size == 1,
    )
    provenance = _provenance(config, faces, device, trainer.world_size)
    provenance |= {"teacher": teacher and {"name": teacher.name, "online": online}, "students": len(students)}
    monitor = Monitor(training, folder, dev, provenance)
    trainer.callbacks += [monitor, *callbacks]  # type: ignore[attr-defined]

    with _owning(folder.path) if trainer.is_global_zero else contextlib.nullcontext():
        if trainer.is_global_zero:
            folder.write_config(students)
            state = "is finished" if clock.done else f"resumes at step {clock.step:,}" if resumed else "starts"
            print(f"{folder.path} {state}: {_counts(faces, dev)}", file=sys.stderr)
        if not clock.done:
            trainer.fit(training, batches.loader(clock.step, device, config.trainer.workers))
            require(clock.done, f"stopped at step {clock.step:,}: the same command resumes from the last save")
        elif trainer.is_global_zero and not folder.is_complete(students):
            monitor.save()


def _counts(faces: Faces, dev: Faces | None) -> str:
    parts = [f"{len(faces):,} {'synthetic ' * faces.synthetic}images of {len(faces.people):,} people"]
    parts += [f"{len(dev.people):,} people held out" if dev else "too few people to hold any out"]
    if left_out := faces.overlap.get("left_out"):
        parts += [f"{left_out:,} left out for being in LFW or a test split (data.keep_overlap=true keeps them)"]
    return ", ".join(parts)


@contextlib.contextmanager
def _owning(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise FaceletError(f"another process is training in {folder}") from None
    with lock:
        yield


def _is_online(config: TrainConfig, teacher: Teacher, device: torch.device) -> bool:
    if config.teacher.mode != "auto":
        return config.teacher.mode == "online"
    return bool(config.augment.mix or config.augment.reshape) or (device.type == "cuda" and teacher.in_torch)


def _teacher_sample(teacher: Teacher, cache: Path | None, faces: Faces, device: torch.device) -> torch.Tensor:
    chosen = faces.sample(16384 if device.type == "cuda" else 4096)
    if cache:
        return torch.from_numpy(np.load(cache, mmap_mode="r")[chosen, 0]).float()
    return torch.cat(
        [teacher.embed(faces.take(part), device) for part in np.split(chosen, range(1024, len(chosen), 1024))]
    )


def _sampler(students: list[Student], faces: Faces, yaw: Floats, trainer: Trainer) -> Sampler:
    config = students[0].config
    common = (faces.labels, config.batch, config.seed, trainer.global_rank, trainer.world_size)
    if triplets := [student.config.head for student in students if student.config.head.name == "triplet"]:
        return PeopleByPictures(*common, k=triplets[0].k)
    # The fourth power puts about half of the draws on the most turned fiftieth of a web-photo dataset.
    weights = np.minimum(np.abs(yaw), np.quantile(np.abs(yaw), 0.995)) ** 4 if config.turned else None
    return Shuffled(*common, weights=weights, extra=config.turned)


def _compiles(config: TrainConfig, clock: Clock, device: torch.device) -> bool:
    if config.trainer.compile is not None:
        return config.trainer.compile
    long = clock.steps * config.batch >= _COMPILE_IMAGES and clock.seconds >= 60 * _COMPILE_MINUTES
    return long and device.type == "cuda" and bool(shutil.which(os.environ.get("CC", "gcc")))  # Triton needs one


def _provenance(config: TrainConfig, faces: Faces, device: torch.device, world: int) -> dict[str, Any]:
    hardware = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else where(machine(), torch.get_num_threads())
    )
    data = {
        "name": config.data.name,
        "images": len(faces),
        "people": len(faces.people),
        "sha256": faces.fingerprint,
        "lfw_overlap": faces.overlap,
    }
    return {"data": data, "synthetic": faces.synthetic, "hardware": hardware, "processes": world}
