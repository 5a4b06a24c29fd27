"""The common first step of `summarize`, `align` and the plots: transform X, check it, and label its rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from .._base import CenterModel
from .._bridge.data import Data
from .._checks import rows_to_query
from .._input.cells import holds_reals, refuse_unless_numbers
from .._input.lazy import has_stable_order, loaded_together
from .._input.slices import OBJECT_CELLS, joined, slices
from .._input.table import as_vector
from .._types import Labels, MatrixLike
from .pipeline import Steps
from .probing.hooks import HookedSteps
from .probing.output import PipelineOutput
from .tables.levels import is_missing

Fitted: TypeAlias = CenterModel | Pipeline


def cluster_totals(labels: Labels, weights: NDArray[np.float64] | None, n_clusters: int) -> NDArray[Any]:
    """Each cluster's number of rows, or the sum of their weights."""
    sums: NDArray[Any] = np.zeros(n_clusters, np.int64 if weights is None else np.float64)
    for rows in slices(len(labels)):
        sums += np.bincount(labels[rows], None if weights is None else weights[rows], n_clusters)
    return sums


class Clustering:
    """The rows as the model gets them, and their labels. `for_profile` adds the hooks that probes need."""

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
        #: Whether row numbers mean anything to the user. Those of a shuffled Dask frame do not.
        self.has_positions = has_stable_order(X)
        X, sample_weight, labels = loaded_together(X=X, sample_weight=sample_weight, labels=labels)
        # A vectoriser takes any iterable of texts, but a probe needs to index the rows.
        is_stream = isinstance(X, Iterable) and not hasattr(X, "__getitem__") and not hasattr(X, "shape")
        self.X = list(X) if is_stream else X
        transformers = self.steps.transformers
        self.hooked = HookedSteps(transformers, self.X) if transformers and for_profile else None
        self.output = PipelineOutput(transformers, self.X, self.hooked) if transformers else None
        rows = self.output.table if self.output else self.X
        self.table, self.threads = rows_to_query(self.model, rows, self.codebook.n_features)
        self.data = Data(self.table, sample_weight, self.codebook.metric, self.model.n_threads)
        if self.data.weights is not None and not self.data.weights.any():
            raise ValueError("sample_weight must not be all zero.")
        if labels is not None:
            self.labels = _checked_labels(labels, self.data.n_samples, self.codebook.n_clusters)

    @cached_property
    def labels(self) -> Labels:
        """The labels of `predict`, unless the constructor was given labels."""
        return joined([self.model._labels_of(part) for part in self.table.parts()])

    @cached_property
    def sizes(self) -> NDArray[Any]:
        return cluster_totals(self.labels, self.data.weights, self.codebook.n_clusters)

    @cached_property
    def relative_weights(self) -> NDArray[np.float64] | None:
        """The weights divided by the largest, so that multiplying by them cannot overflow."""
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
        is_valid = (numbers >= 0) & (numbers < n_clusters) & (numbers == np.floor(numbers))
        if not is_valid.all():
            row = int(is_valid.argmin())
            found = "a missing value" if np.isnan(numbers[row]) else part[row]
            requirement = f"labels must be whole numbers from 0 to {n_clusters - 1}"
            raise ValueError(f"{requirement}, but row {rows.start + row} has {found}.")
        labels[rows] = numbers
    return labels
