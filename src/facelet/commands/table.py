"""`facelet table`."""

from dataclasses import dataclass, field
from pathlib import Path

from facelet.commands.options import parse
from facelet.data.settings import changed_keys, refuse_idle
from facelet.evaluation.report import worst_pairs, write_report
from facelet.evaluation.results import Result, labelled, read_results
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


def _named(results: list[Result], name: str) -> Result:
    found = [each for each in results if any(f"{label}.".startswith(f"{name}.") for label in each["model"]["label"])]
    labels = ", ".join(each["model"]["label"][-1] for each in results)
    require(len(found) == 1, f"against={name} must pick one of {labels}")
    return found[0]


def main(arguments: list[str]) -> None:
    options = parse(TableOptions, arguments)
    default = "eval/results" if not any(Path("results").glob("*.json")) and Path("eval/results").exists() else "results"
    refuse_idle(changed_keys(options), {"images": None if options.worst else "without worst="})
    folders = [Path(folder).expanduser() for folder in options.results or [default]]
    results = labelled([result for folder in folders for result in read_results(folder)])
    against = _named(results, options.against) if options.against else None
    worst = worst_pairs(results, options.worst, Path(options.images) if options.images else None)
    write_report(results, Path(options.out).expanduser(), against=against, worst=worst)
    shown = [accuracy_table(results), *([differences_table(results, against)] if against else [])]
    print(
        f"{as_markdown([table for table in shown if table.rows])}The full report is {Path(options.out, 'report.html')}."
    )
