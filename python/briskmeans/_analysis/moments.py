"""The weighted means and standard deviations of a block of features, by cluster and overall.

The block is read in slices of rows, so Ctrl-C can interrupt it, and a sparse block is never made dense.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._input.slices import row_slices
from .._tables.rows import Positions
from .clustering import Clustering


class Moments(NamedTuple):
    """Values that are not finite are left out."""

    #: Of shape (n_clusters, n_features). The next two are over all rows, of shape (n_features,).
    means: NDArray[np.float64]
    overall_means: NDArray[np.float64]
    deviations: NDArray[np.float64]
    #: The minimum of the whole block, and its number of non-zero values.
    minimum: float
    non_zeros: int
    #: The share of each cluster's weight that has a value. It broadcasts to the shape of `means`.
    observed: NDArray[np.float64]

    @classmethod
    def of(cls, matrix: Any, clustering: Clustering) -> Moments:
        n_features = matrix.shape[1]
        sums = np.zeros((len(clustering.sizes), n_features))
        # Each cluster's weight of rows that have a value. It broadcasts to a column for each feature only
        # when needed, since a sparse block may have a million features and no missing value.
        weights, totals = np.zeros((2, len(sums), 1))
        minimum, maximum, non_zeros = np.full(n_features, np.inf), np.full(n_features, -np.inf), 0
        for values, members in _parts(matrix, clustering):
            present = (members @ np.ones(values.shape[0]))[:, None]
            totals += present
            if scipy.sparse.issparse(values):
                absent = ~np.isfinite(values.data)
                if absent.any():
                    cells = absent * 1.0, values.indices, values.indptr
                    present = _weights_without(scipy.sparse.csr_array(cells, values.shape), members, present)
                    values.data[absent] = 0
                found = (members @ values).tocoo()
                sums[found.row, found.col] += found.data
                columns = values.tocsc()
                low, high = (extreme(axis=0).toarray().ravel() for extreme in (columns.min, columns.max))
                non_zeros += int(np.count_nonzero(values.data))
            else:
                finite = np.isfinite(values)
                sums += members @ np.where(finite, values, 0)
                present = members @ finite
                values[~finite] = np.nan
                low, high = np.fmin.reduce(values), np.fmax.reduce(values)
                non_zeros += int(np.count_nonzero(values))
            weights = weights + present
            minimum, maximum = np.fmin(minimum, low), np.fmax(maximum, high)
        with np.errstate(all="ignore"):
            means, overall = sums / weights, sums.sum(axis=0) / weights.sum(axis=0)
            observed = weights / totals
            # Each feature is divided by a power of two near its largest magnitude, so that its squares
            # neither overflow nor underflow.
            scales = np.ldexp(0.5, np.frexp(np.fmax(-minimum, maximum))[1])
            deviations = scales * np.sqrt(_squares(matrix, overall, scales, clustering) / weights.sum(axis=0))
        # A constant feature could otherwise get a tiny deviation from the rounding of its mean.
        deviations[minimum == maximum] = 0
        return cls(means, overall, deviations, float(minimum.min(initial=np.inf)), non_zeros, observed)


def top_levels(one_hot: Any, clustering: Clustering, count: int) -> Positions:
    """The one-hot columns that are among the `count` with the highest z-score in some cluster.

    It avoids a dense table of clusters by levels, which for a column of identifiers would be larger than X.
    """
    weights, labels = clustering.relative_weights, clustering.labels
    members = _membership(np.ones(len(labels)) if weights is None else weights, labels, len(clustering.sizes))
    sums, sizes = members.tocsr() @ one_hot, members @ np.ones(len(labels))
    overall, top = np.bincount(sums.indices, sums.data, one_hot.shape[1]) / sizes.sum(), []
    for cluster, size in enumerate(sizes):
        entries = slice(*sums.indptr[cluster : cluster + 2])
        levels = sums.indices[entries]
        with np.errstate(all="ignore"):
            excess = sums.data[entries] / size - overall[levels]
            z_scores = excess / np.sqrt(overall[levels] * (1 - overall[levels]))
        top.append(levels[np.lexsort((levels, -z_scores))[:count]])
    return np.unique(np.concatenate(top)).astype(np.intp)


def _weights_without(missing: Any, members: Any, totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """`totals` less the weight of the `missing` cells, by cluster and feature. It is exactly 0 if all are."""
    rows = members.astype(bool).astype(np.float64)
    has_values = (rows @ missing).toarray() < (rows @ np.ones(missing.shape[0]))[:, None]
    return np.asarray(np.where(has_values, totals - (members @ missing).toarray(), 0))


def _squares(
    matrix: Any, means: NDArray[np.float64], scales: NDArray[np.float64], clustering: Clustering
) -> NDArray[np.float64]:
    """Each column's weighted sum of squares about its mean, after division by its scale."""
    squares, means = np.zeros(len(means)), means / scales
    for values, members in _parts(matrix, clustering):
        weights = members.data
        if scipy.sparse.issparse(values):
            columns, stored = values.indices, weights.repeat(np.diff(values.indptr))
            offsets = np.where(np.isfinite(values.data), values.data / scales[columns] - means[columns], 0)
            squares += np.bincount(columns, stored * offsets**2, len(means))
            squares += np.maximum(weights.sum() - np.bincount(columns, stored, len(means)), 0) * means**2
        else:
            squares += weights @ np.where(np.isfinite(values), values / scales - means, 0) ** 2
    return squares


def _parts(matrix: Any, clustering: Clustering) -> Iterator[tuple[Any, Any]]:
    """Float64 copies of the rows of positive weight, a slice at a time, each with its `_membership`."""
    weights = clustering.relative_weights
    for rows in row_slices(matrix, cost=4):
        values, labels = matrix[rows], clustering.labels[rows]
        shares = np.ones(len(labels)) if weights is None else weights[rows]
        if not (kept := shares > 0).all():
            values, labels, shares = values[kept], labels[kept], shares[kept]
        if len(labels):
            yield values.astype(np.float64), _membership(shares, labels, len(clustering.sizes))


def _membership(weights: NDArray[np.float64], labels: NDArray[Any], n_clusters: int) -> Any:
    """The sparse matrix M with `M[labels[i], i] = weights[i]`. So `M @ values` sums by cluster."""
    return scipy.sparse.csc_array((weights, labels, np.arange(len(labels) + 1)), (n_clusters, len(labels)))
