"""The weighted means and deviations of a block of features, in each cluster and overall."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ._clustering import Clustering
from ._input.rows import Positions
from ._input.slices import slices


class Moments(NamedTuple):
    """Values that are not finite are left out."""

    #: These have a row for each cluster.
    means: NDArray[np.float64]
    overall_means: NDArray[np.float64]
    deviations: NDArray[np.float64]
    #: The least value of all, and the number of values that are not zero.
    least: float
    non_zeros: int

    @classmethod
    def of(cls, matrix: Any, clustering: Clustering) -> Moments:
        n_features = matrix.shape[1]
        sums = np.zeros((len(clustering.sizes), n_features))
        # One column serves for all features, until a missing value tells them apart.
        weights = np.zeros((len(sums), 1))
        least, most, non_zeros = np.full(n_features, np.inf), np.full(n_features, -np.inf), 0
        for values, members in _parts(matrix, clustering):
            if scipy.sparse.issparse(values):
                absent = ~np.isfinite(values.data)
                present = (members @ np.ones(values.shape[0]))[:, None]
                if absent.any():
                    gaps = scipy.sparse.csr_array((absent * 1.0, values.indices, values.indptr), values.shape)
                    present = _weights_without(gaps, members, present)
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
            least, most = np.fmin(least, low), np.fmax(most, high)
        with np.errstate(all="ignore"):
            means, overall = sums / weights, sums.sum(axis=0) / weights.sum(axis=0)
            # In this unit no square overflows or vanishes.
            units = np.ldexp(0.5, np.frexp(np.fmax(-least, most))[1])
            deviations = units * np.sqrt(_squares(matrix, overall, units, clustering) / weights.sum(axis=0))
        # The means of a constant differ by their rounding alone.
        deviations[least == most] = 0
        return cls(means, overall, deviations, float(least.min(initial=np.inf)), non_zeros)


def leading_levels(ones: Any, clustering: Clustering, count: int) -> Positions:
    """The columns of ones and zeros that are among the `count` that most set some cluster apart.

    It needs no table of all clusters by all levels, which for a column of identifiers would dwarf X.
    """
    weights, labels = clustering.relative_weights, clustering.labels
    members = _members(np.ones(len(labels)) if weights is None else weights, labels, len(clustering.sizes))
    sums, sizes = members.tocsr() @ ones, members @ np.ones(len(labels))
    overall, leading = np.bincount(sums.indices, sums.data, ones.shape[1]) / sizes.sum(), []
    for cluster, size in enumerate(sizes):
        entries = slice(*sums.indptr[cluster : cluster + 2])
        levels = sums.indices[entries]
        with np.errstate(all="ignore"):
            excess = sums.data[entries] / size - overall[levels]
            contrasts = excess / np.sqrt(overall[levels] * (1 - overall[levels]))
        leading.append(levels[np.lexsort((levels, -contrasts))[:count]])
    return np.unique(np.concatenate(leading)).astype(np.intp)


def _weights_without(gaps: Any, members: Any, totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each cluster's weight of the rows that have a value, by feature. It is exactly 0 where none has."""
    rows = members.astype(bool).astype(np.float64)
    has_values = (rows @ gaps).toarray() < (rows @ np.ones(gaps.shape[0]))[:, None]
    return np.asarray(np.where(has_values, totals - (members @ gaps).toarray(), 0))


def _squares(
    matrix: Any, means: NDArray[np.float64], units: NDArray[np.float64], clustering: Clustering
) -> NDArray[np.float64]:
    """Each column's weighted sum of squares about its mean, in its unit."""
    squares, means = np.zeros(len(means)), means / units
    for values, members in _parts(matrix, clustering):
        weights = members.data
        if scipy.sparse.issparse(values):
            columns, stored = values.indices, weights.repeat(np.diff(values.indptr))
            offsets = np.where(np.isfinite(values.data), values.data / units[columns] - means[columns], 0)
            squares += np.bincount(columns, stored * offsets**2, len(means))
            squares += np.maximum(weights.sum() - np.bincount(columns, stored, len(means)), 0) * means**2
        else:
            squares += weights @ np.where(np.isfinite(values), values / units - means, 0) ** 2
    return squares


def _parts(matrix: Any, clustering: Clustering) -> Iterator[tuple[Any, Any]]:
    """Copies of slices of the rows that have weight, each with its `_members`."""
    n_rows, weights = matrix.shape[0], clustering.relative_weights
    for rows in slices(n_rows, 4 * (matrix.size // n_rows + 1)):
        values, labels = matrix[rows], clustering.labels[rows]
        shares = np.ones(len(labels)) if weights is None else weights[rows]
        if not (kept := shares > 0).all():
            values, labels, shares = values[kept], labels[kept], shares[kept]
        if len(labels):
            yield values.astype(np.float64), _members(shares, labels, len(clustering.sizes))


def _members(weights: NDArray[np.float64], labels: NDArray[Any], n_clusters: int) -> Any:
    """A sparse matrix of the rows' weights, by cluster and row."""
    return scipy.sparse.csc_array((weights, labels, np.arange(len(labels) + 1)), (n_clusters, len(labels)))
