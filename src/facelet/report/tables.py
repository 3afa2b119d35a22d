"""The tables that cut across protocols, and the order of all tables."""

from collections import Counter
from collections.abc import Sequence

from facelet.device.reports import TargetReport
from facelet.evaluation.formats import Table, number
from facelet.evaluation.protocols import PROTOCOLS, Protocol
from facelet.evaluation.protocols.base import AT_THRESHOLD, Row
from facelet.evaluation.records import ModelFacts
from facelet.evaluation.results import Result, benchmark_leak, entries, labelled, read_suite, with_leak
from facelet.evaluation.titles import naming, suite_title
from facelet.report.paired import paired_table

NOT_RUN = "not run"


def _sizes(model: ModelFacts) -> Row:
    return {
        "KB": "" if model.bytes is None else number(model.bytes / 1e3, 0),
        "M MACs": "" if model.macs is None else number(model.macs / 1e6, 0),
    }


def _headlines(result: Result) -> Row:
    return {
        suite_title(name) + headline.title: scored.marked(number(headline.value, 2))
        for name, scored in result.suites.items()
        if (headline := scored.headline)
    }


def _times(result: Result) -> Row:
    return {f"ms, {where}": number(timing.median_ms, 2) for where, timing in result.latency.items()}


def accuracy_table(results: Sequence[Result]) -> Table:
    """A row for each file. Each set of test images and each device has a column of its own."""
    results = labelled(results)
    blank = dict.fromkeys((title for result in results for title in _headlines(result)), "")
    rows = [naming(each.model) | _sizes(each.model) | blank | _headlines(each) | _times(each) for each in results]
    return Table.of("Accuracy and latency", rows)


def summary_table(results: Sequence[Result]) -> Table:
    """A row for each model, with the columns that most of them have."""

    def merit(result: Result) -> tuple[int, bool, bool, float]:
        fastest = min((timing.median_ms or 0 for timing in result.latency.values()), default=0)
        return len(_headlines(result)), bool(result.latency), result.model.precision == "int8", -fastest

    by_model: dict[str, list[Result]] = {}
    for result in labelled(results):
        by_model.setdefault(result.model.name, []).append(result)
    chosen = [max(files, key=merit) for files in by_model.values()]
    columns = [naming(each.model) | _sizes(each.model) | _headlines(each) | _times(each) for each in chosen]
    filled = Counter(title for row in columns for title, cell in row.items() if cell)
    kept = [title for title in accuracy_table(chosen).header if 2 * filled[title] > len(chosen)]
    kept = [title for title in kept if title not in ("KB", "M MACs") or filled[title] == len(chosen)]
    rows = [{title: row.get(title) or NOT_RUN for title in kept} for row in columns]
    return Table.of("Summary", rows, "In percent. Each model is shown by its fastest int8 file that was fully scored.")


def groups_table(results: Sequence[Result]) -> Table:
    rows = []
    for entry in entries(results, Protocol):
        for part, group, cells in entry.scored.protocol.groups(entry.figures):
            row = entry.row()
            rows.append(row | {"Suite": f"{row['Suite']} {part}".strip(), "Group": group} | cells)
    return Table.of("Groups", rows, AT_THRESHOLD)


def _time_cell(report: TargetReport) -> str:
    if report.estimated_ms:
        return f"{report.estimated_ms:.1f} estimated" + (
            f", {report.cycles / 1e6:.2f}M cycles" if report.cycles else ""
        )
    if not (timing := report.latency):
        return ""
    kinds = {"median": timing.median_ms, "p95": timing.p95_ms, "mean": timing.mean_ms}
    return ", ".join(f"{time:.2f} {kind}" for kind, time in kinds.items() if time is not None)


def target_row(model: ModelFacts, report: TargetReport, label: str) -> Row:
    agreement = report.agreement
    delegation = report.delegation
    share = f"{delegation.delegated} of {delegation.ops}" if delegation.ops else delegation.share or ""
    if (delegation.parts or 1) > 1:
        share += f", in {delegation.parts} parts"
    sizes = {kind.removesuffix("_bytes").replace("_", " "): size for kind, size in report.memory.items()}
    row = naming(model) | {
        "Target": f"{label} ({report.kind})",
        "Cosine to host": ""
        if not agreement
        else "identical"
        if agreement.identical
        else number(agreement.mean_cosine, 4),
        "ms": _time_cell(report),
        "Memory, KB": ", ".join(f"{size / 1000:,.0f} {kind}" for kind, size in sizes.items()),
        "Ops on fast kernels": share,
    }
    for name, stored in report.suites.items():
        scored = with_leak(model, name, read_suite(stored))
        if headline := scored.headline:
            row[scored.marked(suite_title(name))] = number(headline.value, 2)
    return row


def targets_table(results: Sequence[Result]) -> Table:
    rows = [target_row(result.model, report, label) for result in results for label, report in result.targets.items()]
    return Table.of("Targets", rows)


def sources_table(results: Sequence[Result]) -> Table:
    rows = []
    for result in results:
        model = result.model
        checks = (model.training or {}).get("data", {}).get("lfw_overlap", {}).get("checked_by", "overlap unknown")
        overlap = checks if isinstance(checks, str) else " and ".join(checks)
        if leak := benchmark_leak(model, "lfw"):
            overlap += f" ({leak})"
        row = naming(model) | {"Model SHA-256": model.sha256[:12], "LFW overlap checked by": overlap}
        for name, scored in result.suites.items():
            row[f"{suite_title(name.partition('@')[0])} images"] = scored.conditions.images_sha256[:8]
        rows.append(row)
    return Table.of("Sources", rows, "The result files have the whole hashes, and those of the pair lists.")


def protocol_tables(results: Sequence[Result], name: str) -> list[Table]:
    """`results` are `labelled`."""
    found = entries(results, PROTOCOLS[name])
    return [table for table in PROTOCOLS[name].tables(found) if table.rows] if found else []


def all_tables(results: Sequence[Result], *, full: bool = False, against: Result | None = None) -> list[Table]:
    """Those that `evaluate` prints, or the `full` report's."""
    results = labelled(results)
    brief = [name for name, protocol in PROTOCOLS.items() if protocol.in_brief]
    tables = [summary_table(results)] if full else []
    tables += [accuracy_table(results), *(table for name in brief for table in protocol_tables(results, name))]
    tables += [groups_table(results), targets_table(results)]
    if full:
        tables.append(paired_table(results, against))
        tables += [table for name in PROTOCOLS if name not in brief for table in protocol_tables(results, name)]
        tables.append(sources_table(results))
    return [table for table in tables if table.rows]
