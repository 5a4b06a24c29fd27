"""Factorises a column of any library and type into its distinct values, or *levels*, and their codes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow, is_polars_series
from numpy.typing import NDArray

from .._input.encodings import taken
from .._input.slices import OBJECT_CELLS, joined, slices
from .rows import is_arrow, is_pandas
from .units import Unit, as_number

#: The code of a missing value. As an index, it picks an extra item at the end of a list of the levels.
MISSING = -1
_HEAD = 4096


class Unhashable(str):
    """Stands for a cell that has no hash, such as a dict. It is that cell's `repr`."""


class Levels(NamedTuple):
    #: For each row, the position of its value in `values`, or `MISSING`.
    codes: NDArray[np.intp]
    values: list[Any]

    @classmethod
    def of(cls, column: Any, limit: float = np.inf) -> Levels:
        """`column` is a series or a 1-D array. Once `limit` levels are known, later rows may get no code."""
        known: dict[Any, int] = {}
        parts = []
        # A library factorises far more rows between two chances for Ctrl-C than Python does.
        is_quick = limit == np.inf and _factorizer(column) is not None
        for rows in slices(len(column), 1 if is_quick else OBJECT_CELLS):
            codes, values = _factorized((column.iloc if is_pandas(column) else column)[rows])
            numbers = [MISSING if is_missing(cell) else known.setdefault(cell, len(known)) for cell in values]
            is_same = numbers == list(range(len(numbers)))
            parts.append(
                codes.astype(np.intp, copy=False)
                if is_same
                else np.array([*numbers, MISSING], np.intp).take(codes)
            )
            if len(known) >= limit:
                break
        return cls(joined(parts), list(known))

    def per_row(self, numbers: list[float]) -> NDArray[np.float64]:
        """For each row, the item of `numbers` for its level, or NaN if its value is missing."""
        return np.array([*numbers, np.nan], np.float64)[self.codes]

    def as_numbers(self) -> tuple[NDArray[np.float64], Unit] | None:
        """The column as numbers, if all its values are of one kind that has a mean."""
        numbers, unit = [], None
        for value in self.values:
            if (number := as_number(value)) is None or (unit := unit or number[1]).kind != number[1].kind:
                return None
            numbers.append(number[0])
        return self.per_row(numbers), unit or Unit()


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
    if (factorize := _factorizer(part)) is not None:
        codes, values = factorize(part)
        return codes, cells_of(values)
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


def _factorizer(column: Any) -> Callable[[Any], tuple[Any, Any]] | None:
    """A function that factorises text, booleans or categories without a Python object for each row."""
    if is_polars_series(column):
        pl = get_polars()
        return _polars_codes if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean) else None
    if is_arrow(column):
        types = get_pyarrow().types
        tests = types.is_string, types.is_large_string, types.is_boolean, types.is_dictionary
        return _arrow_codes if any(test(column.type) for test in tests) else None
    pd = get_pandas()
    if pd is None or not isinstance(column, pd.Series):
        return None
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _categorical_codes
    is_arrow_text = getattr(column.dtype, "storage", None) == "pyarrow" and column.dtype.type is str
    return pd.Series.factorize if is_arrow_text else None


def _categorical_codes(column: Any) -> tuple[Any, Any]:
    """`column.factorize()`, without its hash of every row if the first rows have all categories."""
    categories, stored = column.cat.categories, column.array.codes
    first = column.array[:_HEAD].dropna().unique().codes
    if len(first) < len(categories):
        return column.factorize()  # type: ignore[no-any-return]
    return np.append(np.argsort(first), MISSING).take(stored), categories[first]


def _polars_codes(column: Any) -> tuple[Any, Any]:
    pl = get_polars()
    if column.dtype == pl.String:
        # The first rows usually have all values, which saves hashing every row twice.
        for part in (column[:_HEAD], column):
            values = part.unique(maintain_order=True).drop_nulls()
            encoded = column.cast(pl.Enum(values), strict=False)
            if encoded.null_count() == column.null_count():
                break
        return encoded.to_physical().cast(pl.Int32).fill_null(MISSING).to_numpy(), values
    values = column.unique(maintain_order=True).drop_nulls()
    stored, distinct = (
        series.to_physical().cast(pl.Int64).fill_null(MISSING).to_numpy() for series in (column, values)
    )
    codes = np.full(distinct.max(initial=0) + 2, MISSING)
    codes[distinct] = np.arange(len(distinct))
    return codes.take(stored), values


def _arrow_codes(column: Any) -> tuple[Any, Any]:
    pa = get_pyarrow()
    if pa.types.is_string(column.type):
        # One array of ordinary strings is limited to 2 GB.
        column = column.cast(pa.large_string())
    if not pa.types.is_dictionary(column.type):
        encoded = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        encoded = encoded.dictionary_encode().combine_chunks()
        return encoded.indices.fill_null(MISSING).to_numpy(), encoded.dictionary
    # Each chunk has its own dictionary, which may have values that no row uses, and repeats.
    parts = []
    values: list[Any] = []
    for chunk in getattr(column, "chunks", [column]):
        used = chunk.indices.dictionary_encode()
        parts.append(
            np.append(np.arange(len(used.dictionary)) + len(values), MISSING).take(
                used.indices.fill_null(MISSING).to_numpy()
            )
        )
        values += taken(chunk.dictionary, used.dictionary).to_pylist()
    return joined(parts), np.fromiter(map(_hashable, values), object)


def _hashable(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):
        return _hashable(cell.tolist())
    if isinstance(cell, list | tuple):
        return tuple(map(_hashable, cell))
    if isinstance(cell, set):
        return _hashable(sorted(cell, key=repr))
    return Unhashable(repr(cell)) if type(cell).__hash__ is None else cell
