"""Dask collections, as lazy blocks of whole rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from .._input import as_matrix, as_weights, frame_dtype, result_dtype
from .._types import MatrixLike


@dataclass(frozen=True)
class Blocks:
    #: Each a `Delayed` array or data frame.
    parts: Sequence[Any]
    #: The rows of each part, or NaN where Dask does not know.
    sizes: Sequence[float]
    #: The collection.
    whole: Any
    #: A stand-in with no rows, for the columns' names.
    header: Any
    n_features: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, X: MatrixLike) -> Blocks:
        if is_dask_collection(X) and X.ndim != 2:
            raise ValueError(f"Expected 2D array or data frame, got {X.ndim}D instead. Reshape your data.")
        if is_dask_collection(X) and not isinstance(X, da.Array):
            # The optimiser may fuse partitions, so `npartitions` is not their number.
            parts = X.to_delayed()
            return cls(parts, [np.nan] * len(parts), X, X._meta, len(X.columns), frame_dtype(X))
        array = (
            X
            if isinstance(X, da.Array)
            else da.from_array(as_matrix(X), ("auto", -1), name=False, asarray=False)
        )
        if np.isnan(array.shape[1]):
            array = _with_known_chunks(array)
        array = array.rechunk({1: -1}) if array.numblocks[1] > 1 else array
        return cls(
            list(array.to_delayed().ravel()),
            array.chunks[0],
            array,
            X,
            int(array.shape[1]),
            result_dtype(array),
        )


def _with_known_chunks(array: da.Array) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def split_weights(sample_weight: Any, sizes: Sequence[int]) -> list[Any]:
    """Lazy weights for blocks of these sizes, however the weights were partitioned."""
    if sample_weight is None:
        return [None] * len(sizes)
    n_samples = sum(sizes)
    if not is_dask_collection(sample_weight):
        weights = da.from_array(as_weights(sample_weight, n_samples), name=False)
    elif isinstance(sample_weight, da.Array):
        weights = _with_known_chunks(sample_weight)
    else:
        weights = _with_known_chunks(sample_weight.astype(np.float64).optimize().to_dask_array())
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_samples,)}!")
    return list(weights.rechunk((tuple(sizes),)).to_delayed())
