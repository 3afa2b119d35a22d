"""`facelet table`."""

from dataclasses import dataclass, field
from pathlib import Path

from facelet.commands.options import parse
from facelet.evaluation.results import read_results
from facelet.evaluation.table import accuracy_table, targets_table
from facelet.runtime.files import write_atomic


@dataclass
class TableOptions:
    """Print result files as Markdown tables."""

    results: list[str] = field(default_factory=list)
    """Folders or files. By default results/, or else the published eval/results/."""
    out: str | None = None
    """Write the tables to this file too."""


def main(arguments: list[str]) -> None:
    options = parse(TableOptions, arguments)
    default = "eval/results" if not Path("results").exists() and Path("eval/results").exists() else "results"
    results = [result for folder in options.results or [default] for result in read_results(Path(folder).expanduser())]
    text = "\n\n".join(filter(None, (accuracy_table(results), targets_table(results))))
    if options.out:
        write_atomic(Path(options.out).expanduser(), text + "\n")
    print(text)
