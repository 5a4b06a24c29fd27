"""Dask collections, as lazy blocks of whole rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.delayed import delayed

from .._input.frames import holds_vectors, unframed
from .._input.lazy import inner_array
from .._input.table import as_table, as_vector, result_dtype
from .._types import MatrixLike
from ._order import REMEDY, is_frame, is_one_expression, pair_up, shuffles


def lazily(function: Callable[..., Any], *arguments: Any) -> Any:
    """A task with a key of its own. Under `delayed_pure`, Dask would give equal tasks of two fits one key."""
    # Dask expects tasks of one prefix to take equally long, and moves data to share out the long ones.
    # A wrapper such as `in_partition` goes by the function that it calls.
    purpose = next(
        (argument for argument in arguments[:2] if type(argument) in (FunctionType, MethodType)), function
    )
    prefix = "-".join(["briskmeans", *filter(None, purpose.__name__.split("_"))])
    return delayed(function, name=prefix)(*arguments, dask_key_name=f"{prefix}-{uuid4().hex}")


def in_partition(number: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`. Its errors count rows within the partition, so they get the partition's number."""
    try:
        return function(*arguments)
    except ValueError as error:
        raise ValueError(
            f"In {'a partition' if number is None else f'partition {number}'}: {error}"
        ) from None


def for_each(function: Callable[..., Any], parts: Iterable[Any], *shared: Any) -> list[Any]:
    return [lazily(in_partition, number, function, part, *shared) for number, part in enumerate(parts)]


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
        if X.ndim == 1 or (len(dtypes) == 1 and dtypes[0].kind == "O"):
            # Only a row can show whether this is a column of vectors, and of what length.
            heads = (lazily(_head, part).compute(optimize_graph=False) for part in X.to_delayed())
            head = next((head for head in heads if len(head)), X._meta)
            if X.ndim == 1 or (len(head) and holds_vectors(as_vector(head.iloc[:, 0], "X"))):
                matrix = as_table(head).matrix
                return cls(X, None, matrix.shape[1], result_dtype(matrix))
        values, labels = unframed(X._meta, "X")
        return cls(X, labels, len(dtypes), result_dtype(values))

    def parts(self) -> list[Any]:
        """Each block, lazily. The optimiser may fuse a frame's partitions, so these can be fewer."""
        parts = self.whole.to_delayed()
        return list(parts if is_frame(self.whole) else parts.ravel())

    def own_parts(self) -> tuple[list[Any], list[float]]:
        """The blocks as the user knows them, and the rows of each, or NaN where Dask does not know."""
        if not is_frame(self.whole):
            return self.parts(), list(self.whole.chunks[0])
        # Simplifying spares the reading of unused columns, and unlike optimising fuses no partitions.
        simple = self.whole.simplify()
        frame = simple if simple.npartitions == self.whole.npartitions else self.whole
        return frame.to_delayed(optimize_graph=False), [np.nan] * frame.npartitions

    def map_weighted(
        self, function: Callable[[Any, Any], Any], sample_weight: Any
    ) -> tuple[list[Any], list[Any]]:
        """`function` of each block and its weights, lazily. And any weights that it does not get.

        Both lists must be computed at once, so that what they share is computed once.
        """
        X, weights = self.whole, inner_array(sample_weight)
        if weights is not None and not (is_dask_collection(weights) and weights.ndim > 0):
            weights = as_vector(weights, "sample_weight")
        if weights is not None and weights.ndim > 1:
            raise ValueError(f"Sample weights must be 1D array or scalar, but they are {weights.ndim}D.")
        if is_one_expression(X, weights):
            return for_each(_of_pair, pair_up(_pair, X, weights, meta=X._meta).to_delayed(), function), []
        if weights is None or weights.ndim == 0:
            return for_each(function, self.parts(), weights), []
        arrays = isinstance(X, da.Array) and isinstance(weights, da.Array)
        if (shuffles(X) != shuffles(weights)) if arrays else (shuffles(X) or shuffles(weights)):
            raise ValueError(
                "Dask cannot promise that X and sample_weight have their rows in one order: they were "
                f"shuffled, merged or sampled. Pass columns of one Dask frame for both. Or: {REMEDY}"
            )
        if arrays:
            # The optimiser would give each a copy of the tasks that they share.
            parts, pieces = (array.to_delayed(optimize_graph=False).ravel() for array in (X, weights))
        else:
            weights = weights if is_dask_collection(weights) else da.from_array(weights, name=False)
            parts, pieces = self.parts(), weights.to_delayed()
        return for_each(function, parts, None), list(pieces)


def _pair(block: Any, weights: Any) -> tuple[Any, Any]:
    return block, weights


def _of_pair(pair: tuple[Any, Any], function: Callable[[Any, Any], Any]) -> Any:
    return function(*pair)


def _head(block: Any) -> Any:
    return block.iloc[:1]
