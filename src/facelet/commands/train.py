"""`facelet train`: Hydra composes the config, and runs it once or as a sweep."""

import os
import sys
from pathlib import Path
from typing import cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from facelet.commands.options import explain
from facelet.runtime.errors import FaceletError
from facelet.runtime.files import bundled
from facelet.training.config import TrainConfig

ConfigStore.instance().store("schema", TrainConfig)


def _typed(config: DictConfig) -> TrainConfig:
    try:
        return cast(TrainConfig, OmegaConf.to_object(config))
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None


def _explained(error: HydraException) -> FaceletError:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        choice = error.missing_cfg_file.replace("/", "=")
        return FaceletError(f"{choice} does not exist; choose from {', '.join(error.options or ())}")
    cause = error.__cause__
    return FaceletError(explain(cause if isinstance(cause, OmegaConfBaseException) else error))


def _quoted(argument: str) -> str:
    """Hydra's grammar refuses accents and brackets in a bare value, and paths have them."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    try:
        OverridesParser.create().parse_overrides([argument])
    except (OverrideParseException, HydraException):
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return argument


def compose(*overrides: str) -> TrainConfig:
    """The config that `facelet train` would run with these arguments."""
    try:
        if GlobalHydra.instance().is_initialized():
            return _typed(hydra.compose("train", list(map(_quoted, overrides))))
        with hydra.initialize_config_dir(str(bundled("configs")), version_base="1.3"):
            return _typed(hydra.compose("train", list(map(_quoted, overrides))))
    except HydraException as error:
        raise _explained(error) from None


def _job(raw: DictConfig) -> None:
    from facelet.training.run import train

    config, job = _typed(raw), HydraConfig.get()
    if job.mode == RunMode.MULTIRUN and config.out:
        config.out = str(Path(config.out, str(job.job.num)))
    elif job.mode == RunMode.RUN and job.run.dir != ".":
        config.out = config.out or job.run.dir
    folder = train(config, [compose(f"experiment={name}") for name in config.together])
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
        print(f"Trained. Next: facelet export checkpoint={folder} out=exports/{config.label}")


def _job_or_exit(raw: DictConfig) -> None:
    """Hydra would add a line of its own to ours. In a sweep that line tells which job failed, and the others go on."""
    try:
        _job(raw)
    except (FaceletError, OSError) as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise
        sys.exit(f"error: {error}")


def main(arguments: list[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors then come here, to be told in one line
    sys.argv = [sys.argv[0], *map(_quoted, arguments)]
    try:
        hydra.main(str(bundled("configs")), "train", version_base="1.3")(_job_or_exit)()
    except HydraException as error:
        raise _explained(error) from None
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None
