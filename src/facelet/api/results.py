"""What `evaluate` and `validate` return."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facelet.api.shown import Shown
from facelet.evaluation.formats import Table
from facelet.evaluation.results import Result
from facelet.report.tables import all_tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(Shown, Sequence[Result]):
    """A `Result` for each file. Each also holds what was measured into its folder before."""

    def __init__(self, folder: Path, results: Sequence[Result], shown: list[Table] | None = None) -> None:
        self.folder = folder
        self._results = list(results)
        self._shown = shown

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self._results)

    def __getitem__(self, key: Any) -> Any:
        """By position, or by the end of a file's name, such as `int8.onnx` or `facelet_s.int8.onnx`."""
        if not isinstance(key, str):
            return self._results[key]
        found = [each for each in self if f".{each.model.name}.{each.model.kind}".endswith(f".{key}")]
        if len(found) != 1:
            names = ", ".join(f"{each.model.name}.{each.model.kind}" for each in self)
            raise KeyError(f"{key} must pick one of {names}")
        return found[0]

    def tables(self) -> list[Table]:
        return self._shown or all_tables(self._results)

    def plot(self, protocol: str | None = None) -> "Figure | None":
        """Accuracy against latency, or a protocol's own plot: `verification`, `pose` or `distance`."""
        from facelet.evaluation import plots

        return plots.of_protocol(self._results, protocol) if protocol else plots.tradeoff(self._results)
