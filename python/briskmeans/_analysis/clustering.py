"""The common first step of `summarize`, `align` and the plots: transform X, check it, and label its rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from .._base import CenterModel
from .._bridge.codebook import Codebook
from .._bridge.data import Data
from .._bridge.table import UNLABELLED, TableData, has_value
from .._checks import rows_to_query
from .._input.cells import holds_reals, refuse_unless_numbers
from .._input.lazy import has_stable_order, loaded_together
from .._input.slices import OBJECT_CELLS, joined, slices
from .._input.table import Table, as_vector
from .._table import TableKMeans
from .._tables.levels import is_missing
from .._tables.rows import Positions
from .._types import Floats, Labels, MatrixLike
from ..metrics import silhouette_samples
from .pipeline import Steps
from .probing.hooks import HookedSteps
from .probing.output import PipelineOutput
from .probing.sampling import random_rows

Fitted: TypeAlias = CenterModel | TableKMeans | Pipeline


def cluster_totals(labels: Labels, weights: NDArray[np.float64] | None, n_clusters: int) -> NDArray[Any]:
    """Each cluster's number of rows, or the sum of their weights."""
    sums: NDArray[Any] = np.zeros(n_clusters, np.int64 if weights is None else np.float64)
    for rows in slices(len(labels)):
        sums += np.bincount(labels[rows], None if weights is None else weights[rows], n_clusters)
    return sums


def center_points(model: Any) -> tuple[Floats, Codebook]:
    """A model's centres as float64 points, and a codebook under which their distances are the model's own."""
    if not isinstance(model, TableKMeans):
        return model._centers().astype(np.float64), model._codebook()
    codebook = model._codebook()
    points = codebook.native.points(codebook.centers)
    return points, Codebook(points, "euclidean")


def clustering_of(
    fitted: Fitted,
    X: MatrixLike,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    for_profile: bool = False,
) -> MatrixClustering | TableClustering:
    """`for_profile` adds the hooks that probes need."""
    steps = Steps.of_ours(fitted)
    # Row numbers mean nothing to the user of a shuffled Dask frame.
    has_positions = has_stable_order(X)
    X, sample_weight, labels = loaded_together(X=X, sample_weight=sample_weight, labels=labels)
    # A vectoriser takes any iterable of texts, but a probe needs to index the rows.
    is_stream = isinstance(X, Iterable) and not hasattr(X, "__getitem__") and not hasattr(X, "shape")
    X = list(X) if is_stream else X
    clustering = (
        TableClustering(steps, X, sample_weight, labels)
        if isinstance(steps.model, TableKMeans)
        else MatrixClustering(steps, X, sample_weight, labels, for_profile=for_profile)
    )
    if clustering.weights is not None and not clustering.weights.any():
        raise ValueError("sample_weight must not be all zero.")
    clustering.has_positions = has_positions
    return clustering


class Clustering:
    """The rows as the model gets them, and their labels. Those are `predict`'s, unless the user gave some."""

    labels: Labels
    weights: NDArray[np.float64] | None
    #: Whether row numbers mean anything to the user.
    has_positions = True

    def __init__(self, steps: Steps, X: MatrixLike) -> None:
        self.steps, self.X = steps, X
        self.n_clusters: int = steps.model._n_features_out

    def distances(self) -> NDArray[np.float64]:
        """The distance from each row to the centre of its label."""
        raise NotImplementedError

    def silhouettes(self, rows: Positions) -> NDArray[np.float64]:
        """The silhouettes of some rows among themselves."""
        raise NotImplementedError

    def central_distances(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        """The distances by which the central rows are chosen."""
        return distances

    def sample(self, count: int) -> Positions:
        """Up to `count` random rows that are in a cluster, in order."""
        return np.sort(random_rows(len(self.labels), count))

    @cached_property
    def sizes(self) -> NDArray[Any]:
        return cluster_totals(self.labels, self.weights, self.n_clusters)

    @cached_property
    def relative_weights(self) -> NDArray[np.float64] | None:
        """The weights divided by the largest, so that multiplying by them cannot overflow."""
        weights = self.weights
        if weights is None:
            return None
        heaviest, relative = weights.max(), np.empty_like(weights)
        for rows in slices(len(weights)):
            np.divide(weights[rows], heaviest, out=relative[rows])
        return relative


class MatrixClustering(Clustering):
    def __init__(
        self,
        steps: Steps,
        X: MatrixLike,
        sample_weight: ArrayLike | None,
        labels: ArrayLike | None,
        *,
        for_profile: bool,
    ) -> None:
        super().__init__(steps, X)
        self.model: CenterModel = steps.model
        self.codebook, transformers = self.model._codebook(), steps.transformers
        self.hooked = HookedSteps(transformers, X) if transformers and for_profile else None
        self.output = PipelineOutput(transformers, X, self.hooked) if transformers else None
        rows = self.output.table if self.output else X
        self.table, _ = rows_to_query(self.model, rows, self.codebook.n_features)
        self.data = Data(self.table, sample_weight, self.codebook.metric, self.model.n_threads)
        self.weights = self.data.weights
        if labels is not None:
            self.labels = _checked_labels(labels, self.data.n_samples, self.n_clusters)

    @cached_property
    def labels(self) -> Labels:  # type: ignore[override]
        """They are found only if they are needed, which they are not in `align`."""
        return joined([self.model._labels_of(part) for part in self.table.parts()])

    def distances(self) -> NDArray[np.float64]:
        return self.data.distances_to(self.codebook, self.labels)

    def silhouettes(self, rows: Positions) -> NDArray[np.float64]:
        metric, n_threads = self.model.metric, self.model.n_threads
        return silhouette_samples(
            self.data.matrix[rows], self.labels[rows], metric=metric, n_threads=n_threads
        )


class TableClustering(Clustering):
    """A row that is in no cluster has the weight 0 here, and any label."""

    def __init__(
        self, steps: Steps, X: MatrixLike, sample_weight: ArrayLike | None, labels: ArrayLike | None
    ) -> None:
        super().__init__(steps, X)
        self.model: TableKMeans = steps.model
        self.codebook = self.model._codebook()
        rows = (
            PipelineOutput(steps.transformers, X, convert=self._as_numbers).native
            if steps.transformers
            else X
        )
        data = self.model._data_to_query(rows, self.codebook, sample_weight)
        self.data: TableData = data
        if labels is None:
            labels = data.nearest(self.codebook)[0][:, 0]
        else:
            labels = _checked_labels(labels, data.n_samples, self.n_clusters, lowest=UNLABELLED)
        self._is_labelled = data.native.is_observed() & (labels != UNLABELLED)
        if not self._is_labelled.any():
            raise ValueError("No row of X has a value that the model reads.")
        #: The labels with `UNLABELLED` for the rows that are in no cluster.
        self.own_labels = np.where(self._is_labelled, labels, np.int32(UNLABELLED))
        self.labels, self.weights = np.maximum(labels, 0), data.weights
        if not self._is_labelled.all():
            self.weights = self._is_labelled * (1.0 if data.weights is None else data.weights)
        if data.weights is None:
            self.sizes = self.sizes.astype(np.int64)

    def distances(self) -> NDArray[np.float64]:
        return self.data.distances_to(self.codebook, self.labels)

    def silhouettes(self, rows: Positions) -> NDArray[np.float64]:
        return self.data.take(rows, self.codebook).silhouettes(self.labels[rows], self.n_clusters)

    def central_distances(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        """A row with few cells is near its centre, but not typical. So a gap costs its column's weight."""
        costs = distances**2
        for column, values in self.data.counting_columns():
            costs += column.weight * ~has_value(values)
        return np.sqrt(costs)

    def sample(self, count: int) -> Positions:
        rows = np.flatnonzero(self._is_labelled)
        return np.sort(rows[random_rows(len(rows), count)])

    def _as_numbers(self, output: Any) -> Table:
        """The cells that the model reads, in a form that shows whether a step has moved any row."""
        with warnings.catch_warnings():
            # The query that follows gives the same warnings.
            warnings.simplefilter("ignore")
            values = self.model._data_to_query(output, self.codebook).values
        return Table(np.nan_to_num(np.column_stack(values).astype(np.float64, copy=False), copy=False))


def _checked_labels(given: ArrayLike, n_samples: int, n_clusters: int, lowest: int = 0) -> Labels:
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
        is_valid = (numbers >= lowest) & (numbers < n_clusters) & (numbers == np.floor(numbers))
        if not is_valid.all():
            row = int(is_valid.argmin())
            found = "a missing value" if np.isnan(numbers[row]) else part[row]
            requirement = f"labels must be whole numbers from {lowest} to {n_clusters - 1}"
            raise ValueError(f"{requirement}, but row {rows.start + row} has {found}.")
        labels[rows] = numbers
    return labels
