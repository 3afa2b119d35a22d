"""A run from config to weights."""

import contextlib
import dataclasses
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from facelet.data.datasets import Data, Listing
from facelet.data.faces import Faces
from facelet.data.poses import angles, turned_weights
from facelet.data.samplers import PKSampler, Sampler, Shuffled
from facelet.evaluation.held_out import HeldOutSets, Verified
from facelet.models.inference import embedding_function
from facelet.runtime.engines import Floats
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import write_atomic
from facelet.runtime.images import CROP
from facelet.runtime.plugins import built
from facelet.training.batches import Batches
from facelet.training.changes import changes
from facelet.training.clock import Clock
from facelet.training.compose import compose
from facelet.training.config import DEFAULT_EPOCHS, TrainConfig
from facelet.training.contrast import Centres
from facelet.training.folder import CHANGES, RunFolder
from facelet.training.hardware import can_compile, choose_hardware
from facelet.training.launch import make_trainer, on_every_rank
from facelet.training.module import Training
from facelet.training.monitor import Monitor
from facelet.training.student import Student
from facelet.training.survey import check_labels, describe_data, describe_run, find_leaks
from facelet.training.teacher import Teacher

# A run on a GPU repays compilation from about this many images and minutes. On a CPU it only slows the step.
_COMPILE_IMAGES = 5_000_000
_COMPILE_MINUTES = 4
_CPU_VIEWS = 4
_FEWEST_NEW_FACES = 16  # in a step. With fewer, a face finds no partner at its own angle to blend with


def train(
    config: TrainConfig,
    companions: Sequence[TrainConfig] = (),
    callbacks: Sequence[Callback] = (),
    logger: Logger | None = None,
) -> Path:
    """Train, or resume, and return the run folder.

    By default the companions are the experiments in `together`. Of each, only name, out, size, backbone, head,
    optim, init, prune, grow and compatible_with count: the rest is shared.
    """
    companions = companions or [compose(f"experiment={name}") for name in config.together]
    names = [each.label for each in (config, *companions)]
    require(len(set(names)) == len(names), f"together names a model twice: {', '.join(names)}")
    on_every_rank(config.trainer, _run, config, companions, callbacks, logger)
    return config.folder


def _run(
    config: TrainConfig, companions: Sequence[TrainConfig], callbacks: Sequence[Callback], logger: Logger | None
) -> None:
    now = time.process_time if config.trainer.clock == "cpu" else time.monotonic
    clock = Clock(config.steps, config.minutes and 60 * config.minutes, now)
    hardware = choose_hardware(config.trainer)
    trainer = make_trainer(config.trainer, hardware, config.folder)
    if logger:
        trainer.logger = logger
    folder = RunFolder(config, companions)
    device = trainer.strategy.root_device
    if device.type == "cuda":
        torch.cuda.set_device(device)
    configs = [config, *(dataclasses.replace(each, teacher=config.teacher, batch=config.batch) for each in companions)]
    teacher = Teacher(config.teacher, hardware.dtype).to(device) if config.teacher.path else None
    online = teacher is not None and _is_online(config, teacher, device)
    if not online and (config.augment.mix or config.augment.reshape):
        raise FaceletError("augment.mix and augment.reshape make new faces, so they need teacher.mode=online")
    views = _views(configs, online, device)
    listing = Listing(config.data)
    check_labels(configs, listing)
    if trainer.is_global_zero:
        print(hardware.describe(device, trainer.world_size), file=sys.stderr, flush=True)
    data = listing.load()
    faces = data.faces
    held_out = HeldOutSets(data)
    leaks = find_leaks(data, tell=trainer.is_global_zero)
    if epochs := _epochs(config):
        clock.max_images = math.ceil(epochs * len(faces) / config.batch) * config.batch

    torch.manual_seed(config.seed)
    students = [Student(each, len(faces.people), device, hardware.dtype) for each in configs]
    cache = teacher.cache(faces, device) if teacher and (config.teacher.contrast or not online) else None
    centres = Centres.of(faces, cache) if cache and config.teacher.contrast else None
    sample = _teacher_sample(teacher, cache, faces, device) if teacher else None
    for student in students:
        student.begin(faces, sample, centres)
    tuned = [student for student in students if student.config.init and trainer.is_global_zero]
    judging = HeldOutSets(data, general=True) if tuned else held_out
    before = {student: _verify(student, judging) for student in tuned if not (folder.of(student) / CHANGES).exists()}
    resumed = folder.resume(students, clock, faces, teacher.fingerprint if teacher else None)

    yaw = np.nan_to_num(angles(faces)[:, 0]) if config.turned else np.zeros(len(faces), np.float32)
    size = min(CROP, max(each.shape.side for each in (*students, *([teacher] if teacher and online else ()))))
    sampler = _sampler(configs, data, yaw, config.batch // views, trainer)
    sampler.resume(clock.step, clock.images // config.batch)
    batches = Batches(faces, size, sampler, yaw, None if online else cache)
    training = Training(students, batches, teacher if online else None, clock, views)
    if any(student.head for student in students):
        require(len(faces.people) > 1, f"a head needs two or more people, and there are {describe_data(data)}")
        require(training.augment.unchanged(sampler.batch) * views > 1, "a head needs augment.mix and reshape below 1")
    training.accelerate(
        device,
        compiled=_compiles(config, clock, device),
        graphed=config.trainer.graphs and device.type == "cuda" and trainer.world_size == 1,
    )
    provenance = describe_run(config, faces, device, trainer.world_size)
    provenance["data"] |= leaks
    provenance |= {"precision": hardware.precision, "students": len(students)}
    provenance["teacher"] = teacher and {
        "name": teacher.name,
        "online": online,
        "views": views,
        "contrast": config.teacher.contrast,
    }
    monitor = Monitor(training, folder, held_out, provenance)
    trainer.callbacks += [monitor, *callbacks]  # type: ignore[attr-defined]

    with _owning(folder.path) if trainer.is_global_zero else contextlib.nullcontext():
        if trainer.is_global_zero:
            folder.write_config(students, data.split)
            state = "is finished" if clock.done else f"resumes at step {clock.step:,}" if resumed else "starts"
            print(f"{folder.path} {state}: {describe_data(data)}", file=sys.stderr)
            for student, verified in before.items():
                if figures := ", ".join(f"{name} {each.tar:.1%}" for name, each in verified.items()):
                    print(f"{student.name} starts from a TAR of: {figures}", file=sys.stderr, flush=True)
        if not clock.done:
            with monitor.saving_on_interrupt(), contextlib.suppress(SIGTERMException):
                trainer.fit(training, batches.loader(clock.step, device, config.trainer.workers))
            if monitor.asked_to_stop and not clock.done:
                raise KeyboardInterrupt(f"step {clock.step:,} is saved, and the same command resumes")
            if trainer.should_stop and not clock.done and not trainer.received_sigterm:  # such as by EarlyStopping
                training.progress = clock.progress = 1.0
                if trainer.is_global_zero:
                    print(f"A callback ended the run at step {clock.step:,}", file=sys.stderr)
                    monitor.save()
            require(clock.done, f"stopped at step {clock.step:,}: the same command resumes from the last save")
        elif trainer.is_global_zero and not folder.is_complete(students):
            monitor.save()
        for student, verified in before.items():
            found = [dataclasses.asdict(each) for each in changes(verified, _verify(student, judging))]
            write_atomic(folder.of(student) / CHANGES, json.dumps(found, indent=1))


def _verify(student: Student, sets: HeldOutSets) -> dict[str, Verified]:
    return sets.verify(embedding_function(student.averaged.eval(), student.shape))


def _epochs(config: TrainConfig) -> float | None:
    return config.epochs or (None if config.steps or config.minutes else DEFAULT_EPOCHS)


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
    needs_online = config.augment.mix or config.augment.reshape or (config.teacher.views or 1) > 1
    return bool(needs_online) or (device.type == "cuda" and teacher.in_torch)


def _teacher_sample(teacher: Teacher, cache: Path | None, faces: Faces, device: torch.device) -> torch.Tensor:
    chosen = faces.sample(16384 if device.type == "cuda" else 4096)
    if cache:
        return torch.from_numpy(np.load(cache, mmap_mode="r")[chosen, 0]).float()
    return torch.cat(
        [teacher.embed(faces.take(part), device) for part in np.split(chosen, range(1024, len(chosen), 1024))]
    )


def _views(configs: list[TrainConfig], online: bool, device: torch.device) -> int:
    """In how many steps each face that the teacher has seen is used."""
    config = configs[0]
    if config.teacher.views:
        require(online or config.teacher.views == 1, "teacher.views needs teacher.mode=online")
        return config.teacher.views
    if not online or device.type != "cpu" or any(each.head.name == "triplet" for each in configs):
        return 1
    enough_faces = config.batch % _CPU_VIEWS == 0 and config.batch >= _CPU_VIEWS * _FEWEST_NEW_FACES
    reaches_every_image = (_epochs(config) or math.inf) >= _CPU_VIEWS
    return _CPU_VIEWS if enough_faces and reaches_every_image else 1


def _sampler(configs: list[TrainConfig], data: Data, yaw: Floats, batch: int, trainer: Trainer) -> Sampler:
    config = configs[0]
    common = (data.faces.labels, batch, config.seed, trainer.global_rank, trainer.world_size, data.weights)
    if config.sampler:
        settings = {key: value for key, value in config.sampler.items() if key != "_target_"}
        own: Sampler = built(config.sampler["_target_"], "sampler", *common, **settings)
        return own
    if triplets := [each.head for each in configs if each.head.name == "triplet"]:
        return PKSampler(*common, k=triplets[0].k)
    return Shuffled(*common, favoured=turned_weights(yaw) if config.turned else None, favoured_share=config.turned)


def _compiles(config: TrainConfig, clock: Clock, device: torch.device) -> bool:
    if config.trainer.compile is not None:
        return config.trainer.compile
    images = min(clock.max_images, clock.max_steps * config.batch)
    long = images >= _COMPILE_IMAGES and clock.max_seconds >= 60 * _COMPILE_MINUTES
    return long and device.type == "cuda" and can_compile()
