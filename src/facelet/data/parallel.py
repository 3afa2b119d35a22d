"""Work through a dataset in chunks, on all cores, with a progress bar."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
import joblib
from joblib.externals.loky import ProcessPoolExecutor
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")
Chunk = TypeVar("Chunk", bound=Sized)
Result = TypeVar("Result", bound=Sized)

# Decoding and detection release the interpreter lock, so threads serve until both images and cores are many.
_WORTH_PROCESSES = 8000


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def tracked(items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=escape(title))


def _single_threaded() -> None:
    cv2.setNumThreads(1)


def in_parallel(work: Callable[[Chunk], Result], chunks: Iterable[Chunk], images: int, title: str) -> Iterator[Result]:
    """Results in order. Only a few chunks are in flight, so memory does not grow with `images`."""
    workers, threads = joblib.cpu_count(), cv2.getNumThreads()
    executor = ProcessPoolExecutor if images >= _WORTH_PROCESSES and workers > 2 else ThreadPoolExecutor
    flying: collections.deque[Future[Result]] = collections.deque()
    try:
        with executor(workers, initializer=_single_threaded) as pool, progress_bar() as bar:
            task, chunks = bar.add_task(escape(title), total=images), iter(chunks)
            while True:
                flying.extend(pool.submit(work, chunk) for chunk in itertools.islice(chunks, 2 * workers - len(flying)))
                if not flying:
                    return
                result = flying.popleft().result()
                bar.advance(task, len(result))
                yield result
    finally:
        cv2.setNumThreads(threads)
