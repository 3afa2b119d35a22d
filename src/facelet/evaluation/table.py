"""Results as a Markdown table."""

import re
from collections.abc import Sequence
from typing import Any

from facelet.evaluation.results import Result

_TITLES = {
    "lfw": "LFW",
    "cfp_fp": "CFP-FP",
    "cfp_ff": "CFP-FF",
    "cplfw": "CPLFW",
    "calfw": "CALFW",
    "synthetic": "Synthetic pairs",
}
_FORMATS = {"tflite": "TFLite", "onnx": "ONNX", "pytorch": "PyTorch"}


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it reads well in a terminal too. Columns of numbers go to the right."""
    cells = [
        [re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(cell.split())) for cell in row]
        for row in (header, *rows)
    ]
    columns = list(zip(*cells, strict=True))
    widths = [max(3, *map(len, column)) for column in columns]
    right = [all(re.fullmatch(r"[\d.,x]*", cell) for cell in column[1:]) for column in columns]
    cells.insert(1, ["-" * (width - flag) + ":" * flag for width, flag in zip(widths, right, strict=True)])
    padded = (
        [(cell.rjust if flag else cell.ljust)(width) for cell, width, flag in zip(row, widths, right, strict=True)]
        for row in cells
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def suite_title(name: str) -> str:
    base, pixels, mirror = re.fullmatch(r"(.*?)(?:@(\d+))?(\+mirror)?", name, re.DOTALL).groups()  # type: ignore[union-attr]
    return _TITLES.get(base, base) + (f" at {pixels} px" if pixels else "") + (" with mirror" if mirror else "")


def _headline(suite: dict[str, Any]) -> tuple[str, float]:
    """Accuracy where there are folds, else TAR at the lowest FAR down to 1e-4 that the suite can show."""
    if "accuracy" in suite:
        return "", suite["accuracy"]
    rates = [(far, found) for far, found in suite["tar_at_far"].items() if found and float(far) >= 1e-4]
    return (f" TAR at {rates[-1][0]}", rates[-1][1]["tar"]) if rates else (" EER", suite["eer"])


def _naming(model: dict[str, Any]) -> dict[str, str]:
    untrained = model.get("training", {}).get("trained") is False
    mark = " (not trained)" if untrained else " (synthetic)" if model.get("synthetic") else ""
    return {
        "Model": model["name"] + mark,
        "File": f"{model['precision']} {_FORMATS.get(model['format'], model['format'])}",
    }


def accuracy_table(results: Sequence[Result]) -> str:
    """A row for each file. Each set of test images and each device has a column of its own."""
    rows: list[dict[tuple[str, str], str]] = []
    for result in results:
        model = result["model"]
        row = {(title, ""): cell for title, cell in _naming(model).items()}
        row["KB", ""] = f"{model['bytes'] / 1000:,.0f}" if "bytes" in model else ""
        row["M MACs", ""] = f"{model['macs'] / 1e6:.0f}" if "macs" in model else ""
        for suite_name, suite in result["suites"].items():
            kind, value = _headline(suite)
            row[suite_title(suite_name) + kind, suite["images_sha256"]] = f"{value:.2f}"
        rows.append(row)
    for row, result in zip(rows, results, strict=True):
        row |= {(f"ms, {where}", ""): f"{latency['median_ms']:.2f}" for where, latency in result["latency"].items()}
    columns = sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: key[0].startswith("ms, "))
    titles = [title for title, _ in columns]
    header = [f"{title} (images {images[:6]})" if titles.count(title) > 1 else title for title, images in columns]
    return markdown(header, [[row.get(column, "") for column in columns] for row in rows])


def target_row(model: dict[str, Any], report: dict[str, Any]) -> dict[str, str]:
    latency, agreement, delegation = (report.get(key, {}) for key in ("latency", "agreement", "delegation"))
    time = ", ".join(
        f"{latency[f'{kind}_ms']:.2f} {kind}" for kind in ("median", "p95", "mean") if f"{kind}_ms" in latency
    )
    share = f"{delegation['delegated']} of {delegation['ops']}" if "ops" in delegation else delegation.get("share", "")
    row = _naming(model) | {
        "Target": f"{report['target']}: {report['device']} ({report['kind']})",
        "Cosine to host": "identical"
        if agreement.get("identical")
        else f"{agreement['mean_cosine']:.4f}"
        if agreement
        else "",
        "ms": f"{report['estimated_ms']:.1f} estimated, {report['cycles'] / 1e6:.2f}M cycles"
        if "cycles" in report
        else time,
        "Memory, KB": ", ".join(
            f"{size / 1000:,.0f} {kind.removesuffix('_bytes')}" for kind, size in report["memory"].items()
        ),
        "Ops on fast kernels": share + (f", in {delegation['parts']} parts" if delegation.get("parts", 1) > 1 else ""),
    }
    return row | {suite_title(name): f"{_headline(suite)[1]:.2f}" for name, suite in report.get("suites", {}).items()}


def targets_table(results: Sequence[Result]) -> str:
    rows = [target_row(result["model"], report) for result in results for report in result["targets"].values()]
    header = list(dict.fromkeys(key for row in rows for key in row))
    return markdown(header, [[row.get(key, "") for key in header] for row in rows]) if rows else ""
