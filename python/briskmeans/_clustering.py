"""A fitted model, or a Pipeline that ends in one, and the clusters that it makes of some rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from ._base import CenterModel
from ._bridge.data import Data
from ._checks import rows_to_query
from ._input.cells import holds_reals, refuse_unless_numbers
from ._input.columns import Columns, is_table
from ._input.lazy import has_open_order, loaded_together
from ._input.levels import is_missing
from ._input.slices import OBJECT_CELLS, slices
from ._input.table import as_vector
from ._pipeline import Steps
from ._probing.run import Run
from ._probing.taps import Tap, tapped
from ._types import Labels, MatrixLike

Fitted: TypeAlias = CenterModel | Pipeline


def totals(labels: Labels, weights: NDArray[np.float64] | None, n_clusters: int) -> NDArray[Any]:
    """Each cluster's rows, or the sum of their weights."""
    sums: NDArray[Any] = np.zeros(n_clusters, np.int64 if weights is None else np.float64)
    for rows in slices(len(labels)):
        sums += np.bincount(labels[rows], None if weights is None else weights[rows], n_clusters)
    return sums


class Clustering:
    """Rows as the model gets them, with their labels. `for_profile` also records what `Profile` needs."""

    def __init__(
        self,
        fitted: Fitted,
        X: MatrixLike,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        *,
        for_profile: bool = False,
    ) -> None:
        self.steps = Steps.of_ours(fitted)
        self.model: CenterModel = self.steps.model
        self.codebook = self.model._codebook()
        #: Whether a position among the rows means anything to the user.
        self.has_positions = not has_open_order(X)
        X, sample_weight, labels = loaded_together(X=X, sample_weight=sample_weight, labels=labels)
        # A vectoriser takes any iterable of texts, but a probe must pick rows.
        is_stream = isinstance(X, Iterable) and not hasattr(X, "__getitem__") and not hasattr(X, "shape")
        self.X = list(X) if is_stream else X
        self.taps: list[Tap] = []
        self.stand_ins = []
        if for_profile and self.steps.transformers:
            self.stand_ins = tapped(
                self.steps.transformers, self.taps, Columns(self.X) if is_table(self.X) else None
            )
        self.run = Run(self.steps.transformers, self.X, self.stand_ins) if self.steps.transformers else None
        rows = self.run.table if self.run else self.X
        self.table, self.threads = rows_to_query(self.model, rows, self.codebook.n_features)
        self.data = Data(self.table, sample_weight, self.codebook.metric, self.model.n_threads)
        if self.data.weights is not None and not self.data.weights.any():
            raise ValueError("sample_weight must not be all zero.")
        if labels is not None:
            self.labels = _checked_labels(labels, self.data.n_samples, self.codebook.n_clusters)

    @cached_property
    def labels(self) -> Labels:
        """Those that were given, or else those of `predict`."""
        return self.model._labels_of(self.table)

    @cached_property
    def sizes(self) -> NDArray[Any]:
        return totals(self.labels, self.data.weights, self.codebook.n_clusters)

    @cached_property
    def relative_weights(self) -> NDArray[np.float64] | None:
        """The heaviest is 1, so that their unit cannot make a product overflow."""
        weights = self.data.weights
        if weights is None:
            return None
        heaviest, relative = weights.max(), np.empty_like(weights)
        for rows in slices(len(weights)):
            np.divide(weights[rows], heaviest, out=relative[rows])
        return relative


def _checked_labels(given: ArrayLike, n_samples: int, n_clusters: int) -> Labels:
    values = as_vector(given, "labels")
    if values.shape != (n_samples,):
        raise ValueError(
            f"labels must have one item for each of the {n_samples} rows, not the shape {values.shape}."
        )
    labels = np.empty(n_samples, np.int32)
    for rows in slices(n_samples, OBJECT_CELLS):
        part = values[rows]
        if part.dtype == object:
            part = np.fromiter((np.nan if is_missing(cell) else cell for cell in part), object, len(part))
        if not holds_reals(part.dtype):
            refuse_unless_numbers(part, "labels")
        numbers = part.astype(np.float64)
        is_right = (numbers >= 0) & (numbers < n_clusters) & (numbers == np.floor(numbers))
        if not is_right.all():
            row = int(is_right.argmin())
            found = "a missing value" if np.isnan(numbers[row]) else part[row]
            wish = f"labels must be whole numbers from 0 to {n_clusters - 1}"
            raise ValueError(f"{wish}, but row {rows.start + row} has {found}.")
        labels[rows] = numbers
    return labels
