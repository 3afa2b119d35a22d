"""From a call's keywords to Hydra's overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from facelet.api.keys import flattened, plain
from facelet.data.settings import literal
from facelet.runtime.files import StrPath, bundled
from facelet.training.compose import LIST_KEYS, compose
from facelet.training.config import TrainConfig

_NUMBERS_AS_TEXT = ("size", "channels", "backbone.")  # `validate` passes on what was typed


def written(value: Any) -> str:
    """In Hydra's grammar."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{written(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str):
        return QuotedString(literal(value), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def _folders(config_dir: StrPath | None) -> list[Path]:
    return [bundled("configs"), *([Path(config_dir).expanduser().absolute()] if config_dir else [])]


def is_group(key: str, config_dir: StrPath | None = None) -> bool:
    return any((folder / key).is_dir() for folder in _folders(config_dir))


def override_key(key: str, config_dir: StrPath | None = None) -> str:
    """With the plus signs that let Hydra add it. Whether it is a setting is checked afterwards."""
    if key.startswith(("+", "~", "hydra")) or is_group(key):
        return key
    return f"+{key}" if is_group(key, config_dir) else f"++{key}"


def overrides_of(keys: Mapping[str, Any], config_dir: StrPath | None = None) -> list[str]:
    """A dict's `name` chooses that config of its group, if there is one: `backbone={"name": "timm", "model": ...}`."""
    found = [f"hydra.searchpath={written([f'file://{_folders(config_dir)[1]}'])}"] if config_dir else []
    for key, value in flattened(plain(keys)).items():
        group = key.removesuffix(".name")
        if key != group and any((folder / group / f"{value}.yaml").exists() for folder in _folders(config_dir)):
            key = group
        if key in LIST_KEYS and not isinstance(value, list):
            value = [value]
        bare = is_group(key, config_dir) or (isinstance(value, str) and key.startswith(_NUMBERS_AS_TEXT))
        found.append(f"{override_key(key, config_dir)}={value if bare and value is not None else written(value)}")
    return found


def composed(keys: Mapping[str, Any], config_dir: StrPath | None = None) -> TrainConfig:
    return compose(*overrides_of(keys, config_dir))
