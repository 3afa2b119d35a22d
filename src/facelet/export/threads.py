"""Share the cores among whole jobs. A small network's ops are too short to gain from being split over them."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_limits

_MOST_JOBS = 4  # each holds its own maps and gradients in memory


@contextlib.contextmanager
def side_by_side(jobs: int = _MOST_JOBS) -> Iterator[Executor]:
    """Threads for up to that many `jobs` at once, each with its share of PyTorch's cores."""
    cores = torch.get_num_threads()
    workers = min(cores, jobs)
    share = cores // workers
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(share,))
    torch.set_num_threads(share)
    try:
        with threadpool_limits(share, "blas"):
            yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
