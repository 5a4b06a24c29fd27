"""The random rows of a mini-batch fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._data import Data
from ._slices import slices


@dataclass
class Sampler:
    """Draws with replacement. Only the weights' ratios count."""

    data: Data
    random: np.random.RandomState

    def batch(self, size: int) -> NDArray[np.intp]:
        """Rows drawn by weight, which then count equally."""
        if self.data.weights is None:
            return (self.random.random_sample(size) * self.data.n_samples).astype(np.intp)
        return self._draw(self._weight_sums, size)

    def sample(self, size: int) -> Data:
        """Rows that can pull a centre, weighted so that they stand for all: what a start is picked from.

        Unequal weights draw half by weight, which finds the few heavy rows, and half evenly, which finds
        enough distinct ones. A row of weight `w` so has the chance `p = w + mean(w)`, and weighs `w / p`.
        """
        data, weights = self.data, self.data.weights
        if weights is None and data.metric != "cosine":
            return data.take(self.random.randint(0, data.n_samples, size))
        pulling = data.pulling
        if weights is None or weights.min(where=pulling, initial=np.inf) == (
            top := weights.max(where=pulling, initial=0)
        ):
            counts = self._running_sums(lambda rows: pulling[rows])
            return data.take(counts.searchsorted(self.random.randint(0, int(counts[-1]), size), side="right"))
        mean = weights.sum(where=pulling) / top / np.count_nonzero(pulling)
        drawn = self._draw(
            self._running_sums(lambda rows: weights[rows] * pulling[rows] / top + mean * pulling[rows]), size
        )
        shares = weights[drawn] / top
        return data.take(drawn, shares / (shares + mean))

    @cached_property
    def _weight_sums(self) -> NDArray[np.float64]:
        weights = self.data.weights
        assert weights is not None
        top = weights.max()
        return self._running_sums(lambda rows: weights[rows] / top)

    def _running_sums(self, chances: Callable[[slice], NDArray[Any]]) -> NDArray[np.float64]:
        sums, total = np.empty(self.data.n_samples), 0.0
        for rows in slices(len(sums)):
            sums[rows] = chances(rows)
            sums[rows.start] += total
            total = np.cumsum(sums[rows], out=sums[rows])[-1]
        return sums

    def _draw(self, sums: NDArray[np.float64], size: int) -> NDArray[np.intp]:
        return np.asarray(sums.searchsorted(self.random.random_sample(size) * sums[-1], side="right"))
