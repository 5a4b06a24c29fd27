"""Converts and checks X once, so that several calls into the core can share that work."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._input.lazy import loaded_together
from .._input.names import Names, feature_names
from .._input.stack import Stack
from .._input.table import as_table, as_weights, result_dtype
from .._types import Floats, Labels, MatrixLike
from .codebook import Codebook
from .options import Options
from .threads import threads


class Data:
    """Rows with their weights and metric. Calls on one `Data` share its checks, lengths and encoded rows.

    `for_fit` has the options of the fit that follows, if one does. The core then decides whether to encode
    the rows while it checks them. Errors count rows from `first_row`.
    """

    def __init__(
        self,
        X: MatrixLike,
        sample_weight: ArrayLike | None,
        metric: str,
        n_threads: int | None,
        *,
        for_fit: Options | None = None,
        first_row: int = 0,
    ) -> None:
        X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
        find_threads = partial(threads, n_threads)
        self._table = table = as_table(X, threads=find_threads)
        self.matrix = matrix = table.matrix
        self.n_samples: int = matrix.shape[0]
        self.n_features: int = matrix.shape[1]
        self.weights = as_weights(sample_weight, self.n_samples)
        self.metric = metric
        self.n_threads = n_threads
        try:
            self.native = table.passed_to(
                _native.Data, self.weights, metric, find_threads, table.location(), for_fit, first_row
            )
        except ValueError as error:
            # The rows of a `Stack` are in files, which `TableKMeans` does not take.
            if "contains NaN" in str(error) and not isinstance(matrix, Stack):
                error.args = (f"{error} TableKMeans takes a table with missing values.",)
            raise

    @cached_property
    def names(self) -> Names:
        return feature_names(self._table.labels)

    def active_rows(self) -> NDArray[np.uint32]:
        """The rows that count towards a centre: those of positive weight, which under cosine are not zero."""
        return self.native.active_rows()

    def dense_rows(self, rows: Any) -> Floats:
        """A copy of some rows, in the centres' type."""
        taken = self.matrix[rows]
        return np.asarray(taken if isinstance(taken, np.ndarray) else taken.toarray(), result_dtype(taken))

    def distances_to(self, codebook: Codebook, labels: Labels) -> NDArray[np.float64]:
        """The distance from each row to the centre of its label."""
        distances = np.empty(self.n_samples)
        _native.distances_to_own(self.native, codebook.native, labels, distances)
        return distances

    def labels_and_inertia(self, codebook: Codebook) -> tuple[Labels, float]:
        labels = np.empty(self.n_samples, np.int32)
        return labels, self.native.inertia(codebook.native, labels)
