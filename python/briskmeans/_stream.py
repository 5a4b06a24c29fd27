"""The state of mini-batch k-means between steps, and its rule for stopping early."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._data import Data
from ._random import distinct_draws
from ._types import Floats


@dataclass
class Stream:
    centers: Floats
    #: The weight that each centre has had.
    counts: NDArray[np.float64]
    random: np.random.RandomState
    reassignment_ratio: float
    rows_since_reassignment: int = 0

    def step(self, data: Data, batch: NDArray[np.intp] | None = None) -> float:
        """Take in a batch drawn by weight, or else all of `data`. Returns its inertia before the move."""
        self.rows_since_reassignment += data.n_samples if batch is None else len(batch)
        due = not self.counts.all() or self.rows_since_reassignment >= 10 * len(self.centers)
        rows = None if batch is None else batch.astype(np.uint32)
        self.centers, inertia = data.native.minibatch_step(self.centers, self.counts, rows)
        if due:
            self.rows_since_reassignment = 0
            self._reassign_starved(data, batch)
        return inertia

    def _reassign_starved(self, data: Data, batch: NDArray[np.intp] | None) -> None:
        """Move the centres that have had least, at most one for every two rows, to rows of the batch."""
        # A power of two brings the counts near 1, where their product with the ratio cannot underflow.
        counts = np.ldexp(self.counts, -np.frexp(self.counts.max())[1])
        starved = np.flatnonzero(counts < min(float(self.reassignment_ratio), 1) * counts.max())
        if data.weights is not None:
            batch = data.pulling_rows() if batch is None else batch[data.pulling[batch]]
        n_rows = data.n_samples if batch is None else len(batch)
        starved = np.sort(starved[np.argsort(self.counts[starved], kind="stable")[: n_rows // 2]])
        if len(starved) == 0:
            return
        draws = distinct_draws(self.random, n_rows, len(starved))
        rows = data.dense_rows(draws if batch is None else batch[draws])
        if data.metric == "cosine":
            directed = np.square(rows, dtype=np.float64).any(axis=1)
            if not directed.any():
                return
            starved, rows = starved[directed], _native.codebook(rows[directed], data.metric)
        self.centers[starved] = rows
        # With no weight at all, a moved centre would be starved again at once.
        self.counts[starved] = np.delete(self.counts, starved).min()


@dataclass
class Patience:
    """Smooths the batches' mean cost, and counts the steps since it last fell."""

    smoothing: float
    limit: int | None
    cost: float | None = None
    lowest: float = inf
    idle_steps: int = 0

    def runs_out(self, cost: float) -> bool:
        self.cost = cost if self.cost is None else self.cost * (1 - self.smoothing) + cost * self.smoothing
        self.idle_steps = 0 if self.cost < self.lowest else self.idle_steps + 1
        self.lowest = min(self.lowest, self.cost)
        return self.limit is not None and self.idle_steps >= self.limit
