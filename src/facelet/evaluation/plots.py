"""Results as figures. Each function returns a Matplotlib figure, or None if the results have nothing for it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from facelet.evaluation.drawing import colours_of, legend, log_axis, name_points, panels, plain_text
from facelet.evaluation.protocols import PROTOCOLS
from facelet.evaluation.results import Result, entries, labelled
from facelet.evaluation.titles import file_title, suite_title

_MARKERS = "os^vD<>P"


class _Point(NamedTuple):
    milliseconds: float
    accuracy: float
    model: str
    file: str
    label: str


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (latency, accuracy) points, those that no faster one matches."""
    front: list[tuple[float, float]] = []
    for latency, accuracy in sorted(points, key=lambda each: (each[0], -each[1])):
        if not front or accuracy > front[-1][1]:
            front.append((latency, accuracy))
    return front


def _points(results: Sequence[Result]) -> dict[tuple[str, str, str], list[_Point]]:
    """By suite, what was measured on it, and machine."""
    points: dict[tuple[str, str, str], list[_Point]] = {}
    for result in results:
        name = result.model.name
        for (suite, scored), (where, timing) in itertools.product(result.suites.items(), result.latency.items()):
            if (headline := scored.headline) and timing.median_ms and headline.title != " EER":
                point = _Point(timing.median_ms, headline.value, name, file_title(result.model), scored.marked(name))
                points.setdefault((suite, headline.title.strip() or "Accuracy", where), []).append(point)
    return points


def _without_baseline(points: list[_Point]) -> list[_Point]:
    """A classical baseline far below would squeeze the rest together."""
    best = max(point.accuracy for point in points)
    return [point for point in points if point.model != "eigenfaces" or point.accuracy > best - 10]


def _draw(panel: Axes, points: list[_Point], colours: dict[str, Any], markers: dict[str, str]) -> None:
    panel.step(*zip(*pareto_front([point[:2] for point in points]), strict=True), where="post", color="0.6", lw=1)
    for point in points:
        panel.plot(*point[:2], markers[point.file], color=colours[point.model], ms=6)
    for model in {point.model for point in points}:  # a faint line joins a model's files
        own = sorted(point[:2] for point in points if point.model == model)
        panel.plot(*zip(*own, strict=True), color=colours[model], lw=0.6, alpha=0.5)
    panel.margins(0.12)


def tradeoff(results: Sequence[Result], suites: int = 3) -> Figure | None:
    """Accuracy against latency, with a panel for each of the first `suites` and each device."""
    points = _points(labelled(results))
    first = list(dict.fromkeys(suite for suite, _, _ in points))[:suites]
    points = {key: _without_baseline(own) for key, own in points.items() if key[0] in first}
    if not points:
        return None
    figure, axes = panels(len(points), size=(4.6, 4))
    everything = [point for own in points.values() for point in own]
    colours = colours_of(point.model for point in everything)
    markers = dict(zip(dict.fromkeys(point.file for point in everything), itertools.cycle(_MARKERS)))
    for ((suite, measure, where), own), panel in zip(points.items(), axes, strict=True):
        _draw(panel, own, colours, markers)
        panel.set(title=plain_text(suite_title(suite)), ylabel=plain_text(f"{measure}, %"))
        log_axis(panel, f"ms ({where})")
    shapes = [Line2D([], [], marker=marker, color="0.3", ls="", label=file) for file, marker in markers.items()]
    legend(figure, {}, [*shapes, Line2D([], [], color="0.6", lw=1, label="Pareto front")])
    for own, panel in zip(points.values(), axes, strict=True):
        slowest = {point.model: point for point in sorted(own)}
        name_points(panel, [(point.label, *point[:2], colours[point.model]) for point in slowest.values()])
    return figure


def of_protocol(results: Sequence[Result], name: str) -> Figure | None:
    found = entries(labelled(results), PROTOCOLS[name])
    return PROTOCOLS[name].plot(found) if found else None


def roc(results: Sequence[Result]) -> Figure | None:
    return of_protocol(results, "verification")


def distance(results: Sequence[Result]) -> Figure | None:
    return of_protocol(results, "distance")


def layer_damage(layers: dict[str, float], count: int = 15) -> Figure:
    """From the `layers` of an export's report."""
    figure, (panel,) = panels(1, size=(5, 4))
    worst = list(layers.items())[:count][::-1]
    panel.barh([plain_text(name) for name, _ in worst], [1e4 * cost for _, cost in worst])
    panel.set(xlabel="Cosine lost when this layer alone is int8, in units of 0.0001")
    return figure
