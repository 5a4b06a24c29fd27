"""Copies rows of anything that a Pipeline takes into a container of the same type.

A step may write to its input, so it never gets the user's own X.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from copy import copy, deepcopy
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from narwhals.dependencies import get_pyarrow, is_pandas_like_dataframe, is_pandas_like_series
from numpy.typing import NDArray

from .._input.slices import in_background

#: Indices of rows or of columns.
Positions: TypeAlias = NDArray[np.intp]


def is_pandas(X: Any) -> bool:
    return is_pandas_like_dataframe(X) or is_pandas_like_series(X)


def is_arrow(X: Any) -> bool:
    arrow = get_pyarrow()
    return arrow is not None and isinstance(
        X, arrow.Table | arrow.RecordBatch | arrow.ChunkedArray | arrow.Array
    )


def count_rows(X: Any) -> int:
    if isinstance(X, Mapping) and X:
        return count_rows(next(iter(X.values())))
    if shape := getattr(X, "shape", None):
        return int(shape[0])
    if not isinstance(X, Sized) or not hasattr(X, "__getitem__"):
        raise TypeError(f"X is a {type(X).__name__}, whose rows cannot be picked. Collect it first.")
    return len(X)


def copy_rows(X: Any) -> Any:
    """A copy of all rows, which a step may change in place."""
    if is_arrow(X):
        # Arrow's data is immutable.
        return X
    if isinstance(X, np.ndarray):
        return in_background(lambda: X.copy(order="K"), X.size)
    if is_pandas(X) or scipy.sparse.issparse(X):
        return in_background(X.copy, X.size)
    return [copy(row) for row in X] if isinstance(X, Sequence) else deepcopy(X)


def take_rows(X: Any, rows: Positions) -> Any:
    """A copy of some rows, which a step may change in place."""
    if is_arrow(X):
        return _take_from_arrow(X, rows)
    if is_pandas(X):
        return X.take(rows)
    if scipy.sparse.issparse(X):
        return X.tocsr()[rows].asformat(X.format)
    if isinstance(X, Mapping):
        return {name: take_rows(column, rows) for name, column in X.items()}
    return [copy(X[row]) for row in rows.tolist()] if isinstance(X, Sequence) else X[rows]


def _take_from_arrow(X: Any, rows: Positions) -> Any:
    arrow = get_pyarrow()
    try:
        return X.take(rows)
    except arrow.ArrowNotImplementedError:
        # Arrow has no `take` for run-end encoded columns or string views.
        if hasattr(X, "schema"):
            columns = [_take_from_arrow(column, rows) for column in X.columns]
            return type(X).from_arrays(columns, schema=X.schema)
        return arrow.array([X[row].as_py() for row in rows.tolist()], X.type)
