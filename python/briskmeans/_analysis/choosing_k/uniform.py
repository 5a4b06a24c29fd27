"""The gap statistic's reference for a matrix: a uniform box along the principal axes of the rows.

Tibshirani, Walther and Hastie, "Estimating the number of clusters in a data set via the gap statistic"
(2001).

They take each side from the rows' range. Here it has the rows' variance. A range is set by a few rows, and
grows with any tilt of the estimated axes, so that half of all uniform boxes with unequal sides seemed to have
clusters.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ..._bridge.data import Data
from ..._bridge.threads import thread_count
from ..._input.slices import in_background, joined, slices
from ..._input.sparse import unit_rows
from ..._input.table import result_dtype
from ..._types import Floats

#: The reference is dense. So a sparse matrix may have at most this many cells, unless an eighth of them are
#: stored.
_MAX_SPARSE_CELLS = 1 << 26
#: The axes take time in the cube of the lesser of the numbers of rows and features.
_MAX_AXES = 8192


class UniformBox:
    """The box with the mean and the covariance of some `rows`, or under cosine of their unit vectors."""

    def __init__(self, data: Data, rows: NDArray[Any]) -> None:
        self._data, self._rows = data, rows
        shape = len(rows), data.n_features
        is_too_sparse = scipy.sparse.issparse(data.matrix) and shape[0] * shape[1] > max(
            _MAX_SPARSE_CELLS, 8 * data.matrix.nnz
        )
        if is_too_sparse or min(shape) > _MAX_AXES:
            raise ValueError(
                "n_resamples compares X with dense rows along its principal axes, and "
                f"{shape[0]:,} x {shape[1]:,} values are too many for that. "
                "Pass a Pipeline that reduces the features first, as with TruncatedSVD."
            )
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows] / data.weights.max()
        self._shares = weights / weights.sum()
        with self._own_threads():
            self._mean = sum(self._shares[part] @ values for part, values in self._parts())
            variances, axes = self._principal_axes()
        # A uniform variable from -1 to 1 has the variance 1/3. Rounding can make a variance of zero negative.
        self._half_sides = np.sqrt(3 * np.maximum(variances, 0))[:, None] * axes
        # The principal axes of a cube are arbitrary, which matters if distances change under rotation. So for
        # those metrics, a cube along the features is stretched along the axes.
        self._cube_axes = None if data.metric in ("euclidean", "sqeuclidean", "cosine") else axes

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        drawn = np.empty((count, self._data.n_features), result_dtype(self._data.matrix))
        with self._own_threads():
            for part in self._slices(count):
                if self._cube_axes is None:
                    coordinates = random.uniform(-1, 1, (len(drawn[part]), len(self._half_sides)))
                else:
                    coordinates = random.uniform(-1, 1, drawn[part].shape) @ self._cube_axes.T
                drawn[part] = coordinates @ self._half_sides + self._mean
        return drawn

    def _own_threads(self) -> Any:
        return threadpool_limits(thread_count(self._data.n_threads), "blas")

    def _slices(self, count: int) -> Iterator[slice]:
        """A row's product with the axes costs more than a copy of it, the more so the wider it is."""
        width = self._data.n_features
        return slices(count, width * (1 + min(width, len(self._rows)) // 1024))

    def _parts(self) -> Iterator[tuple[slice, NDArray[np.float64]]]:
        for part in self._slices(len(self._rows)):
            values = self._data.dense_rows(self._rows[part]).astype(np.float64, copy=False)
            yield part, unit_rows(values) if self._data.metric == "cosine" else values

    def _principal_axes(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The variance along each axis, and the axes as rows."""
        weighted = (
            (values - self._mean) * np.sqrt(self._shares[part, None]) for part, values in self._parts()
        )
        if len(self._rows) < self._data.n_features:
            # The covariance would be larger than the data.
            rows = joined(list(weighted))
            _, deviations, axes = in_background(lambda: np.linalg.svd(rows, False), rows.size * len(rows))
            return deviations**2, axes
        covariance: Any = sum(part.T @ part for part in weighted)
        variances, axes = in_background(lambda: np.linalg.eigh(covariance), len(covariance) ** 3)
        return variances, axes.T
