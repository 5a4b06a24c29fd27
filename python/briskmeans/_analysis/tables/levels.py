"""Factorises a column of any library and type into its distinct values, or *levels*, and their codes."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._input.slices import OBJECT_CELLS, slices
from .rows import is_arrow, is_pandas

#: The code of a missing value. As an index, it picks an extra item at the end of a list of the levels.
MISSING = -1


class Levels(NamedTuple):
    #: For each row, the position of its value in `values`, or `MISSING`.
    codes: NDArray[np.intp]
    values: list[Any]

    @classmethod
    def of(cls, column: Any, limit: float = np.inf) -> Levels:
        """`column` is a series or a 1-D array. Once `limit` levels are known, later rows may get no code."""
        known: dict[Any, int] = {}
        parts = []
        for rows in slices(len(column), OBJECT_CELLS):
            codes, values = _factorized((column.iloc if is_pandas(column) else column)[rows])
            numbers = [MISSING if is_missing(cell) else known.setdefault(cell, len(known)) for cell in values]
            parts.append(np.array([*numbers, MISSING], np.intp)[codes])
            if len(known) >= limit:
                break
        return cls(np.concatenate(parts), list(known))

    def per_row(self, numbers: list[float]) -> NDArray[np.float64]:
        """For each row, the item of `numbers` for its level, or NaN if its value is missing."""
        return np.array([*numbers, np.nan], np.float64)[self.codes]


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA. Comparing NA gives NA, and not a boolean."""
    return cell is None or not isinstance(equal := cell == cell, bool | np.bool_) or not equal


def cells_of(column: Any) -> list[Any]:
    """A column's values as Python objects. An encoded column is decoded, and keeps its missing values."""
    if not isinstance(column, np.ndarray):
        return list(column.to_pylist() if is_arrow(column) else column.to_list())
    # `tolist` would turn nanosecond times into integers, and print float32's 0.1 as 0.10000000149.
    keeps_type = column.dtype.kind in "mMf" and not np.ma.isMaskedArray(column)
    return list(column if keeps_type else column.tolist())


def _factorized(part: Any) -> tuple[NDArray[np.intp], list[Any]]:
    """The codes and the distinct values of a slice of a column. Missing values may be among the latter."""
    if is_pandas(part) and isinstance(part.dtype, np.dtype) and part.dtype.kind in "biuf":
        part = part.to_numpy()
    if type(part) is np.ndarray and part.dtype.kind in "biuf":
        values, codes = np.unique(part, return_inverse=True)
        return codes, cells_of(values)
    if is_pandas(part):
        # pandas fails on cells that have no hash, and on some Arrow types.
        with suppress(TypeError, ValueError, NotImplementedError):
            codes, values = part.factorize()
            return codes, cells_of(values)
    cells = cells_of(part)
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:
        distinct = dict.fromkeys(cells := [_hashable(cell) for cell in cells])
    numbers = {cell: number for number, cell in enumerate(distinct)}
    return np.fromiter(map(numbers.__getitem__, cells), np.intp, len(cells)), list(distinct)


def _hashable(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return _hashable(cell.tolist())
    if isinstance(cell, list | tuple):
        return tuple(map(_hashable, cell))
    if isinstance(cell, set):
        return _hashable(sorted(cell, key=repr))
    return repr(cell) if type(cell).__hash__ is None else cell
