"""Reads a column for `TableKMeans`, as numbers or levels. Equal values give equal bits in every library."""

from __future__ import annotations

from datetime import date, timedelta
from decimal import Decimal
from math import isfinite
from numbers import Complex, Real
from typing import Any, NamedTuple, TypeAlias

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from .._input.cells import holds_reals
from .._input.frames import series_cells
from .._input.slices import in_background
from .columns import Columns
from .levels import MISSING, Levels, Unhashable
from .units import Unit, as_number

#: A level or a column's name, in a form that every library and a model file can hold.
Key: TypeAlias = str | bool | int | float

#: The sum or the difference of two values up to this size is far from overflow.
_MAX_MAGNITUDE = 1e300


class Numbers(NamedTuple):
    #: NaN is a missing value.
    values: NDArray[np.float64]
    unit: Unit


def read_column(table: Columns, position: int, name: str, *, as_levels: bool) -> Numbers | Levels:
    """A column as numbers if its values have a mean, and else, or with `as_levels`, as levels.

    Blank text is missing, unless `as_levels` is true. `name` is for errors.
    """
    numbers = None if as_levels else _typed_numbers(table, position)
    if numbers is None:
        levels = Levels.of(table.column(position))
        _refuse_other_cells(set(map(type, levels.values)), name)
        if as_levels:
            return levels
        levels = without(
            levels, np.array([isinstance(cell, str) and not cell.strip() for cell in levels.values], bool)
        )
        if any(isinstance(cell, str | bool | np.bool_) for cell in levels.values):
            return levels
        if (numbers := levels.as_numbers()) is None:
            return levels
        if len({getattr(value, "tzinfo", None) is None for value in levels.values}) > 1:
            raise ValueError(f"{name} has times with a zone and times without one. Give all of them a zone.")
    values, unit = numbers
    if np.fmax(np.fmax.reduce(values), -np.fmin.reduce(values)) > _MAX_MAGNITUDE:
        row = int((np.abs(values) > _MAX_MAGNITUDE).argmax())
        found = "infinity" if np.isinf(values[row]) else f"{values[row]:g}, which is too large,"
        raise ValueError(
            f"{name} contains {found} at row {row}. Replace such values with NaN, which is missing."
        )
    return Numbers(values, unit)


def without(levels: Levels, is_dropped: NDArray[np.bool_]) -> Levels:
    """The column with missing values in place of some levels."""
    if not is_dropped.any():
        return levels
    codes = np.append(np.where(is_dropped, MISSING, np.cumsum(~is_dropped) - 1), MISSING)
    return Levels(
        codes.take(levels.codes), [levels.values[code] for code in np.flatnonzero(~is_dropped).tolist()]
    )


def as_key(value: Any) -> Key:
    """Text, booleans and finite numbers stay as they are, and 1.0 is 1. Other values become text."""
    if type(value) in (str, int, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.bool_):
        return bool(value)
    # Each library has types of its own for times, which print differently.
    if isinstance(value, date | timedelta | np.datetime64 | np.timedelta64) and (number := as_number(value)):
        if number[1].kind == "duration":
            return str(timedelta(seconds=number[0]))
        return str(np.datetime_as_string(np.datetime64(round(number[0] * 1e6), "us"), "auto"))
    if isinstance(value, Real | Decimal) and isfinite(value):
        whole = int(value)  # type: ignore[arg-type]
        return whole if whole == value else float(value)
    return str(value)


def level_order(key: Key) -> tuple[bool, Any]:
    """Levels rise by value, with numbers before text."""
    return isinstance(key, str), key


def _typed_numbers(table: Columns, position: int) -> tuple[NDArray[np.float64], Unit] | None:
    """The values of a column whose type says that it has numbers, dates or durations."""
    dtype = table.dtype(position)
    if dtype == nw.Boolean or table.has_dictionary(position):
        return None
    if not table.is_numeric[position] and dtype != nw.Decimal:
        return in_background(lambda: table.seconds(position), table.n_rows)
    cells = np.asanyarray(series_cells(table.column(position), exact=False))
    if cells.dtype == bool or not holds_reals(cells.dtype):
        return None
    return np.require(np.ma.filled(cells.astype(np.float64, copy=False), np.nan), requirements="A"), Unit()


def _refuse_other_cells(kinds: set[type], name: str) -> None:
    if any(issubclass(kind, tuple | frozenset | Unhashable) for kind in kinds):
        # scikit-learn's checks look for the second sentence.
        raise TypeError(
            f"{name} holds lists or records. Each cell of this argument must be one string, number or date. "
            "Drop the column, or give each of its values a column."
        )
    if any(issubclass(kind, Complex) and not issubclass(kind, Real) for kind in kinds):
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
