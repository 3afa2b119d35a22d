"""From Hydra's overrides to a typed config."""

import dataclasses
import os
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from facelet.data.settings import explain
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.files import bundled
from facelet.training.config import TrainConfig

ConfigStore.instance().store("schema", TrainConfig)


def _refuse_added_keys(config: DictConfig, schema: Any, prefix: str = "") -> None:
    """Hydra's `+key=value` adds any key, and nothing would read it."""
    known = {each.name: each.type for each in dataclasses.fields(schema)}
    for key in map(str, config):
        require(key in known, f"{prefix}{key} is not a setting; choose from {', '.join(known)}")
        if dataclasses.is_dataclass(known[key]):
            _refuse_added_keys(config[key], known[key], f"{prefix}{key}.")


def typed(config: DictConfig) -> TrainConfig:
    _refuse_added_keys(config, TrainConfig)
    try:
        return cast(TrainConfig, OmegaConf.to_object(config))
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None


def explained(error: HydraException) -> FaceletError:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        choice = error.missing_cfg_file.replace("/", "=")
        return FaceletError(f"{choice} does not exist; choose from {', '.join(error.options or ())}")
    cause = error.__cause__
    return FaceletError(explain(cause if isinstance(cause, OmegaConfBaseException) else error))


def quoted(argument: str) -> str:
    """Hydra's grammar refuses accents, brackets and commas in a bare value, and paths have them."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    if "," in value and os.path.exists(value):
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    try:
        OverridesParser.create().parse_overrides([argument])
    except (OverrideParseException, HydraException):
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return argument


def compose(*overrides: str) -> TrainConfig:
    """The config that `facelet train` would run with these arguments."""
    try:
        if GlobalHydra.instance().is_initialized():
            return typed(hydra.compose("train", list(map(quoted, overrides))))
        with hydra.initialize_config_dir(str(bundled("configs")), version_base="1.3"):
            return typed(hydra.compose("train", list(map(quoted, overrides))))
    except HydraException as error:
        raise explained(error) from None
