"""Refuses cells that NumPy would silently turn into numbers: text, dates and masked values.

`np.asarray` parses "1.5", counts a date from 1970, and drops a mask while it keeps the value under it.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Number
from operator import length_hint
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas
from numpy.typing import NDArray

from .encodings import decoded
from .slices import OBJECT_CELLS, joined, slices

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
#: Values of these types cannot be masked, and cannot contain a masked value.
_SCALARS = (Number, np.generic, str, bytes, type(None))


def holds_reals(dtype: np.dtype[Any]) -> bool:
    """Whether a type holds real numbers. `can_cast` covers types such as bfloat16, which have no `kind`."""
    return dtype.kind in "biuf" or np.can_cast(dtype, np.float64)


def missing_cells(cells: NDArray[Any]) -> NDArray[np.bool_]:
    """Which cells are NaN, NaT, `None` or pandas' NA."""
    # NumPy's strings of variable width can have any of these for a missing value.
    cells = cells.astype(object) if cells.dtype.kind == "T" else cells
    if cells.dtype != object:
        return np.asarray(cells != cells)
    if (pd := get_pandas()) is not None:
        return np.asarray(pd.isna(cells))
    return np.asarray((cells != cells) | (cells == None))  # noqa: E711


def refuse_unless_numbers(column: NDArray[Any], name: str) -> None:
    """Raises an error with the column's `name` if a cell is no number. `None` and NA pass as NaN."""
    other_way = " TableKMeans takes such columns as they are." * name.endswith(" of X")
    missing = type(None), type(getattr(get_pandas(), "NA", None))
    cells = column if column.dtype == object else column[:1]
    kinds = (dict.fromkeys(map(type, cells[rows])) for rows in slices(len(cells), OBJECT_CELLS))
    for kind in chain.from_iterable(kinds):
        if issubclass(kind, str | bytes):
            example = next(str(cell) for cell in cells if isinstance(cell, kind))
            raise ValueError(f"{name} holds text, such as {example!r}. Encode it, or drop it.{other_way}")
        if issubclass(kind, _TIMES):
            raise ValueError(f"{name} holds dates or times. Convert it to numbers, or drop it.{other_way}")
        if not (
            issubclass(kind, (Number, *missing))
            or (issubclass(kind, np.generic) and holds_reals(np.dtype(kind)))
        ):
            # scikit-learn's checks look for the second sentence.
            raise TypeError(
                f"{name} holds a {kind.__name__}. Each cell of this argument must be "
                "neither a string nor a collection, but one number."
            )


def unmasked_array(values: Any, name: str) -> NDArray[Any]:
    """`np.asarray(values)`, but it refuses masked values at any depth, and converts long lists in slices."""
    if not isinstance(values, Sequence):
        refuse_masked(values, name, convert=False)
        values = np.asanyarray(values)
    elif isinstance(values, list | tuple) and _may_hold_series(values):
        values = [decoded(row) for row in values]
    refuse_masked(values, name)
    if isinstance(values, list | tuple):
        parts = [np.asarray(values[rows]) for rows in _object_slices(values)]
        # A list that is ragged or holds text or times is converted whole, to get NumPy's own type or error.
        if len({part.shape[1:] for part in parts}) == 1 and all(part.dtype.kind in "biufO" for part in parts):
            return joined(parts)
    return np.asarray(values)


def _may_hold_series(items: Sequence[Any]) -> bool:
    kinds = chain.from_iterable(set(map(type, items[rows])) for rows in slices(len(items), OBJECT_CELLS))
    return not all(issubclass(kind, (*_SCALARS, list, tuple, np.ndarray)) for kind in kinds)


def _object_slices(items: Any) -> Iterator[slice]:
    """Slices of a list or an array of objects, whose items are cells or rows."""
    row_cells = length_hint(items[0]) if len(items) else 0
    return slices(len(items), OBJECT_CELLS * max(row_cells, 1))


def refuse_masked(values: Any, name: str, *, convert: bool = True) -> None:
    """Raises an error at the first masked value. With `convert`, it also checks what `__array__` returns."""
    if (position := _first_masked(values, convert)) is not None:
        row, column = (*position, 0, 0)[:2]
        raise ValueError(f"Input {name} has a masked value at row {row}, column {column}.")


def _first_masked(values: Any, convert: bool) -> tuple[int, ...] | None:
    if isinstance(mask := np.ma.getmask(values), np.ndarray) and mask.dtype == bool and mask.any():
        return tuple(np.argwhere(mask)[0])
    if isinstance(values, np.ndarray):
        if values.dtype != object or values.ndim == 0:
            return None
    elif isinstance(values, _SCALARS):
        return None
    elif not isinstance(values, Sequence) or isinstance(values, memoryview):
        wraps = convert and hasattr(values, "__array__")
        return _first_masked(np.asanyarray(values), convert) if wraps else None
    items = values if isinstance(values, list | tuple | np.ndarray) else list(values)
    if all(_has_no_masks(items[rows]) for rows in _object_slices(items)):
        return None
    inner = ((index, _first_masked(item, convert)) for index, item in enumerate(values))
    return next(((index, *position) for index, position in inner if position is not None), None)


def _has_no_masks(items: Any) -> bool:
    """A quick test that these are all scalars or rows of scalars. It saves large input a loop in Python."""
    kinds = set(map(type, items.flat if isinstance(items, np.ndarray) else items))
    if kinds == {np.ndarray}:
        # A masked cell in a row of objects is refused later, because it is not a number.
        return True
    if kinds <= {list, tuple}:
        kinds = set(map(type, chain.from_iterable(items)))
    return all(issubclass(kind, _SCALARS) for kind in kinds)
