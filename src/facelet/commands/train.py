"""`facelet train`: Hydra composes the config, and runs it once or as a sweep."""

import sys
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from facelet.api.training import is_first_rank, refuse_idle_keys, train_config
from facelet.evaluation.formats import as_markdown
from facelet.runtime.errors import FaceletError, debugging, one_line
from facelet.training.compose import typed
from facelet.training.sweep import run_with_hydra


def _job(raw: DictConfig) -> None:
    config = typed(raw)
    job = HydraConfig.get()
    if job.mode == RunMode.RUN:  # in a sweep, a key may be meant for other jobs
        refuse_idle_keys(config, [override.partition("=")[0].lstrip("+") for override in job.overrides.task])
    if job.mode == RunMode.MULTIRUN and config.out:
        config.out = str(Path(config.out, str(job.job.num)))
    elif job.mode == RunMode.RUN and job.run.dir != ".":
        config.out = config.out or job.run.dir
    run = train_config(config)
    if is_first_rank():
        print(f"{as_markdown(run.tables()[1:])}Trained. Next: facelet export checkpoint={run.folder}")


def _job_or_exit(raw: DictConfig) -> None:
    """Hydra would add a line of its own to ours. In a sweep that line tells which job failed, and the others go on."""
    try:
        _job(raw)
    except (FaceletError, OSError, MemoryError) as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN or debugging():
            raise
        sys.exit(f"error: {one_line(error)}")


def main(arguments: list[str]) -> None:
    run_with_hydra(_job_or_exit, arguments)
