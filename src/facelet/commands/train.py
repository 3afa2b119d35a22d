"""`facelet train`: Hydra composes the config, and runs it once or as a sweep."""

import os
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from facelet.data.settings import explain, refuse_idle
from facelet.runtime.errors import FaceletError, debugging, one_line
from facelet.runtime.files import bundled
from facelet.training.compose import explained, quoted, typed
from facelet.training.config import TrainConfig


def _idle(config: TrainConfig) -> dict[str, str | None]:
    head = config.head.name
    return {
        "teacher.": None if config.teacher.path else "without a teacher",
        "head.": "with head=none" if head == "none" and not config.together else None,
        "head.mining head.k": None if head == "triplet" else f"with head={head}",
        "optim.anchor optim.fine_tune": None if config.init else "without init=",
    }


def _job(raw: DictConfig) -> None:
    from facelet.training.run import train

    config, job = typed(raw), HydraConfig.get()
    if job.mode == RunMode.RUN:  # in a sweep, a key may be meant for other jobs
        given = [override.partition("=")[0].lstrip("+") for override in job.overrides.task]
        refuse_idle([key for key in given if key not in ("teacher.path", "head.name")], _idle(config))
    if job.mode == RunMode.MULTIRUN and config.out:
        config.out = str(Path(config.out, str(job.job.num)))
    elif job.mode == RunMode.RUN and job.run.dir != ".":
        config.out = config.out or job.run.dir
    folder = train(config)
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
        print(f"Trained. Next: facelet export checkpoint={folder}")


def _job_or_exit(raw: DictConfig) -> None:
    """Hydra would add a line of its own to ours. In a sweep that line tells which job failed, and the others go on."""
    try:
        _job(raw)
    except (FaceletError, OSError, MemoryError) as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN or debugging():
            raise
        sys.exit(f"error: {one_line(error)}")


def main(arguments: list[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then come here, to be told in one line
    sys.argv = [sys.argv[0], *map(quoted, arguments)]
    try:
        hydra.main(str(bundled("configs")), "train", version_base="1.3")(_job_or_exit)()
    except HydraException as error:
        raise explained(error) from None
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None
