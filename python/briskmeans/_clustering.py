"""A fitted model, or a Pipeline that ends in one, and the clusters that it makes of some rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from ._base import CenterModel
from ._bridge.data import Data
from ._input.slices import slices
from ._pipeline import Steps
from ._types import Labels, MatrixLike

Fitted: TypeAlias = CenterModel | Pipeline


def totals(labels: Labels, weights: NDArray[np.float64] | None, n_clusters: int) -> NDArray[Any]:
    """Each cluster's rows, or the sum of their weights."""
    sums: NDArray[Any] = np.zeros(n_clusters, np.int64 if weights is None else np.float64)
    for rows in slices(len(labels)):
        sums += np.bincount(labels[rows], None if weights is None else weights[rows], n_clusters)
    return sums


class Clustering:
    """Rows as the model gets them, with their labels."""

    def __init__(self, fitted: Fitted, X: MatrixLike, sample_weight: ArrayLike | None = None) -> None:
        self.X = list(X) if isinstance(X, Iterator) else X
        self.steps = Steps.of_ours(fitted)
        self.model: CenterModel = self.steps.model
        self.codebook = self.model._codebook()
        self.table, self.threads = self.model._query(self.steps.transform(self.X), self.codebook.n_features)
        self.data = Data(self.table, sample_weight, self.codebook.metric, self.model.n_threads)
        if self.data.weights is not None and not self.data.weights.any():
            raise ValueError("sample_weight must not be all zero.")
        self.labels = self.model._labels_of(self.table)

    @cached_property
    def sizes(self) -> NDArray[Any]:
        return totals(self.labels, self.data.weights, self.codebook.n_clusters)

    @cached_property
    def relative_weights(self) -> NDArray[np.float64] | None:
        """The heaviest is 1, so that their unit cannot make a product overflow."""
        weights = self.data.weights
        return None if weights is None else weights / weights.max()
