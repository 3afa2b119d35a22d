"""Results as figures. Each function returns a Matplotlib figure, or None if the results have nothing for it."""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from facelet.evaluation.camera import Camera
from facelet.evaluation.results import Result, having, labelled
from facelet.evaluation.titles import naming, suite_title

_MARKERS = "os^vD<>P"


def _text(words: str) -> str:
    return words.replace("$", r"\$").lstrip("_")  # neither a formula nor hidden from the legend


def _panels(count: int, columns: int = 3, size: tuple[float, float] = (4.2, 3.4)) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns + 2, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _colours(results: Sequence[Result]) -> dict[str, Any]:
    return dict(
        zip(
            dict.fromkeys(result["model"]["name"] for result in results),
            itertools.cycle(matplotlib.color_sequences["tab10"]),
        )
    )


def _legend(figure: Figure, colours: dict[str, Any], extra: Sequence[Line2D] = ()) -> None:
    lines = [Line2D([], [], color=colour, lw=3, label=_text(name)) for name, colour in colours.items()]
    figure.legend(handles=[*lines, *extra], loc="outside right upper", frameon=False, fontsize=9)


def _log_axis(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=_text(label))
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    axes.grid(alpha=0.25)


def _one_file_each(results: Sequence[Result], key: str) -> list[tuple[Result, str, dict[str, Any]]]:
    """A model's files draw nearly the same curve, so the one that would ship stands for them."""
    ordered = sorted(having(results, key), key=lambda each: each[0]["model"]["precision"] != "int8")
    chosen: dict[tuple[str, str], Any] = {}
    for result, name, suite in ordered:
        chosen.setdefault((result["model"]["name"], name), (result, name, suite))
    return list(chosen.values())


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (latency, accuracy) points, those that no faster one matches."""
    front: list[tuple[float, float]] = []
    for point in sorted(points, key=lambda each: (each[0], -each[1])):
        front += [point] if not front or point[1] > front[-1][1] else []
    return front


def tradeoff(results: Sequence[Result], suites: int = 3) -> Figure | None:
    """Accuracy against latency, with a panel for each suite and device."""
    results = labelled(results)
    panels: dict[tuple[str, str, str], list[tuple[Result, float, float]]] = {}
    names = list(dict.fromkeys(name for _, name, _ in having(results, "accuracy")))[:suites]
    for result, name, suite in having(results, "accuracy"):
        for where, latency in result["latency"].items() if name in names else ():
            panels.setdefault((name, where, suite["images_sha256"]), []).append(
                (result, latency["median_ms"], suite["accuracy"])
            )
    if not panels:
        return None
    figure, axes = _panels(len(panels))
    colours, kinds = (
        _colours(results),
        dict.fromkeys(naming(result["model"])["File"] for points in panels.values() for result, _, _ in points),
    )
    markers = dict(zip(kinds, itertools.cycle(_MARKERS)))
    for ((name, where, _), points), panel in zip(panels.items(), axes, strict=True):
        # A classical baseline far below would squeeze the rest together.
        best = max(accuracy for _, _, accuracy in points)
        shown = [point for point in points if point[0]["model"]["name"] != "eigenfaces" or point[2] > best - 10]
        panel.step(*zip(*pareto_front([point[1:] for point in shown]), strict=True), where="post", color="0.6", lw=1)
        for result, latency, accuracy in shown:
            panel.plot(
                latency,
                accuracy,
                markers[naming(result["model"])["File"]],
                color=colours[result["model"]["name"]],
                ms=7,
            )
            if leak := result["suites"][name].get("leak"):
                panel.annotate(leak, (latency, accuracy), (5, -10), textcoords="offset points", fontsize=7)
        panel.set(title=_text(suite_title(name)), ylabel="Accuracy, %")
        _log_axis(panel, f"ms ({where})")
    drawn = {
        name: colour
        for name, colour in colours.items()
        if any(line.get_color() == colour for panel in axes for line in panel.lines)
    }
    shapes = [
        Line2D([], [], marker=marker, color="0.3", ls="", label=kind)
        for kind, marker in markers.items()
        if any(line.get_marker() == marker for panel in axes for line in panel.lines)
    ]
    _legend(figure, drawn, [*shapes, Line2D([], [], color="0.6", lw=1, label="Pareto front")])
    return figure


def roc(results: Sequence[Result]) -> Figure | None:
    results = labelled(results)
    curves, colours = _one_file_each(results, "roc"), _colours(results)
    names = list(dict.fromkeys(name for _, name, _ in curves))
    if not names:
        return None
    figure, axes = _panels(len(names))
    for result, name, suite in curves:
        panel = axes[names.index(name)]
        panel.semilogx(suite["roc"]["far"], suite["roc"]["tar"], color=colours[result["model"]["name"]])
        panel.set(title=_text(suite_title(name)), xlabel="FAR", ylabel="TAR, %")
        panel.grid(alpha=0.25)
    _legend(figure, colours)
    return figure


def pose_maps(results: Sequence[Result]) -> Figure | None:
    results = labelled(results)
    maps = [
        (result, name, found["map"])
        for result, _, suite in _one_file_each(results, "enrolment")
        for name, found in suite["enrolment"].items()
    ]
    if not maps:
        return None
    figure, axes = _panels(len(maps), 4, (3.1, 2.5))
    for (result, name, cells), panel in zip(maps, axes, strict=True):
        (pitches, rows), (yaws, columns) = (np.unique(cells[key], return_inverse=True) for key in ("pitch", "yaw"))
        grid = np.full((len(pitches), len(yaws)), np.nan)
        grid[rows, columns] = cells["tar"]
        image = panel.imshow(grid, origin="lower", vmin=0, vmax=100, aspect="auto", interpolation="none")
        panel.set_xticks(range(0, len(yaws), 2), yaws[::2], fontsize=8)
        panel.set_yticks(range(len(pitches)), pitches, fontsize=8)
        panel.set(xlabel="Yaw", ylabel="Pitch (up)")
        panel.set_title(_text(f"{result['model']['name']}, {name}"), fontsize=10)
    figure.colorbar(image, ax=axes, label="TAR, %", shrink=min(1, 8 / len(maps)))
    return figure


def distance(results: Sequence[Result]) -> Figure | None:
    results = labelled(results)
    curves, colours = _one_file_each(results, "cameras"), _colours(results)
    names = list(dict.fromkeys((name, camera) for _, name, suite in curves for camera in suite["cameras"]))
    if not names:
        return None
    figure, axes = _panels(len(names))
    for result, name, suite in curves:
        for title, found in suite["cameras"].items():
            camera, panel = Camera(found["width"], found["fov"], found["height"]), axes[names.index((name, title))]
            panel.plot(
                [camera.metres(pixels) for pixels in suite["pixels"]],
                suite["tar"],
                ".-",
                color=colours[result["model"]["name"]],
            )
            panel.axhline(suite["goal"]["tar"], color="0.6", lw=0.8, ls="--")
            panel.set(
                title=_text(f"{title}, {camera.width} px wide (simulated)"),
                xlabel="Metres",
                ylabel=_text(f"TAR on {suite_title(name)}, %"),
                ylim=(0, 101),
            )
            panel.grid(alpha=0.25)
    _legend(figure, colours)
    return figure


def layer_damage(layers: dict[str, float], count: int = 15) -> Figure:
    """From the `layers` of an export's report."""
    figure, (panel,) = _panels(1, size=(5, 4))
    worst = list(layers.items())[:count][::-1]
    panel.barh([_text(name) for name, _ in worst], [1e4 * cost for _, cost in worst])
    panel.set(xlabel="Cosine lost when this layer alone is int8, in units of 0.0001")
    return figure
