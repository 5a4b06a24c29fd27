"""Converts X, centres and weights from any supported container to NumPy or CSR arrays.

This checks shapes and types. The core checks the values of X, in the pass that reads them anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from .. import _native
from .._types import Floats, MatrixLike
from .cells import holds_reals, missing_cells, refuse_unless_numbers, unmasked_array
from .frames import holds_vectors, series_cells, unframed
from .lazy import loaded, refuse_oversized
from .mapped import is_mapped
from .paths import refuse_paths
from .slices import OBJECT_CELLS, slices
from .sparse import as_csr, dense
from .stack import Location, Stack

T = TypeVar("T")

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_READ_IN_PLACE = (*_FLOATS, np.dtype(np.float16), np.dtype(np.uint8), np.dtype(np.int8))
#: Wider rows that are not contiguous are copied once, which is cheaper than gathering them in every pass.
_MAX_STRIDED_FEATURES = 16
#: Unsupported matrices, keyed by the method that converts them: AnnData's file-backed ones, and pydata's.
_CONVERSIONS = {"to_memory": "stays in its file", "to_scipy_sparse": "is not one of SciPy's sparse matrices"}


@dataclass(slots=True)
class Table:
    #: A 2-D array of a type that the core reads in place, a `Stack` of such, or a canonical CSR matrix.
    matrix: Any
    #: The columns' labels, if the input was a frame.
    labels: list[Any] | None = None

    def borrowed(self) -> Any:
        """The matrix as the core takes it."""
        if isinstance(matrix := self.matrix, np.ndarray):
            return matrix
        if isinstance(matrix, Stack):
            return matrix.parts
        return matrix.data, matrix.indices, matrix.indptr, matrix.shape

    def parts(self) -> list[Table]:
        """The table as ones that a query can take, which a `Stack` is not."""
        return (
            [Table(part, self.labels) for part in self.matrix.parts]
            if isinstance(self.matrix, Stack)
            else [self]
        )

    def location(self) -> Location:
        if isinstance(matrix := self.matrix, Stack):
            return matrix.location
        return "mapped" if is_mapped(matrix if isinstance(matrix, np.ndarray) else matrix.data) else "memory"

    def passed_to(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the core with the matrix and `arguments`. An error about a column gets the column's label."""
        try:
            return function(self.borrowed(), *arguments)
        except ValueError as error:
            if not hasattr(error, "column"):
                raise
            error.args = (self.name_column(str(error), error.column),)
            del error.column
            raise

    def name_column(self, message: str, column: int) -> str:
        """Add the column's label to a `message` that ends with the column's number."""
        if self.labels is None or self.labels[column] == column:
            return message
        return f"{message.removesuffix('.')} ({self.labels[column]!r})."


def as_table(
    X: MatrixLike, name: str = "X", threads: Callable[[], tuple[int, list[int]]] | None = None
) -> Table:
    """X in a form that the core can borrow. If that takes a copy, `threads` says which threads make it."""
    if isinstance(X, Table):
        return X
    # A fast path for the commonest input. The checks below would take as long as a small query.
    if (
        type(X) is np.ndarray
        and X.dtype in _FLOATS
        and X.ndim == 2
        and 0 < X.size < 1 << 24
        and X.flags.carray
    ):
        return Table(X.view())
    array, labels = (X, None) if type(X) is np.ndarray else _unwrapped(X, name)
    if array.ndim == 1 and isinstance(array, np.ndarray) and holds_vectors(array):
        array = _stacked(array, name)
    if array.ndim == 2:
        _native.check_limits(*array.shape)
    if not isinstance(array, np.ndarray):
        return Table(as_csr(array, name), labels)
    if array.ndim != 2 or array.size == 0 or not _is_read_in_place(array.dtype) or not array.flags.aligned:
        return Table(_converted(array, name), labels)
    if array.flags.c_contiguous or array.shape[1] <= _MAX_STRIDED_FEATURES or is_mapped(array):
        # A view keeps its shape and type, whatever a callback does to the caller's array.
        return Table(array.view(), labels)
    copy = np.empty(array.shape, array.dtype)
    _native.copy_in_c_order(array, copy.reshape(-1).view(np.uint8), threads)
    return Table(copy, labels)


def result_dtype(*arrays: Any) -> np.dtype[Any]:
    """Float32 if all arrays are, and else float64."""
    return _FLOATS[all(array.dtype == np.float32 for array in arrays)]


def as_centers(centers: Any, name: str) -> Table:
    """Centres that a user gave, as a dense array of finite floats."""
    try:
        table = as_table(centers, name)
    except ValueError as error:
        raise ValueError(f"Invalid {name}: {error}") from None
    array: Floats = np.asarray(dense(table.matrix), result_dtype(table.matrix))
    for rows in slices(*array.shape):
        if not (finite := np.isfinite(array[rows])).all():
            row, column = np.argwhere(~finite)[0]
            message = f"Input {name} contains NaN or infinity at row {rows.start + row}, column {column}."
            raise ValueError(table.name_column(message, int(column)))
    return Table(array, table.labels)


def plain_centers(centers: Any, name: str) -> Floats:
    """A fitted attribute that a user may have replaced, as an array of floats. The core checks its values."""
    plain = type(centers) is np.ndarray and centers.dtype in _FLOATS and centers.flags.aligned
    array: Floats = centers if plain and centers.ndim == 2 else as_centers(centers, name).matrix
    return array


def as_weights(sample_weight: ArrayLike | None, n_samples: int) -> NDArray[np.float64] | None:
    """One float64 for each row. It is a copy, so that no other thread can change it during a fit."""
    if sample_weight is None:
        return None
    weights = as_vector(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.broadcast_to(weights, n_samples)
    elif weights.ndim > 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, but their shape is {weights.shape}.")
    if len(weights) != n_samples:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_samples,)}!")
    if not holds_reals(weights.dtype) and weights.dtype != object:
        raise ValueError(f"sample_weight must hold real numbers, not {weights.dtype}.")
    return _copied(weights, _FLOATS[0])


def as_vector(values: Any, name: str, *, exact: bool = False) -> NDArray[Any]:
    """Weights, labels or limits as an array. The caller checks its shape and type.

    With `exact`, decimals and 128-bit integers become text, so that distinct values stay distinct.
    """
    return unmasked_array(series_cells(loaded(values), exact=exact), name)


def _unwrapped(X: Any, name: str) -> tuple[Any, list[Any] | None]:
    """An array or a SciPy sparse matrix, and the columns' labels."""
    if scipy.sparse.issparse(X):
        return X, None
    refuse_paths(X, name)
    refuse_oversized(X)
    values, labels = unframed(loaded(X), name)
    if scipy.sparse.issparse(values):
        return values, labels
    for method, problem in _CONVERSIONS.items():
        if hasattr(type(values), method):
            kind = f"{type(values).__module__.partition('.')[0]} {type(values).__name__}"
            raise TypeError(f"{name} is a {kind}, which {problem}. Convert it with {name}.{method}().")
    array = unmasked_array(values, name)
    if array.ndim == 0 and array.dtype == object and values is not None:
        raise TypeError(f"{name} is a {type(values).__name__}, which is no array, frame or sparse matrix.")
    return array, labels if labels is not None and array.shape[1:] == (len(labels),) else None


def _stacked(vectors: NDArray[Any], name: str) -> Any:
    """A matrix, from an array of objects that are its rows."""
    if all(map(scipy.sparse.issparse, vectors)):
        return scipy.sparse.vstack([vector.reshape(1, -1) for vector in vectors])
    lengths = [len(vector) if isinstance(vector, Sized) else None for vector in vectors]
    if None in lengths:
        raise ValueError(f"Row {lengths.index(None)} of {name} is missing, or is no vector.")
    if len(set(lengths)) > 1:
        row = next(row for row, length in enumerate(lengths) if length != lengths[0])
        raise ValueError(f"Row {row} of {name} has {lengths[row]} values, but row 0 has {lengths[0]}.")
    return unmasked_array(list(vectors), name)


def _is_read_in_place(dtype: np.dtype[Any]) -> bool:
    return dtype in _READ_IN_PLACE or (dtype.name == "bfloat16" and dtype.isnative)


def _converted(array: NDArray[Any], name: str) -> NDArray[Any]:
    """A copy that the core can read, or an error that says why there is none."""
    if array.dtype.names:
        raise ValueError(f"{name} is a structured array. Convert it with structured_to_unstructured.")
    if array.ndim != 2 or array.size == 0 or array.dtype.kind == "c":
        # This always raises, with the message that users know from scikit-learn.
        check_array(array, dtype=None, ensure_all_finite=False, input_name=name)
    if not holds_reals(array.dtype):
        columns = list(enumerate(array.T))
        if array.dtype != object:
            # One string in a list makes NumPy turn every cell into text. Name a column with real text first.
            columns.sort(key=lambda column: _parses_as_numbers(column[1]))
        for position, column in columns:
            refuse_unless_numbers(column, f"Column {position} of {name}")
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return _copied(array, native if _is_read_in_place(native) else _FLOATS[0])


def _parses_as_numbers(column: NDArray[Any]) -> bool:
    try:
        column.astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True


def _copied(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A contiguous copy."""
    copy = np.empty(array.shape, dtype)
    for rows in slices(len(array), array[:1].size * (OBJECT_CELLS if array.dtype == object else 1)):
        try:
            copy[rows] = array[rows]
        except TypeError:
            # NumPy turns None into NaN, but not pandas' NA.
            copy[rows] = np.where(missing_cells(array[rows]), np.nan, array[rows])
    return copy
