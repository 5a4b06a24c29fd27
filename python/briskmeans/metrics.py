"""Scores of a labelling."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment

from . import _native
from ._bridge.data import Data
from ._bridge.random import as_generator, distinct_draws
from ._input.labels import numbered
from ._input.lazy import loaded_together
from ._input.slices import slices
from ._parameters import check_parameters, metric_name
from ._types import MatrixLike, Metric, Seed

__all__ = ["accuracy", "f1_score", "silhouette_samples", "silhouette_score", "sse"]


def sse(X: MatrixLike, labels: ArrayLike) -> float:
    """The sum of squared Euclidean distances from each row to the mean of the rows with its label.

    It compares clusterings that were made under different metrics.
    """
    X, labels = loaded_together(X=X, labels=labels)
    data = Data(X, None, "euclidean", None)
    groups = _groups(labels, data.n_samples)
    return _native.within_sum_of_squares(data.native, groups.astype(np.int32), int(groups.max()) + 1)


def silhouette_score(
    X: MatrixLike,
    labels: ArrayLike,
    *,
    metric: Metric = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> float:
    """The mean of `silhouette_samples`, from -1 to 1. It replaces scikit-learn's.

    With `sample_size` it is that of so many rows among themselves: those that scikit-learn would draw.
    """
    check_parameters("silhouette_score", {"metric": metric, "n_threads": n_threads})
    X, labels = loaded_together(X=X, labels=labels)
    if sample_size is not None:
        check_parameters("silhouette_score", {"sample_size": sample_size, "random_state": random_state})
        data = Data(X, None, metric_name(metric, "silhouette_score"), n_threads)
        groups = _groups(labels, data.n_samples)
        drawn = np.sort(distinct_draws(as_generator(random_state), data.n_samples, int(sample_size)))
        X, labels = data.matrix[drawn], groups[drawn]
    return float(silhouette_samples(X, labels, metric=metric, n_threads=n_threads).mean())


def silhouette_samples(
    X: MatrixLike, labels: ArrayLike, *, metric: Metric = "euclidean", n_threads: int | None = None
) -> NDArray[np.float64]:
    """For each row, how much nearer the rows of its own group are than those of the next, from -1 to 1.

    Under "sqeuclidean" and "cosine" the time grows with rows times groups. Under the other metrics it grows
    with the square of the rows. The memory never does.
    """
    check_parameters("silhouette_samples", {"n_threads": n_threads})
    X, labels = loaded_together(X=X, labels=labels)
    data = Data(X, None, metric_name(metric, "silhouette_samples"), n_threads)
    groups = _groups(labels, data.n_samples)
    n_groups = int(groups.max()) + 1
    if not 1 < n_groups < data.n_samples:
        raise ValueError(f"Number of labels is {n_groups}. Valid values are 2 to n_samples - 1 (inclusive)")
    values = np.empty(data.n_samples)
    _native.silhouettes(data.native, groups.astype(np.int32), n_groups, values)
    return values


def accuracy(truth: ArrayLike, labels: ArrayLike) -> float:
    """The share of rows that are right under the best one-to-one matching of clusters to classes."""
    table, classes, clusters = _matching(truth, labels)
    return float(table[classes, clusters].sum() / table.sum())


def f1_score(truth: ArrayLike, labels: ArrayLike) -> float:
    """The harmonic mean of the classes' mean precision and mean recall, under the matching of `accuracy`.

    Of equally accurate matchings it takes the one with the most precision plus recall. A class that is left
    without a cluster has a precision and a recall of zero.
    """
    table, classes, clusters = _matching(truth, labels)
    right = table[classes, clusters]
    precision = (right / table.sum(axis=0)[clusters]).sum() / len(table)
    recall = (right / table.sum(axis=1)[classes]).sum() / len(table)
    return float(2 * precision * recall / (precision + recall))


def _groups(labels: ArrayLike, n_samples: int) -> NDArray[np.intp]:
    groups = numbered(labels, "labels")
    if len(groups) != n_samples:
        raise ValueError(f"X has {n_samples} rows, but there are {len(groups)} labels.")
    return groups


def _matching(
    truth: ArrayLike, labels: ArrayLike
) -> tuple[NDArray[np.int64], NDArray[np.intp], NDArray[np.intp]]:
    truth, labels = loaded_together(truth=truth, labels=labels)
    classes, clusters = numbered(truth, "truth"), numbered(labels, "labels")
    if len(classes) != len(clusters):
        raise ValueError(f"truth has {len(classes)} values, but labels has {len(clusters)}.")
    table = np.zeros((classes.max() + 1, clusters.max() + 1), np.int64)
    for rows in slices(len(classes), 2):
        np.add.at(table, (classes[rows], clusters[rows]), 1)
    # Precision plus recall, scaled to less than one row in all, settles ties between matchings.
    shares = (table / table.sum(axis=0) + table / table.sum(axis=1, keepdims=True)) / (2 * len(table) + 1)
    matched_classes, matched_clusters = linear_sum_assignment(table + shares, maximize=True)
    return table, matched_classes, matched_clusters
