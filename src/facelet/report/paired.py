"""Whether two models differ on the same faces."""

from collections.abc import Sequence

import numpy as np

from facelet.evaluation.formats import Table, number
from facelet.evaluation.metrics import interval
from facelet.evaluation.protocols.base import Entry, Row
from facelet.evaluation.protocols.verification import Verification, Verified
from facelet.evaluation.results import Result, entries
from facelet.evaluation.titles import full_name


def mcnemar(first: str, second: str) -> tuple[int, int, float]:
    """From two lists of wrong pairs: how many only the first has, how many only the second, and the exact p."""
    from scipy.stats import binomtest

    one = set(first.split())
    other = set(second.split())
    only_first = len(one - other)
    only_second = len(other - one)
    differing = only_first + only_second
    return only_first, only_second, float(binomtest(only_first, differing).pvalue) if differing else 1.0


def _compared(ours: Verified, theirs: Verified) -> Row:
    if ours.wrong_pairs is not None and theirs.wrong_pairs is not None:
        only_ours, only_theirs, p = mcnemar(ours.wrong_pairs, theirs.wrong_pairs)
        return {
            "Only it wrong": str(only_ours),
            "Only the other": str(only_theirs),
            "p": f"{p:.2g}" if p >= 1e-6 else "under 1e-06",
            "Differs": "yes" if p < 0.05 else "no",
        }
    our_rounds, their_rounds = (np.array(str(each.resampled_tar).split(), float) for each in (ours, theirs))
    low, high = interval(our_rounds - their_rounds)
    return {"95% interval": f"{low:+.2f} to {high:+.2f}", "Differs": "yes" if low > 0 or high < 0 else "no"}


def paired_table(results: Sequence[Result], against: Result | None = None) -> Table:
    """Each model against one other, or else against the best on each suite. `results` are `labelled`."""

    def value(entry: Entry[Verified]) -> float:
        return Verification.headline(entry.figures).value

    testable = [
        entry
        for entry in entries(results, Verification)
        if entry.figures.wrong_pairs is not None or entry.figures.resampled_tar
    ]
    rows = []
    for entry in testable:
        rivals = [each for each in testable if each.suite == entry.suite]
        if against:
            rivals = [each for each in rivals if each.model is against.model]
        other = max(rivals, key=value, default=entry)
        if other is not entry:
            row = entry.row() | {"Against": full_name(other.model), "Points": number(value(entry) - value(other), 2)}
            row.pop("FAR", None)
            rows.append(row | _compared(entry.figures, other.figures))
    note = "At 5%, for each row alone. Listed pairs get McNemar's exact test, which takes them as independent. "
    note += "A suite of folders gets a paired bootstrap of its TAR over people."
    return Table.of("Paired tests", rows, note)
