"""The rows of a sweep, prepared once for all its fits. They are a matrix, or a `TableKMeans`' table."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ... import _native
from ..._bridge.data import Data
from ..._bridge.progress import Progress
from ..._bridge.random import distinct_draws
from ..._bridge.table import TableData, has_value
from ..._checks import threads_of
from ..._input.slices import in_background
from ..._input.table import as_table
from ..._kmeans import KMeans
from ..._parameters import check_estimator_parameters
from ..._table import TableKMeans
from ..._types import Labels, MatrixLike
from ...metrics import silhouette_score
from ..clustering import cluster_totals
from .uniform import UniformBox

#: Draws rows that have no clusters, but are otherwise like the given ones.
Reference = Callable[[np.random.Generator], "Rows"]


def with_parameters(model: Any, **changes: Any) -> Any:
    """An unfitted model. Unlike a clone, it shares the generator and the callback."""
    return type(model)(**model.get_params(deep=False) | changes)


def rows_for(model: Any, X: MatrixLike, sample_weight: ArrayLike | None) -> Rows:
    check_estimator_parameters(model)
    if isinstance(model, TableKMeans):
        return TableRows(model._data_to_fit(X, sample_weight))
    return MatrixRows(X, sample_weight, model)


class Fits:
    """Makes the `total` fits of a sweep, under one progress bar."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total, self._numbers = progress, total, count()

    def make(self, rows: Rows, model: Any, stage: str = "") -> Any:
        with self._progress.part(f"{stage}k = {model.n_clusters}", next(self._numbers), self._total):
            rows.fit(model, self._progress)
        return model


class Rows:
    #: What the references are, for a plot.
    reference_name = "noise"
    n_samples: int
    data: Any
    #: The rows on which the silhouette and the stability are computed.
    sample: NDArray[Any]

    def check(self, models: list[Any]) -> None:
        """Refuse what is known to fail, before the first fit."""

    def draw_sample(self, random: np.random.RandomState, size: int) -> None:
        rows = self.data.active_rows()
        self.sample = np.sort(rows[distinct_draws(random, len(rows), size)])

    def scores(self, model: Any) -> dict[str, float]:
        """The scores of a model that was fitted on these rows."""
        k, labels, weights = int(model.n_clusters), model.labels_, self.data.weights
        calinski_harabasz, davies_bouldin = self._group_scores(labels, k)
        has_silhouette = 1 < len(np.unique(labels[self.sample])) < len(self.sample)
        return {
            "k": k,
            "inertia": model.inertia_,
            "silhouette": self._silhouette(model) if has_silhouette else np.nan,
            "calinski_harabasz": calinski_harabasz,
            "davies_bouldin": davies_bouldin,
            # The first total is that of the label -1.
            "smallest_size": cluster_totals(labels + 1, weights, k + 1)[1:].min(),
        }

    def bootstrap(self, random: np.random.Generator) -> Rows:
        """A resample, with replacement, of the rows that count towards a centre. They keep their weights."""
        rows = self.data.active_rows()
        draws = np.bincount(random.integers(len(rows), size=len(rows)), minlength=len(rows))
        return self._take(rows.repeat(draws))

    def fit(self, model: Any, progress: Progress) -> None:
        raise NotImplementedError

    def label_sample(self, model: Any) -> Labels:
        """The labels of the sample under a model of any resample."""
        raise NotImplementedError

    def reference(self) -> Reference:
        raise NotImplementedError

    def one_cluster(self, template: Any) -> Any:
        """A model of one cluster under the template's cost. A start or size limits may not suit that k."""
        raise NotImplementedError

    def _take(self, rows: NDArray[Any]) -> Rows:
        raise NotImplementedError

    def _group_scores(self, labels: Labels, n_clusters: int) -> tuple[float, float]:
        raise NotImplementedError

    def _silhouette(self, model: Any) -> float:
        raise NotImplementedError


class MatrixRows(Rows):
    def __init__(self, X: MatrixLike, sample_weight: ArrayLike | None, template: Any) -> None:
        self._X, self._sample_weight, self._template = X, sample_weight, template
        self._table = as_table(X, "X", threads_of(template))
        self.n_samples = self._table.matrix.shape[0]

    @cached_property
    def data(self) -> Data:
        return Data(self._table, self._sample_weight, self._template._metric(), self._template.n_threads)

    def check(self, models: list[Any]) -> None:
        for options in [model._options() for model in models if _shares_data(model)]:
            self.data.native.check_fit(options)

    def fit(self, model: Any, progress: Progress) -> None:
        if _shares_data(model):
            model._fit_data(self.data, model._options(), progress)
            return
        progress.show("Fits", 0, type(model).__name__)
        model.set_params(verbose=0, **({"compute_labels": True} if hasattr(model, "compute_labels") else {}))
        model.fit(self._X, sample_weight=self._sample_weight)

    def label_sample(self, model: Any) -> Labels:
        labels: Labels = model.predict(self._sampled)
        return labels

    def reference(self) -> Reference:
        rows = self.data.active_rows()
        box = UniformBox(self.data, rows)
        return lambda random: self._like(box.draw(len(rows), random), rows)

    def one_cluster(self, template: Any) -> Any:
        center: Any = getattr(template, "center", "mean")
        return KMeans(1, metric=template.metric, center=center, n_threads=template.n_threads)

    @cached_property
    def _sampled(self) -> Any:
        return self.data.matrix[self.sample]

    def _take(self, rows: NDArray[Any]) -> Rows:
        return self._like(in_background(lambda: self.data.matrix[rows], self.data.matrix.size), rows)

    def _like(self, matrix: Any, rows: NDArray[Any]) -> Rows:
        """Other values, with the weights of `rows`."""
        return MatrixRows(
            matrix, None if self.data.weights is None else self.data.weights[rows], self._template
        )

    def _group_scores(self, labels: Labels, n_clusters: int) -> tuple[float, float]:
        return _native.group_scores(self.data.native, labels, n_clusters)

    def _silhouette(self, model: Any) -> float:
        metric: Any = "euclidean" if model.metric == "sqeuclidean" else model.metric
        return silhouette_score(
            self._sampled, model.labels_[self.sample], metric=metric, n_threads=model.n_threads
        )


def _shares_data(model: Any) -> bool:
    """Whether the model's fit is that of `KMeans`, which can take prepared rows."""
    return type(model).fit is KMeans.fit


class TableRows(Rows):
    reference_name = "shuffled columns"
    data: TableData

    def __init__(self, data: TableData) -> None:
        self.data, self.n_samples = data, data.n_samples

    def check(self, models: list[Any]) -> None:
        _native.check_enough_rows(
            int(self.data.native.is_observed().sum()), max(model.n_clusters for model in models)
        )

    def fit(self, model: Any, progress: Progress) -> None:
        model._fit_data(self.data, model._options(), progress)

    def label_sample(self, model: Any) -> Labels:
        codebook = model._codebook()
        return self.data.take(self.sample, codebook).nearest(codebook)[0][:, 0]

    def bootstrap(self, random: np.random.Generator) -> Rows:
        # If few rows differ from the others, a resample may have none of those, and so nothing to cluster.
        # Each draw has a given row with a probability above 0.63.
        for _ in range(50):
            with suppress(ValueError):
                return super().bootstrap(random)
        return super().bootstrap(random)

    def reference(self) -> Reference:
        """Each column's values are shuffled. Its gaps stay, since their pattern affects all scores."""
        data, rows = self.data, self.data.active_rows()
        weights = None if data.weights is None else data.weights[rows]

        def shuffled(column: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
            values: NDArray[Any] = column[rows]
            is_observed = has_value(values)
            values[is_observed] = random.permutation(values[is_observed])
            return values

        def draw(random: np.random.Generator) -> Rows:
            values = [in_background(partial(shuffled, column, random), len(rows)) for column in data.values]
            return TableRows(TableData(data.schema, values, weights, data.threads))

        return draw

    def one_cluster(self, template: Any) -> Any:
        return TableKMeans(1, n_init=1, n_threads=template.n_threads)

    def _take(self, rows: NDArray[Any]) -> Rows:
        return TableRows(self.data.take(rows))

    def _group_scores(self, labels: Labels, n_clusters: int) -> tuple[float, float]:
        return self.data.native.group_scores(labels, n_clusters)

    def _silhouette(self, model: Any) -> float:
        sampled = self.data.take(self.sample, model._codebook())
        return float(sampled.silhouettes(model.labels_[self.sample], int(model.n_clusters)).mean())
