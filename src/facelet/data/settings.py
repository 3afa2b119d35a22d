"""What is wrong with a `key=value` setting, in plain words."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue

from facelet.runtime.errors import first_line, require


def explain(error: Exception) -> str:
    key = getattr(error, "full_key", None)
    if isinstance(error, MissingMandatoryValue):
        return f"{key}= is needed"
    if isinstance(error, ConfigAttributeError | ConfigKeyError) and dataclasses.is_dataclass(error.object_type):
        known = ", ".join(field.name for field in dataclasses.fields(error.object_type))
        return f"{key} is not a setting; choose from {known}"
    return f"{key}: {first_line(error)}" if key else first_line(error)


def literal(value: Any) -> Any:
    """With every `${` in it escaped, so that OmegaConf takes none for an interpolation."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(literal, value))
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + r"\${", value) if isinstance(value, str) else value


def refuse_idle(given: Iterable[str], idle: Mapping[str, str | None]) -> None:
    """A setting that has no effect is a mistake.

    `idle` maps keys, apart by spaces, to the reason why they have none, or to None if they do. A key that ends in a
    dot stands for all below it.
    """
    for key in given:
        for keys, reason in idle.items():
            meant = any(key == each or (each.endswith(".") and key.startswith(each)) for each in keys.split())
            require(not (meant and reason), f"{key}= has no effect {reason}: leave it out")


def changed_keys(options: object) -> list[str]:
    """The fields of a dataclass that differ from their defaults."""
    assert dataclasses.is_dataclass(options)
    defaults = {
        each.name: each.default if each.default_factory is dataclasses.MISSING else each.default_factory()
        for each in dataclasses.fields(options)
    }
    return [name for name, default in defaults.items() if getattr(options, name) != default]
