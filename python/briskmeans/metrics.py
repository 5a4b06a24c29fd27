"""Scores of a labelling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment

from ._bridge.data import Data
from ._input.slices import OBJECT_CELLS, joined, slices
from ._input.table import as_vector
from ._types import MatrixLike

__all__ = ["accuracy", "f1_score", "sse"]


def sse(X: MatrixLike, labels: ArrayLike) -> float:
    """The sum of squared Euclidean distances from each row to the mean of the rows with its label.

    It compares clusterings that were made under different metrics.
    """
    data, groups = Data(X, None, "euclidean", None), _numbered(labels, "labels")
    if len(groups) != data.n_samples:
        raise ValueError(f"X has {data.n_samples} rows, but there are {len(groups)} labels.")
    return data.native.within_sum_of_squares(groups.astype(np.uint32), int(groups.max()) + 1)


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


def _numbered(values: ArrayLike, name: str) -> NDArray[np.intp]:
    array = as_vector(values, name, exact=True)
    if array.dtype.kind in "SU" and isinstance(values, Sequence):
        # NumPy would spell out a NaN among strings.
        array = np.asarray(values, dtype=object)
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(f"{name} must be one-dimensional and not empty, but its shape is {array.shape}.")
    parts = [array[rows] for rows in slices(len(array), OBJECT_CELLS)]
    try:
        distinct = np.unique(joined([np.unique(part) for part in parts]))
        missing = (distinct != distinct).any()
    except TypeError:
        missing = True
    if missing:
        raise ValueError(f"{name} holds missing values, or values of several types.")
    return joined([distinct.searchsorted(part) for part in parts])


def _matching(
    truth: ArrayLike, labels: ArrayLike
) -> tuple[NDArray[np.int64], NDArray[np.intp], NDArray[np.intp]]:
    classes, clusters = _numbered(truth, "truth"), _numbered(labels, "labels")
    if len(classes) != len(clusters):
        raise ValueError(f"truth has {len(classes)} values, but labels has {len(clusters)}.")
    table = np.zeros((classes.max() + 1, clusters.max() + 1), np.int64)
    for rows in slices(len(classes), 2):
        np.add.at(table, (classes[rows], clusters[rows]), 1)
    # Precision plus recall, scaled to less than one row in all, settles ties between matchings.
    shares = (table / table.sum(axis=0) + table / table.sum(axis=1, keepdims=True)) / (2 * len(table) + 1)
    matched_classes, matched_clusters = linear_sum_assignment(table + shares, maximize=True)
    return table, matched_classes, matched_clusters
