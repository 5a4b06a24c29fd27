"""One call's use of a scan: its reader threads, its progress, and its checks for changed files."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from threading import Thread
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._bridge.progress import Progress
from .._bridge.threads import thread_count
from .._input.lazy import loaded_together
from .._input.scratch import ScratchFile
from .._input.slices import result_of
from .._input.table import Table, as_weights
from .budget import Budget
from .listing import with_pyarrow
from .scan import Scan
from .sources import Source, errors_name

T = TypeVar("T")

#: The number of a batch's first row, and its rows.
Batch: TypeAlias = tuple[int, NDArray[Any]]

#: A running fit spends at most this share of its time on looking for changed files.
_CHECK_SHARE = 0.02
#: `transform` rounds float32 distances in another way for fewer rows, so a shorter batch repeats its rows.
_MIN_QUERY_ROWS = 16
#: Freeing more mapped bytes than this would delay the answer to Ctrl-C, so another thread does it.
_QUICKLY_FREED = 1 << 30


class Reading:
    """A context for one call. On leaving, it refuses the result if a file has changed, and frees the maps.

    An error of the core about a row then gets the name of the row's file.
    """

    def __init__(
        self, files: Scan, n_threads: int | None, verbose: int, budget: Budget | None = None
    ) -> None:
        self.rows, self.budget, self.n_threads = files._rows, budget or Budget(None), thread_count(n_threads)
        self.progress = Progress(bool(verbose), self._check_now_and_then)
        #: What the call must close or drop at its end. A traceback would keep a mapped scratch file on disk.
        self.resources = ExitStack()
        self._mappings: list[tuple[Source, _native.Mapping | None]] = []
        self._scratch_mappings: list[_native.Mapping] = []
        self._next_check = 0.0

    def __enter__(self) -> Reading:
        self._check_files()
        self.resources.enter_context(self.progress)
        self.resources.push(self._unmap)
        # This runs before the two above, so that a failed check leaves the bar incomplete.
        self.resources.push(self._conclude)
        return self

    def __exit__(self, *exception: Any) -> None:
        self.resources.__exit__(*exception)

    def weights(self, sample_weight: ArrayLike | None) -> NDArray[np.float64] | None:
        """The scan's column of weights, or else `sample_weight`."""
        if (column := self.rows.weight_column) is None:
            return as_weights(loaded_together(X=self.rows, sample_weight=sample_weight)[1], self.rows.n_rows)
        if sample_weight is not None:
            raise ValueError(f"The scan has the weights {column!r}, so sample_weight must be None.")
        return self.rows.read_weights()

    def map(self, source: Source) -> NDArray[Any]:
        """The rows of a source that the core can read where they are."""
        with errors_name(source.name):
            array, mapping = source.map_in_place()
        self._mappings.append((source, mapping))
        return array

    def scratch_file(self, n_bytes: int, origin: str) -> ScratchFile:
        """A scratch file, which is freed at the end of the call."""
        scratch = ScratchFile(self.rows.scratch_folder, n_bytes, origin)
        self._scratch_mappings.append(scratch.mapping)
        return scratch

    def query(self, answer: Callable[[NDArray[np.intp], Table], T]) -> T:
        """Joins what `answer` gives for a batch's row numbers and table: an array, or a tuple of them."""
        results: list[NDArray[Any]] = []
        for first, matrix in self.batches(self.rows.filled, share=1):
            rows = np.arange(first, first + len(matrix))
            if len(matrix) < _MIN_QUERY_ROWS <= self.rows.n_rows:
                rows = np.resize(rows, _MIN_QUERY_ROWS)
                matrix = matrix[rows - first]
            try:
                found = answer(rows, Table(matrix, self.rows.labels))
            except ValueError as error:
                if hasattr(error, "row"):
                    error.row += first
                raise
            parts: Any = found if isinstance(found, tuple) else [found]
            results = results or [np.empty((self.rows.n_rows, *own.shape[1:]), own.dtype) for own in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = part
        return cast(T, tuple(results) if isinstance(found, tuple) else results[0])

    def batches(self, indices: Sequence[int], share: float) -> Iterator[Batch]:
        """The batches of some sources that have rows, in a fixed order that is not that of the rows.

        Reading them takes this `share` of what is left of the progress bar.
        """
        rows = self.rows
        sources = {index: rows.sources[index] for index in indices}
        n_rows = sum(source.n_rows for source in sources.values())
        held = {own.name: own.held_bytes(len(rows.columns), rows.row_bytes) for own in sources.values()}
        n_readers = self.budget.count_readers(self.n_threads, held)
        # Four pieces for each reader keep all of them busy until near the end.
        n_pieces = 4 * n_readers if n_readers > 1 else 1
        pieces = (
            rows.read(index, piece)
            for index, source in sources.items()
            for piece in source.pieces(-(-n_pieces * source.n_rows // n_rows))
        )
        if self.n_threads == 1:
            batches = (batch for piece in pieces for batch in piece)
        else:
            batches = _read_ahead(pieces, n_readers)
        self.resources.enter_context(closing(batches))
        done = 0
        with self.progress.next_stage(share):
            self.progress.count("Reading", done, n_rows, " rows")
            for batch in batches:
                yield batch
                done += len(batch[1])
                self.progress.count("Reading", done, n_rows, " rows")
        if any(source.columns is not None for source in sources.values()):
            with_pyarrow("arrow").release_memory()

    def _check_now_and_then(self) -> None:
        if (began := time.monotonic()) >= self._next_check:
            self._check_files()
            self._next_check = began + (time.monotonic() - began) / _CHECK_SHARE

    def _check_files(self) -> None:
        self.rows.check_unchanged()
        for source, mapping in self._mappings:
            source.check_mapping(mapping)

    def _unmap(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        mappings = [self._mappings, self._scratch_mappings]
        self._mappings, self._scratch_mappings = [], []
        if isinstance(error, KeyboardInterrupt) and self.rows.n_bytes > _QUICKLY_FREED:
            Thread(target=mappings.clear).start()
        else:
            mappings.clear()

    def _conclude(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # A changed file can cause any error, so it is the one to report.
        if error is None or isinstance(error, ValueError | OSError):
            self._check_files()
        if isinstance(error, ValueError) and hasattr(error, "row"):
            source, row = self.rows.source_of(error.row)
            message = str(error)
            # `Table.passed_to` has named the column, unless the core read the batches itself.
            if hasattr(error, "column"):
                message = Table(None, self.rows.labels).name_column(message, error.column)
            overall = f" That is row {error.row} of the scan." * (source is not self.rows.sources[0])
            raise source.error_at(row, message + overall) from None


def _read_ahead(pieces: Iterator[Iterator[Batch]], n_readers: int) -> Generator[Batch]:
    """Takes batches from `n_readers` pieces in turn, while threads decode the next batch of each."""
    pool = ThreadPoolExecutor(n_readers, "briskmeans-reader")
    try:
        pending = deque((piece, pool.submit(next, piece, None)) for piece in islice(pieces, n_readers))
        while pending:
            piece, future = pending.popleft()
            batch = result_of(future)
            for following in islice(pieces, 1) if batch is None else [piece]:
                pending.append((following, pool.submit(next, following, None)))
            if batch is not None:
                yield batch
    finally:
        # After Ctrl-C, a reader finishes its batch in the background.
        pool.shutdown(wait=False, cancel_futures=True)
