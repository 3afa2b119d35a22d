"""`facelet validate`."""

import dataclasses
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from facelet.commands.options import parse
from facelet.data.settings import changed_keys, refuse_idle
from facelet.device import remote
from facelet.device.base import TargetOptions
from facelet.device.validate import suits, validate
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.formats import Table, markdown
from facelet.evaluation.models import (
    PRESETS,
    Model,
    StatedPreprocessing,
    file_facts,
    is_preset,
    label_of,
    model_files,
    open_file,
)
from facelet.evaluation.results import record, result_outputs
from facelet.evaluation.splits import needs_threshold, score
from facelet.evaluation.suites import open_suite
from facelet.evaluation.table import target_row
from facelet.evaluation.trial import Trial
from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels, shrink
from facelet.runtime.probe import where

_UNTRAINED = ("experiment", "backbone", "size")
_KEYS = {
    "ssh": "host port ssh_config python suite",
    "adb": "serial benchmark delegate",
    "ethos-u": "accelerator",
    "qemu": "sysroot",
}
"""The settings that one target alone reads."""


@dataclass
class _Validating:
    model: list[str] = field(default_factory=list)
    """Exported files, folders of them, zoo models, or presets such as edgeface_xxs."""
    suite: str | None = None
    """ssh: also score this suite on the board. Its crops are sent there."""
    out: str = "results"


@dataclass
class ValidateOptions(StatedPreprocessing, TargetOptions, _Validating):
    """Run exported files on a target, check their outputs against the host's, and record time and memory.

    To try a network before training it, give experiment=NAME, or backbone=, backbone.KEY= and size=, for model=.
    """


class Validated(NamedTuple):
    facts: dict[str, Any]
    report: dict[str, Any]
    target: str


def _refuse_idle(options: ValidateOptions, files: list[Embedder], presets: int) -> None:
    idle = {
        keys: None if options.target == target else f"with target={options.target}" for target, keys in _KEYS.items()
    }
    idle["threads seconds"] = (
        None if options.target in ("local", "ssh", "adb") else f"with target={options.target}, which is not timed"
    )
    foreign = sum(file.metadata is None for file in files) > presets
    idle["mean std bgr"] = None if foreign else "on these models, which bring their own preprocessing"
    refuse_idle(changed_keys(options), idle)


def _scored_on_board(embedder: Embedder, options: ValidateOptions, engine: str) -> dict[str, Any]:
    def raw(crops: Pixels) -> Floats:
        outputs = remote.ssh(embedder, shrink(crops, embedder.size), options, timed=False).outputs
        assert outputs is not None
        return outputs

    suite = open_suite(str(options.suite))
    require(not needs_threshold(suite, ""), f"suite={options.suite} is not a suite of pairs")
    scored = score(Trial(Embeddings(Model(file_facts(embedder), engine, raw, lambda: None)), suite))
    return {suite.name: {key: value for key, value in scored.items() if key != "features"}}  # those are the host's


def _open(options: ValidateOptions, sources: list[str]) -> Iterator[tuple[Embedder, dict[str, Any]]]:
    """Each file that suits the target, and its facts."""
    for source in sources:
        if is_preset(source):
            embedder = open_file(PRESETS[source].file(), PRESETS[source].preprocessing)
            yield embedder, file_facts(embedder) | {"name": source, "preset": True}
            continue
        files = [
            file
            for file in model_files(source)
            if file == Path(source).expanduser() or suits(options.target, file.name)
        ]
        require(files, f"model={source} has no exported file for target={options.target}: run facelet export first")
        for embedder in (open_file(file, options.preprocessing()) for file in files):
            yield embedder, file_facts(embedder)


def run_validate(options: ValidateOptions, sources: list[str]) -> list[Validated]:
    """Only what a real device measured goes into the tables' latency columns."""
    outputs, models = result_outputs(Path(options.out).expanduser()), list(_open(options, sources))
    _refuse_idle(options, [embedder for embedder, _ in models], sum(map(is_preset, sources)))
    found = []
    for embedder, facts in models:
        report = validate(embedder, options)
        if options.suite:
            report["suites"] = _scored_on_board(embedder, options, report["engine"])
        place = where(report, options.threads) if "threads" in report else report["device"]
        latency = {}
        if report["kind"] == "measured" and "median_ms" in report["latency"]:
            described = {key: report[key] for key in ("device", "engine", "threads", "features") if key in report}
            latency[place] = report["latency"] | described
        stored = {key: value for key, value in report.items() if key != "latency" or report["kind"] == "measured"}
        target = f"{options.target}: {place}"
        record(outputs, facts, targets={target: stored}, latency=latency)
        found.append(Validated(facts, report, target))
    return found


def warnings(found: list[Validated]) -> list[str]:
    times = {label_of(facts): report.get("latency", {}).get("median_ms") for facts, report, _ in found}
    lines = []
    for facts, report, _ in found:
        label, twin = label_of(facts), times.get(label_of(facts | {"precision": "float"}))
        if left := report["delegation"].get("left"):
            advice = ": train with backbone.activation=relu" if "PRELU" in map(str.upper, left) else ""
            lines.append(f"{label} leaves {', '.join(left)} to slow kernels{advice}.")
        if twin and times[label] > twin:
            lines.append(f"{label} is slower than float here, by {times[label] / twin:.1f}x.")
    if any(report["kind"] == "loopback" for _, report, _ in found):
        lines.append("That host is this machine, so its times are not recorded as a device's.")
    return lines


def main(arguments: list[str]) -> None:
    overrides = [argument for argument in arguments if argument.partition("=")[0].split(".")[0] in _UNTRAINED]
    options = parse(ValidateOptions, [argument for argument in arguments if argument not in overrides])
    require(
        bool(options.model) != bool(overrides),
        "give model=PATH, or an untrained network as experiment=NAME or backbone=NAME",
    )
    with tempfile.TemporaryDirectory() as scratch:
        sources = options.model
        if overrides:
            from facelet.export.untrained import export_untrained
            from facelet.training.compose import compose

            config = compose(*overrides)
            backbone = dataclasses.replace(config.backbone, pretrained=None)
            name = config.name or f"{backbone.name.rpartition(':')[2]}_{config.size}_{backbone.activation}"
            export_untrained(name, backbone, config.size, Path(scratch))
            sources = [scratch]
        found = run_validate(options, sources)
    rows = [target_row(*each) for each in found]
    print(
        markdown(Table.of("", rows)),
        *warnings(found),
        f"Results are in {options.out}.",
        sep="\n",
    )
