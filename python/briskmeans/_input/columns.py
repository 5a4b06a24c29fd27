"""The columns of a table as the user knows them: numbers with gaps, and categories."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import is_pandas_like_dataframe
from numpy.typing import NDArray

from .frames import holds_vectors, unframed
from .lazy import loaded
from .slices import OBJECT_CELLS, slices
from .table import as_table

#: Only the commonest levels become features, since a column may hold an identifier for each row.
_MOST_LEVELS = 1000


class Block(NamedTuple):
    """Features of one kind."""

    #: An array, in which NaN is a missing value, or a CSR matrix.
    matrix: Any
    names: list[str]
    #: Levels are columns of ones and zeros. `None` is numbers or terms, as the values suggest.
    kind: Literal["numbers", "levels", "terms"] | None


class Columns:
    """A frame, a 2-D array, a list of rows or a sparse matrix, whose cells need not be numbers."""

    def __init__(self, X: Any) -> None:
        X = loaded(X)
        #: Those of a frame.
        self.labels: list[Any] | None = None
        if is_pandas_like_dataframe(X):
            # pandas allows equal labels, and Narwhals does not.
            self.labels, X = list(X.columns), X.copy(deep=False)
            X.columns = range(len(self.labels))
        self._table = nw.from_native(X, pass_through=True, eager_only=True)
        if isinstance(self._table, nw.DataFrame):
            self.labels = self.labels or self._table.columns
        elif not scipy.sparse.issparse(X):
            self._table = np.asarray(X, object if isinstance(X, Sequence) else None)
        self.names = [str(label) for label in self.labels or default_names(self._table.shape[1])]

    def blocks(self, encoded: dict[int, int]) -> Iterator[Block]:
        """The features of the columns at the keys of `encoded`. Dates and other objects have none.

        A value of `encoded` is 0, or the number of levels that an encoder knows for that column.
        """
        table = self._table
        if isinstance(table, nw.DataFrame):
            for position, n_levels in encoded.items():
                if not (series := table[:, position]).dtype.is_temporal():
                    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
                    cells, missing = unframed(series.to_native(), "X")[0], series.is_null().to_numpy()
                    yield from _blocks(
                        cells, missing, self.names[position], len(cells) if is_text else n_levels
                    )
        elif scipy.sparse.issparse(table) or (table.dtype.kind not in "OSU" and not any(encoded.values())):
            matrix = as_table(table).matrix
            matrix = matrix if list(encoded) == list(range(matrix.shape[1])) else matrix[:, list(encoded)]
            kind: Literal["numbers"] | None = None if scipy.sparse.issparse(matrix) else "numbers"
            yield Block(matrix, [self.names[position] for position in encoded], kind)
        else:
            for position, n_levels in encoded.items():
                missing = np.fromiter(map(_is_missing, cells := table[:, position]), bool, len(cells))
                yield from _blocks(cells, missing, self.names[position], n_levels)


def default_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def is_table(X: Any) -> bool:
    """Whether it has columns, unlike a list of texts or of dicts."""
    if hasattr(X, "shape"):
        return len(X.shape) == 2
    return isinstance(X, Sequence) and np.ndim(X[0]) == 1 and all(len(row) == len(X[0]) for row in X)


def _is_missing(cell: Any) -> bool:
    """None, NaN, or pandas' NA, whose comparisons give NA."""
    return cell is None or not isinstance(equal := cell == cell, bool | np.bool_) or not equal


def _blocks(cells: NDArray[Any], missing: NDArray[np.bool_], name: str, n_levels: int) -> Iterator[Block]:
    """Numbers are levels too if there are about `n_levels` of them. With many more, the encoder got bins."""
    if holds_vectors(cells):
        return
    numbers = np.full((len(cells), 1), np.nan)
    try:
        for rows in slices(len(cells), OBJECT_CELLS):
            numbers[rows, 0][~missing[rows]] = cells[rows][~missing[rows]]
    except TypeError:
        return
    except ValueError:
        n_levels = len(cells)
    levels = _levels(cells, missing, name, 2 * n_levels) if n_levels else None
    yield levels or Block(numbers, [name], "numbers")


def _levels(cells: NDArray[Any], missing: NDArray[np.bool_], name: str, most: int) -> Block | None:
    numbers: dict[Any, int] = {}
    codes = np.empty(len(cells), np.intp)
    for rows in slices(len(cells), OBJECT_CELLS):
        pairs = zip(cells[rows].tolist(), missing[rows].tolist(), strict=True)
        codes[rows] = [numbers.setdefault("missing" if gap else cell, len(numbers)) for cell, gap in pairs]
        if len(numbers) > most:
            return None
    ones = scipy.sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
    commonest, levels = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LEVELS], list(numbers)
    # A missing value turns a column of integers into floats.
    spelled = (f"{level:.15g}" if isinstance(level := levels[code], float) else level for code in commonest)
    return Block(ones[:, commonest], [f"{name}={level}" for level in spelled], "levels")
