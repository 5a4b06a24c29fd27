"""The sources of a `pyarrow.dataset`."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from .arrow import ParquetSource, TableSource
from .ipc import IpcSource
from .sources import Piece, Source, errors_name

#: What the scanner of `pyarrow.dataset` has been measured to read ahead.
_SCANNER_BYTES = 2 << 30


class ScannerSource(TableSource):
    """A fragment in another format, or a whole dataset that does not list its fragments."""

    def __init__(self, name: str, files: list[str], filesystem: Any, scanner: Any, schema: Any) -> None:
        super().__init__(name, files, filesystem)
        self._scanner, self.schema, self.columns = scanner, schema, schema.names
        self.n_rows, self.is_whole_file = scanner().count_rows(), self.path is not None

    def held_bytes(self, n_columns: int, row_bytes: int) -> int:
        return min(2 * self.n_rows * row_bytes, _SCANNER_BYTES)

    def record_batches(self, piece: Piece, columns: list[str], batch_rows: int) -> Iterator[Any]:
        yield from self._scanner(columns=columns, batch_size=batch_rows).to_batches()

    def _first_row(self, columns: list[str]) -> Any:
        # In batches of one row, the scanner would make millions of them while it read ahead.
        return self._scanner(columns=columns, use_threads=False).head(1).combine_chunks().to_batches()[0]

    def _locate(self, row: int) -> tuple[str, int]:
        if self.path is None and self.stamps:
            sizes = Counter[str]()
            for batch, fragment in self._scanner(columns=[]).scan_batches():
                row_in_batch = row - sizes.total()
                if row_in_batch < len(batch):
                    return f"what the filter leaves of {fragment.path}", sizes[fragment.path] + row_in_batch
                sizes[fragment.path] += len(batch)
        return self.name, row


def sources_of_dataset(dataset: Any) -> Iterator[Source]:
    if not isinstance(dataset, ds.FileSystemDataset):
        with errors_name("the dataset"):
            yield ScannerSource("the dataset", [], None, dataset.scanner, dataset.schema)
        return
    if not dataset.files:
        raise ValueError("The dataset has no files.")
    paths, filesystem = _resolved(dataset.files, dataset.filesystem)
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:
        # pyarrow tells neither the fragments of a filtered dataset, nor its filter.
        with errors_name("the filtered dataset"):
            yield ScannerSource("the filtered dataset", paths, filesystem, dataset.scanner, dataset.schema)
        return
    for path, fragment in zip(paths, fragments, strict=True):
        with errors_name(path):
            yield _source_of_fragment(path, filesystem, fragment, dataset.schema)


def _resolved(paths: list[str], filesystem: Any) -> tuple[list[str], Any]:
    """Full paths, and the file system that they are on, which is `None` if it is the local one."""
    while isinstance(filesystem, SubTreeFileSystem):
        paths, filesystem = [posixpath.join(filesystem.base_path, path) for path in paths], filesystem.base_fs
    return (
        (list(map(os.path.abspath, paths)), None)
        if isinstance(filesystem, LocalFileSystem)
        else (paths, filesystem)
    )


def _source_of_fragment(path: str, filesystem: Any, fragment: Any, schema: Any) -> Source:
    if isinstance(fragment.format, ds.ParquetFileFormat):
        return ParquetSource(path, filesystem, fragment, schema)
    if (
        filesystem is None
        and isinstance(fragment.format, ds.IpcFileFormat)
        and fragment.physical_schema == schema
    ):
        return IpcSource(path, is_stream=False)
    return ScannerSource(path, [path], filesystem, partial(fragment.scanner, schema=schema), schema)
