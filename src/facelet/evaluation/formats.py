"""A table as Markdown, CSV or LaTeX. Cells stay text in each."""

import csv
import html
import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from facelet.data.rows import as_text

_NUMBER = re.compile(r"[-+]?[\d.,]*x?( ± [\d.]+)?")
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    @classmethod
    def of(cls, title: str, rows: Sequence[dict[str, str]], note: str = "") -> "Table":
        header = list(dict.fromkeys(key for row in rows for key in row))
        return cls(title, header, [[row.get(key, "") for key in header] for row in rows], note)

    @property
    def numeric(self) -> list[bool]:
        return [all(_NUMBER.fullmatch(row[column]) for row in self.rows) for column in range(len(self.header))]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def markdown(table: Table) -> str:
    """Padded, so that it reads well in a terminal too."""
    cells = [list(map(markdown_text, row)) for row in (table.header, *table.rows)]
    shapes = [
        (max(3, *map(len, column)), right)
        for column, right in zip(zip(*cells, strict=True), table.numeric, strict=True)
    ]
    cells.insert(1, ["-" * (width - right) + ":" * right for width, right in shapes])
    padded = (
        [(cell.rjust if right else cell.ljust)(width) for cell, (width, right) in zip(row, shapes, strict=True)]
        for row in cells
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def as_markdown(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        parts += [f"### {table.title}"] if table.title else []
        parts += [markdown(table)] if table.rows else []
        parts += [markdown_text(line) for line in table.note.splitlines()]
    return "".join(f"{part}\n\n" for part in parts)


def as_html(table: Table) -> str:
    """For a notebook."""

    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("right" if numeric else "left" for numeric in table.numeric)
        aligned = zip(sides, map(html.escape, cells), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{cell}</{tag}>' for side, cell in aligned) + "</tr>"

    body = row(table.header, "th") + "".join(row(cells, "td") for cells in table.rows)
    notes = "".join(f"<p>{html.escape(line)}</p>" for line in table.note.splitlines())
    return f"<h4>{html.escape(table.title)}</h4><table>{body}</table>{notes}"


def number(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


def with_interval(value: float, interval: Sequence[float], digits: int = 2) -> str:
    low, high = interval
    return f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def as_csv(table: Table) -> str:
    text = io.StringIO()
    rows = (
        [cell.replace(",", "") if numeric else as_text(cell) for cell, numeric in zip(row, table.numeric, strict=True)]
        for row in table.rows
    )
    csv.writer(text, lineterminator="\n").writerows([map(as_text, table.header), *rows])
    return text.getvalue()


def _latex_text(cell: str, numeric: bool = False) -> str:
    text = " ".join(cell.split()).translate(str.maketrans(_LATEX))
    return re.sub(r"^([-+])", r"$\1$", text) if numeric else text


def _latex_header(header: Sequence[str]) -> list[str]:
    """Neighbours that are headed `GROUP: PART` share a line for the group, above their parts."""
    split = [title.rpartition(": ")[::2] for title in header]
    runs = [(group, len(list(members))) for group, members in itertools.groupby(group for group, _ in split)]
    if not any(group and count > 1 for group, count in runs):
        return [" & ".join(map(_latex_text, header)) + r" \\"]
    groups = []
    rules = []
    column = 1
    for group, count in runs:
        groups.append(rf"\multicolumn{{{count}}}{{c}}{{{_latex_text(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{column}-{column + count - 1}}}")
        column += count
    return [" & ".join(groups) + r" \\", " ".join(rules), " & ".join(_latex_text(part) for _, part in split) + r" \\"]


def latex(table: Table) -> str:
    """A `tabular` for the booktabs package."""
    columns = "".join("r" if numeric else "l" for numeric in table.numeric)
    rows = [" & ".join(map(_latex_text, row, table.numeric)) + r" \\" for row in table.rows]
    start = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *_latex_header(table.header), r"\midrule"]
    return "\n".join([*start, *rows, r"\bottomrule", r"\end{tabular}", ""])
