"""Results as tables."""

from collections.abc import Iterator, Sequence
from typing import Any

from scipy.stats import binomtest

from facelet.evaluation.camera import Camera
from facelet.evaluation.formats import Table, markdown, markdown_text
from facelet.evaluation.pose import pitch_kept
from facelet.evaluation.results import Result, having, labelled, leak_of
from facelet.evaluation.stranger_tables import STRANGER_TABLES
from facelet.evaluation.titles import full_name, naming, suite_cell, suite_title

Row = dict[str, str]

_BANDS = ("least", "more", "much", "most")
_AT_THRESHOLD = "Percent, as each model's runtime decides at the false-accept rate shown."


def _number(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


def _headline(suite: dict[str, Any]) -> tuple[str, float]:
    """Accuracy where there are folds, else TAR at the lowest FAR down to 1e-4 that the suite can show."""
    if "accuracy" in suite:
        return "", suite["accuracy"]
    rates = [(far, found) for far, found in suite["tar_at_far"].items() if found and float(far) >= 1e-4]
    return (f" TAR at {rates[-1][0]}", rates[-1][1]["tar"]) if rates else (" EER", suite["eer"])


def accuracy_table(results: Sequence[Result]) -> Table:
    """A row for each file. Each set of test images and each device has a column of its own."""
    results = labelled(results)
    suites = list(having(results, "eer"))
    rows = {id(result): naming(result["model"]) for result in results}
    for result in results:
        sizes = {"KB": ("bytes", 1e3), "M MACs": ("macs", 1e6)}
        rows[id(result)] |= {
            title: _number(result["model"][key] / unit, 0) if key in result["model"] else ""
            for title, (key, unit) in sizes.items()
        }
    for result, name, suite in suites:
        kind, value = _headline(suite)
        mark = f" ({suite['leak']})" if suite["leak"] else ""
        rows[id(result)][suite_title(name) + kind] = _number(value, 2) + mark
    scored = list(dict.fromkeys(key for row in rows.values() for key in row))
    timed = [
        dict.fromkeys(scored, "")
        | rows[id(result)]
        | {f"ms, {where}": _number(latency["median_ms"], 2) for where, latency in result["latency"].items()}
        for result in results
    ]
    return Table.of("Accuracy and latency", timed)


def _about(result: Result, name: str, suite: dict[str, Any]) -> Row:
    return naming(result["model"]) | {"Suite": suite_cell(name, suite), "FAR": f"{suite['threshold']['far']:.0e}"}


def rates_table(results: Sequence[Result]) -> Table:
    def span(value: float, low_high: list[float]) -> str:
        return f"{value:.2f} ({low_high[0]:.2f} to {low_high[1]:.2f})"

    rows = [
        naming(result["model"])
        | {
            "Suite": suite_cell(name, suite),
            "Accuracy": span(suite["accuracy"], suite["accuracy_interval"]) if "accuracy" in suite else "",
        }
        | {"EER": _number(suite["eer"], 2), "No face found": str(suite["undetected"])}
        | {
            f"TAR at {far}": span(found["tar"], found["interval"])
            for far, found in suite["tar_at_far"].items()
            if found
        }
        for result, name, suite in having(results, "eer")
    ]
    return Table.of(
        "Verification", rows, "Percent, with 95% intervals from resampling people (pairs, where nobody is named)."
    )


def pose_table(results: Sequence[Result]) -> Table:
    rows = []
    for result, name, suite in having(results, "enrolment"):
        for enrolment, found in suite["enrolment"].items():
            cells = list(zip(*(found["map"][key] for key in ("pitch", "yaw", "tar")), strict=True))
            views = {
                "Yaw 60": [(0, -60), (0, 60)],
                "Yaw 90": [(0, -90), (0, 90)],
                "Up 30": [(30, 0)],
                "Up 60": [(60, 0)],
                "Down 30": [(-30, 0)],
                "Down 60": [(-60, 0)],
            }
            tars = {title: [tar for *view, tar in cells if tuple(view) in chosen] for title, chosen in views.items()}
            row = _about(result, name, suite) | {"Enrolment": enrolment, "TAR, all poses": _number(found["tar"])}
            rows.append(
                row
                | {title: _number(sum(each) / len(each)) for title, each in tars.items() if each}
                | {"Strangers": _number(found["far"], 2)}
            )
    return Table.of("Pose", rows, f"{_AT_THRESHOLD} Angles are true ones, in degrees.")


def angle_table(results: Sequence[Result]) -> Table:
    rows = [
        _about(result, name, suite)
        | {
            f"{axis.title()}, {word}": _number(found["tar"])
            for axis in ("yaw", "pitch")
            for word, found in zip(_BANDS, suite[axis].values(), strict=False)
        }
        for result, name, suite in having(results, "angles")
    ]
    rows += [
        _about(result, name, suite) | {pair: _number(found["tar"]) for pair, found in suite["by_pose"].items()}
        for result, name, suite in having(results, "by_pose")
    ]
    return Table.of(
        "TAR by angle",
        rows,
        f"{_AT_THRESHOLD} Angles are ranked by landmarks, which cannot give degrees.",
    )


def distance_table(results: Sequence[Result]) -> Table:
    rows = []
    for result, name, suite in having(results, "cameras"):
        goal, pose = suite["goal"], result["suites"].get("pose")
        for title, found in suite["cameras"].items():
            camera, furthest = Camera(found["width"], found["fov"], found["height"]), found["furthest_metres"]
            row = _about(result, name, suite) | {
                "Camera": f"{title} ({camera.width} px, {camera.fov:g} deg, {camera.height:g} m up)"
            }
            beyond = "over " * (suite["least_pixels"] == suite["pixels"][0])
            row[f"Metres at TAR {goal['tar']:g}"] = "never" if furthest is None else f"{beyond}{furthest:.1f}"
            row[f"Width needed at {goal['metres']:g} m"] = _number(found["width_needed"], 0)
            row["Pitch at 1 m"] = _number(camera.pitch(1), 0)
            rows.append(row | {"TAR kept at that pitch": _number(pose and 100 * pitch_kept(pose, camera.pitch(1)))})
    note = "Simulated. facelet's models train on similar degradation, which favours them. "
    note += "The cost of pitch is read from the pose map, and is not in the metres."
    return Table.of("Distance", rows, note)


def identification_table(results: Sequence[Result]) -> Table:
    titles = {"rank1": "Rank-1", "named_rightly": "Named rightly", "strangers_accepted": "Strangers accepted"}
    rows = [
        _about(result, name, suite) | {"Gallery": size} | {title: _number(found[key]) for key, title in titles.items()}
        for result, name, suite in having(results, "galleries")
        for size, found in suite["galleries"].items()
    ]
    return Table.of("Identification from one photo", rows, _AT_THRESHOLD)


def _groups(found: Any, where: str = "") -> Iterator[tuple[str, str, dict[str, Any]]]:
    for key, value in found.items() if isinstance(found, dict) else ():
        if key == "groups":
            yield from ((where, group, figures) for group, figures in value.items())
        else:
            yield from _groups(value, key)


def groups_table(results: Sequence[Result]) -> Table:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{word}: {text(each['tar'])}" for word, each in zip(_BANDS, value.values(), strict=False))
        return ", ".join(map(text, value)) if isinstance(value, list) else _number(value, 2 * isinstance(value, float))

    rows = [
        _about(result, name, suite)
        | {"Suite": f"{suite_cell(name, suite)} {where}".strip(), "Group": group}
        | {key.replace("_", " "): text(value) for key, value in figures.items()}
        for result in results
        for name, suite in result["suites"].items()
        for where, group, figures in _groups(suite)
    ]
    return Table.of("Groups", rows, _AT_THRESHOLD)


def paired_test(first: dict[str, Any], second: dict[str, Any]) -> tuple[int, int, float]:
    """McNemar's exact test: the pairs that only the first got wrong, those that only the second did, and p."""
    one, other = (set(suite["wrong_pairs"].split()) for suite in (first, second))
    only = len(one - other), len(other - one)
    return *only, float(binomtest(only[0], sum(only)).pvalue) if any(only) else 1.0


def differences_table(results: Sequence[Result], against: Result | None = None) -> Table:
    """Each model against one other, or else against the best on each suite."""
    suites, rows = list(having(results, "wrong_pairs")), []
    for result, name, suite in suites:
        same = [
            (r, s)
            for r, n, s in suites
            if n == name and all(s[key] == suite[key] for key in ("images_sha256", "protocol_sha256"))
        ]
        other, theirs = max(same, key=lambda each: (each[0] is against, each[1]["accuracy"]))
        if other is not result and against in (None, other):
            ours, only_theirs, p = paired_test(suite, theirs)
            row = naming(result["model"]) | {"Suite": suite_cell(name, suite), "Against": full_name(other)}
            row |= {
                "Points": _number(suite["accuracy"] - theirs["accuracy"], 2),
                "Only it wrong": str(ours),
                "Only the other": str(only_theirs),
            }
            rows.append(row | {"p": f"{p:.2g}" if p >= 1e-6 else "under 1e-06", "Differs": "yes" if p < 0.05 else "no"})
    return Table.of(
        "Paired tests", rows, "McNemar's exact test at 5%, for each row alone. It takes pairs as independent."
    )


def target_row(model: dict[str, Any], report: dict[str, Any], label: str) -> Row:
    latency, agreement, delegation = (report.get(key, {}) for key in ("latency", "agreement", "delegation"))
    time = ", ".join(
        f"{latency[f'{kind}_ms']:.2f} {kind}" for kind in ("median", "p95", "mean") if f"{kind}_ms" in latency
    )
    share = f"{delegation['delegated']} of {delegation['ops']}" if "ops" in delegation else delegation.get("share", "")
    row = naming(model) | {
        "Target": f"{label} ({report['kind']})",
        "Cosine to host": "identical" if agreement.get("identical") else _number(agreement.get("mean_cosine"), 4),
        "ms": f"{report['estimated_ms']:.1f} estimated, {report['cycles'] / 1e6:.2f}M cycles"
        if "cycles" in report
        else time,
        "Memory, KB": ", ".join(
            f"{size / 1000:,.0f} {kind.removesuffix('_bytes')}" for kind, size in report["memory"].items()
        ),
        "Ops on fast kernels": share + (f", in {delegation['parts']} parts" if delegation.get("parts", 1) > 1 else ""),
    }
    return row | {
        suite_cell(name, {"leak": leak_of(model, name, suite)}): _number(_headline(suite)[1], 2)
        for name, suite in report.get("suites", {}).items()
    }


def targets_table(results: Sequence[Result]) -> Table:
    rows = [
        target_row(result["model"], report, label) for result in results for label, report in result["targets"].items()
    ]
    return Table.of("Targets", rows)


def sources_table(results: Sequence[Result]) -> Table:
    rows = []
    for result in results:
        overlap = (
            result["model"]
            .get("training", {})
            .get("data", {})
            .get("lfw_overlap", {})
            .get("checked_by", "overlap unknown")
        )
        row = naming(result["model"]) | {"Model SHA-256": result["model"]["sha256"][:12]}
        row["LFW overlap checked by"] = overlap if isinstance(overlap, str) else " and ".join(overlap)
        if leak := leak_of(result["model"], "lfw", {}):
            row["LFW overlap checked by"] += f" ({leak})"
        data = {name.partition("@")[0]: suite for name, suite in result["suites"].items()}
        rows.append(row | {f"{suite_title(name)} images": suite["images_sha256"][:8] for name, suite in data.items()})
    return Table.of("Sources", rows, "The result files have the whole hashes, and those of the pair lists.")


def all_tables(results: Sequence[Result], *, full: bool = False, against: Result | None = None) -> list[Table]:
    results = labelled(results)
    tables = [
        make(results)
        for make in (
            accuracy_table,
            pose_table,
            angle_table,
            distance_table,
            identification_table,
            groups_table,
            *STRANGER_TABLES,
            targets_table,
        )
    ]
    tables += [differences_table(results, against)] if full or against else []
    tables += [rates_table(results), sources_table(results)] if full else []
    return [table for table in tables if table.rows]


def as_markdown(tables: Sequence[Table]) -> str:
    parts = (
        f"### {table.title}\n\n{markdown(table)}\n\n" + f"{markdown_text(table.note)}\n\n" * bool(table.note)
        for table in tables
    )
    return "".join(parts)
