"""The sources of a scan as one matrix. Making it checks that their rows can be stacked."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._input.table import as_table, as_weights
from .sources import Layout, Piece, Source, errors_name

if TYPE_CHECKING:
    from .arrow import TableSource

#: The size of a batch of rows. Larger ones decode no faster, and a reader holds several times as much.
_BATCH_BYTES = 4 << 20
_WEIGHT_BATCH_ROWS = 1 << 16


class FileRows:
    def __init__(
        self, sources: list[Source], columns: list[str] | None, weights: str | None, scratch: str | None
    ) -> None:
        self.sources, self.weight_column, self.scratch_folder = sources, weights, scratch
        self._starts = list(accumulate((source.n_rows for source in sources), initial=0))
        self.ranges = tuple(range(*span) for span in pairwise(self._starts))
        #: The indices of the sources that have rows. A writer without rows may not have known the columns.
        self.filled = [index for index, source in enumerate(sources) if source.n_rows]
        if not self.filled:
            others = f" and the {len(sources) - 1} others" * (len(sources) > 1)
            raise ValueError(f"There are no rows in {sources[0].name}{others}.")
        filled = [sources[index] for index in self.filled]
        self.columns = _checked_columns(filled, columns, weights)
        self.layout = _common_layout(filled, self.columns)
        self.n_rows, (self.n_features, self.dtype, self.labels) = self._starts[-1], self.layout
        self.row_bytes: int = self.n_features * self.dtype.itemsize
        self.n_bytes = self.n_rows * self.row_bytes
        _native.check_limits(self.n_rows, self.n_features)

    def source_of(self, row: int) -> tuple[Source, int]:
        """The source that has a row, and the row's number in it."""
        index = bisect_right(self._starts, row) - 1
        return self.sources[index], row - self._starts[index]

    def read(self, index: int, piece: Piece) -> Iterator[tuple[int, NDArray[Any]]]:
        """The batches of a piece of a source, each after the number of its first row among all rows."""
        source, first = self.sources[index], self._starts[index] + piece.first_row
        matrices = source.matrices(piece, self.columns, self.layout, max(_BATCH_BYTES // self.row_bytes, 1))
        for matrix in source.checked(piece, matrices):
            yield first, matrix
            first += len(matrix)

    def read_source(self, index: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """`read` for all of a source, which must have rows."""
        return self.read(index, self.sources[index].pieces(1)[0])

    def read_weights(self) -> NDArray[np.float64]:
        """The column of weights. There must be one, so all sources that have rows are tables."""
        weights, first = np.empty(self.n_rows), 0
        for index in self.filled:
            table: Any = self.sources[index]
            with errors_name(table.name):
                for values in table.values(self.weight_column, _WEIGHT_BATCH_ROWS):
                    weights[first : first + len(values)] = as_weights(values, len(values))
                    first += len(values)
        return weights

    def check_unchanged(self) -> None:
        for source in self.sources:
            source.check_unchanged()


def _checked_columns(sources: list[Source], columns: list[str] | None, weights: str | None) -> list[str]:
    """The columns of the features. Every source that has columns must have these, and `weights`."""
    tables: list[Any] = [source for source in sources if source.columns is not None]
    if weights is not None and len(tables) < len(sources):
        array = next(source for source in sources if source.columns is None)
        raise ValueError(f"{array.name} has no columns, so it has no {weights!r}. Pass sample_weight to fit.")
    if not tables:
        if columns is not None:
            raise ValueError(f"{sources[0].name} has no named columns, so leave columns out.")
        return []

    def all_features(table: TableSource) -> list[str]:
        others = {weights, *table.index_columns()}
        return [name for name in table.columns if name not in others]

    features = all_features(tables[0]) if columns is None else columns
    for table in tables:
        with errors_name(table.name):
            table.types([*features, *([] if weights is None else [weights])])
            if columns is None and (extra := set(all_features(table)) - set(features)):
                problem = f"It has the column {min(extra)!r}, which {tables[0].name} lacks"
                raise ValueError(f"{problem}. Choose the features with columns=.")
    return features


def _common_layout(sources: list[Any], columns: list[str]) -> Layout:
    """The width that all sources have, in a type that holds the values of all."""
    # Finding a layout may decode a row, so that is done once for each set of column types.
    by_types: dict[object, Layout] = {}
    for source in sources:
        with errors_name(source.name):
            types = source if source.columns is None else source.types(columns)
            if types in by_types:
                continue
            by_types[types] = own = source.layout(columns)
            first = next(iter(by_types.values()))
            if own.n_features != first.n_features:
                raise ValueError(
                    f"A row has {own.n_features} values, but in {sources[0].name} {first.n_features}."
                )
            if own.labels and first.labels and own.labels != first.labels:
                raise ValueError(f"The features are {own.labels}, but in {sources[0].name} {first.labels}.")
    layouts = list(by_types.values())
    try:
        dtype = np.result_type(*{layout.dtype for layout in layouts})
    except TypeError:
        # NumPy knows no common type of bfloat16 and float16.
        dtype = np.dtype(np.float64)
    if not layouts[0].n_features:
        raise ValueError(f"The rows of {sources[0].name} have no features.")
    labels = layouts[0].labels if all(layout.labels for layout in layouts) else None
    return Layout(layouts[0].n_features, as_table(np.zeros((1, 1), dtype)).matrix.dtype, labels)
