"""`scan` and its result. Making one reads the files' headers, and checks that their rows can be stacked."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._input.table import as_table
from .listing import arrow_module, sources_of
from .sources import Layout, Piece, Source, errors_name

if TYPE_CHECKING:
    from .arrow import TableSource

#: The size of a batch of rows. Larger ones decode no faster, and a reader holds several times as much.
_BATCH_BYTES = 4 << 20
_TAKERS = "The fits of KMeans, MiniBatchKMeans and ProductQuantizer, a model's queries and summarize do."


def scan(
    source: Any,
    columns: str | Sequence[str] | None = None,
    *,
    weights: str | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Scan:
    """Present files as one matrix, which may be larger than memory. No row is read until a call needs it.

    Parameters
    ----------
    source : path, folder, glob, list of these or of arrays, or `pyarrow.dataset.Dataset`
        Parquet, Arrow IPC and `.npy` files. The first two need the extra "files". A list or a dataset keeps
        its order, and the files of a folder or a glob are sorted by path.
    columns : str or list of str, optional
        One column of vectors, or several columns of numbers. The default is all columns but `weights`.
    weights : str, optional
        The column that holds each row's `sample_weight`.
    scratch : folder, optional
        Where a fit keeps its decoded copy of the rows. The default is `tempfile.gettempdir()`.

    Examples
    --------
    >>> files = scan([np.zeros((3, 2)), np.ones((5, 2))])
    >>> files.shape, files.ranges
    ((8, 2), (range(0, 3), range(3, 8)))
    """
    names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if names is not None and not (names and all(isinstance(name, str) for name in names)):
        raise ValueError(f"columns must be the name of a column, or a list of names, but it is {columns!r}.")
    if names is not None and len(set(names)) < len(names):
        raise ValueError("columns has a name twice.")
    if weights is not None and not isinstance(weights, str):
        raise TypeError("weights must be the name of a column. Give an array to fit, as sample_weight.")
    folder = None if scratch is None else os.path.abspath(os.path.expanduser(scratch))
    if folder is not None and not os.path.isdir(folder):
        raise NotADirectoryError(f"scratch must be a folder that exists, and {folder} is not.")
    return Scan(sources_of(source), names, weights, folder)


class Scan:
    """The rows of some files, in order. `briskmeans.scan` makes one.

    Attributes
    ----------
    shape : tuple of int
        `(n_samples, n_features)`. `len` gives the former.
    dtype : numpy.dtype
        The type in which the rows are read.
    paths : tuple of str or None
        The path of each file, and None for an array.
    ranges : tuple of range
        The rows of each file or array. That of a file without rows is empty.
    """

    def __init__(
        self, sources: list[Source], columns: list[str] | None, weights: str | None, scratch: str | None
    ) -> None:
        self._sources, self._weights, self._scratch = sources, weights, scratch
        self._starts = list(accumulate((source.n_rows for source in sources), initial=0))
        self.paths = tuple(source.path for source in sources)
        self.ranges = tuple(range(*span) for span in pairwise(self._starts))
        # A writer that had no rows may not have known the columns either, so such files are never looked at.
        if not (filled := [source for source in sources if source.n_rows]):
            others = f" and the {len(sources) - 1} others" * (len(sources) > 1)
            raise ValueError(f"There are no rows in {sources[0].name}{others}.")
        self._columns = _checked_columns(filled, columns, weights)
        self._layout = _common_layout(filled, self._columns)
        self.shape, self.dtype = (self._starts[-1], self._layout.n_features), self._layout.dtype
        _native.check_limits(*self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        count = f"{len(self._sources):,} file{'s' * (len(self._sources) > 1)}"
        return f"<Scan of {self.shape[0]:,} x {self.shape[1]:,} {self.dtype} in {count}>"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"X is a scan of files, which this call does not take. {_TAKERS}")

    def batches(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Yield all rows in order, a few megabytes at a time, each batch after the slice of its rows."""
        for index, source in enumerate(self._sources):
            for piece in source.pieces(1) if source.n_rows else ():
                for first, matrix in self._read(index, piece):
                    yield (
                        slice(first, first + len(matrix)),
                        matrix if matrix.flags.writeable else matrix.copy(),
                    )

    def write(
        self, folder: str | os.PathLike[str], /, *, keep: str | Sequence[str] = (), **columns: Any
    ) -> list[Path]:
        """Write one Parquet file for each file of the scan, and return their paths in the scan's order.

        The files appear only once all are complete. They replace earlier results of `write` only.

        Parameters
        ----------
        folder : path
            It is made if necessary. A file keeps its name, and its place below the files' common folder.
        keep : str or list of str
            The columns of the input to copy, such as an identifier.
        **columns : array of shape (n_samples,) or (n_samples, width)
            The new columns, such as `label=model.labels_`. A 2-D array becomes a column of lists.
        """
        arrow_module()
        from .writing import write

        kept = [keep] if isinstance(keep, str) else list(keep)
        return write(self._sources, self.ranges, Path(folder).expanduser(), kept, columns)

    @property
    def _row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    def _source_of(self, row: int) -> tuple[Source, int]:
        """The source that has a row, and the row's number in it."""
        index = bisect_right(self._starts, row) - 1
        return self._sources[index], row - self._starts[index]

    def _read(self, index: int, piece: Piece) -> Iterator[tuple[int, NDArray[Any]]]:
        """The batches of a piece of a source, each after the number of its first row among all rows."""
        source, first = self._sources[index], self._starts[index] + piece.first_row
        end = self._starts[index] + piece.end_row
        batch_rows = max(_BATCH_BYTES // self._row_bytes, 1)
        source.check_unchanged()
        with errors_name(source.name):
            for matrix in source.matrices(piece, self._columns, self._layout, batch_rows):
                # The core and the scratch file rely on this, even if the file is being replaced.
                if first + len(matrix) > end or matrix.shape[1] != self.shape[1]:
                    source.check_unchanged()
                    raise ValueError("Its rows are not those that it had when it was scanned.")
                yield first, matrix
                first += len(matrix)
            source.check_unchanged()
            if first != end:
                raise ValueError("It gave fewer rows than it had when it was scanned.")


def refuse_files(X: Any, caller: str) -> None:
    if isinstance(X, Scan):
        raise TypeError(f"{caller} needs X in memory, and takes no scan of files. {_TAKERS}")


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
