"""The `data` config: what to train on, and whom to verify."""

import glob
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from facelet.data.prepare import Preparation
from facelet.runtime.errors import FaceletError, require
from facelet.runtime.images import CROP

MAIN_SET = "held_out"
"""The name of the main held-out set in logs."""


@dataclass(frozen=True)
class SourceConfig:
    """An entry of `data.path`, written in full: `{path: mine, weight: 5}`."""

    path: Any = None
    weight: float = 1.0
    """Each of its images is drawn this many times as often as one of weight 1."""
    level: int | None = None
    """As `data.level`, for this source alone."""

    def __post_init__(self) -> None:
        require(self.path is not None, "an entry of data.path needs a path, as in {path:PHOTOS,weight:2}")
        require(0 < self.weight < math.inf, f"a source's weight must be positive, not {self.weight}")
        require(self.level is None or self.level >= 0, f"a source's level must not be negative, not {self.level}")


@dataclass(frozen=True)
class VerificationConfig:
    """An entry of `data.dev` that is scored apart from the main held-out set: `{name: far, pixels: 16}`."""

    name: str = ""
    path: Any = None
    """By default, the people of the main set."""
    enrol: str = "*"
    probe: str = "*"
    """Patterns of file names. Each photo that matches `enrol` is compared with every other that matches `probe`."""
    pixels: int | None = None
    """Shrink the probes to this size, and enlarge them again."""
    far: float | None = None
    """The false-accept rate at which TAR is read. By default the lowest that the set supports, down to 1e-4."""

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"[\w.-]+", str(self.name)), "a set in data.dev needs a name of letters, digits, _, - or ."
        )
        require(
            self.pixels is None or (isinstance(self.pixels, int) and 4 <= self.pixels <= CROP),
            f"pixels in data.dev must be a whole number from 4 to {CROP}, not {self.pixels}",
        )
        require(self.far is None or 0 < self.far <= 0.01, f"far in data.dev is up to 0.01, not {self.far}")


@dataclass
class DataConfig:
    name: str = "folder"
    path: Any = None
    """A dataset or pack, a glob, or a list of them. An entry may also be a `SourceConfig`."""
    dev: Any = None
    """Other people, for verification during training and for thresholds. Paths together make the main held-out set,
    and each entry that is a `VerificationConfig` adds a further one."""
    held_out: int = 300
    """With no path in `dev`, how many people to keep out of training: at most a fifth of them."""
    synthetic: int = 0
    """Draw this many people in place of reading `path`."""
    align: str = "auto"
    storage: str = "auto"
    level: int | None = None
    """How many folders up from a photo its person is, where the layout does not show it. 0 means unlabelled."""
    keep_overlap: bool = False
    """Train on people who are in LFW or in the dataset's own test split, too."""

    def __post_init__(self) -> None:
        Preparation(self.align, self.storage)
        require(self.level is None or self.level >= 0, f"data.level must not be negative, not {self.level}")
        require(self.held_out >= 0, f"data.held_out must not be negative, not {self.held_out}")
        require(0 <= self.synthetic <= 100_000, f"data.synthetic must be from 0 to 100000, not {self.synthetic}")

    def sources(self) -> list[SourceConfig]:
        entries = [entry if isinstance(entry, Mapping) else {"path": entry} for entry in _as_list(self.path)]
        return [_typed(SourceConfig, {"level": self.level, **entry}, "data.path") for entry in entries]

    def dev_paths(self) -> list[Any]:
        return [entry for entry in _as_list(self.dev) if not isinstance(entry, Mapping)]

    def verifications(self) -> list[VerificationConfig]:
        entries = [entry for entry in _as_list(self.dev) if isinstance(entry, Mapping)]
        sets = [_typed(VerificationConfig, entry, "data.dev") for entry in entries]
        names = [MAIN_SET, *(str(each.name) for each in sets)]
        require(len(set(names)) == len(names), f"the sets in data.dev need different names, not {', '.join(names)}")
        return sets


def _as_list(value: Any) -> list[Any]:
    if value is None or value == "":
        return []
    return [value] if isinstance(value, str | int | float | Path | Mapping) else list(value)


def _typed[Entry: (SourceConfig, VerificationConfig)](schema: type[Entry], entry: Mapping[str, Any], key: str) -> Entry:
    known = [each.name for each in fields(schema)]
    for name in entry:
        require(name in known, f"{name} is not a setting of an entry of {key}; choose from {', '.join(known)}")
    try:
        return schema(**entry)
    except TypeError:
        raise FaceletError(f"an entry of {key} has text where a number belongs: {dict(entry)}") from None


def expand(paths: Any, key: str = "data.path") -> list[Path]:
    found = []
    for entry in _as_list(paths):
        path = Path(str(entry)).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        require(matches, f"{path} does not exist: give {key}=PATH, or set FACELET_DATA (see docs/data.md)")
        found += [match.resolve() for match in matches]
    return list(dict.fromkeys(found))


def with_absolute_paths(entries: Any) -> list[Any]:
    """The value of `data.path` or `data.dev`, as it reads from any folder."""
    absolute: list[Any] = []
    for entry in _as_list(entries):
        if not isinstance(entry, Mapping):
            absolute += map(str, expand(entry))
        elif entry.get("path") is None:
            absolute.append(dict(entry))
        else:
            absolute.append({**entry, "path": list(map(str, expand(entry["path"])))})
    return absolute
