"""From data as users hold it to arrays that the core can borrow. Rust checks the values."""

from __future__ import annotations

import datetime
import mmap
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from . import _native
from ._types import Floats, MatrixLike

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_READ_IN_PLACE = (*_FLOATS, np.dtype(np.float16), np.dtype(np.uint8), np.dtype(np.int8))
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
# A longer row that is scattered in memory costs more to read again and again than to copy once.
_MOST_SCATTERED_FEATURES = 16


def as_matrix(X: MatrixLike) -> Any:
    """A 2-D array of a type that is read in place, or a CSR array whose columns rise."""
    array = X if type(X) is np.ndarray or scipy.sparse.issparse(X) else _as_array(X)
    if array.ndim == 2:
        _native.check_limits(*array.shape)
    if not isinstance(array, np.ndarray):
        return _as_csr(array)
    if array.ndim != 2 or array.size == 0 or array.dtype not in _READ_IN_PLACE or not array.flags.aligned:
        array = _converted(array)
    if array.flags.c_contiguous or array.shape[1] <= _MOST_SCATTERED_FEATURES or is_mapped(array):
        return array
    return np.ascontiguousarray(array)


def is_mapped(array: Any) -> bool:
    """Whether the array's memory is a mapped file."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def result_dtype(*arrays: Any) -> np.dtype[Any]:
    """Float32 if all arrays are, and else float64."""
    return _FLOATS[all(array.dtype == np.float32 for array in arrays)]


def as_centers(centers: Any, name: str) -> Floats:
    """A dense, finite array of floats."""
    try:
        array = as_matrix(centers)
    except ValueError as error:
        raise ValueError(f"Invalid {name}: {error}") from None
    array = array.toarray() if scipy.sparse.issparse(array) else array
    if not np.isfinite(array).all():
        raise ValueError(f"Input {name} contains NaN or infinity.")
    return np.asarray(array, dtype=result_dtype(array))


def as_weights(sample_weight: ArrayLike | None, n_samples: int) -> NDArray[np.float64] | None:
    """One contiguous float64 for each row."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight)
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    elif weights.ndim > 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, but their shape is {weights.shape}.")
    if len(weights) != n_samples:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_samples,)}!")
    if weights.dtype.kind not in "biufO":
        raise ValueError(f"sample_weight must hold real numbers, not {weights.dtype}.")
    return np.require(weights, np.float64, ["C", "A"])


def _as_array(X: MatrixLike) -> Any:
    if hasattr(type(X), "collect"):
        raise TypeError(f"X is a lazy {type(X).__name__}. Collect it first.")
    if hasattr(X, "columns") and hasattr(X, "dtypes"):
        return _frame_values(X.compute() if hasattr(type(X), "compute") else X)
    if np.ma.is_masked(X):
        row, *column = np.argwhere(X.mask)[0]
        raise ValueError(f"Input X has a masked value at row {row}, column {column[0] if column else 0}.")
    return np.asarray(X)


def frame_dtype(frame: Any) -> np.dtype[Any]:
    """The float type that holds all columns of a pandas or Dask frame."""
    dtypes = [getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes]
    numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    return _FLOATS[numeric and np.result_type(bool, *dtypes) == np.float32]


def _frame_values(frame: Any) -> Any:
    """The values of a pandas or Polars frame, with NaN for those that are missing."""
    dtypes, is_pandas = list(frame.dtypes), hasattr(frame, "iloc")
    for position, (name, dtype) in enumerate(zip(frame.columns, dtypes, strict=True)):
        if not (dtype.kind in "biufc" if is_pandas else dtype.is_numeric()):
            column = frame.iloc[:, position].dropna() if is_pandas else frame[name].drop_nulls()
            _refuse_unless_numbers(column, repr(name))
    if not is_pandas:
        return np.asarray(frame)
    kinds = {dtype.kind for dtype in dtypes}
    if "c" in kinds or (len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype) and kinds != {"O"}):
        return np.asarray(frame)
    if dtypes and hasattr(frame, "sparse") and all(dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    if "O" in kinds:
        frame = frame.astype(object).where(frame.notna(), np.nan)
    return frame.to_numpy(frame_dtype(frame), na_value=np.nan)


def _refuse_unless_numbers(column: Iterable[Any], name: str) -> None:
    for value in column:
        if isinstance(value, str | bytes):
            raise ValueError(f"Column {name} of X holds text, such as {str(value)!r}. Encode it, or drop it.")
        if isinstance(value, _TIMES):
            raise ValueError(f"Column {name} of X holds dates or times. Convert it to numbers, or drop it.")
        if value is not None and not isinstance(value, Number | np.bool_):
            # scikit-learn's checks look for the second sentence.
            raise TypeError(
                f"Column {name} of X holds a {type(value).__name__}. Each cell of this argument must be "
                "neither a string nor a collection, but one number."
            )


def _converted(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.names:
        raise ValueError("X is a structured array. Convert it with structured_to_unstructured.")
    if array.ndim == 2 and array.dtype.kind not in "biufc":
        # A list with one string in it becomes all text, so the culprit is a column that is no number.
        columns = sorted(enumerate(array.T), key=lambda column: _reads_as_numbers(column[1]))
        for position, column in columns:
            _refuse_unless_numbers(column, str(position))
    native = array.dtype.newbyteorder("=")
    dtype = native if native in _READ_IN_PLACE else np.float64
    checked = check_array(array, dtype=dtype, ensure_all_finite=False, input_name="X")
    return np.require(checked, dtype, ["A"])


def _reads_as_numbers(column: NDArray[Any]) -> bool:
    try:
        column.astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True


def _as_csr(X: Any) -> Any:
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c":
        check_array(X, accept_sparse=True, input_name="X")
    # SciPy sums a COO matrix's repeated entries in another order than it does to make it dense.
    matrix = _sum_repeats(X) if X.format == "coo" else X.tocsr()
    indices, indptr = np.ascontiguousarray(matrix.indices), np.ascontiguousarray(matrix.indptr)
    if not _native.is_canonical_csr(indices, indptr, matrix.shape, len(matrix.data)):
        return _as_csr(matrix.tocoo())
    values = np.require(matrix.data, result_dtype(matrix), ["C", "A"])
    if values is matrix.data and indices is matrix.indices and indptr is matrix.indptr:
        return matrix
    return scipy.sparse.csr_array((values, indices, indptr), shape=matrix.shape)


def _sum_repeats(coo: Any) -> Any:
    order = np.lexsort((coo.col, coo.row))
    indptr = np.concatenate([[0], np.cumsum(np.bincount(coo.row, minlength=coo.shape[0]))])
    matrix = scipy.sparse.csr_array((coo.data[order], coo.col[order], indptr), shape=coo.shape)
    matrix.sum_duplicates()
    return matrix
