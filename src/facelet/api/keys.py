"""From a call's keywords, or a command's `key=value` texts, to a typed dataclass."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, cast, get_type_hints

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from facelet.data.settings import explain, literal
from facelet.runtime.errors import FaceletError, require


def plain(value: Any) -> Any:
    """Paths, and the results of other calls, become text."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(plain, value))
    return value.item() if hasattr(value, "dtype") and value.shape == () else value  # a NumPy number


def flattened(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def field_names(schema: Any) -> list[str]:
    return [each.name for each in dataclasses.fields(schema)] if dataclasses.is_dataclass(schema) else []


def taken(keys: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that are in `keys`, which loses them."""
    return {name: keys.pop(name) for name in names if name in keys}


def _is_path(text: str) -> bool:
    """With or without a suite's `@split`."""
    return any(os.path.exists(os.path.expanduser(each)) for each in (text, text.rpartition("@")[0]))


def _items(text: str) -> list[str]:
    """Commas part a list, and brackets may enclose it, except where they are in the name of a file that exists."""
    if text.startswith("[") and text.endswith("]") and not _is_path(text):
        text = text[1:-1]
    pieces, items = text.split(","), []
    while pieces:
        longest_first = range(len(pieces), 1, -1)
        count = next((count for count in longest_first if _is_path(",".join(pieces[:count]).strip())), 1)
        items.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return list(filter(None, items))


def own_options[Options](kind: type[Options], keys: Mapping[str, Any], key: str) -> Options:
    """An instance of a user's class. If that is a dataclass, its fields' types say what the texts mean."""
    if dataclasses.is_dataclass(kind):
        return options_of(kind, keys)
    require(not keys, f"{key}.{min(keys, default='')} is not a setting: {kind.__name__} is no dataclass")
    return kind()


def structured(schema: Any) -> DictConfig:
    """Of a dataclass's fields alone. OmegaConf takes a generic base class, such as a protocol's, for a dict."""
    types = get_type_hints(schema)
    fields = [(each.name, types[each.name], copy.copy(each)) for each in dataclasses.fields(schema)]
    return cast(DictConfig, OmegaConf.structured(dataclasses.make_dataclass(schema.__name__, fields)))


def options_of[Options](schema: type[Options], keys: Mapping[str, Any]) -> Options:
    """Text is taken as typed, so a path needs no quoting. A list may be one value, `a,b` or `[a,b]`."""
    config = structured(schema)
    try:
        for key, value in plain(keys).items():
            if OmegaConf.is_list(OmegaConf.select(config, key)) and not isinstance(value, list):
                value = _items(value) if isinstance(value, str) else [] if value is None else [value]
            OmegaConf.update(config, key, None if value == "null" else literal(value), merge=False)
        return schema(**vars(OmegaConf.to_object(config)))
    except OmegaConfBaseException as error:
        raise FaceletError(explain(error)) from None
