"""Work through a dataset in chunks, on all cores, with a progress bar."""

import collections
import ctypes
import itertools
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import cv2
import joblib
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

_WORTH_PROCESSES = 150  # images


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def tracked[Item](items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=escape(title))


def _die_with_parent() -> None:
    """An orphan would keep the lock on its pack, and so stop the job from resuming."""
    set_parent_death_signal = 1  # from prctl.h
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _pool(workers: int, images: int) -> Executor:
    """Forked processes start at once. Elsewhere threads serve, since decoding and detection release the lock."""
    if sys.platform == "linux" and images >= _WORTH_PROCESSES and not multiprocessing.current_process().daemon:
        return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _die_with_parent)
    return ThreadPoolExecutor(workers)


def in_parallel[Chunk: Sized, Result: Sized](
    work: Callable[[Chunk], Result], chunks: Iterable[Chunk], images: int, title: str
) -> Iterator[Result]:
    """Results in order. Only a few chunks are in flight, so memory does not grow with `images`."""
    workers = joblib.cpu_count()
    threads = cv2.getNumThreads()
    chunks = iter(chunks)
    cv2.setNumThreads(1)
    try:
        with _pool(workers, images) as pool:
            flying = collections.deque(pool.submit(work, chunk) for chunk in itertools.islice(chunks, 2 * workers))
            with progress_bar() as bar:  # it starts a thread, so it comes after the fork
                task = bar.add_task(escape(title), total=images)
                while flying:
                    result = flying.popleft().result()
                    flying.extend(pool.submit(work, chunk) for chunk in itertools.islice(chunks, 1))
                    bar.advance(task, len(result))
                    yield result
    finally:
        cv2.setNumThreads(threads)
