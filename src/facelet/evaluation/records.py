"""Typed records to and from JSON."""

import functools
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

_adapter: Any = functools.cache(TypeAdapter)


def dumped(record: object) -> dict[str, Any]:
    """A dataclass as plain values. A field that is at its default is left out."""
    return dict(_adapter(type(record)).dump_python(record, mode="json", exclude_defaults=True, warnings=False))


def loaded[Record](kind: type[Record], stored: dict[str, Any]) -> Record:
    """Keys that `kind` does not have are ignored. Raises `ValueError`."""
    record: Record = _adapter(kind).validate_python(stored)
    return record


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """What a result says of the file that was measured."""

    name: str
    precision: str
    format: str
    sha256: str
    size: int | str
    embedding: int
    channels: int = 3
    bytes: int | None = None
    parameters: int | None = None
    macs: int | None = None
    weights: str | None = None
    """The hash that all files of one checkpoint share. A third party's file has none."""
    synthetic: bool | None = None
    preprocessing: dict[str, Any] | None = None
    """As it was stated, for a third party's file."""
    preset: bool = False
    code: str | None = None
    """The hash of the source of a backbone of the user's own."""
    training: dict[str, Any] | None = None
    calibration: dict[str, Any] | None = None

    @property
    def kind(self) -> str:
        """Such as `int8.onnx`."""
        return f"{self.precision}.{self.format}"
