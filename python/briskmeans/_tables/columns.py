"""One interface to the columns of any table. Its cells need not be numbers, and may be missing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import get_pyarrow, is_polars_dataframe
from numpy.typing import NDArray

from .._input.cells import holds_reals
from .._input.frames import is_one_real_array
from .._input.lazy import loaded
from .._input.slices import row_slices, slices
from .._input.table import as_table
from .levels import MISSING, Levels, cells_of, is_missing
from .rows import Positions, count_rows, is_arrow, is_pandas
from .units import Unit, in_seconds

#: Maps a position to a name. Names are made on demand, because only a few of a million terms are shown.
Namer: TypeAlias = Callable[[int], str]


class Columns:
    """A frame, a 2-D array, a list of rows or a sparse matrix."""

    def __init__(self, X: Any) -> None:
        self.native = X
        self.n_rows = count_rows(X)
        #: The column labels of a frame.
        self.labels = labels_of(X)
        #: All cells as an array or a CSR matrix, unless X is a frame that would have to be converted.
        self.matrix = _matrix(X, is_frame=self.labels is not None)
        self.n_columns: int = self.matrix.shape[1] if self.labels is None else len(self.labels)

    @cached_property
    def is_numeric(self) -> NDArray[np.bool_]:
        """Which columns have a type of integers, floats or booleans."""
        if self.matrix is not None:
            return np.full(self.n_columns, holds_reals(self.matrix.dtype))
        if is_pandas(self.native):
            return np.array([dtype.kind in "biuf" for dtype in self.native.dtypes], bool)
        return np.array(
            [dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean for dtype in self._dtypes]
        )

    def dtype(self, position: int) -> Any:
        """A column's Narwhals type, or `None` if the table is one array."""
        return None if self.matrix is not None else self._dtypes[position]

    def has_dictionary(self, position: int) -> bool:
        return self.dtype(position) in (nw.Categorical, nw.Enum)

    def is_categorical(self, position: int) -> bool:
        if not self.has_dictionary(position):
            return False
        # In Arrow, a dictionary of numbers is only a way to store them.
        kind = self.column(position).type.value_type if is_arrow(self.native) else None
        return kind is None or not (
            get_pyarrow().types.is_integer(kind) or get_pyarrow().types.is_floating(kind)
        )

    def equals(self, position: int, other: Columns, other_position: int) -> bool:
        """Whether a column has the values of one of another table, row by row."""
        pairs = (self, position), (other, other_position)
        if self.is_numeric[position] and other.is_numeric[other_position]:
            first, second = (table._floats(np.array([j])) for table, j in pairs)
            return np.array_equal(first, second, equal_nan=True)
        own, others = (Levels.of(table.column(j)) for table, j in pairs)
        return own.values == others.values and np.array_equal(own.codes, others.codes)

    def column(self, position: int) -> Any:
        """A series of the frame's own library, or a 1-D array."""
        if scipy.sparse.issparse(self.matrix):
            return self._by_column[:, [position]].toarray().ravel()
        if self.matrix is not None:
            return self.matrix[:, position]
        if is_pandas(self.native):
            return self.native.iloc[:, position]
        return self.native.column(position) if is_arrow(self.native) else self.native.to_series(position)

    def numbers(self, positions: Positions) -> Iterator[tuple[Positions, Any]]:
        """The numeric ones among some columns, in groups: their positions, and an array or a CSR matrix.

        NaN is a missing value. The values may share memory with the table.
        """
        positions = positions[self.is_numeric[positions]]
        if not len(positions):
            return
        if self.matrix is not None and not np.ma.isMaskedArray(self.matrix):
            if np.array_equal(positions, np.arange(self.n_columns)):
                yield positions, self.matrix
                return
            if scipy.sparse.issparse(self.matrix):
                yield positions, self._by_column[:, positions].tocsr()
                return
        for group in slices(len(positions), self.n_rows):
            yield positions[group], self._floats(positions[group])

    def seconds(self, position: int) -> tuple[NDArray[np.float64], Unit] | None:
        """A column of dates or durations in seconds, or `None` if it is no `datetime64` or `timedelta64`."""
        column = self.column(position)
        if self.matrix is None and self._dtypes[position] not in (nw.Datetime, nw.Date, nw.Duration):
            return None
        # Polars and Arrow convert times with a zone to UTC for NumPy, but pandas would give objects.
        has_zone = is_pandas(column) and getattr(column.dtype, "tz", None) is not None
        times = np.asarray(column.dt.tz_convert(None) if has_zone else column)
        if times.dtype.kind not in "mM":
            return None
        row = int(np.isnat(times).argmin())
        (first,) = cells_of((column.iloc if is_pandas(column) else column)[row : row + 1])
        return in_seconds(times, getattr(first, "tzinfo", None))

    def missing(self, position: int) -> NDArray[np.bool_]:
        """Which cells of a non-numeric column are missing."""
        column = self.column(position)
        if is_pandas(column):
            return np.asarray(column.isna())
        if self.matrix is None and self._dtypes[position] == nw.String:
            return np.asarray(column.is_null())
        return np.asarray(Levels.of(column).codes == MISSING)

    def rows_holding(self, marker: Any, positions: Positions) -> dict[int, Positions]:
        """For each of some columns, the rows that hold `marker`, if any. A NaN marker finds all nulls."""
        found: dict[int, Positions] = {}
        is_nan = is_missing(marker)
        for group, matrix in [] if isinstance(marker, str) else self.numbers(positions):
            _, rows, columns = find_cells(matrix, lambda cells: cells != cells if is_nan else cells == marker)
            order = np.argsort(columns, kind="stable")
            marked, starts = np.unique(columns[order], return_index=True)
            found.update(zip(group[marked].tolist(), np.split(rows[order], starts)[1:], strict=True))
        for position in positions[~self.is_numeric[positions]].tolist():
            codes, values = Levels.of(self.column(position))
            if is_nan or marker in values:
                found[position] = np.flatnonzero(codes == (MISSING if is_nan else values.index(marker)))
        return {position: rows for position, rows in found.items() if len(rows)}

    @cached_property
    def _by_column(self) -> Any:
        return self.matrix.tocsc()

    @cached_property
    def _dtypes(self) -> list[Any]:
        """A frame's Narwhals types. Narwhals accepts neither duplicate labels nor Arrow's RecordBatch."""
        frame, labels = self.native, list(map(str, range(self.n_columns)))
        if is_pandas(frame):
            # With no rows, Narwhals need not look at the cells of a column of objects.
            frame = frame.iloc[:0].set_axis(labels, axis=1)
        elif is_arrow(frame):
            frame = get_pyarrow().table(frame).rename_columns(labels)
        return list(nw.from_native(frame, eager_only=True).schema.dtypes())

    def _floats(self, positions: Positions) -> NDArray[np.float64]:
        if scipy.sparse.issparse(self.matrix):
            return np.asarray(self._by_column[:, positions].toarray(), np.float64)
        if self.matrix is not None:
            return np.asarray(np.ma.filled(self.matrix[:, positions].astype(np.float64), np.nan))
        if is_pandas(self.native):
            return np.asarray(self.native.iloc[:, positions].astype(np.float64))
        if not is_arrow(self.native):
            return np.asarray(self.native[:, positions.tolist()].cast(float).to_numpy())
        columns = (self.native.column(position) for position in positions.tolist())
        return np.column_stack([np.asarray(column).astype(np.float64) for column in columns])


def find_cells(matrix: Any, test: Callable[[Any], Any]) -> tuple[NDArray[np.float64], Positions, Positions]:
    """The values, rows and columns of the cells that pass `test`. In a CSR matrix only stored cells count."""
    found = []
    for rows in row_slices(matrix):
        if scipy.sparse.issparse(part := matrix[rows]):
            hits = test((part := part.tocoo()).data)
            values, row, column = part.data[hits], part.row[hits], part.col[hits]
        else:
            row, column = np.nonzero(test(part))
            values = part[row, column]
        found.append((values.astype(np.float64), rows.start + row.astype(np.intp), column))
    values, row, column = map(np.concatenate, zip(*found, strict=True))
    return values, row, column


def select_columns(frame: Any, positions: list[int]) -> Any:
    if is_pandas(frame):
        return frame.iloc[:, positions]
    return frame.select(positions) if is_arrow(frame) else frame[:, positions]


def namer(names: Sequence[Any] | None) -> Namer:
    """Look positions up in `names`. With `None`, the names are x0, x1, ..."""
    return "x{}".format if names is None else lambda position: str(names[position])


def labels_of(X: Any) -> list[Any] | None:
    """The column labels of a frame, or `None` for anything else."""
    if is_arrow(X):
        return getattr(X, "column_names", None)
    if is_pandas(X) and X.ndim == 2:
        return list(X.columns.tolist())
    return X.columns if is_polars_dataframe(X) else None


def is_table(X: Any) -> bool:
    """Whether X has columns, unlike a list of texts or of dicts."""
    if hasattr(X, "shape"):
        return len(X.shape) == 2
    return isinstance(X, Sequence) and all(_is_row(row) and len(row) == len(X[0]) for row in X)


def _is_row(row: Any) -> bool:
    return isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim == 1)


def _matrix(X: Any, *, is_frame: bool) -> Any:
    if is_frame and not (is_pandas(X) and is_one_real_array(set(X.dtypes.tolist()))):
        return None
    if scipy.sparse.issparse(X):
        return as_table(X).matrix
    if not isinstance(X, Sequence):
        return X if np.ma.isMaskedArray(X) else np.asarray(loaded(X))
    # NumPy raises if only some cells are lists.
    with suppress(ValueError):
        if (numbers := np.asarray(X)).ndim == 2 and holds_reals(numbers.dtype):
            return numbers
    cells = (cell for row in X for cell in row)
    return np.fromiter(cells, object, len(X) * len(X[0])).reshape(len(X), -1)
