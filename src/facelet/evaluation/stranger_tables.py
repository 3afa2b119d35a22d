"""The tables of the `strangers` protocol: a row for each group, and a column for each model."""

from collections.abc import Sequence
from typing import Any

from facelet.evaluation.formats import Table
from facelet.evaluation.results import Result, having
from facelet.evaluation.strangers import ENROLLED
from facelet.evaluation.titles import full_name, suite_title

_BRACKETS = "In brackets is the same file with one cosine threshold for every face."


def _cell(figures: dict[str, Any], key: str, digits: int) -> str:
    if figures[key] is None:
        return "none judged"
    plain = figures.get("cosine_alone", {}).get(key)
    return f"{figures[key]:.{digits}f}" + ("" if plain is None else f" ({plain:.{digits}f})")


def _by_model(results: Sequence[Result], part: str, key: str, digits: int = 1) -> dict[tuple[str, str], dict[str, str]]:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for result, name, suite in having(results, part):
        for group, figures in suite[part].items():
            if key != "named_rightly" or figures[key] is not None:
                row = rows.setdefault((name, group), {"Faces": suite_title(name), "Group": group})
                if "people" in figures:
                    row["People"] = f"{figures['people']:,}"
                row[full_name(result)] = _cell(figures, key, digits) + (
                    f" ({suite['leak']})" if suite.get("leak") else ""
                )
    return rows


def named_table(results: Sequence[Result]) -> Table:
    note = (
        f"Percent of the judged strangers who are given a name, with up to {ENROLLED} others of their group enrolled "
    )
    note += f"from one photo each. The runtime's defaults promise 1. {_BRACKETS}"
    return Table.of("Strangers named", list(_by_model(results, "strangers", "named").values()), note)


def cost_table(results: Sequence[Result]) -> Table:
    note = f"Percent of the enrolled people's other photos that get the right name, in the same galleries. {_BRACKETS}"
    return Table.of("People named rightly", list(_by_model(results, "strangers", "named_rightly").values()), note)


def judged_table(results: Sequence[Result]) -> Table:
    note = f"Percent of the crops that are not too poor to judge. {_BRACKETS}"
    return Table.of("Faces judged", list(_by_model(results, "strangers", "judged").values()), note)


def disguises_table(results: Sequence[Result]) -> Table:
    note = "Percent of the pairs of strangers that match when both are disguised alike. The defaults promise 0.1. "
    note += f"Simulated, and facelet's crowding is learned on such simulations. {_BRACKETS}"
    return Table.of("Disguised strangers matched", list(_by_model(results, "disguised", "matched", 2).values()), note)


STRANGER_TABLES = (named_table, cost_table, judged_table, disguises_table)
