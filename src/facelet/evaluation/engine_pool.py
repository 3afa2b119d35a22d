"""Embed on all cores, with an engine for each. One crop's ops are too short to gain from being split over them."""

import functools
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np

from facelet.runtime.embedder import Embedder
from facelet.runtime.engines import Floats
from facelet.runtime.errors import require
from facelet.runtime.images import Pixels

_MOST_ENGINES = 8  # each holds its own copy of the weights
_LEAST_CROPS = 16  # for each engine


@functools.lru_cache(maxsize=1)
def _copies(embedder: Embedder, count: int) -> list[Embedder]:
    """Models are scored one after another, so only the latest one's are kept."""
    copies = [Embedder(embedder.path, preprocessing=embedder.preprocessing) for _ in range(count)]
    require(copies[-1].sha256 == embedder.sha256, f"{embedder.path} has changed since it was opened: run this again")
    return copies


def raw_on_all_cores(embedder: Embedder, crops: Pixels) -> Floats:
    """As `embedder.raw`. crops: (N, 112, 112, 3). Gives (N, D)."""
    cores = min(joblib.cpu_count(), _MOST_ENGINES)
    shares = min(cores, len(crops) // _LEAST_CROPS)
    if shares < 2:
        return embedder.raw(crops)
    with ThreadPoolExecutor(shares) as pool:
        return np.concatenate(list(pool.map(Embedder.raw, _copies(embedder, cores), np.array_split(crops, shares))))
