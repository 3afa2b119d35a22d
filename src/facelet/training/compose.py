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
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from facelet.data.settings import explain, literal
from facelet.runtime.errors import FaceletError
from facelet.runtime.files import bundled
from facelet.runtime.plugins import import_path
from facelet.training.config import TrainConfig

_PLUGGABLE = ("backbone", "head")
LIST_KEYS = ("mean", "std", "teacher.mean", "teacher.std")


def _open_schema() -> dict[str, Any]:
    """Every key with its default, but untyped, so that a user's config can add keys of its own. `typed` checks them."""
    schema = dataclasses.asdict(TrainConfig())
    for group in (*_PLUGGABLE, "sampler"):
        schema[group]["_target_"] = None
    return schema


ConfigStore.instance().store("schema", _open_schema())


def _with_own_keys_as_args(group: dict[str, Any], schema: Any) -> dict[str, Any]:
    target = group.pop("_target_", None)
    if target is None:
        return group
    shared = {each.name for each in dataclasses.fields(schema)}
    own = {key: group.pop(key) for key in list(group) if key not in shared}
    return group | {"name": import_path(target), "args": group["args"] | own}


def typed(config: DictConfig) -> TrainConfig:
    try:
        plain = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        for group in _PLUGGABLE:
            plain[group] = _with_own_keys_as_args(plain[group], getattr(TrainConfig(), group))
        plain["sampler"] = {key: value for key, value in plain["sampler"].items() if (key, value) != ("_target_", None)}
        return cast(TrainConfig, OmegaConf.to_object(OmegaConf.merge(TrainConfig, literal(plain))))
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None


def _unknown_key(key: str) -> str:
    known: Any = _open_schema()
    for part in key.split("."):
        if not isinstance(known, dict) or not known:
            return f"{key} is a key of your own: add it with +{key}="
        if part not in known:
            break
        known = known[part]
    return f"{key} is not a setting; choose from {', '.join(known)}"


def explained(error: HydraException) -> FaceletError:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        choice = error.missing_cfg_file.replace("/", "=")
        return FaceletError(f"{choice} does not exist; choose from {', '.join(error.options or ())}")
    cause = error.__cause__
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        return FaceletError(_unknown_key(str(cause.full_key)))
    return FaceletError(explain(cause if isinstance(cause, OmegaConfBaseException) else error))


def quoted(argument: str) -> str:
    """Hydra's grammar refuses accents, brackets and commas in a bare value, and paths have them."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-"):
        return argument
    if key.lstrip("+") in LIST_KEYS and not value.startswith("["):  # its commas are not a sweep's
        return f"{key}=[{value}]"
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
