"""`table`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from facelet.api.keys import options_of
from facelet.api.results import Results
from facelet.api.shown import Shown, guarded
from facelet.data.settings import changed_keys, refuse_idle
from facelet.evaluation.formats import Table
from facelet.evaluation.protocols import own_protocol
from facelet.evaluation.results import Result, labelled, read_results
from facelet.report.page import PAGE, all_plots, worst_pairs, write_report
from facelet.report.tables import all_tables
from facelet.runtime.errors import require
from facelet.runtime.files import StrPath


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
    protocol: list[str] = field(default_factory=list)
    """MODULE.CLASS of each protocol of your own in the results. Naming it allows the import."""


@dataclass(repr=False)
class Report(Shown):
    folder: Path
    by_title: dict[str, Table]
    plots: dict[str, Figure]
    """By the title of their table."""
    leading: list[str]
    """The titles of the tables that it shows of itself."""

    @property
    def page(self) -> Path:
        return self.folder / PAGE

    def tables(self) -> list[Table]:
        return [self.by_title[title] for title in self.leading if title in self.by_title]


def _named(results: list[Result], name: str) -> Result:
    found = [each for each in results if any(f"{label}.".startswith(f"{name}.") for label in each.file_names)]
    labels = ", ".join(each.file_names[-1] for each in results)
    require(len(found) == 1, f"against={name} must pick one of {labels}")
    return found[0]


def _own_files(results: Any) -> Any:
    """`Results` stand for their own files, and not for all that their folder holds."""
    if isinstance(results, Results):
        return list(results)
    if isinstance(results, list | tuple):
        return [file for each in results for file in (each if isinstance(each, Results) else [each])]
    return results


@guarded
def table(results: StrPath | Sequence[StrPath] | None = None, **keys: Any) -> Report:
    """Write results as Markdown, CSV, LaTeX and one HTML page. The keys are the fields of `TableOptions`."""
    options = options_of(TableOptions, keys | {"results": _own_files(results)})
    refuse_idle(changed_keys(options), {"images": None if options.worst else "without worst="})
    for target in options.protocol:
        own_protocol(target)
    published = not any(Path("results").glob("*.json")) and Path("eval/results").exists()
    folders = [Path(each).expanduser() for each in options.results or ["eval/results" if published else "results"]]
    found = labelled([result for folder in folders for result in read_results(folder)])
    against = _named(found, options.against) if options.against else None
    worst = worst_pairs(found, options.worst, Path(options.images).expanduser() if options.images else None)
    tables = all_tables(found, full=True, against=against)
    plots = all_plots(found)
    out = Path(options.out).expanduser()
    write_report(out, tables, plots, worst)
    leading = ["Summary", "Paired tests"] if against else ["Summary"]
    return Report(out, {each.title: each for each in tables}, plots, leading)
