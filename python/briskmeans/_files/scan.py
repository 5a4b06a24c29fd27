"""`scan`, and the `Scan` that users hold."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from numpy.typing import NDArray

from .listing import local_path, sources_of, with_pyarrow
from .rows import FileRows

_TAKERS = "The fits of KMeans, MiniBatchKMeans and ProductQuantizer, a model's queries and summarize do."


def scan(
    source: Any,
    columns: str | Sequence[str] | None = None,
    *,
    weights: str | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Scan:
    """Present files as one matrix, which may be larger than memory. It reads little but their headers.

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

    Notes
    -----
    A folder gives all files below it that end in .parquet, .parq, .pq, .arrow, .arrows, .feather, .ipc or
    .npy, with or without the name of a compression, and those of these formats that have no suffix. Folders
    and wildcards skip names that begin with "." or "_", and what `Scan.write` has made of the other files. A
    folder also skips the caches of a Hugging Face dataset. A Hive partition is a column only in a dataset.

    Files of different types get the type of their concatenation. A pandas index is no feature. A file without
    rows needs no columns.

    A query reads the files once, and `score` twice. A fit reads the rows at most once in each pass, unless
    `center="median"`. With `max_samples` and files that fit neither the page cache nor the scratch folder, it
    reads them twice in all, or three times under cosine. A callable `init` gets all rows as one array, for
    which several `.npy` files are copied to the scratch folder.

    Up to 16 threads decode. Each holds up to 3 MiB for each Parquet column, or one record batch of a
    compressed IPC file. A dataset with a filter is read by pyarrow, up to 2 GiB ahead. If one reader needs
    over 256 MiB more than `max_memory`, the fit raises `MemoryError`.

    A file that changes during a call raises `ValueError`. A scratch folder without room raises `OSError`,
    before any row is read.

    Examples
    --------
    >>> import numpy as np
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
    folder = None if scratch is None else os.path.abspath(local_path(scratch))
    if folder is not None and not os.path.isdir(folder):
        raise NotADirectoryError(f"scratch must be a folder that exists, and {folder} is not.")
    return Scan(FileRows(sources_of(source), names, weights, folder))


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

    def __init__(self, rows: FileRows) -> None:
        self._rows = rows
        self.shape, self.dtype = (rows.n_rows, rows.n_features), rows.dtype
        self.paths, self.ranges = tuple(source.path for source in rows.sources), rows.ranges

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        count = f"{len(self.paths):,} file{'s' * (len(self.paths) > 1)}"
        return f"<Scan of {self.shape[0]:,} x {self.shape[1]:,} {self.dtype} in {count}>"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"X is a scan of files, which this call does not take. {_TAKERS}")

    def batches(self) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Yield all rows in order, as pairs of a `slice` of row numbers and an array of a few megabytes."""
        for index in self._rows.filled:
            for first, matrix in self._rows.read_source(index):
                yield slice(first, first + len(matrix)), matrix if matrix.flags.writeable else matrix.copy()

    def write(
        self, folder: str | os.PathLike[str], /, *, keep: str | Sequence[str] = (), **columns: Any
    ) -> list[Path]:
        """Write one Parquet file for each file of the scan, and return their paths in the scan's order.

        The files appear only once all are complete. They replace only their own earlier versions.

        Parameters
        ----------
        folder : path
            It is made if necessary. A file keeps its name, and its place below the files' common folder.
        keep : str or list of str
            The columns of the input to copy, such as an identifier.
        **columns : array of shape (n_samples,) or (n_samples, width)
            The new columns, such as `label=model.labels_`. A 2-D array becomes a column of lists.

        Notes
        -----
        If names would collide, or the rows are not all from files, the files are named part-00000.parquet and
        so on. A dataset that has a filter counts as one input.

        Results of other inputs may stay in the folder, so files can be labelled as they arrive. Any other
        file in the way raises `FileExistsError`, and so does an old result whose input file has since been
        deleted. A result records its input's name and a hash of its folder's path. Once that folder has
        moved, the result is no longer replaced.
        """
        kept = [keep] if isinstance(keep, str) else list(keep)
        paths: list[Path] = with_pyarrow("writing").write(self._rows, Path(local_path(folder)), kept, columns)
        return paths


def refuse_files(X: Any, caller: str) -> None:
    if isinstance(X, Scan):
        raise TypeError(f"{caller} takes no scan of files. {_TAKERS}")
