"""Overwrites cells in a sample of a table, for a probe.

The sample keeps its container and its column types, because a transformer may depend on both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from narwhals.dependencies import get_polars, get_pyarrow

from ..._tables.columns import Columns
from ..._tables.rows import Positions, is_arrow, is_pandas, take_rows


def with_cells(sample: Any, targets: Positions, table: Columns, columns: Positions, donors: Positions) -> Any:
    """Set `sample[i, targets[j]] = table[donors[i, j], columns[j]]` for all i and j, and return the sample.

    If `donors` has one column, that serves for every j. `sample` may be changed in place, or replaced.
    """
    if scipy.sparse.issparse(sample):
        return _with_sparse_cells(sample, table.matrix, columns, donors)
    donors = np.broadcast_to(donors, (len(donors), len(columns)))
    if isinstance(sample, Sequence):
        return [
            _with_row_cells(row, targets, [table.native[i][j] for i, j in zip(rows, columns, strict=True)])
            for row, rows in zip(sample, donors.tolist(), strict=True)
        ]
    if table.labels is None:
        # `asanyarray` gives a view, so this also writes to a container such as xarray's.
        np.asanyarray(sample)[:, targets] = table.matrix[donors, columns]
        return sample
    if is_pandas(sample):
        return _with_pandas_cells(sample, targets, table, columns, donors)
    for target, column, rows in zip(targets.tolist(), columns.tolist(), donors.T, strict=True):
        sample = _with_column(sample, target, take_rows(table.column(column), np.ascontiguousarray(rows)))
    return sample


def with_texts(sample: Any, target: int, texts: list[Any]) -> Any:
    """Put `texts` in the column `target`, and return the sample, which may be changed in place."""
    if isinstance(sample, Sequence):
        return [_with_row_cells(row, [target], [text]) for row, text in zip(sample, texts, strict=True)]
    if isinstance(sample, np.ndarray):
        # Strings of a fixed width would cut longer texts short.
        sample = sample.astype(object)
        sample[:, target] = texts
        return sample
    if is_arrow(sample):
        return _with_column(sample, target, get_pyarrow().array(texts, sample.field(target).type))
    if is_pandas(sample):
        old = sample.iloc[:, target]
        sample.isetitem(target, type(old)(texts, old.index, old.dtype))
        return sample
    return _with_column(sample, target, get_polars().Series(texts, dtype=sample.dtypes[target]))


def _with_column(frame: Any, target: int, column: Any) -> Any:
    if is_arrow(frame):
        return frame.set_column(target, frame.field(target), column)
    return frame.replace_column(target, column.alias(frame.columns[target]))


def _with_row_cells(row: Any, targets: Positions | list[int], values: list[Any]) -> Any:
    cells = list(row)
    for target, value in zip(targets, values, strict=True):
        cells[target] = value
    if isinstance(row, np.ndarray):
        return np.array(cells, object if row.dtype == object else None)
    # A named tuple is made by `_make`, which is public in spite of its name.
    return getattr(row, "_make", type(row))(cells)


def _with_pandas_cells(
    sample: Any, targets: Positions, table: Columns, columns: Positions, donors: Positions
) -> Any:
    if table.matrix is not None:
        sample.iloc[:, targets] = table.matrix[donors, columns]
        return sample
    used, indices = np.unique(donors, return_inverse=True)
    values, indices = table.native.take(used), indices.reshape(donors.shape)
    # Columns of one NumPy type are written together, which is far quicker for a wide frame.
    by_type: dict[Any, list[int]] = {}
    for index, dtype in enumerate(values.dtypes.iloc[columns]):
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            by_type.setdefault(dtype, []).append(index)
        else:
            column = values.iloc[indices[:, index], columns[index]]
            sample.isetitem(targets[index], column.set_axis(sample.index))
    for group in by_type.values():
        block = values.iloc[:, columns[group]].to_numpy()
        sample.iloc[:, targets[group]] = np.take_along_axis(block, indices[:, group], axis=0)
    return sample


def _with_sparse_cells(sample: Any, matrix: Any, columns: Positions, donors: Positions) -> Any:
    """`with_cells` for a sparse sample, which has the same columns as `matrix`."""
    old, is_changed = sample.tocoo(), np.zeros(sample.shape[1], bool)
    is_changed[columns] = True
    if donors.shape[1] == 1:
        new = matrix[donors[:, 0]].tocoo()
        values, rows, indices = (part[is_changed[new.col]] for part in (new.data, new.row, new.col))
    else:
        rows, indices = np.arange(len(donors)).repeat(len(columns)), np.tile(columns, len(donors))
        values = scipy.sparse.csr_matrix(matrix)[donors.ravel(), indices].A1
        values, rows, indices = (part[values != 0] for part in (values, rows, indices))
    kept = ~is_changed[old.col]
    values = np.r_[old.data[kept], values].astype(old.dtype)
    # Some of scikit-learn's steps take only 32-bit indices.
    rows, indices = (np.r_[a[kept], b].astype(a.dtype) for a, b in ((old.row, rows), (old.col, indices)))
    return type(old)((values, (rows, indices)), old.shape).asformat(sample.format)
