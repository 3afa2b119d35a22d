"""Which images make up each step.

A batch depends only on the seed, the step, the rank and the number of batches before it. So a resumed run carries no
sampler state, and every rank has a batch for every step.
"""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from facelet.data.pack import UNLABELLED, Indices
from facelet.runtime.errors import require

Weights = NDArray[np.floating]


class Sampler(ABC):
    """`weights` says how often each image is drawn, relative to the others."""

    def __init__(self, labels: Indices, batch: int, seed: int, rank: int, world: int, weights: Weights | None) -> None:
        self.labels = labels
        self.batch = batch
        self.seed = seed
        self.rank = rank
        self.world = world
        self.weights = weights
        self._offset = 0

    @abstractmethod
    def __call__(self, step: int) -> Indices:
        """A step may be negative: a replay starts with the faces of the steps before the first."""

    def resume(self, step: int, batches: int) -> None:
        """Go on after `batches` batches over all ranks, however many ranks took the first `step` steps."""
        self._offset = batches - step * self.world

    def _batch_number(self, step: int) -> int:
        return self._offset + step * self.world + self.rank

    def generator(self, *keys: int) -> np.random.Generator:
        """The same for the same seed and `keys`."""
        return np.random.default_rng([self.seed, *(int(key) % 2**32 for key in keys)])


class Shuffled(Sampler):
    """Every image once an epoch, or as often as its weight says.

    A share `favoured_share` of each batch is drawn in proportion to `favoured` instead. Those few images come
    round so often that a model learns them by heart, so they go last, in the rows that augmentation blends.
    """

    def __init__(
        self,
        labels: Indices,
        batch: int,
        seed: int,
        rank: int = 0,
        world: int = 1,
        weights: Weights | None = None,
        favoured: Weights | None = None,
        favoured_share: float = 0.0,
    ) -> None:
        super().__init__(labels, batch, seed, rank, world, weights)
        if favoured is not None and weights is not None:
            favoured = favoured * weights
        self._cumulative = np.cumsum(np.ones(0) if favoured is None else favoured, dtype=np.float64)
        self._drawn = round(batch * favoured_share) if self._cumulative.any() else 0
        self._epoch: int | None = None
        self._order = labels[:0]

    def _epoch_order(self, epoch: int) -> Indices:
        random = self.generator(0, epoch)
        count = len(self.labels)
        order = random.permutation(count)
        if self.weights is None:
            return order
        # Systematic resampling: each image comes its expected number of times, rounded up or down.
        edges = np.cumsum(self.weights[order], dtype=np.float64)
        places = (np.arange(count) + random.random()) * edges[-1] / count
        return random.permutation(order[np.searchsorted(edges[:-1], places, side="right")])

    def __call__(self, step: int) -> Indices:
        count = self.batch - self._drawn
        epochs, places = np.divmod(self._batch_number(step) * count + np.arange(count), len(self.labels))
        chosen = np.empty(count, np.int64)
        for epoch in np.unique(epochs).tolist():
            if epoch != self._epoch:
                self._epoch = epoch
                self._order = self._epoch_order(epoch)
            chosen[epochs == epoch] = self._order[places[epochs == epoch]]
        if not self._drawn:
            return chosen
        random = self.generator(1, step, self.rank)
        drawn = np.searchsorted(self._cumulative, random.random(self._drawn) * self._cumulative[-1])
        return np.r_[chosen, drawn]


class PKSampler(Sampler):
    """P people with K pictures each, for triplets. Ranks get different people whenever there are enough.

    Unlabelled images fill the end of each batch, in their share of the data.
    """

    def __init__(
        self,
        labels: Indices,
        batch: int,
        seed: int,
        rank: int = 0,
        world: int = 1,
        weights: Weights | None = None,
        k: int = 4,
    ) -> None:
        super().__init__(labels, batch, seed, rank, world, weights)
        require(batch % k == 0 and batch >= 2 * k, f"batch={batch} must be head.k={k} times two or more people")
        self.k = k
        labelled = np.flatnonzero(labels != UNLABELLED)
        self._counts = np.bincount(labels[labelled])
        self._by_person = labelled[np.argsort(labels[labelled], kind="stable")]
        self._starts = np.cumsum(self._counts) - self._counts
        self._people = np.flatnonzero(self._counts > 1)
        require(len(self._people) > 1, "head=triplet needs at least two people with two pictures each")
        self._chances = None
        if weights is not None:
            mean_weights = (np.bincount(labels[labelled], weights[labelled]) / self._counts.clip(1))[self._people]
            self._chances = mean_weights / mean_weights.sum()

        self._unlabelled = np.flatnonzero(labels == UNLABELLED)
        self._p = batch // k
        if len(self._unlabelled):
            labelled_share = float(np.average(labels != UNLABELLED, weights=weights))
            self._p = max(2, min(self._p - 1, round(self._p * labelled_share)))
        own_weights = None if weights is None else weights[self._unlabelled]
        self._filler = Shuffled(self._unlabelled, batch - self._p * k, seed, rank, world, own_weights)

    def resume(self, step: int, batches: int) -> None:
        self._filler.resume(step, batches)

    def __call__(self, step: int) -> Indices:
        wanted = min(self._p * self.world, len(self._people))
        everyone = self.generator(0, step).choice(self._people, wanted, replace=False, p=self._chances)
        random = self.generator(1, step, self.rank)
        people = np.resize(everyone, (self.world, self._p))[self.rank]
        picks = [np.resize(random.permutation(self._counts[person]), self.k) for person in people]
        chosen: Indices = self._by_person[(self._starts[people, None] + picks).ravel()]
        return np.r_[chosen, self._unlabelled[self._filler(step)]] if self._filler.batch else chosen
