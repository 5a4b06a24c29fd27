"""The values and the column labels of a data frame of any library, read through Narwhals."""

from __future__ import annotations

from collections.abc import Sized
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe
from numpy.typing import NDArray

from ._cells import holds_reals, refuse_unless_numbers
from ._slices import slices

#: A column of vectors may begin with missing ones.
_PROBED_CELLS = 100
_TOO_WIDE_FOR_NUMPY = (nw.Int128, nw.UInt128)


def unframed(X: Any, name: str) -> tuple[Any, list[Any] | None]:
    """The values of a frame or a series, with NaN for those that are missing, and a frame's column labels.

    Anything else is returned as it is.
    """
    labels = None
    if is_pandas_like_dataframe(X):
        labels, dtypes = list(X.columns), set(X.dtypes)
        if len(dtypes) == 1 and all(isinstance(dtype, np.dtype) and holds_reals(dtype) for dtype in dtypes):
            # This is one array already, and Narwhals would take longer than a small `predict` to find that.
            return np.asarray(X), labels
        if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            return X.sparse.to_coo(), labels
        # pandas allows equal labels, and Narwhals does not.
        X = X.copy(deep=False)
        X.columns = range(len(labels))
    frame = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy {type(X).__name__}. Collect it first.")
    if isinstance(frame, nw.Series):
        return _series_values(frame), _field_names(frame.dtype)
    if not isinstance(frame, nw.DataFrame):
        if not hasattr(X, "__arrow_c_stream__"):
            return _arrow_vectors(X), _foreign_labels(X)
        frame = nw.from_arrow(X, backend="pyarrow" if find_spec("pyarrow") else "polars")
    if frame.shape[1] == 1 and holds_vectors(values := _series_values(frame[:, 0])):
        return values, _field_names(frame.schema.dtypes()[0])
    labels = frame.columns if labels is None else labels
    return _frame_values(frame, labels, name), labels


def holds_vectors(column: NDArray[Any]) -> bool:
    """Whether each cell of a column is a whole row."""
    if column.dtype != object or column.ndim != 1:
        return column.ndim == 2
    first = next((cell for cell in column[:_PROBED_CELLS].tolist() if isinstance(cell, Sized)), "")
    return not isinstance(first, str | bytes | dict)


def _field_names(dtype: nw.dtypes.DType) -> list[Any] | None:
    return [field.name for field in dtype.fields] if isinstance(dtype, nw.Struct) else None


def _series_values(series: nw.Series[Any]) -> NDArray[Any]:
    chunks = series.to_native().chunks if series.implementation.is_pyarrow() else []
    if len(chunks) == 1 and isinstance(vectors := _arrow_vectors(chunks[0]), np.ndarray):
        return vectors
    return (series.cast(nw.Float64) if series.dtype in _TOO_WIDE_FOR_NUMPY else series).to_numpy()


def _arrow_vectors(X: Any) -> Any:
    """An Arrow array of vectors of one size as a table, with no copy. Anything else is returned as it is."""
    if (
        hasattr(X, "__arrow_c_array__")
        and hasattr(getattr(X, "type", None), "list_size")
        and not X.null_count
    ):
        return np.asarray(X.flatten()).reshape(len(X), X.type.list_size)
    return X


def _foreign_labels(X: Any) -> list[Any] | None:
    """The labels of a frame that Narwhals does not know, whose values NumPy reads."""
    if hasattr(X, "__dataframe__"):
        return list(X.__dataframe__().column_names())
    columns = getattr(X, "columns", None)
    return list(columns) if isinstance(columns, Sized) else None  # type: ignore[call-overload]


def _frame_values(frame: nw.DataFrame[Any], labels: list[Any], name: str) -> NDArray[Any]:
    dtypes = frame.schema.dtypes()
    if not dtypes:
        return np.empty(frame.shape)
    if len(set(dtypes)) == 1 and _is_plain(dtypes[0]) and (values := frame.to_numpy()).dtype != object:
        return values
    pairs = zip(frame.iter_columns(), labels, strict=True)
    columns = [_numbers(column, f"Column {label!r} of {name}") for column, label in pairs]
    # Narwhals may not know float16. Categories, decimals and objects count as float64.
    plain = all(
        _is_plain(dtype) or dtype == nw.Boolean or column.dtype == np.float16
        for dtype, column in zip(dtypes, columns, strict=True)
    )
    single = plain and np.result_type(*{column.dtype for column in columns}) == np.float32
    table = np.empty(frame.shape, np.float32 if single else np.float64)
    # A few thousand rows stay in the cache while all their columns are written.
    for rows in slices(len(table), min(8 * len(columns), 512)):
        for position, column in enumerate(columns):
            table[rows, position] = column[rows]
    return table


def _is_plain(dtype: nw.dtypes.DType) -> bool:
    return (dtype.is_integer() or dtype.is_float()) and dtype not in _TOO_WIDE_FOR_NUMPY


def _numbers(column: nw.Series[Any], name: str) -> NDArray[Any]:
    values = _series_values(column)
    if values.ndim > 1:
        raise TypeError(f"{name} holds vectors. Pass that column alone, or give each value a column.")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if holds_reals(values.dtype):
        return values
    present = ~column.is_null().to_numpy()
    refuse_unless_numbers(values[present], name)
    numbers = np.full(len(values), np.nan)
    numbers[present] = values[present]
    return numbers
