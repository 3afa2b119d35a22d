"""Lists and CSV files, as people and spreadsheets save them."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from facelet.runtime.errors import FaceletError, require

MAX_BYTES = 512 * 2**20

_SEPARATORS = "\t;|,"


def heading(cell: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


def nfc(text: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", text)


class Rows:
    """The cells of each line that has any, with the line's number. Quotes, padding and # comments are removed."""

    def __init__(self, content: bytes, origin: object) -> None:
        self.origin = origin
        try:
            self._text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise FaceletError(f"{origin}, line {line}: not UTF-8 text. Save the file as UTF-8") from None
        require("\0" not in self._text, f"{origin} is not UTF-8 text. Save the file as UTF-8")
        sample = [
            line.strip() for line in self._text[:20_000].splitlines() if line.strip() and not line.startswith("#")
        ]
        self.separator = next(
            (mark for mark in _SEPARATORS if 2 * sum(mark in line for line in sample) > len(sample)), None
        )
        """None where cells are apart by spaces."""

    @classmethod
    def of(cls, path: Path) -> Self:
        limit = f"over the limit of {MAX_BYTES >> 20} MiB for a list: give its folders or several lists"
        require(path.stat().st_size <= MAX_BYTES, f"{path} is {limit}")
        return cls(path.read_bytes(), path)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(self._text, newline=None)
        rows = (
            csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            if self.separator
            else map(str.split, lines)
        )
        try:
            for number, row in enumerate(rows, 1):
                cells = [cell.strip().strip('"').strip() for cell in row]
                cells = (
                    list(itertools.dropwhile(lambda cell: not cell, reversed(cells)))[::-1]
                    if cells and not cells[-1]
                    else cells
                )
                if cells and not cells[0].startswith("#"):
                    yield number, cells
        except csv.Error as error:
            raise FaceletError(f"{self.origin} is not a table: {error}") from None

    def fault(self, line: int, problem: str) -> FaceletError:
        return FaceletError(f"{self.origin}, line {line}: {problem}")


def as_text(cell: str) -> str:
    """A cell that no spreadsheet will take for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell
