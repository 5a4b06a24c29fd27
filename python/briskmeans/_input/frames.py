"""Extracts the values and column labels from a data frame or a series of any library, through Narwhals."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from functools import partial
from importlib.util import find_spec
from numbers import Number
from operator import length_hint
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow, is_pandas_like_dataframe
from numpy.typing import NDArray

from .cells import holds_reals, refuse_unless_numbers
from .encodings import decoded
from .slices import OBJECT_CELLS, in_background, joined, slices

#: How many cells are inspected to tell whether a column holds vectors. The first ones may be missing.
_INSPECTED_CELLS = 100
#: A series up to this long is converted too quickly to delay Ctrl-C.
_MOST_ROWS_AT_ONCE = 1000
#: NumPy has no type for these *wide* numbers, so they are converted by way of text. Polars refuses to convert
#: the integers. Decimals would become Python objects, and Polars panics if Ctrl-C arrives while it makes one.
_WIDE_NUMBERS = (nw.Int128, nw.UInt128, nw.Decimal)
#: The real types that SciPy's sparse matrices can have.
_SCIPY_TYPES = "?fdg" + np.typecodes["AllInteger"]


def unframed(X: Any, name: str) -> tuple[Any, list[Any] | None]:
    """The values of a frame or a series, with NaN for those that are missing, and a frame's column labels.

    Anything else is returned as it is.
    """
    labels = None
    if is_pandas_like_dataframe(X):
        labels, dtypes = list(X.columns), set(X.dtypes)
        if is_one_real_array(dtypes):
            # A fast path: Narwhals would take longer than a small `predict`.
            return np.asarray(X), labels
        if dtypes and all(map(_is_zero_filled_sparse, dtypes)):
            return in_background(partial(_as_coo, X), X.size), labels
        # pandas allows duplicate labels, and Narwhals does not.
        X = X.copy(deep=False)
        X.columns = range(len(labels))
    frame = nw.from_native(_chunked(X), pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy {type(X).__name__}. Collect it first.")
    if not isinstance(frame, nw.DataFrame | nw.Series):
        if not hasattr(X, "__arrow_c_stream__"):
            return X, _foreign_labels(X)
        frame = from_arrow_stream(X)
    frame = nw.from_native(decoded(frame.to_native()), allow_series=True)
    if isinstance(frame, nw.DataFrame) and frame.shape[1] == 1 and _holds_rows(frame[:, 0]):
        frame = frame[:, 0]
    if isinstance(frame, nw.Series):
        if not isinstance(dtype := frame.dtype, nw.Struct):
            return _series_values(frame), None
        fields = (nw.col("row").struct.field(field.name) for field in dtype.fields)
        frame, labels = frame.alias("row").to_frame().select(fields), None
    labels = frame.columns if labels is None else labels
    return _frame_values(frame, labels, name), labels


def from_arrow_stream(X: Any) -> nw.DataFrame[Any]:
    return nw.from_arrow(X, backend="pyarrow" if find_spec("pyarrow") else "polars")


def series_cells(values: Any, *, exact: bool) -> Any:
    """The cells of a series as an array, if they need converting. Anything else is returned as it is.

    Numbers that NumPy has no type for become floats. If `exact` is true, they become text.
    """
    if isinstance(getattr(values, "dtype", None), np.dtype):
        # These cells are in an array already.
        return values
    values = decoded(nw.to_native(values, pass_through=True))
    series = nw.from_native(_chunked(values), pass_through=True, series_only=True)
    if not isinstance(series, nw.Series):
        return values
    parts = _wide_as_text(series) if exact and _is_wide(series.dtype) else _parts(series)
    return joined([np.asarray(part.to_native()) for part in parts])


def is_one_real_array(dtypes: set[Any]) -> bool:
    """Whether a pandas frame with these column types converts to NumPy without a change of type."""
    return len(dtypes) == 1 and all(isinstance(dtype, np.dtype) and holds_reals(dtype) for dtype in dtypes)


def _is_zero_filled_sparse(dtype: Any) -> bool:
    """Whether SciPy can hold a pandas column of this type without making it dense."""
    fill = getattr(dtype, "fill_value", None)
    # The fill value may be pandas' NA, which has no truth value.
    return isinstance(fill, Number | np.bool_) and fill == 0 and dtype.subtype.char in _SCIPY_TYPES


def _as_coo(frame: Any) -> Any:
    if len(subtypes := {dtype.subtype for dtype in frame.dtypes}) > 1:
        # For pandas the common type of booleans and numbers is `object`.
        frame = frame.astype(get_pandas().SparseDtype(np.result_type(*subtypes), 0))
    return frame.sparse.to_coo()


def _chunked(X: Any) -> Any:
    """Wrap a plain Arrow array, because Narwhals accepts only chunked ones."""
    pyarrow = get_pyarrow()
    return pyarrow.chunked_array([X]) if pyarrow is not None and isinstance(X, pyarrow.Array) else X


def holds_vectors(column: NDArray[Any]) -> bool:
    """Whether each cell of a column is a whole row."""
    if column.dtype != object or column.ndim != 1:
        return column.ndim == 2
    first = next((cell for cell in column[:_INSPECTED_CELLS].tolist() if isinstance(cell, Sized)), "")
    return not isinstance(first, str | bytes | dict)


def _holds_rows(column: nw.Series[Any]) -> bool:
    return isinstance(column.dtype, nw.Struct) or holds_vectors(_series_values(column[:_INSPECTED_CELLS]))


def _series_values(series: nw.Series[Any]) -> NDArray[Any]:
    if (
        series.implementation.is_polars()
        and isinstance(dtype := series.dtype, nw.Array)
        and series.null_count()
    ):
        # For a null in a fixed-size Array, Polars may return whatever is stored under it. Not so for a List.
        series = series.cast(nw.List(dtype.inner))
    chunks = series.to_native().chunks if series.implementation.is_pyarrow() else []
    if len(chunks) == 1 and hasattr(chunks[0].type, "list_size") and not chunks[0].null_count:
        # One chunk of fixed-size lists is already a row-major matrix, and needs no copy.
        return np.asarray(chunks[0].flatten()).reshape(len(series), chunks[0].type.list_size)
    if len(parts := _parts(series)) == 1:
        return in_background(parts[0].to_numpy, len(series) * getattr(series.dtype, "size", 1))
    convert = _vectors_as_rows if _has_one_width(series) else nw.Series.to_numpy
    return joined([convert(part) for part in parts])


def _vectors_as_rows(vectors: nw.Series[Any]) -> NDArray[Any]:
    if vectors.implementation.is_polars() and isinstance(dtype := vectors.dtype, nw.List):
        # The cast avoids a Python object for each row.
        return vectors.cast(nw.Array(dtype.inner, len(vectors[0]))).to_numpy()
    return np.array(list(vectors.to_numpy()))


def _parts(series: nw.Series[Any]) -> list[nw.Series[Any]]:
    """Slice a long series if converting it makes Python objects, which holds the GIL and delays Ctrl-C."""
    if _is_wide(series.dtype):
        # Parsing the digits gives the nearest float, which a direct cast does not promise.
        return [part.cast(_with_wide_as(series.dtype, nw.Float64)) for part in _wide_as_text(series)]
    if len(series) <= _MOST_ROWS_AT_ONCE or (head := series[:1].to_numpy()).dtype.kind not in "OU":
        return [series]
    return [series[rows] for rows in slices(len(series), OBJECT_CELLS + length_hint(head[0]))]


def _is_wide(dtype: nw.dtypes.DType) -> bool:
    return bool(dtype != _with_wide_as(dtype, nw.String))


def _wide_as_text(series: nw.Series[Any]) -> Iterator[nw.Series[Any]]:
    """The series in at least one slice, with its wide numbers cast to text."""
    dtype = _with_wide_as(series.dtype, nw.String)
    width = max(series[:1].list.len().sum(), 1) if dtype == nw.List else getattr(dtype, "size", 1)
    return (series[rows].cast(dtype) for rows in slices(max(len(series), 1), OBJECT_CELLS * int(width)))


def _with_wide_as(dtype: Any, replacement: type[nw.dtypes.DType]) -> Any:
    """`dtype` with `replacement` for each wide number in it, at any depth."""
    if isinstance(dtype, nw.Struct):
        return nw.Struct({field.name: _with_wide_as(field.dtype, replacement) for field in dtype.fields})
    if isinstance(dtype, nw.Array):
        return nw.Array(_with_wide_as(dtype.inner, replacement), dtype.size)
    if isinstance(dtype, nw.List):
        return nw.List(_with_wide_as(dtype.inner, replacement))
    return replacement if dtype in _WIDE_NUMBERS else dtype


def _has_one_width(series: nw.Series[Any]) -> bool:
    """Whether every cell is a vector of numbers, and all are equally long."""
    dtype = series.dtype
    if not isinstance(dtype, nw.List | nw.Array) or not _is_numpy_number(dtype.inner) or series.null_count():
        return False
    return isinstance(dtype, nw.Array) or series.list.len().n_unique() == 1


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
    # A pandas frame that gets here has extension types, which `to_numpy` would convert to objects.
    if len(set(dtypes)) == 1 and _is_numpy_number(dtypes[0]) and not frame.implementation.is_pandas_like():
        return in_background(frame.to_numpy, len(frame) * len(dtypes))
    pairs = zip(frame.iter_columns(), labels, strict=True)
    columns = [
        joined([_numbers(part, f"Column {label!r} of {name}") for part in _parts(column)])
        for column, label in pairs
    ]
    # Narwhals may not know float16. Decimals and objects count as float64.
    plain = all(
        _is_numpy_number(dtype) or dtype == nw.Boolean or column.dtype == np.float16
        for dtype, column in zip(dtypes, columns, strict=True)
    )
    float32 = plain and np.result_type(*{column.dtype for column in columns}) == np.float32
    table = np.empty(frame.shape, np.float32 if float32 else np.float64)
    # A few thousand rows stay in the cache while all their columns are written.
    for rows in slices(len(table), min(8 * len(columns), 512)):
        for position, column in enumerate(columns):
            table[rows, position] = column[rows]
    return table


def _is_numpy_number(dtype: nw.dtypes.DType | type[nw.dtypes.DType]) -> bool:
    return (dtype.is_integer() or dtype.is_float()) and dtype not in _WIDE_NUMBERS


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
