"""`facelet table`."""

from dataclasses import dataclass, field
from pathlib import Path

from facelet.commands.options import parse
from facelet.evaluation.models import label_of
from facelet.evaluation.report import worst_pairs, write_report
from facelet.evaluation.results import read_results
from facelet.evaluation.table import accuracy_table, as_markdown, differences_table
from facelet.runtime.errors import require


@dataclass
class TableOptions:
    """Turn result files into Markdown, CSV, LaTeX and an HTML report, and print the main table."""

    results: list[str] = field(default_factory=list)
    """Folders or files. By default results/, or else the published eval/results/."""
    out: str = "report"
    against: str | None = None
    """The model that the others are tested against, named like its result file. By default the best on each suite."""
    worst: list[str] = field(default_factory=list)
    """Suites whose worst pairs the HTML report shows. That puts photos of faces into it."""
    images: str | None = None
    """Where those suites' photos are, if not in the usual place."""


def main(arguments: list[str]) -> None:
    options = parse(TableOptions, arguments)
    default = "eval/results" if not any(Path("results").glob("*.json")) and Path("eval/results").exists() else "results"
    results = [result for folder in options.results or [default] for result in read_results(Path(folder).expanduser())]
    labels = {label_of(result["model"]): result for result in results}
    named = [result for label, result in labels.items() if f"{label}.".startswith(f"{options.against}.")]
    require(not options.against or len(named) == 1, f"against={options.against} must pick one of {', '.join(labels)}")
    against = named[0] if options.against else None
    worst = worst_pairs(results, options.worst, Path(options.images) if options.images else None)
    write_report(results, Path(options.out).expanduser(), against=against, worst=worst)
    shown = [accuracy_table(results), *([differences_table(results, against)] if against else [])]
    print(
        f"{as_markdown([table for table in shown if table.rows])}The full report is {Path(options.out, 'report.html')}."
    )
