"""`facelet validate`."""

import dataclasses
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facelet.commands.options import parse
from facelet.device import remote
from facelet.device.base import TargetOptions
from facelet.device.validate import suits, validate
from facelet.evaluation.embeddings import Embeddings
from facelet.evaluation.formats import Table, markdown
from facelet.evaluation.models import Model, file_facts, label_of, model_files
from facelet.evaluation.results import record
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


@dataclass
class ValidateOptions(TargetOptions):
    """Run exported files on a target, check their outputs against the host's, and record time and memory.

    To try a network before training it, give experiment=NAME, or backbone=, backbone.KEY= and size=, for model=.
    """

    model: list[str] = field(default_factory=list)
    """Exported files, folders of them, or zoo models."""
    suite: str | None = None
    """ssh: also score this suite on the board. Its crops are sent there."""
    out: str = "results"


def _scored_on_board(embedder: Embedder, options: ValidateOptions, engine: str) -> dict[str, Any]:
    def raw(crops: Pixels) -> Floats:
        outputs = remote.ssh(embedder.path, shrink(crops, embedder.size), options, timed=False).outputs
        assert outputs is not None
        return outputs

    suite = open_suite(str(options.suite))
    require(not needs_threshold(suite, ""), f"suite={options.suite} is not a suite of pairs")
    scored = score(Trial(Embeddings(Model(file_facts(embedder), engine, raw, lambda: None)), suite))
    return {suite.name: {key: value for key, value in scored.items() if key != "features"}}  # those are the host's


def run_validate(options: ValidateOptions, files: list[Path]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each file's facts and report. Only what a real device measured goes into the tables' latency columns."""
    require(
        not options.suite or options.target == "ssh", "suite= is for target=ssh; on this machine, use facelet evaluate"
    )
    found = []
    for path in files:
        embedder = Embedder(path)
        facts, report = file_facts(embedder), validate(embedder, options)
        if options.suite:
            report["suites"] = _scored_on_board(embedder, options, report["engine"])
        place = where(report, options.threads) if "threads" in report else report["device"]
        latency = {}
        if report["kind"] == "measured" and "median_ms" in report["latency"]:
            latency[place] = report["latency"] | {key: report[key] for key in ("device", "engine", "threads")}
        stored = {key: value for key, value in report.items() if key != "latency" or report["kind"] == "measured"}
        record(
            Path(options.out).expanduser(),
            label_of(facts),
            facts,
            targets={f"{options.target}: {place}": stored},
            latency=latency,
        )
        found.append((facts, report))
    return found


def warnings(found: list[tuple[dict[str, Any], dict[str, Any]]]) -> list[str]:
    times = {label_of(facts): report.get("latency", {}).get("median_ms") for facts, report in found}
    lines = []
    for facts, report in found:
        label, twin = label_of(facts), times.get(label_of(facts | {"precision": "float"}))
        if left := report["delegation"].get("left"):
            advice = ": train with backbone.activation=relu" if "PRELU" in map(str.upper, left) else ""
            lines.append(f"{label} leaves {', '.join(left)} to slow kernels{advice}.")
        if twin and times[label] > twin:
            lines.append(f"{label} is slower than float here, by {times[label] / twin:.1f}x.")
    if any(report["kind"] == "loopback" for _, report in found):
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
            from facelet.commands.train import compose
            from facelet.export.untrained import export_untrained

            config = compose(*overrides)
            backbone = dataclasses.replace(config.backbone, pretrained=None)
            name = config.name or f"{backbone.name.rpartition(':')[2]}_{config.size}_{backbone.activation}"
            export_untrained(name, backbone, config.size, Path(scratch))
            sources = [scratch]
        files = []
        for source in sources:
            suited = [
                file
                for file in model_files(source)
                if file == Path(source).expanduser() or suits(options.target, file.name)
            ]
            require(
                suited, f"model={source} has no exported file for target={options.target}: run facelet export first"
            )
            files += suited
        found = run_validate(options, files)
    rows = [target_row(facts, report) for facts, report in found]
    print(
        markdown(Table.of("", rows)),
        *warnings(found),
        f"Results are in {options.out}.",
        sep="\n",
    )
