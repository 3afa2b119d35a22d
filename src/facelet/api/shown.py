"""What the API's results share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from facelet.evaluation.formats import Table, as_html, as_markdown
from facelet.runtime.errors import FaceletError, one_line


class Shown(ABC):
    """Shows its tables in a terminal or a notebook, and stands for its folder wherever a path is wanted."""

    folder: Path

    @abstractmethod
    def tables(self) -> list[Table]: ...

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return as_markdown(self.tables()).rstrip()

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self.tables()))


def guarded[**Arguments, Returned](function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """A file that cannot be read or written is the caller's to put right, like any other `FaceletError`."""

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **keys: Arguments.kwargs) -> Returned:
        try:
            return function(*arguments, **keys)
        except OSError as error:
            raise FaceletError(one_line(error)) from error

    return wrapper
