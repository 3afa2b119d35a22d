"""What the plots share."""

import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

# Where a label is tried, in points from its mark, nearest first.
_OFFSETS = [(side * 7, up) for up in (0, 8, -8, 16, -16, 26, -26, 38, -38) for side in (1, -1)]


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"Software": None})
    return content.getvalue()


class Plot(Figure):
    """A notebook shows it, with or without pyplot."""

    def _repr_png_(self) -> bytes:
        return png(self)


def plain_text(words: str) -> str:
    return words.replace("$", r"\$").lstrip("_")  # neither a formula nor hidden from the legend


def panels(count: int, columns: int = 3, size: tuple[float, float] = (4.2, 3.4)) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Plot((size[0] * columns + 2, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def colours_of(names: Iterable[str]) -> dict[str, Any]:
    return dict(zip(sorted(set(names)), itertools.cycle(matplotlib.color_sequences["tab10"])))


def legend(figure: Figure, colours: dict[str, Any], extra: Sequence[Line2D] = ()) -> None:
    lines = [Line2D([], [], color=colour, lw=3, label=plain_text(name)) for name, colour in colours.items()]
    figure.legend(handles=[*lines, *extra], loc="outside right upper", frameon=False, fontsize=9)


def log_axis(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=plain_text(label))
    low, high = axes.get_xlim()
    if high < 2 * low:  # a narrower axis would make timing noise look like a difference
        middle = (low * high) ** 0.5
        axes.set_xlim(middle / 2**0.5, middle * 2**0.5)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    axes.grid(alpha=0.25)


def name_points(axes: Axes, labels: Sequence[tuple[str, float, float, Any]]) -> None:
    """labels: text, x, y and colour. Each goes where it covers least. Call this last, when the axes are final."""
    axes.figure.draw_without_rendering()  # type: ignore[union-attr]
    marks = [point for line in axes.lines if line.get_marker() != "None" for point in line.get_xydata()]  # type: ignore[union-attr]
    taken = [Bbox.from_bounds(x - 5, y - 5, 10, 10) for x, y in map(axes.transData.transform, marks)]
    for text, x, y, colour in labels:
        label = axes.annotate(plain_text(text), (x, y), (0, 0), textcoords="offset points", fontsize=8, va="center")
        label.set(color=colour, in_layout=False, bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5})
        tried = []
        for offset in _OFFSETS:
            label.set(position=offset, horizontalalignment="left" if offset[0] > 0 else "right")
            box = label.get_window_extent().padded(1)
            outside = not (axes.bbox.contains(box.x0, box.y0) and axes.bbox.contains(box.x1, box.y1))
            tried.append((box.count_overlaps(taken) + 2 * outside, offset, box))
        _, offset, box = min(tried, key=lambda each: each[0])
        label.set(position=offset, horizontalalignment="left" if offset[0] > 0 else "right")
        taken.append(box)
        if abs(offset[1]) > 10:
            line = {"arrowstyle": "-", "color": colour, "lw": 0.5, "shrinkA": 0}
            axes.annotate("", (x, y), offset, textcoords="offset points", arrowprops=line).set_in_layout(False)
