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
from facelet.runtime.outputs import Outputs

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
        own = (suite.faces.fingerprint, suite.protocol, split)
        scored = [
            (result, name, found)
            for result, name, found in having(results, "worst_pairs")
            if (found["images_sha256"], found["protocol_sha256"], split_name(found.get("name", name))[1]) == own
        ]
        require(scored and suite.pairs, f"worst={source}: no result has pairs of those very images")
        assert suite.pairs
        for result, name, found in scored:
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
    """`results` are `labelled`. The files of an earlier report there are replaced or removed."""
    tables = all_tables(results, full=True, against=against)
    files = {"report.md": as_markdown(tables)}
    for table in tables:
        files |= {f"{_stem(table.title)}.csv": as_csv(table), f"{_stem(table.title)}.tex": latex(table)}
    Outputs(out, _earlier_files(out)).write(files | {"report.html": _html(tables, results, worst or {})}, whole=True)


def _stem(title: str) -> str:
    return re.sub(r"\W+", "_", title.lower())


def _earlier_files(out: Path) -> list[str]:
    """An earlier page has a heading for each table that was written beside it."""
    page = (out / "report.html").read_text("utf-8", "replace") if (out / "report.html").is_file() else ""
    if "<title>facelet report</title>" not in page:
        return []
    stems = map(_stem, re.findall(r'<h2 id="part\d+">(.+?)</h2>', page))
    return ["report.html", "report.md", *(f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "tex"))]
