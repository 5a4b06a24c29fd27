"""k-means in exact rational arithmetic, for the instances that float64 cannot run.

A tie goes to the lowest index, and an empty cluster's centre stays where it is.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import lcm
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._instance import Exact, Instance


@dataclass(frozen=True)
class Run:
    """An exact run.

    Attributes
    ----------
    changes : int
        How many passes or steps changed a label, the first included. `KMeans.n_iter_` counts one more.
    labels : ndarray
        The final labels.
    centers : ndarray of Fraction, of shape (changes + 1, n_clusters, n_features)
        The start, and the centres after each change.
    """

    changes: int
    labels: NDArray[np.intp]
    centers: Exact


class Clustering:
    """A run in progress. It computes in integers, which are far faster than fractions.

    A point is `_points[i] / _denominator`, and a centre is `_sums[j] / (_sizes[j] * _denominator)`.
    """

    def __init__(self, instance: Instance) -> None:
        values = (*instance.exact_data.flat, *instance.exact_init.flat)
        self._denominator = lcm(*(value.denominator for value in values))
        whole: Any = np.frompyfunc(int, 1, 1)
        self._points: Exact = whole(instance.exact_data * self._denominator)
        self._weights: Exact = whole(instance.sample_weight)
        self._sums: Exact = whole(instance.exact_init * self._denominator)
        self._sizes = np.ones(len(self._sums), dtype=object)
        self._products = self._points @ self._sums.T
        self.labels = np.full(len(self._points), -1, np.intp)
        self.history = [instance.exact_init]

    def scores(self) -> Exact:
        """`|x - c|^2 - |x|^2` for each row x and centre c, all times one positive factor."""
        factors = lcm(*self._sizes) // self._sizes
        scores: Exact = ((self._sums**2).sum(axis=1) - 2 * self._sizes * self._products) * factors**2
        return scores

    def relabel(self, labels: NDArray[np.intp]) -> None:
        moved, centers = labels != self.labels, self.history[-1].copy()
        for cluster in np.intersect1d(labels, [*labels[moved], *self.labels[moved]]):
            weights, points = self._weights[labels == cluster], self._points[labels == cluster]
            self._sums[cluster], self._sizes[cluster] = weights @ points, weights.sum()
            self._products[:, cluster] = self._points @ self._sums[cluster]
            centers[cluster] = self._sums[cluster] * Fraction(1, self._sizes[cluster] * self._denominator)
        self.labels = labels
        self.history.append(centers)

    def run(self) -> Run:
        return Run(len(self.history) - 1, self.labels, np.array(self.history))


def rational_lloyd(instance: Instance) -> Run:
    """Lloyd's method in exact arithmetic, until no label changes."""
    clustering = Clustering(instance)
    while ((nearest := clustering.scores().argmin(axis=1)) != clustering.labels).any():
        clustering.relabel(nearest)
    return clustering.run()


def single_moves(instance: Instance) -> Run:
    """Har-Peled and Sadri's variant, in exact arithmetic: after the first pass, each step moves one row.

    That is the first row with a centre strictly nearer than its own. The number of steps is
    polynomial in the number of rows and their spread.
    """
    clustering = Clustering(instance)
    clustering.relabel(clustering.scores().argmin(axis=1))
    while True:
        scores, labels = clustering.scores(), clustering.labels.copy()
        misassigned = np.flatnonzero(scores.min(axis=1) < scores[np.arange(len(labels)), labels])
        if len(misassigned) == 0:
            return clustering.run()
        labels[misassigned[0]] = scores[misassigned[0]].argmin()
        clustering.relabel(labels)
