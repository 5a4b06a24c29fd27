"""Reads a table for a fit of `TableKMeans`, and finds its schema. `matching.py` does that for a query."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cmp_to_key, partial
from heapq import merge
from itertools import groupby
from math import isfinite
from numbers import Real
from typing import Any, TypeAlias, TypeVar

import narwhals as nw
import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils import check_array

from .. import _native
from .._bridge.threads import Threads
from .._files.scan import refuse_files
from .._input.frames import from_arrow_stream
from .._input.lazy import loaded
from .._input.names import Names, feature_names
from .._input.slices import OBJECT_CELLS, in_background, result_of, slices
from . import suspicions
from .columns import Columns, is_table, labels_of, select_columns
from .levels import MISSING, Levels
from .rows import is_arrow, is_pandas
from .schema import Column, Library, Schema, rank_of, zone_name
from .text import refuse_unless_category
from .values import Key, Numbers, as_key, level_order, read_column, without

T = TypeVar("T")
R = TypeVar("R")

#: A column's float64 numbers with NaN for the missing ones, or its int32 codes with `MISSING`.
Values: TypeAlias = NDArray[Any]

_MAX_LISTED = 10
#: Shorter columns spend most of their time in Python, which threads cannot share.
_MIN_THREADED_ROWS = 50_000
#: The rows that nearly always decide the order of two columns.
_HEAD = 64


def as_columns(X: Any) -> Columns:
    """Refuse anything but a frame, a 2-D array or a list of rows, with at least one cell."""
    refuse_files(X, "TableKMeans")
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise TypeError(
            "X is a path or a text, and not a table. Read the file with pandas, Polars or pyarrow."
        )
    X = nw.to_native(loaded(X), pass_through=True)
    if scipy.sparse.issparse(X):
        raise TypeError(
            "TableKMeans takes no sparse matrix. Use KMeans, or pass the table before it is encoded."
        )
    if isinstance(X, Mapping):
        raise TypeError("X is a mapping, and not a table. Make a data frame of it.")
    if isinstance(X, Sequence) and len(X) and isinstance(X[0], Mapping):
        raise TypeError("X is a list of mappings, and not a table. Make a data frame of it.")
    if labels_of(X) is None:
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError(f"X is a lazy {type(X).__name__}. Collect it first.")
        if hasattr(X, "__arrow_c_stream__") and not hasattr(X, "__len__"):
            X = from_arrow_stream(X).to_native()
        elif not (isinstance(X, Sequence) and len(X) and is_table(X)):
            X = np.asanyarray(X)
            if X.dtype.names:
                raise ValueError("X is a structured array. Make a data frame of it.")
    shape = getattr(X, "shape", None) or (X.shape if isinstance(X, np.ndarray) else (len(X), len(X[0])))
    if len(shape) != 2 or 0 in shape:
        # This always raises, with the message that users know from scikit-learn.
        check_array(np.empty(shape) if 0 in shape else X, dtype=None, ensure_all_finite=False, input_name="X")
    _native.check_limits(*shape)
    labels = labels_of(X) or []
    # Arrow and Parquet keep a pandas frame's index under such a name. It is no column in pandas either.
    kept = [position for position, label in enumerate(labels) if not str(label).startswith("__index_level_")]
    return Columns(select_columns(X, kept) if 0 < len(kept) < len(labels) else X)


def read_for_fit(
    table: Columns,
    weights: NDArray[np.float64] | None,
    categorical: Any,
    column_weights: Any,
    threads: Threads,
) -> tuple[Schema, list[Values]]:
    """The table's schema, and the values of its `used` columns. Rows of weight zero add no level."""
    names = column_names(table)
    refuse_repeats(names, set(names))
    if len(names) == 1 and not table.is_numeric[0] and (separators := set(str(names[0])) & set(";\t|")):
        raise ValueError(
            f"X has only one column, named {names[0]!r}. Was its file read with another separator than "
            f"{min(separators)!r}? If not, rename the column."
        )
    declared = _known(declared_names(categorical), names, "categorical")
    scales = _column_weights(column_weights, names)
    has_weight = None if weights is None or (weights > 0).all() else weights > 0

    def read(position: int) -> tuple[Column, Values]:
        name, weight = names[position], scales.get(names[position], 1.0)
        as_levels = name in declared or table.has_dictionary(position)
        empty = Column(name, position, "empty", weight), np.empty(0)
        try:
            found = read_column(table, position, title(name), as_levels=as_levels)
            if isinstance(found, Levels) and not as_levels:
                refuse_unless_category(found, name, title(name))
        except (TypeError, ValueError):
            if weight > 0:
                raise
            return empty
        if isinstance(found, Numbers):
            values = found.values if has_weight is None else found.values[has_weight]
            column = Column(name, position, found.unit.kind, weight, zone=zone_name(found.unit.zone))
            return empty if np.isnan(values).all() else (column, found.values)
        if has_weight is not None:
            found = without(
                found, np.bincount(found.codes[has_weight] + 1, minlength=len(found.values) + 1)[1:] == 0
            )
        keys = list(map(as_key, found.values))
        column = Column(name, position, "category", weight, _sorted_levels(keys))
        return (column, codes_in(column, keys, found)) if keys else empty

    found = for_each_column(read, range(len(names)), table.n_rows, threads)
    for column, values in found:
        if suspicion := suspicions.of_fit(column, values):
            warnings.warn(f"{title(column.name)} {suspicion}", stacklevel=4)
    rows = None if has_weight is None else in_background(partial(np.flatnonzero, has_weight), table.n_rows)
    found.sort(key=lambda pair: _sort_key(pair[0], pair[1], rows))
    schema = Schema([column for column, _ in found], _library(table))
    return schema, [values for _, values in found[: len(schema.used)]]


def declared_names(categorical: Any) -> list[Key]:
    """The parameter `categorical` as a list. It may be a single name."""
    if categorical is None:
        return []
    is_one_name = isinstance(categorical, str) or not isinstance(categorical, Iterable)
    return list(map(as_key, [categorical] if is_one_name else categorical))


def position_of(name: Any, table: Columns, argument: str) -> int:
    """The position of the column with this label, or in an array of this position."""
    names = column_names(table)
    (key,) = _known([name], names, argument)
    refuse_repeats(names, {key})
    return names.index(key)


def title(name: Key) -> str:
    return f"Column {name!r} of X"


def column_names(table: Columns) -> list[Key]:
    return list(range(table.n_columns) if table.labels is None else map(as_key, table.labels))


def _library(table: Columns) -> Library:
    X = table.native
    return (
        "numpy"
        if table.labels is None
        else "pandas"
        if is_pandas(X)
        else "pyarrow"
        if is_arrow(X)
        else "polars"
    )


def listed(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:_MAX_LISTED])) + ", ..." * (len(names) > _MAX_LISTED)


def refuse_repeats(names: list[Key], among: set[Key]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in among]:
        raise ValueError(f"Columns are matched by name, but X has several columns named {listed(repeated)}.")


def _known(given: Iterable[Any], names: list[Key], argument: str) -> dict[Key, None]:
    """The names in an argument, in order. Each must be a column's."""
    keys, known = list(map(as_key, given)), {(name, isinstance(name, bool)) for name in names}
    # True equals 1, but a mask is no list of positions.
    if unknown := [key for key in keys if (key, isinstance(key, bool)) not in known]:
        raise ValueError(f"{argument} names {listed(unknown)}, but the columns of X are {listed(names)}.")
    return dict.fromkeys(keys)


def _column_weights(given: Any, names: list[Key]) -> dict[Key, float]:
    weights = {} if given is None else {as_key(name): weight for name, weight in given.items()}
    for name in _known(weights, names, "column_weights"):
        if not (isinstance(weight := weights[name], Real) and isfinite(weight) and float(weight) >= 0):
            raise ValueError(f"column_weights must be finite and not negative, but {name!r} has {weight!r}.")
    return {name: float(weight) for name, weight in weights.items()}


def for_each_column(read: Callable[[T], R], columns: Sequence[T], n_rows: int, threads: Threads) -> list[R]:
    """`map(read, columns)`, on threads if the columns are long. One error names all that are refused."""

    def attempt(column: T) -> R | TypeError | ValueError:
        try:
            return read(column)
        except (TypeError, ValueError) as error:
            return error

    if n_rows < _MIN_THREADED_ROWS or (n_threads := threads()[0]) == 1:
        results = list(map(attempt, columns))
    else:
        pool = ThreadPoolExecutor(n_threads)
        try:
            results = [result_of(future) for future in [pool.submit(attempt, column) for column in columns]]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    errors = [result for result in results if isinstance(result, Exception)]
    if len(errors) > 1:
        more = [f"{len(errors) - _MAX_LISTED} more columns are refused."] * (len(errors) > _MAX_LISTED)
        kind = TypeError if all(isinstance(error, TypeError) for error in errors) else ValueError
        raise kind("\n".join([*map(str, errors[:_MAX_LISTED]), *more]))
    if errors:
        raise errors[0]
    return results  # type: ignore[return-value]


def codes_in(column: Column, keys: list[Key], found: Levels) -> Values:
    """The column's codes for the rows of `found`, whose levels have these `keys`."""
    return np.array([*(column.codes.get(key, MISSING) for key in keys), MISSING], np.int32).take(found.codes)


def _sorted_levels(keys: list[Key]) -> list[Key]:
    """The distinct keys in order. One sort of a million would keep Ctrl-C waiting for seconds."""
    runs = [sorted(keys[part], key=level_order) for part in slices(len(keys), OBJECT_CELLS)]
    return [key for key, _ in groupby(merge(*runs, key=level_order))]


def _sort_key(column: Column, values: Values, rows: NDArray[np.intp] | None) -> tuple[Any, ...]:
    """Orders columns as rule 18 says: by the first of `rows`, or of all, in which their values differ."""
    if column.kind == "empty":
        return rank_of(column.kind), column.position

    def comparable(values: Values, part: slice) -> NDArray[np.float64]:
        # A missing number comes last. `fmin` passes over NaN.
        return np.fmin(values[part if rows is None else rows[part]], np.inf)

    def compare(a: Values, b: Values) -> int:
        for part in slices(len(values if rows is None else rows)):
            first, second = comparable(a, part), comparable(b, part)
            if first[row := (first != second).argmax()] != second[row]:
                return -1 if first[row] < second[row] else 1
        return 0

    return (
        rank_of(column.kind),
        comparable(values, slice(_HEAD)).tolist(),
        cmp_to_key(compare)(values),
        column.weight,
    )


def feature_names_of(names: list[Key]) -> Names:
    """`feature_names_in_`, which scikit-learn has only if all names are strings."""
    return feature_names(names) if all(isinstance(name, str) for name in names) else None
