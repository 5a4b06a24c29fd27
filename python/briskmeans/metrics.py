"""Scores for a clustering, from the data alone or against known classes."""

from __future__ import annotations

from copy import copy
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._bridge.data import Data
from ._bridge.random import as_generator, distinct_draws
from ._bridge.threads import threads
from ._files.scan import refuse_files
from ._input.labels import numbered
from ._input.lazy import loaded_in_stable_order, loaded_together, require_stable_order
from ._input.table import as_table
from ._parameters import check_parameters, metric_name
from ._table import TableKMeans
from ._types import Labels, MatrixLike, Metric, Seed

__all__ = ["accuracy", "f1_score", "silhouette_samples", "silhouette_score", "sse"]


def sse(X: MatrixLike, labels: ArrayLike) -> float:
    """The sum of squared Euclidean distances from each row to the mean of the rows with its label.

    It compares clusterings that were made under different metrics.
    """
    refuse_files(X, "sse")
    X, labels = loaded_together(X=X, labels=labels)
    table = as_table(X)
    groups = _groups(labels, table.matrix.shape[0])
    return _native.within_sum_of_squares(Data(table, None, "euclidean", None).native, *groups)


def silhouette_score(
    X: MatrixLike,
    labels: ArrayLike,
    *,
    metric: Metric | TableKMeans = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> float:
    """The mean silhouette coefficient, from -1 to 1. It replaces scikit-learn's `silhouette_score`.

    With `sample_size`, it uses only a sample of the rows: the same sample that scikit-learn would draw.
    Give it one beyond about 100,000 rows, unless the metric is "sqeuclidean" or "cosine".
    `metric` may be a fitted `TableKMeans`, as in `silhouette_samples`.
    """
    refuse_files(X, "silhouette_score")
    if isinstance(metric, TableKMeans):
        return float(np.nanmean(_table_silhouettes(metric, X, labels, n_threads, sample_size, random_state)))
    check_parameters("silhouette_score", {"metric": metric, "n_threads": n_threads})
    X, labels = loaded_together(X=X, labels=labels)
    if sample_size is not None:
        check_parameters("silhouette_score", {"sample_size": sample_size, "random_state": random_state})
        table = as_table(X, "X", partial(threads, n_threads))
        groups, _ = _groups(labels, table.matrix.shape[0])
        # As in scikit-learn, a NaN is refused whether or not its row is drawn.
        Data(table, None, metric_name(metric, "silhouette_score"), n_threads)
        drawn = np.sort(distinct_draws(as_generator(random_state), len(groups), int(sample_size)))
        X, labels = table.matrix[drawn], groups[drawn]
    return float(silhouette_samples(X, labels, metric=metric, n_threads=n_threads).mean())


def silhouette_samples(
    X: MatrixLike,
    labels: ArrayLike,
    *,
    metric: Metric | TableKMeans = "euclidean",
    n_threads: int | None = None,
) -> NDArray[np.float64]:
    """Each row's silhouette coefficient, `(b - a) / max(a, b)`, from -1 to 1.

    `a` is the row's mean distance to the rest of its cluster, and `b` that to the nearest other cluster.
    The time is O(n_samples * n_clusters) under "sqeuclidean" and "cosine", and O(n_samples^2) under the
    other metrics. No table of all pairs is ever stored.

    If `metric` is a fitted `TableKMeans`, `X` is a table. Two rows are then compared in the columns that both
    have, on that model's scale, and their squared distance is scaled up to all columns. Pairs with no
    column in common are left out. A row with no observed cell gets NaN.

    On float64 rows the values equal scikit-learn's to 1e-8. Under "sqeuclidean" and "cosine" they lose digits
    once the rows lie about 1e8 times as far from zero as from each other.
    """
    refuse_files(X, "silhouette_samples")
    if isinstance(metric, TableKMeans):
        require_stable_order(X)
        return _table_silhouettes(metric, X, labels, n_threads)
    check_parameters("silhouette_samples", {"metric": metric, "n_threads": n_threads})
    X, labels = loaded_in_stable_order(X, labels=labels)
    table = as_table(X, "X", partial(threads, n_threads))
    groups, n_groups = _groups(labels, table.matrix.shape[0])
    _check_group_count(n_groups, len(groups))
    data = Data(table, None, metric_name(metric, "silhouette_samples"), n_threads)
    values = np.empty(len(groups))
    _native.silhouettes(data.native, groups, n_groups, values)
    return values


def accuracy(truth: ArrayLike, labels: ArrayLike) -> float:
    """The share of correct labels under the best one-to-one matching of clusters to classes."""
    return _matching_scores(truth, labels)[0]


def f1_score(truth: ArrayLike, labels: ArrayLike) -> float:
    """The harmonic mean of the classes' mean precision and mean recall, under the matching of `accuracy`.

    Of equally accurate matchings it takes the one with the most precision plus recall. A class that is left
    without a cluster has a precision and a recall of zero.
    """
    return _matching_scores(truth, labels)[1]


def _table_silhouettes(
    model: TableKMeans,
    X: MatrixLike,
    labels: ArrayLike,
    n_threads: int | None,
    sample_size: int | None = None,
    seed: Seed = None,
) -> NDArray[np.float64]:
    check_parameters("silhouette", {"n_threads": n_threads, "random_state": seed})
    X, labels = loaded_together(X=X, labels=labels)
    codebook = model._codebook()
    model = model if n_threads is None else copy(model).set_params(n_threads=n_threads)
    data = model._data_to_query(X, codebook)
    groups, n_groups = _groups(labels, data.n_samples)
    if sample_size is not None:
        check_parameters("silhouette_score", {"sample_size": sample_size})
        drawn = np.sort(distinct_draws(as_generator(seed), len(groups), int(sample_size)))
        data, groups = data.take(drawn, codebook), groups[drawn]
    observed = groups[data.native.is_observed()]
    _check_group_count(len(np.unique(observed)), len(observed))
    return data.silhouettes(groups, n_groups)


def _check_group_count(n_groups: int, n_samples: int) -> None:
    if not 1 < n_groups < n_samples:
        raise ValueError(f"Number of labels is {n_groups}. Valid values are 2 to n_samples - 1 (inclusive)")


def _groups(labels: ArrayLike, n_samples: int) -> tuple[Labels, int]:
    groups, n_groups = numbered(labels, "labels")
    if len(groups) != n_samples:
        raise ValueError(f"X has {n_samples} rows, but there are {len(groups)} labels.")
    return groups, n_groups


def _matching_scores(truth: ArrayLike, labels: ArrayLike) -> tuple[float, float]:
    truth, labels = loaded_together(truth=truth, labels=labels)
    classes, clusters = numbered(truth, "truth"), numbered(labels, "labels")
    if len(classes[0]) != len(clusters[0]):
        raise ValueError(f"truth has {len(classes[0])} values, but labels has {len(clusters[0])}.")
    return _native.matching_scores(classes, clusters)
