"""Work through a dataset in chunks, on all cores, with a progress bar."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import joblib
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def tracked(items: Iterable[Chunk], total: int, title: str) -> Iterator[Chunk]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=escape(title))


def in_parallel(work: Callable[[Chunk], Result], chunks: Iterable[Chunk], count: int, title: str) -> Iterator[Result]:
    """Results in order. Only a few chunks are in flight, so memory does not grow with `count`."""
    workers = max(1, min(joblib.cpu_count(), count // 4))  # a process costs about a second to start
    pool = joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    return tracked(pool(joblib.delayed(work)(chunk) for chunk in chunks), count, title)
