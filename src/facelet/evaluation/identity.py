"""Exactly what gave a figure. File names, caches, rows and columns all derive from these records.

Each record has labels that grow longer. The shortest that tells it from the others at hand is the one that is shown.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

from facelet.data.stores import digest
from facelet.evaluation.records import ModelFacts

_INT8_FEATURES = {"amx_int8": "AMX", "avx512_vnni": "VNNI", "avx_vnni": "VNNI", "avx512f": "AVX-512", "avx2": "AVX2"}
_INT8_FEATURES |= {"i8mm": "I8MM", "asimddp": "dot product", "asimd": "Neon"}


class Labelled(Protocol):
    def labels(self) -> list[str]:
        """From the shortest. The last differs for any two records that differ."""


def shortest_labels[Record: Labelled](records: Iterable[Record]) -> dict[Record, str]:
    """Records that share a label all take their next one."""
    choices = {record: record.labels() for record in records}
    while True:
        counts = Counter(labels[0] for labels in choices.values())
        clashing = [labels for labels in choices.values() if counts[labels[0]] > 1 and len(labels) > 1]
        if not clashing:
            return {record: labels[0] for record, labels in choices.items()}
        for labels in clashing:
            del labels[0]


def _numbers(values: Iterable[float]) -> str:
    return "/".join(f"{value:g}" for value in values)


@dataclass(frozen=True)
class ModelId:
    """Of one file, as it was run."""

    sha256: str
    preprocessing: str = ""
    code: str = ""
    """The hash of the source of a backbone of the user's own."""
    name: str = field(default="", compare=False)
    kind: str = field(default="", compare=False)
    """Such as `int8.onnx`."""
    weights: str = field(default="", compare=False)

    @classmethod
    def of(cls, facts: ModelFacts) -> Self:
        words = []
        if stated := facts.preprocessing:
            words = [f"mean {_numbers(stated['mean'])}", f"std {_numbers(stated['std'])}"]
            words += ["BGR"] if stated["bgr"] else []
            words += [f"{key} {stated[key]}" for key in ("size", "output") if stated.get(key)]
        return cls(facts.sha256, " ".join(words), facts.code or "", facts.name, facts.kind, facts.weights or "")

    @property
    def digest(self) -> str:
        return digest([self.sha256, self.preprocessing, self.code]) if self.preprocessing or self.code else self.sha256

    def file_names(self) -> list[str]:
        plain = re.sub(r"[^\w.-]", "_", f"{self.name}.{self.kind}").lstrip(".")
        return list(dict.fromkeys([plain, f"{plain}.{self.sha256[:8]}", f"{plain}.{self.digest[:8]}"]))


@dataclass(frozen=True)
class _Version:
    """A name, and what tells its bearers apart."""

    name: str
    detail: str

    def labels(self) -> list[str]:
        return [self.name, f"{self.name} ({self.detail})"]


def model_names(models: Iterable[ModelId]) -> dict[ModelId, str]:
    """The files of one set of weights share a name, unless two of them are of one kind."""
    models = list(models)
    weights = {model: _Version(model.name, (model.weights or model.sha256)[:6]) for model in models}
    names = shortest_labels(weights.values())
    named = {model: names[weights[model]] for model in models}
    clashes = Counter((named[model], model.kind) for model in named)
    return {
        model: f"{name} ({model.preprocessing or f'file {model.digest[:6]}'})"
        if clashes[name, model.kind] > 1
        else name
        for model, name in named.items()
    }


@dataclass(frozen=True)
class SuiteId:
    name: str
    """With its split, and whether mirror images were added."""
    images: str
    protocol: str

    @classmethod
    def of(cls, key: str, figures: dict[str, Any]) -> Self:
        return cls(figures.get("name") or key, figures["images_sha256"], figures["protocol_sha256"])

    def labels(self) -> list[str]:
        return [self.name, *(f"{self.name} (data {digest([self.images, self.protocol])[:n]})" for n in (6, 64))]


@dataclass(frozen=True)
class SuitePath:
    name: str
    path: Path

    def labels(self) -> list[str]:
        return [self.name, *("/".join(self.path.parts[-count:]) for count in range(2, len(self.path.parts)))]


@dataclass(frozen=True)
class MachineId:
    """Times under one of these can be compared."""

    place: str
    """The device and the threads."""
    features: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    design: str = ""
    """Such as `family 25 model 1`."""

    @classmethod
    def of(cls, key: str, timing: dict[str, Any]) -> Self:
        engine = (timing["engine"],) if timing.get("engine") else ()
        return cls(timing.get("place") or key, tuple(timing.get("features") or ()), engine, timing.get("design") or "")

    @property
    def capability(self) -> str:
        """Its best instructions for int8."""
        return next((title for name, title in _INT8_FEATURES.items() if name in self.features), "features unknown")

    def labels(self) -> list[str]:
        capable = f"{self.place}, {self.capability}"
        design = f", {self.design}" if self.design else ""
        engines = "".join(f", {engine}" for engine in self.engines)
        whole = f"{self.place}, {' '.join(self.features)}{design}{engines}"
        return [self.place, capable, f"{capable}{design}", f"{capable}{design}{engines}", whole]


def _column(machine: MachineId, machines: list[MachineId]) -> MachineId:
    """The machine, without the details that tell it from none of the others."""
    alike = [each for each in machines if (each.place, each.features) == (machine.place, machine.features)]
    design = ""
    if len({each.design for each in alike if each.design}) > 1:
        design = machine.design
        alike = [each for each in alike if each.design == design]
    engines = {engine for each in alike for engine in each.engines}
    versions = Counter(engine.rpartition(" ")[0] for engine in engines)
    differing = tuple(engine for engine in machine.engines if versions[engine.rpartition(" ")[0]] > 1)
    return replace(machine, design=design, engines=differing)


def machine_names(machines: Iterable[MachineId]) -> dict[MachineId, str]:
    """A machine's engines share its column, unless it was timed with two versions of one.

    A time that gives no design joins those of its place and features, unless they are of several designs.
    """
    machines = list(dict.fromkeys(machines))
    columns = {each: _column(each, machines) for each in machines}
    names = shortest_labels(columns.values())
    return {each: names[column] for each, column in columns.items()}
