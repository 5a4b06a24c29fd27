"""Converts any SciPy sparse matrix to canonical CSR: sorted indices, no duplicates, and float values."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray
from sklearn.preprocessing import normalize
from sklearn.utils import check_array

from .. import _native
from .cells import refuse_masked
from .slices import in_background


def as_csr(X: Any, name: str) -> Any:
    """The result shares memory with `X` where it can, but `X` is never changed, not even by sorting."""
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c":
        check_array(X, accept_sparse=True, input_name=name)
    if isinstance(getattr(X, "data", None), np.ma.MaskedArray):
        refuse_masked(X.data, f"{name}.data")
    return in_background(lambda: _canonical(_from_dok_or_lil(X)), X.nnz)


def dense(matrix: Any) -> Any:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def _from_dok_or_lil(X: Any) -> Any:
    """Convert DOK and LIL through generators, which let other threads run. SciPy would hold the GIL."""
    if X.format == "dok":
        places = _flattened(X.keys(), np.int64, 2 * X.nnz)
        values = np.fromiter((value for value in X.values()), X.dtype, X.nnz)
        return _csr_like(X, (values, (places[0::2], places[1::2])))
    if X.format == "lil":
        starts = np.cumsum([0, *(len(row) for row in X.rows)])
        values = _flattened(X.data, X.dtype, sum(len(row) for row in X.data))
        return _csr_like(X, (values, _flattened(X.rows, np.int64, starts[-1]), starts))
    return X


def _csr_like(X: Any, entries: tuple[Any, ...]) -> Any:
    """A `csr_array` or a `csr_matrix`, whichever `X.tocsr()` would be."""
    return type(X[:1, :1].tocsr())(entries, X.shape)


def _flattened(rows: Iterable[Iterable[Any]], dtype: DTypeLike, count: int) -> NDArray[Any]:
    """All `count` values in one array. Without the count, NumPy would regrow it while holding the GIL."""
    return np.fromiter(chain.from_iterable(row for row in rows), dtype, count)


def _canonical(X: Any) -> Any:
    matrix = copy(X.tocsr())
    if X.format == "coo" and matrix.nnz < X.nnz:
        matrix = _sum_duplicates(X)
    indices, indptr = _as_indices(matrix.indices), _as_indices(matrix.indptr)
    if not _native.is_canonical_csr(indices, indptr, matrix.shape, len(matrix.data)):
        return _canonical(matrix.tocoo())
    dtype = np.float32 if matrix.data.dtype.newbyteorder("=") == np.float32 else np.float64
    values = np.require(matrix.data[: indptr[-1]], dtype, ["C", "A", "E"])
    if X.format == "coo" or matrix.data.dtype != dtype:
        # A callable `init` gets this matrix, and `*` and `sum` differ between `csr_array` and `csr_matrix`.
        # So the class must be predictable: `csr_array` in these two cases, and else that of `X.tocsr()`.
        matrix = scipy.sparse.csr_array(matrix.shape)
    matrix.data, matrix.indices, matrix.indptr = values, indices[: indptr[-1]], indptr[:]
    return matrix


def _as_indices(indices: NDArray[Any]) -> NDArray[Any]:
    return np.require(indices, np.int32 if indices.dtype == np.int32 else np.int64, ["C", "A", "E"])


def _sum_duplicates(coo: Any) -> Any:
    """Add duplicates in the order that `toarray` does. `tocsr` uses another, and so rounds differently."""
    order = np.lexsort((coo.col, coo.row))
    indptr = np.concatenate([[0], np.cumsum(np.bincount(coo.row, minlength=coo.shape[0]))])
    matrix = scipy.sparse.csr_array((coo.data[order], coo.col[order], indptr), shape=coo.shape)
    matrix.sum_duplicates()
    return matrix


def unit_rows(rows: Any) -> Any:
    """Float64 rows at unit length. Sparse ones are changed in place.

    scikit-learn's `normalize` alone would leave very short rows as they are, and zero very long ones.
    """
    if not scipy.sparse.issparse(rows):
        return normalize(np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]))
    exponents = np.frexp(abs(rows).max(axis=1).toarray().ravel())[1]
    rows.data = np.ldexp(rows.data, -exponents.repeat(np.diff(rows.indptr)))
    return normalize(rows)
