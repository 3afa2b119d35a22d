"""The pages, and parts of pages, that are made from eval/results/ and zoo/."""

import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from facelet.evaluation.drawing import png
from facelet.evaluation.formats import Table, markdown, number
from facelet.evaluation.identity import MachineId
from facelet.evaluation.plots import tradeoff
from facelet.evaluation.results import Result, labelled, read_results
from facelet.evaluation.titles import naming
from facelet.publish.budget import FACELETNETS, REFERENCES
from facelet.publish.cards import card
from facelet.report.page import all_plots, write_report
from facelet.report.tables import all_tables, protocol_tables
from facelet.runtime.probe import where

_PEERS = (
    "edgeface_xxs",
    "edgeface_xxs_dynamic",
    "mobilefacenet_foamliu",
    "mobilefacenet_foamliu_imported",
    "mobilefacenet_insightface_imported",
)
_ORDER = (*FACELETNETS, *_PEERS, *REFERENCES, "eigenfaces")
_COLUMNS = {"lfw": ("LFW", 2), "cfp_fp": ("CFP-FP", 2), "lfw@16": ("16 px", 2), "dev_pose@profiles": ("Profiles", 1)}
"""By suite: the heading, and the decimals."""
_WITH_PARTS = ("README.md", "docs/measurements.md")
_PART = re.compile(r"(<!-- (\w+) -->\n).*?(?=<!-- /\2 -->)", re.DOTALL)


def _by_capability(result: Result) -> Result:
    """CPUs of one name differ in their design and their int8 instructions, and those set the time."""
    named = {}
    for key, timing in result.latency.items():
        capability = MachineId.of(key, vars(timing)).capability
        cpu = f"{timing.device} {timing.design}" if timing.design else timing.device
        named[where(f"{cpu} with {capability}", timing.threads or 1)] = timing
    return replace(result, latency=named)


def _published(root: Path) -> list[Result]:
    results = map(_by_capability, labelled(read_results(root / "eval" / "results")))
    return sorted(results, key=lambda result: (_ORDER.index(result.model.name), result.model.kind))


def _fully_scored(results: list[Result]) -> list[Result]:
    return [result for result in results if set(_COLUMNS) <= set(result.suites)]


def _row(result: Result) -> dict[str, str]:
    row = naming(result.model) | {"KB": number((result.model.bytes or 0) / 1e3, 0)}
    for suite, (title, decimals) in _COLUMNS.items():
        scored = result.suites[suite]
        assert scored.headline
        row[title] = scored.marked(number(scored.headline.value, decimals))
    row["Worst group"] = number(result.suites["strangers"].figures.worst_named)
    return row | {f"ms, {machine}": number(timing.median_ms, 2) for machine, timing in result.latency.items()}


def _parts(results: list[Result]) -> dict[str, Table]:
    scored = _fully_scored(results)
    ours = [each for each in scored if each.model.name in FACELETNETS]
    peers = [each for each in scored if each.model.name in _PEERS and each.model.format == "onnx"]
    with_groups = [each for each in ours if each.model.format == "onnx"]
    with_groups += [each for each in peers if each.model.precision == "float"]
    named, named_rightly, _ = protocol_tables(with_groups, "strangers")
    return {
        "headline": Table.of("", [_row(each) for each in (*ours, *peers)]),
        "table": Table.of("", list(map(_row, scored))),
        "strangers": named,
        "cost": named_rightly,
    }


def render_pages(root: Path) -> dict[Path, str]:
    results = _published(root)
    pages = {folder / "README.md": card(folder, results) for folder in sorted(root.glob("zoo/*/"))}
    parts = _parts(results)
    for path in (root / name for name in _WITH_PARTS):
        pages[path] = _PART.sub(lambda found: f"{found[1]}{markdown(parts[found[2]])}\n", path.read_text("utf-8"))
    return pages


def write_pictures(root: Path) -> None:
    """The README's plot, and the full report, which holds no photo."""
    results = _published(root)
    shown = (each for each in _fully_scored(results) if each.model.name in (*FACELETNETS, *_PEERS))
    figure = tradeoff([each for each in shown if each.model.precision == "int8"])
    assert figure
    (root / "docs" / "tradeoff.png").write_bytes(png(figure))
    with tempfile.TemporaryDirectory() as scratch:
        write_report(Path(scratch), all_tables(results, full=True), all_plots(results))
        shutil.copyfile(Path(scratch, "report.html"), root / "eval" / "report.html")
