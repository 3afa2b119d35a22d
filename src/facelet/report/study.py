"""A study's cells as one table over seeds, and one plot."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from facelet.evaluation.drawing import colours_of, log_axis, name_points, panels, plain_text
from facelet.evaluation.formats import Table, number
from facelet.evaluation.protocols.base import Row
from facelet.evaluation.results import Result, with_leak
from facelet.evaluation.titles import file_title, suite_title

TITLE = "Study"


@dataclass(frozen=True)
class Cell:
    settings: dict[str, str]
    """Its value of each key that the grid varies."""
    results: dict[str, Result]
    """By precision: float, and int8 if the network can be."""
    milliseconds: dict[str, float]
    """Likewise."""
    failure: str | None = None

    @property
    def group(self) -> tuple[tuple[str, str], ...]:
        return tuple((key, value) for key, value in self.settings.items() if key != "seed")

    def figures(self, precision: str) -> dict[str, float]:
        """By a column's title."""
        if precision not in self.results:
            return {}
        result = self.results[precision]
        found = {}
        for name, scored in result.suites.items():
            if headline := scored.headline:
                found[with_leak(result.model, name, scored).marked(suite_title(name) + headline.title)] = headline.value
        return found


def _by_group(cells: Sequence[Cell]) -> list[list[Cell]]:
    groups: dict[object, list[Cell]] = {}
    for cell in cells:
        if not cell.failure:
            groups.setdefault(cell.group, []).append(cell)
    return list(groups.values())


def _values(cells: Sequence[Cell], precision: str, title: str) -> list[float]:
    return [figures[title] for cell in cells if title in (figures := cell.figures(precision))]


def _mean_and_sd(values: Sequence[float], sign: str = "") -> str:
    if not values:
        return "none"
    mean = f"{statistics.fmean(values):{sign}.2f}"
    return f"{mean} ± {statistics.stdev(values):.2f}" if len(values) > 1 else mean


def _time(cells: Sequence[Cell], precision: str) -> float | None:
    times = [cell.milliseconds[precision] for cell in cells if precision in cell.milliseconds]
    return statistics.median(times) if times else None


def _row(cells: Sequence[Cell]) -> Row:
    row = dict(cells[0].group) | {"Seeds": str(len(cells))}
    for title in cells[0].figures("float"):
        exact = _values(cells, "float", title)
        quantized = _values(cells, "int8", title)
        row[f"{title}: float"] = _mean_and_sd(exact)
        row[f"{title}: int8"] = _mean_and_sd(quantized)
        row[f"{title}: change"] = _mean_and_sd([b - a for a, b in zip(exact, quantized, strict=False)], "+")
    for precision in ("float", "int8"):
        if cells[0].milliseconds:
            row[f"ms: {precision}"] = number(_time(cells, precision), 2) or "none"
    return row


def study_tables(cells: Sequence[Cell], machine: str | None) -> list[Table]:
    groups = _by_group(cells)
    tables = []
    if groups:
        model = groups[0][0].results["float"].model
        note = f"Percent, as mean ± sample sd over seeds, on the {file_title(model).split()[1]} files. "
        note += "The change is int8 less float, for each seed."
        note += f" Times are medians on {machine}." if machine else ""
        note += " These models were trained on synthetic faces." if model.synthetic else ""
        tables.append(Table.of(TITLE, list(map(_row, groups)), note))
    failed = [cell.settings | {"Failure": cell.failure} for cell in cells if cell.failure]
    each = [
        cell.settings
        | {"Precision": precision}
        | {title: number(value, 2) for title, value in cell.figures(precision).items()}
        | {"KB": number((result.model.bytes or 0) / 1000, 0), "Model SHA-256": result.model.sha256[:12]}
        for cell in cells
        for precision, result in cell.results.items()
    ]
    tables += [Table.of("Failed cells", failed, "The same command tries these again."), Table.of("Cells", each)]
    return [table for table in tables if table.rows]


def study_plot(cells: Sequence[Cell], machine: str | None) -> Figure | None:
    """int8 accuracy against latency, or against file size if nothing was timed. Colour follows the first key."""
    groups = [group for group in _by_group(cells) if "int8" in group[0].results]
    titles = list(dict.fromkeys(title for group in groups for title in group[0].figures("int8")))
    if not titles:
        return None
    figure, axes = panels(len(titles), 2, (5.4, 4.4))
    families = [group[0].group[0][1] if group[0].group else "" for group in groups]
    colours = colours_of(families)
    labels = []
    for title, panel in zip(titles, axes, strict=True):
        points = []
        for group, family in zip(groups, families, strict=True):
            if values := _values(group, "int8", title):
                x = _time(group, "int8") or (group[0].results["int8"].model.bytes or 0) / 1000
                y = statistics.fmean(values)
                spread = statistics.stdev(values) if len(values) > 1 else None
                panel.errorbar(x, y, spread, fmt="o", ms=5, capsize=3, lw=1, color=colours[family])
                points.append((", ".join(value for _, value in group[0].group), x, y, colours[family]))
        panel.set_xscale("log")
        panel.margins(0.3, 0.1)
        panel.set(title=plain_text(title), ylabel="int8, % (mean ± sd over seeds)")
        log_axis(panel, f"ms ({machine})" if machine else "KB")
        labels.append(points)
    for panel, points in zip(axes, labels, strict=True):
        name_points(panel, points)
    return figure
