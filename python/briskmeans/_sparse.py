"""From any SciPy sparse matrix to the CSR form that the core borrows."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils import check_array

from . import _native
from ._cells import refuse_masked


def as_csr(X: Any, name: str) -> Any:
    """A CSR matrix of floats whose columns rise. It shares what it can with `X`, through views of its own."""
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c":
        check_array(X, accept_sparse=True, input_name=name)
    if isinstance(getattr(X, "data", None), np.ma.MaskedArray):
        refuse_masked(X.data, f"{name}.data")
    matrix = copy(X.tocsr())
    if X.format == "coo" and matrix.nnz < X.nnz:
        matrix = _sum_repeats(X)
    indices, indptr = _as_indices(matrix.indices), _as_indices(matrix.indptr)
    if not _native.is_canonical_csr(indices, indptr, matrix.shape, len(matrix.data)):
        return as_csr(matrix.tocoo(), name)
    dtype = np.float32 if matrix.data.dtype.newbyteorder("=") == np.float32 else np.float64
    matrix.data = np.require(matrix.data[: indptr[-1]], dtype, ["C", "A", "E"])
    matrix.indices, matrix.indptr = indices[: indptr[-1]], indptr[:]
    return matrix


def _as_indices(indices: NDArray[Any]) -> NDArray[Any]:
    return np.require(indices, np.int32 if indices.dtype == np.int32 else np.int64, ["C", "A", "E"])


def _sum_repeats(coo: Any) -> Any:
    """SciPy's `tocsr` sums repeated entries in another order than its `toarray`, which this follows."""
    order = np.lexsort((coo.col, coo.row))
    indptr = np.concatenate([[0], np.cumsum(np.bincount(coo.row, minlength=coo.shape[0]))])
    matrix = scipy.sparse.csr_array((coo.data[order], coo.col[order], indptr), shape=coo.shape)
    matrix.sum_duplicates()
    return matrix
