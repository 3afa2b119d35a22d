"""Results as files to publish: Markdown, CSV, LaTeX and one HTML page that needs nothing else."""

import base64
import functools
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import StrictUndefined, Template
from matplotlib.figure import Figure
from PIL import Image

from facelet.evaluation import plots
from facelet.evaluation.formats import Table, as_csv, latex
from facelet.evaluation.results import Result, having
from facelet.evaluation.splits import degradation, split_name
from facelet.evaluation.suites import Suite, open_suite
from facelet.evaluation.table import all_tables, as_markdown
from facelet.evaluation.titles import full_name, suite_title
from facelet.runtime.errors import require
from facelet.runtime.files import write_atomic

_PLOTS = {
    "Accuracy and latency": plots.tradeoff,
    "Verification": plots.roc,
    "Pose": plots.pose_maps,
    "Distance": plots.distance,
}


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"Software": None})
    return content.getvalue()


def _inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def worst_pairs(
    results: Sequence[Result], sources: Sequence[str], images: Path | None
) -> dict[str, list[tuple[str, str]]]:
    """Pictures of each model's worst mistakes on the suites in `sources`, which must be at hand."""
    opened = functools.cache(lambda name: open_suite(name, images))
    shown: dict[str, list[tuple[str, str]]] = {}
    for source, split in map(split_name, sources):
        suite: Suite = opened(source)
        scored = [each for each in having(results, "worst_pairs") if each[1] == suite.name + f"@{split}" * bool(split)]
        require(scored and suite.pairs, f"worst={source}: no result has pairs of that suite")
        assert suite.pairs
        for result, name, found in scored:
            same = (found["images_sha256"], found["protocol_sha256"]) == (suite.faces.fingerprint, suite.protocol)
            require(same, f"{full_name(result)} was scored on other images than those of {source}")
            for pair, cosine in found["worst_pairs"].items():
                first, second = suite.faces.take(suite.pairs.rows[int(pair)])
                change, content = degradation(split), io.BytesIO()
                Image.fromarray(np.hstack([first, change(second[None])[0] if change else second])).save(
                    content, "JPEG", quality=90
                )
                caption = f"{'One person' if suite.pairs.same[int(pair)] else 'Two people'}, cosine {cosine:.2f}"
                shown.setdefault(f"{full_name(result)}, on {suite_title(name)}", []).append(
                    (_inline(content.getvalue(), "jpeg"), caption)
                )
    return shown


def _html(tables: Sequence[Table], results: Sequence[Result], worst: dict[str, list[tuple[str, str]]]) -> str:
    figures = {title: _inline(png(figure), "png") for title, draw in _PLOTS.items() if (figure := draw(results))}
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    return Template(source, autoescape=True, undefined=StrictUndefined, trim_blocks=True).render(
        tables=tables, plots=figures, worst=worst
    )


def write_report(
    results: Sequence[Result],
    out: Path,
    *,
    against: Result | None = None,
    worst: dict[str, list[tuple[str, str]]] | None = None,
) -> None:
    tables = all_tables(results, full=True, against=against)
    files = {"report.md": as_markdown(tables), "report.html": _html(tables, results, worst or {})}
    for table in tables:
        stem = re.sub(r"\W+", "_", table.title.lower())
        files |= {f"{stem}.csv": as_csv(table), f"{stem}.tex": latex(table)}
    for name, content in files.items():
        write_atomic(out / name, content)
