"""Presents Dask arrays, frames and series alike, as lazy blocks of whole rows, and builds tasks on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.core import flatten
from dask.dataframe.dispatch import make_meta
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph

from .._files.scan import refuse_files
from .._input.frames import unframed
from .._input.lazy import inner_array
from .._input.pairing import (
    as_one_expression,
    blocks_in_one_graph,
    is_frame,
    refuse_other_shuffles,
    zipped_partitions,
)
from .._input.table import as_table, as_vector, result_dtype
from .._types import MatrixLike

#: The keys of all our tasks begin with this.
KEY_PREFIX = "briskmeans-"


def lazily(function: Callable[..., Any], *arguments: Any) -> Any:
    """`delayed(function)(*arguments)` with a unique key. Under `delayed_pure`, two fits would share keys."""
    # Dask estimates a task's duration from others with the same key prefix, and moves data to spread the long
    # ones. So a wrapper such as `in_partition` takes its prefix from the function that it calls.
    purpose = next(
        (argument for argument in arguments[:2] if type(argument) in (FunctionType, MethodType)), function
    )
    prefix = KEY_PREFIX + "-".join(filter(None, purpose.__name__.split("_")))
    return delayed(function, name=prefix)(*arguments, dask_key_name=f"{prefix}-{uuid4().hex}")


def in_partition(number: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, and adds the partition's number to its errors, which count rows from 0 there."""
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(
            f"In {'a partition' if number is None else f'partition {number}'}: {error}"
        ) from None


def for_each(function: Callable[..., Any], parts: Iterable[Any], *shared: Any) -> list[Any]:
    return [lazily(in_partition, number, function, part, *shared) for number, part in enumerate(parts)]


def stacked(parts: list[Any], sizes: Sequence[float], dtype: Any, *width: int) -> Any:
    """A Dask array of these lazy blocks, with `sizes` rows each. It is 2-D if a `width` is given."""
    name = f"{KEY_PREFIX}{uuid4().hex}"
    layer: dict[Any, str] = {(name, number, *[0] * len(width)): part.key for number, part in enumerate(parts)}
    graph = HighLevelGraph.from_collections(name, layer, parts)
    return da.Array(graph, name, (tuple(sizes), *zip(width)), dtype)


@dataclass(frozen=True)
class Blocks:
    #: A Dask array whose blocks hold whole rows, or a Dask frame or series.
    whole: Any
    #: The columns' labels.
    labels: list[Any] | None
    n_features: int
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, X: MatrixLike) -> Blocks:
        refuse_files(X, "briskmeans.dask.KMeans")
        X = inner_array(X)
        if is_frame(X):
            return cls._of_frame(X)
        labels = None
        if not is_dask_collection(X):
            table = as_table(X)
            X, labels = da.from_array(table.matrix, ("auto", -1), name=False, asarray=False), table.labels
        if not isinstance(X, da.Array):
            raise TypeError(f"X is a {type(X).__name__}, which is neither a Dask array nor a Dask frame.")
        if X.ndim != 2:
            raise ValueError(f"Expected 2D array or data frame, got {X.ndim}D instead. Reshape your data.")
        array = X.copy().compute_chunk_sizes() if np.isnan(X.shape[1]) else X
        array = array.rechunk({1: -1}) if array.numblocks[1] > 1 else array
        return cls(array, labels, int(array.shape[1]), result_dtype(array))

    @classmethod
    def _of_frame(cls, X: Any) -> Blocks:
        dtypes = [X.dtype] if X.ndim == 1 else list(X.dtypes)
        labels = None if X.ndim == 1 else list(X.columns)
        # The metadata shows neither whether a column holds vectors, nor the type of unknown categories.
        may_hold_vectors = X.ndim == 1 or (len(dtypes) == 1 and dtypes[0].kind == "O")
        if may_hold_vectors or any(
            dtype == "category" and dtype.categories.dtype.kind == "O" for dtype in dtypes
        ):
            for part in X.to_delayed():
                if row := lazily(_describe_first_row, part).compute(optimize_graph=False):
                    n_features, dtype, names = row
                    return cls(
                        X, (list(names) or None) if may_hold_vectors else labels, n_features, np.dtype(dtype)
                    )
        return cls(X, labels, len(dtypes), result_dtype(unframed(make_meta(X), "X")[0]))

    def parts(self) -> list[Any]:
        """Each block, lazily. The optimiser may fuse a frame's partitions, so these can be fewer."""
        parts = self.whole.to_delayed()
        return list(parts if is_frame(self.whole) else parts.ravel())

    def unfused_parts(self) -> tuple[list[Any], list[float]]:
        """One lazy block for each of the user's partitions, and its number of rows, or NaN if unknown."""
        if not is_frame(self.whole):
            # Optimising would fuse earlier tasks into the blocks, and other arrays could then not share them.
            return list(self.whole.to_delayed(optimize_graph=False).ravel()), list(self.whole.chunks[0])
        # Simplifying spares the reading of unused columns, and unlike optimising fuses no partitions.
        simple = self.whole.simplify()
        frame = simple if simple.npartitions == self.whole.npartitions else self.whole
        return frame.to_delayed(optimize_graph=False), [np.nan] * frame.npartitions

    def map_weighted(
        self, function: Callable[..., Any], sample_weight: Any, *shared: Any
    ) -> tuple[list[Any], list[Any]]:
        """Lazy `function(block, weights, *shared)` for each block, and a list of lazy pieces of the weights.

        That list is empty unless the weights are partitioned apart from X, and `function` then gets `None`.
        Both lists must be computed in one call, so that the tasks which they share run once.
        """
        X, weights = self.whole, inner_array(sample_weight)
        if weights is not None and not (is_dask_collection(weights) and weights.ndim > 0):
            weights = as_vector(weights, "sample_weight")
        if weights is not None and weights.ndim > 1:
            raise ValueError(f"Sample weights must be 1D array or scalar, but they are {weights.ndim}D.")
        if weights is None or weights.ndim == 0:
            return for_each(function, self.parts(), weights, *shared), []
        if frames := as_one_expression([X, weights]):
            return for_each(_of_pair, zipped_partitions(frames), function, *shared), []
        refuse_other_shuffles({"X": X, "sample_weight": weights})
        if not is_dask_collection(weights):
            return for_each(function, self.parts(), None, *shared), list(
                da.from_array(weights, name=False).to_delayed()
            )
        parts, pieces = blocks_in_one_graph([X, weights])
        return for_each(function, flatten(parts), None, *shared), pieces


def _of_pair(pair: tuple[Any, Any], function: Callable[..., Any], *shared: Any) -> Any:
    return function(*pair, *shared)


def _describe_first_row(block: Any) -> tuple[int, str, list[str]] | None:
    """The number of features, their dtype and any names, from a block's first row. `None` if it is empty."""
    if not len(block):
        return None
    table = as_table(block.iloc[:1])
    names = [str(label) for label in table.labels or () if isinstance(label, str)]
    return table.matrix.shape[1], result_dtype(table.matrix).name, names
