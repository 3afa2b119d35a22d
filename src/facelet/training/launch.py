"""Processes and devices: one, several started here, or those of torchrun or SLURM."""

import contextlib
import ctypes
import inspect
import logging
import os
import platform
import sys
import threading
import warnings
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import joblib
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy, StrategyRegistry

from facelet.runtime.errors import FaceletError, first_line, one_line, require
from facelet.runtime.plugins import imported
from facelet.training.config import TrainerConfig
from facelet.training.hardware import Hardware, choose_hardware


def _under_srun() -> bool:
    """Whether srun started this very process, and not a torchrun that then started it."""
    return SLURMEnvironment.detect() and "SLURM_STEP_ID" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ


def _launched() -> tuple[int, int] | None:
    """Processes on this node and in all, if a launcher started this one."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["WORLD_SIZE"])
    if not _under_srun() or (tasks := int(os.environ["SLURM_NTASKS"])) == 1:
        return None
    nodes = int(os.environ["SLURM_NNODES"])
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # 2(x3) when even, and 3,1 when not
    require(
        tasks % nodes == 0 and "," not in layout,
        f"srun spread {tasks} tasks unevenly over {nodes} nodes: give it --ntasks-per-node",
    )
    return tasks // nodes, tasks


def cores_per_rank() -> int:
    """The CPU cores that this process may count on."""
    cores = int(joblib.cpu_count())
    local, _ = _launched() or (1, 1)
    if not _under_srun():
        return max(1, cores // local)
    # Where srun binds each task to its cores, `cores` is this task's share already.
    share = os.environ.get("SLURM_CPUS_PER_TASK") or int(os.environ.get("SLURM_CPUS_ON_NODE", cores)) // local
    return max(1, min(cores, int(share)))


def on_every_rank(options: TrainerConfig, work: Callable[..., None], *arguments: Any) -> None:
    """Lightning's own launcher would run the whole command again, and with it every job of a sweep."""
    wanted = (_launched() or (options.devices,))[0]
    found = torch.cuda.device_count()
    advice = ": every task must see all of them, so give srun --gpus-per-node" if _under_srun() else ""
    require(
        not choose_hardware(options).gpu or wanted <= found,
        f"{wanted} GPUs are asked for, and this process sees {found}{advice}",
    )
    if options.devices == 1 or _launched():
        work(*arguments)
        return
    ranks = torch.multiprocessing.get_context("spawn")
    errors = ranks.SimpleQueue()
    started = torch.multiprocessing.spawn(
        _rank, (options.devices, find_free_network_port(), errors, work, arguments), options.devices, join=False
    )
    try:
        with contextlib.suppress(KeyboardInterrupt):  # the terminal tells the ranks too, and they save
            _join(started)
        _join(started)
    except (torch.multiprocessing.ProcessExitedException, torch.multiprocessing.ProcessRaisedException):
        if errors.empty():
            raise
        raise FaceletError(errors.get()) from None
    if not errors.empty():  # the ranks ended well, but early
        raise KeyboardInterrupt(errors.get())


def _join(ranks: Any) -> None:
    while not ranks.join():
        pass


def _rank(rank: int, world: int, port: int, errors: Any, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    places = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "LOCAL_RANK": rank, "RANK": rank}
    os.environ.update(
        {key: str(value) for key, value in (places | {"WORLD_SIZE": world, "LOCAL_WORLD_SIZE": world}).items()}
    )
    try:
        work(*arguments)
    except KeyboardInterrupt as stop:
        errors.put(str(stop))
    except (FaceletError, OSError) as error:
        errors.put(one_line(error))
        sys.exit(1)


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every CPU step then pays for page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def _quiet_about_the_disk(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread passes a failed write on to the training loop, which tells of it in one line."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


def _instantiated(key: str, settings: Any, **defaults: Any) -> Any:
    """`defaults` go to a `_target_` that takes them."""
    require(isinstance(settings, dict) and "_target_" in settings, f"{key} needs a _target_")
    taken = inspect.signature(imported(settings["_target_"], key)).parameters
    try:
        return instantiate({name: each for name, each in defaults.items() if name in taken} | settings, _convert_="all")
    except InstantiationException as error:
        raise FaceletError(f"{key} cannot be made: {first_line(error.__cause__ or error)}") from None


def _logger(options: TrainerConfig, folder: Path) -> Logger | bool:
    if options.logger is None:
        return TensorBoardLogger(folder, name="", version="tensorboard", default_hp_metric=False)
    if options.logger is False:
        return False
    names = {"name": folder.name, "run_name": folder.name}
    logger: Logger = _instantiated("trainer.logger", options.logger, save_dir=str(folder), **names)
    return logger


def _strategy(options: TrainerConfig, processes: int) -> Any:
    if isinstance(options.strategy, str):
        names = StrategyRegistry.available_strategies()
        require(options.strategy in ("auto", *names), f"trainer.strategy={options.strategy} is not one of Lightning's")
        return options.strategy
    if options.strategy:
        return _instantiated("trainer.strategy", options.strategy)
    # The timeout outlasts one rank's preparing of a large dataset while the others wait.
    return DDPStrategy(timeout=timedelta(hours=12), broadcast_buffers=False) if processes > 1 else "auto"


def make_trainer(options: TrainerConfig, hardware: Hardware, folder: Path) -> Trainer:
    local, world = _launched() or (1, 1)
    if options.threads or world > 1:
        torch.set_num_threads(options.threads or cores_per_rank())
    if _under_srun():
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(local))  # Lightning insists on it, and `srun -n` omits it
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")  # advice on choices that are made on purpose here
    if hardware.gpu:
        torch.set_float32_matmul_precision("high")
    else:
        _keep_freed_memory()
    threading.excepthook = _quiet_about_the_disk
    alone_or_ours = world == 1 or not ("TORCHELASTIC_RUN_ID" in os.environ or "LOCAL_WORLD_SIZE" not in os.environ)
    callbacks = [_instantiated(f"trainer.callbacks.{name}", each) for name, each in options.callbacks.items()]
    return Trainer(
        accelerator="gpu" if hardware.gpu else "cpu",
        devices=local,
        num_nodes=world // local,
        strategy=_strategy(options, world),
        plugins=[LightningEnvironment()] if alone_or_ours else None,
        logger=_logger(options, folder),
        callbacks=callbacks,
        max_epochs=1,  # one endless stream of steps, which the clock ends
        use_distributed_sampler=False,
        check_val_every_n_epoch=None,  # so callbacks act on `on_validation_end`, which follows each held-out check
        val_check_interval=sys.maxsize,
        enable_checkpointing=any(isinstance(each, Checkpoint) for each in callbacks),
        enable_progress_bar=any(isinstance(each, ProgressBar) for each in callbacks),
        enable_model_summary=False,
    )
