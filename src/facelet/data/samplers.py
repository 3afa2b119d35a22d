"""Which images make up each step.

A batch depends only on the seed, the step and the rank. So a resumed run carries no sampler state, and every rank
has a batch for every step.
"""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from facelet.data.pack import Indices
from facelet.runtime.errors import require


class Sampler(ABC):
    def __init__(self, labels: Indices, batch: int, seed: int, rank: int, world: int) -> None:
        self.labels, self.batch, self.seed, self.rank, self.world = labels, batch, seed, rank, world

    @abstractmethod
    def __call__(self, step: int) -> Indices: ...

    def _random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])


class Shuffled(Sampler):
    """Every image once an epoch. With `weights`, a share `extra` of each batch is drawn by them instead."""

    def __init__(
        self,
        labels: Indices,
        batch: int,
        seed: int,
        rank: int = 0,
        world: int = 1,
        weights: NDArray[np.floating] | None = None,
        extra: float = 0.0,
    ) -> None:
        super().__init__(labels, batch, seed, rank, world)
        self._cumulative = np.cumsum(np.ones(0) if weights is None else weights, dtype=np.float64)
        self._drawn = round(batch * extra) if self._cumulative.any() else 0
        self._epoch, self._order = -1, labels[:0]

    def __call__(self, step: int) -> Indices:
        count = self.batch - self._drawn
        epochs, places = np.divmod((step * self.world + self.rank) * count + np.arange(count), len(self.labels))
        chosen = np.empty(count, np.int64)
        for epoch in np.unique(epochs):
            if epoch != self._epoch:
                self._epoch, self._order = epoch, self._random(0, epoch).permutation(len(self.labels))
            chosen[epochs == epoch] = self._order[places[epochs == epoch]]
        if not self._drawn:
            return chosen
        random = self._random(1, step, self.rank)
        drawn = np.searchsorted(self._cumulative, random.random(self._drawn) * self._cumulative[-1])
        return random.permutation(np.r_[chosen, drawn])


class PeopleByPictures(Sampler):
    """P people with K pictures each, for triplets. Ranks get different people whenever there are enough."""

    def __init__(self, labels: Indices, batch: int, seed: int, rank: int = 0, world: int = 1, k: int = 4) -> None:
        super().__init__(labels, batch, seed, rank, world)
        require(batch % k == 0 and batch >= 2 * k, f"batch={batch} must be head.k={k} times two or more people")
        self.k, self._counts = k, np.bincount(labels)
        self._by_person, self._starts = np.argsort(labels, kind="stable"), np.cumsum(self._counts) - self._counts
        self._people = np.flatnonzero(self._counts > 1)
        require(len(self._people) > 1, "head=triplet needs at least two people with two pictures each")

    def __call__(self, step: int) -> Indices:
        wanted = self.batch // self.k * self.world
        everyone = self._random(0, step).choice(self._people, min(wanted, len(self._people)), replace=False)
        random = self._random(1, step, self.rank)
        people = np.resize(everyone, (self.world, self.batch // self.k))[self.rank]
        picks = [np.resize(random.permutation(self._counts[person]), self.k) for person in people]
        return self._by_person[(self._starts[people, None] + picks).ravel()]
