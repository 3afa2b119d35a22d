"""One file's results, typed, and how they read from and into JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from facelet.device.reports import TargetReport, Timing
from facelet.evaluation.identity import MachineId, ModelId, SuiteId, machine_names, model_names, shortest_labels
from facelet.evaluation.leaks import stages
from facelet.evaluation.protocols import PROTOCOLS, Entry, Scored, name_of
from facelet.evaluation.protocols.base import Conditions, ThresholdUsed
from facelet.evaluation.records import ModelFacts, dumped, loaded
from facelet.evaluation.result_files import read_stored, result_files
from facelet.runtime.errors import FaceletError, first_line, require

_BENCHMARKS = {"lfw": "LFW", "cplfw": "LFW", "calfw": "LFW", "cfp_f[fp]": "CFP", "pose": "Pointing'04"}
"""Whose people each suite shows."""

_TOLD_BY = {
    "by_pose": "templates",
    "eer": "verification",
    "enrolment": "pose",
    "angles": "angle",
    "cameras": "distance",
    "galleries": "identify",
    "strangers": "strangers",
    "disguised": "disguised",
}
"""Release 0.1 did not store the protocol's name. The first of these keys that its figures have tells it."""


@dataclass
class Result:
    model: ModelFacts
    suites: dict[str, Scored[Any]] = field(default_factory=dict)
    latency: dict[str, Timing] = field(default_factory=dict)
    """By machine."""
    targets: dict[str, TargetReport] = field(default_factory=dict)
    path: Path | None = None
    """Of its JSON file."""
    file_names: list[str] = field(default_factory=list)
    """What that file may be called. Only `labelled` results have these."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        figures = [
            f"{name}{headline.title} {headline.value:.2f}"
            for name, scored in self.suites.items()
            if (headline := scored.headline)
        ]
        times = [f"{timing.median_ms:.2f} ms" for timing in self.latency.values()]
        return f"Result({', '.join([f'{self.model.name}.{self.model.kind}', *figures, *times])})"


def stored_suite(scored: Scored[Any]) -> dict[str, Any]:
    used = scored.threshold
    threshold = used and {"far": used.far, "cosine": used.cosine, "from": used.source}
    stored = dumped(scored.conditions) | {"protocol": name_of(scored.protocol)}
    clashing = set(dumped(scored.figures)) & {*stored, "threshold", "name"}
    require(not clashing, f"a protocol's figures cannot be named {', '.join(sorted(clashing))}")
    return stored | dumped(scored.figures) | {"threshold": threshold}


def protocol_name(stored: dict[str, Any]) -> str:
    return str(stored.get("protocol") or next((name for key, name in _TOLD_BY.items() if key in stored), "unknown"))


def read_suite(stored: dict[str, Any]) -> Scored[Any]:
    protocol = PROTOCOLS[protocol_name(stored)]
    used = stored.get("threshold")
    threshold = ThresholdUsed(used["far"], used["cosine"], used["from"]) if used else None
    return Scored(protocol, loaded(protocol.Figures, stored), loaded(Conditions, stored), threshold)


def read_result(path: Path, *, known_only: bool = False) -> Result:
    """A protocol of the user's own must have been named first. With `known_only`, such suites are left out instead."""
    stored = read_stored(path)
    try:
        unknown = {
            key: name for key, each in stored["suites"].items() if (name := protocol_name(each)) not in PROTOCOLS
        }
        for name in unknown.values():
            require(known_only, f"{path} needs the code in {name}: if you trust that, name it with protocol={name}")
        return Result(
            loaded(ModelFacts, stored["model"]),
            {key: read_suite(each) for key, each in stored["suites"].items() if key not in unknown},
            {key: loaded(Timing, each) for key, each in stored["latency"].items()},
            {key: loaded(TargetReport, each) for key, each in stored["targets"].items()},
            path,
        )
    except FaceletError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FaceletError(f"{path} is not a facelet result: {first_line(error)}") from None


def read_results(folder: Path, *, known_only: bool = False) -> list[Result]:
    """Of a folder, or of one file."""
    require(folder.exists(), f"{folder} does not exist")
    paths = result_files(folder) if folder.is_dir() else [folder]
    require(paths, f"{folder} holds no results")
    return [read_result(path, known_only=known_only) for path in paths]


def benchmark_leak(model: ModelFacts, suite: str) -> str | None:
    benchmark = next((title for start, title in _BENCHMARKS.items() if re.match(rf"{start}($|[@+. ])", suite)), None)
    if benchmark is None:
        return None
    for stage in stages(model.training or {}):
        data = stage.get("data", {})
        named = data.get("lfw_overlap", {})
        kept = benchmark == "LFW" and named.get("shared") and not named.get("left_out")
        if kept or data.get("in_benchmarks", {}).get(benchmark):
            return "trained on some of its people"
    return None


def with_leak[F](model: ModelFacts, suite: str, scored: Scored[F]) -> Scored[F]:
    if scored.conditions.trained_on:
        return replace(scored, leak="trained on these photos")
    copies = "some pairs are one photo twice" if scored.conditions.copies else None
    return replace(scored, leak=benchmark_leak(model, suite) or copies)


def labelled(results: Sequence[Result]) -> list[Result]:
    """Copies for tables and plots, in which equal names mean equal things, and flattered figures carry a `leak`.

    One file that was measured into several folders becomes one result.
    """
    if all(result.file_names for result in results):
        return list(results)
    first: dict[ModelId, Result] = {}
    suites: dict[ModelId, dict[SuiteId, Scored[Any]]] = {}
    timings: dict[ModelId, dict[MachineId, Timing]] = {}
    reports: dict[ModelId, dict[MachineId, TargetReport]] = {}
    for result in results:
        model = ModelId.of(result.model)
        first.setdefault(model, result)
        own_suites = {SuiteId.of(key, vars(each.conditions)): each for key, each in result.suites.items()}
        suites.setdefault(model, {}).update(own_suites)
        timings.setdefault(model, {}).update({MachineId.of(key, vars(t)): t for key, t in result.latency.items()})
        reports.setdefault(model, {}).update({MachineId.of(key, vars(r)): r for key, r in result.targets.items()})
    names = model_names(first)
    suite_names = shortest_labels(suite for own in suites.values() for suite in own)
    machines = machine_names(machine for own in timings.values() for machine in own)
    return [
        Result(
            replace(result.model, name=names[model]),
            {suite_names[suite]: with_leak(result.model, suite.name, each) for suite, each in suites[model].items()},
            {machines[machine]: timing for machine, timing in timings[model].items()},
            {label: reports[model][machine] for machine, label in shortest_labels(reports[model]).items()},
            result.path,
            model.file_names(),
        )
        for model, result in first.items()
    ]


def entries(results: Sequence[Result], protocol: type) -> list[Entry[Any]]:
    """The suites of each result that `protocol` or a kind of it scored."""
    return [
        Entry(result.model, name, scored, result.suites)
        for result in results
        for name, scored in result.suites.items()
        if issubclass(scored.protocol, protocol)
    ]
