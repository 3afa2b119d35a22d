"""The pages, and parts of pages, that are made from eval/results/ and zoo/."""

import json
import re
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from jinja2 import StrictUndefined, Template

from facelet.evaluation.drawing import png
from facelet.evaluation.formats import Table, as_markdown, markdown
from facelet.evaluation.leaks import stages
from facelet.evaluation.plots import tradeoff
from facelet.evaluation.results import Result, labelled, read_results
from facelet.export.records import Report
from facelet.report.page import all_plots, write_report
from facelet.report.tables import accuracy_table, all_tables, protocol_tables, targets_table
from facelet.runtime.embedder import Embedder

_HEADLINE_SUITES = ("lfw", "cfp_fp", "lfw@16")


def _held_out_table(report: Report) -> str:
    rows = []
    for name, file in report["files"].items():
        if tar := file.get("tar"):
            loss = f"{tar['loss']:.2f} ({tar['loss_low']:.2f} to {tar['loss_high']:.2f})"
            threshold = next(each["cosine"] for each in file["thresholds"] if each["far"] == tar["far"])
            rows.append([name, f"{file['mean_cosine']:.4f}", f"{tar['file']:.2f}", loss, f"{threshold:.3f}"])
    return markdown(
        Table("", ["File", "Cosine to float", "TAR at FAR 1e-4", "Points lost to int8 (95%)", "Plain threshold"], rows)
    )


def _peers(results: list[Result]) -> list[Result]:
    return [result for result in results if not result.model.weights]


def _beside_peers(results: list[Result], names: Collection[str]) -> list[Result]:
    """The int8 ONNX files of these models, then the learned peers."""
    own = [each for each in results if each.model.name in names and each.model.kind == "int8.onnx"]
    return own + [peer for peer in _peers(results) if peer.model.format == "onnx"]


def _card(folder: Path, results: list[Result]) -> str:
    metadata = Embedder(folder / f"{folder.name}.int8.onnx").metadata
    assert metadata
    own = [result for result in results if result.model.weights == metadata.weights]
    beside = _beside_peers(results, [metadata.name])
    template = Template(
        Path(__file__).with_name("card.md.jinja").read_text(), undefined=StrictUndefined, keep_trailing_newline=True
    )
    return template.render(
        vars(metadata) | metadata.source | {"backbone": metadata.source["backbone"]["name"]},
        stages=stages(metadata.source["training"]),
        accuracy=markdown(accuracy_table(own)),
        strangers=as_markdown(protocol_tables(beside, "strangers") + protocol_tables(beside, "disguised")).strip(),
        held_out=_held_out_table(json.loads((folder / "export.json").read_bytes())),
        targets=as_markdown(
            [*protocol_tables(own, "pose"), *protocol_tables(own, "distance"), targets_table(own)]
        ).strip(),
    )


def _headline(results: list[Result]) -> str:
    """The zoo's int8 files, then the peers."""
    shipped = [result for result in results if result.model.precision == "int8"]
    peers = _peers(results)
    return markdown(
        accuracy_table(
            [replace(each, suites={name: each.suites[name] for name in _HEADLINE_SUITES}) for each in shipped + peers]
        )
    )


def render_pages(root: Path) -> dict[Path, str]:
    results = labelled(read_results(root / "eval" / "results"))
    pages = {
        folder / "README.md": _card(folder, results) for folder in sorted((root / "zoo").iterdir()) if folder.is_dir()
    }
    named, named_rightly, _ = protocol_tables(_beside_peers(results, ("facelet_s", "facelet_xs")), "strangers")
    parts = {
        "table": _headline(results),
        "strangers": markdown(named),
        "cost": markdown(named_rightly),
    }
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(?=<!-- /\2 -->)", re.DOTALL)
    readme = (root / "README.md").read_text(encoding="utf-8")
    return pages | {root / "README.md": marked.sub(lambda found: f"{found[1]}{parts[found[2]]}\n", readme)}


def write_pictures(root: Path) -> None:
    """The README's plot, and the full report, which holds no photo."""
    results = labelled(read_results(root / "eval" / "results"))
    figure = tradeoff([result for result in results if result.model.precision == "int8" or not result.model.weights])
    assert figure
    (root / "docs" / "tradeoff.png").write_bytes(png(figure))
    with tempfile.TemporaryDirectory() as scratch:
        write_report(Path(scratch), all_tables(results, full=True), all_plots(results))
        shutil.copyfile(Path(scratch, "report.html"), root / "eval" / "report.html")
