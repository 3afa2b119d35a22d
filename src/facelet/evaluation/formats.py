"""A table as Markdown, CSV or LaTeX. Cells stay text in each."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from facelet.data.rows import as_text

_NUMBER = re.compile(r"-?[\d.,]*x?")
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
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


def as_csv(table: Table) -> str:
    text = io.StringIO()
    rows = (
        [cell.replace(",", "") if number else as_text(cell) for cell, number in zip(row, table.numeric, strict=True)]
        for row in table.rows
    )
    csv.writer(text, lineterminator="\n").writerows([map(as_text, table.header), *rows])
    return text.getvalue()


def latex(table: Table) -> str:
    """A `tabular` for the booktabs package."""
    header, *rows = (
        " & ".join(" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in (table.header, *table.rows)
    )
    columns = "".join("r" if number else "l" for number in table.numeric)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )
