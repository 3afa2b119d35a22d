"""Tables and plots as files to publish: Markdown, CSV, LaTeX and one HTML page that needs nothing else."""

import base64
import functools
import html
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import StrictUndefined, Template
from matplotlib.figure import Figure
from PIL import Image

from facelet.evaluation import plots
from facelet.evaluation.drawing import png
from facelet.evaluation.formats import Table, as_csv, as_markdown, latex
from facelet.evaluation.protocols import PROTOCOLS
from facelet.evaluation.protocols.verification import Verification, degradation
from facelet.evaluation.results import Result, entries
from facelet.evaluation.scoring import split_name
from facelet.evaluation.suites import open_suite
from facelet.evaluation.titles import full_name, suite_title
from facelet.report.tables import protocol_tables
from facelet.runtime.errors import require
from facelet.runtime.outputs import Outputs

PAGE = "report.html"

Pictures = dict[str, list[tuple[str, str]]]
"""By a heading: each picture as a data URL, and its caption."""


def _inline(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def worst_pairs(results: Sequence[Result], sources: Sequence[str], images: Path | None) -> Pictures:
    """Each model's worst mistakes on the suites in `sources`, which must be at hand."""
    opened = functools.cache(lambda name: open_suite(name, images))
    shown: Pictures = {}
    for source, split in map(split_name, sources):
        suite = opened(source)
        change = degradation(split)
        scored = [
            entry
            for entry in entries(results, Verification)
            if entry.scored.conditions.images_sha256 == suite.faces.fingerprint
            and entry.scored.conditions.protocol_sha256 == suite.protocol
            and split_name(entry.scored.conditions.name or entry.suite)[1] == split
        ]
        require(scored and suite.pairs, f"worst={source}: no result has pairs of those very images")
        assert suite.pairs
        for entry in scored:
            pictures = shown.setdefault(f"{full_name(entry.model)}, on {suite_title(entry.suite)}", [])
            for pair, cosine in (entry.figures.worst_pairs or {}).items():
                first, second = suite.faces.take(suite.pairs.rows[int(pair)])
                content = io.BytesIO()
                both = np.hstack([first, change(second[None])[0] if change else second])
                Image.fromarray(both).save(content, "JPEG", quality=90)
                caption = f"{'One person' if suite.pairs.same[int(pair)] else 'Two people'}, cosine {cosine:.2f}"
                pictures.append((_inline(content.getvalue(), "jpeg"), caption))
    return shown


def all_plots(results: Sequence[Result]) -> dict[str, Figure]:
    """By the title of the table that each belongs to. `results` are `labelled`."""
    drawn = {"Summary": plots.tradeoff(results)}
    for name in PROTOCOLS:
        if tables := protocol_tables(results, name):
            drawn[tables[0].title] = plots.of_protocol(results, name)
    return {title: figure for title, figure in drawn.items() if figure}


def write_report(
    out: Path,
    tables: Sequence[Table],
    figures: dict[str, Figure],
    worst: Pictures | None = None,
    extra: dict[str, bytes] | None = None,
) -> None:
    """The files of an earlier report there are replaced or removed."""
    source = Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8")
    page = Template(source, autoescape=True, undefined=StrictUndefined, trim_blocks=True).render(
        tables=tables,
        plots={title: _inline(png(figure), "png") for title, figure in figures.items()},
        worst=worst or {},
        extra=list(extra or ()),
    )
    files: dict[str, bytes | str] = {"report.md": as_markdown(tables), **(extra or {})}
    for table in tables:
        files |= {f"{_stem(table.title)}.csv": as_csv(table), f"{_stem(table.title)}.tex": latex(table)}
    report_outputs(out).write(files | {PAGE: page}, whole=True)


def _stem(title: str) -> str:
    return re.sub(r"\W+", "_", title.lower())


def report_outputs(out: Path) -> Outputs:
    """An earlier page has a heading for each table that was written beside it, and a link to any other file."""
    page = (out / PAGE).read_text("utf-8", "replace") if (out / PAGE).is_file() else ""
    if "<title>facelet report</title>" not in page:
        return Outputs(out)
    stems = [_stem(html.unescape(title)) for title in re.findall(r'<h2 id="part\d+">(.+?)</h2>', page)]
    tables = [f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "tex")]
    return Outputs(out, [PAGE, "report.md", *tables, *re.findall(r'<a download href="([\w.]+)">', page)])
