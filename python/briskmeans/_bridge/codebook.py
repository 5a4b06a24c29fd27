"""Centres that the core prepares once, so that repeated queries are quick."""

from __future__ import annotations

import numpy as np

from .. import _native
from .._input.table import Table, result_dtype
from .._types import Floats, Labels
from .threads import Threads


class Codebook:
    """A copy of some centres under a metric. Any number of threads may use it at once."""

    def __init__(self, centers: Floats, metric: str) -> None:
        self.native = _native.Codebook(centers, metric)
        self.metric = metric
        self.n_clusters, self.n_features = centers.shape
        self.dtype = centers.dtype

    def holds(self, centers: Floats) -> bool:
        return centers.dtype == self.dtype and self.native.holds(centers)

    def labels(self, table: Table, threads: Threads) -> Labels:
        return table.passed_to(self.native.labels, threads)

    def nearest(self, table: Table, threads: Threads, n_nearest: int | None = None) -> tuple[Labels, Floats]:
        """Labels and distances. Both have `n_nearest` columns, or are vectors if that is `None`."""
        distances = self._empty(table, n_nearest or 1)
        labels = table.passed_to(self.native.nearest, threads, distances)
        return (labels[:, 0], distances[:, 0]) if n_nearest is None else (labels, distances)

    def distances(self, table: Table, threads: Threads) -> Floats:
        distances = self._empty(table, self.n_clusters)
        table.passed_to(self.native.transform, threads, distances)
        return distances

    def _empty(self, table: Table, n_columns: int) -> Floats:
        return np.empty((table.matrix.shape[0], n_columns), result_dtype(table.matrix, self))
