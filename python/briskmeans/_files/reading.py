"""One call's use of a scan: its readers, its scratch file, its progress, and its checks for changed files."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._bridge.progress import Progress
from .._bridge.threads import thread_count, threads
from .._input.lazy import loaded_together
from .._input.scratch import Region, ScratchFile, has_room
from .._input.slices import result_of
from .._input.stack import Location, Stack
from .._input.table import Table, as_weights
from .budget import Budget
from .listing import arrow_module
from .scan import Scan
from .sources import Source, errors_name

T = TypeVar("T")

#: The number of a batch's first row, and its rows.
Batch: TypeAlias = tuple[int, NDArray[Any]]

#: Linux allows a process 65,530 maps. Beyond this number of files, the smallest are copied.
_MOST_MAPS = 30_000
#: A running fit spends at most this share of its time on looking for changed files.
_CHECK_SHARE = 0.02
#: The share of what is left of a fit's progress bar that a read of the files is guessed to take.
_READ_SHARE = 0.25
_WEIGHT_BATCH_ROWS = 1 << 16
#: `transform` rounds float32 distances in another way for fewer rows, so a shorter batch repeats its rows.
_MIN_QUERY_ROWS = 16


class Reading:
    """A context for one call. On leaving, it refuses the result if a file has changed, and frees the maps.

    An error of the core about a row then gets the name of the row's file.
    """

    def __init__(
        self, files: Scan, n_threads: int | None, verbose: int, budget: Budget | None = None
    ) -> None:
        self.files, self.budget, self.n_threads = files, budget or Budget(None), thread_count(n_threads)
        self.progress = Progress(bool(verbose), self._check_now_and_then)
        self._resources = ExitStack()
        self._mappings: list[tuple[Source, _native.Mapping | None]] = []
        self._next_check = 0.0

    def __enter__(self) -> Reading:
        self._check_files()
        self._resources.enter_context(self.progress)
        self.on_exit(self._mappings.clear)
        # This runs before the two above, so that a failed check leaves the bar incomplete.
        self._resources.push(self._conclude)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    def on_exit(self, release: Callable[[], object]) -> None:
        """Has `release` drop a mapped array, which a traceback would otherwise keep on disk."""
        self._resources.callback(release)

    def weights(self, sample_weight: ArrayLike | None) -> NDArray[np.float64] | None:
        """The scan's column of weights, or else `sample_weight`."""
        files = self.files
        if files._weights is None:
            return as_weights(loaded_together(X=files, sample_weight=sample_weight)[1], len(files))
        if sample_weight is not None:
            raise ValueError(f"The scan has the weights {files._weights!r}, so sample_weight must be None.")
        weights = np.empty(len(files))
        table: Any
        for table, rows in zip(files._sources, files.ranges, strict=True):
            unfilled = weights[rows.start : rows.stop]
            with errors_name(table.name):
                for values in table.values(files._weights, _WEIGHT_BATCH_ROWS) if rows else ():
                    unfilled[: len(values)] = as_weights(values, len(values))
                    unfilled = unfilled[len(values) :]
                if len(unfilled):
                    raise ValueError("It gave fewer rows than it had when it was scanned.")
        return weights

    def query(self, answer: Callable[[NDArray[np.intp], Table], T]) -> T:
        """Joins what `answer` gives for a batch's row numbers and table: an array, or a tuple of them."""
        results: list[NDArray[Any]] = []
        for first, matrix in self._batches(range(len(self.files.ranges)), share=1):
            rows = np.arange(first, first + len(matrix))
            if len(matrix) < _MIN_QUERY_ROWS <= len(self.files):
                rows = np.resize(rows, _MIN_QUERY_ROWS)
                matrix = matrix[rows - first]
            try:
                found = answer(rows, Table(matrix, self.files._layout.labels))
            except ValueError as error:
                if hasattr(error, "row"):
                    error.row += first
                raise
            parts: Any = found if isinstance(found, tuple) else [found]
            results = results or [np.empty((len(self.files), *own.shape[1:]), own.dtype) for own in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = part
        return cast(T, tuple(results) if isinstance(found, tuple) else results[0])

    def table(self, *, one_array: bool = False) -> Table:
        """All rows, as a `Stack` of mapped arrays. With `one_array` the stack has a single part."""
        files, in_place = self.files, self._in_place(one_array)
        filled = [index for index, rows in enumerate(files.ranges) if rows]
        copied = [index for index in filled if index not in in_place]
        # Consecutive sources that are copied become one part.
        runs = [list(run) for _, run in groupby(filled, lambda index: index if index in in_place else None)]
        parts: list[NDArray[Any]] = []
        self.on_exit(parts.clear)
        #: For each source that is copied, the number of its first row within the scratch file.
        places, n_copied = {}, 0
        for index in copied:
            places[files._sources[index]], n_copied = n_copied, n_copied + len(files.ranges[index])
        with ExitStack() as opened:
            if copied:
                origin = files._sources[copied[0]].name + f" and {len(copied) - 1} more" * (len(copied) > 1)
                scratch = opened.enter_context(
                    ScratchFile(files._scratch, n_copied * files._row_bytes, origin)
                )
                for first, matrix in self._batches(copied, _READ_SHARE):
                    source, row = files._source_of(first)
                    scratch.write((places[source] + row) * files._row_bytes, matrix, source.name)
            for run in runs:
                if (source := files._sources[run[0]]) in places:
                    shape = sum(len(files.ranges[index]) for index in run), files.shape[1]
                    parts.append(
                        Region(scratch.mapping, places[source] * files._row_bytes, shape, files.dtype).array()
                    )
                else:
                    parts.append(self._map(source))
        return Table(Stack(parts, self.budget.location(len(files) * files._row_bytes)), files._layout.labels)

    def has_room_for_all(self) -> bool:
        """Whether `table` would fit both the page cache and the scratch folder."""
        files, in_place = self.files, self._in_place(False)
        n_copied = len(files) - sum(len(files.ranges[index]) for index in in_place)
        fits_disk = not n_copied or has_room(files._scratch, n_copied * files._row_bytes)
        return fits_disk and self.budget.location(len(files) * files._row_bytes) == "memory"

    def streamed(self, weights: NDArray[np.float64] | None, n_sampled: int = 0) -> Streamed:
        """The rows for the core to read in batches, with room for a sample of `n_sampled` of them."""
        files = self.files
        shape, n_bytes = (n_sampled, files.shape[1]), n_sampled * files._row_bytes
        scratch = (
            self._resources.enter_context(ScratchFile(files._scratch, n_bytes, "the sample"))
            if n_sampled
            else None
        )

        def read(sample: NDArray[np.uint32]) -> Iterator[Batch]:
            for first, matrix in self._batches(range(len(files.ranges)), _READ_SHARE):
                start, stop = sample.searchsorted(np.array([first, first + len(matrix)], np.uint32)).tolist()
                if scratch is not None and start < stop:
                    rows = matrix[sample[start:stop] - first]
                    scratch.write(start * files._row_bytes, rows, files._source_of(first)[0].name)
                yield first, matrix

        streamed = Streamed(read, len(files), weights, self.budget.location(n_bytes), self.n_threads)
        self.on_exit(vars(streamed).clear)
        streamed.copy = (
            np.empty(shape, files.dtype)
            if scratch is None
            else Region(scratch.mapping, 0, shape, files.dtype).array()
        )
        return streamed

    def _in_place(self, one_array: bool) -> set[int]:
        """The sources that the core can read where they are."""
        sources = self.files._sources
        if one_array and sum(source.n_rows > 0 for source in sources) > 1:
            return set()
        able = [
            index for index, own in enumerate(sources) if own.n_rows and own.is_stored_as(self.files.dtype)
        ]
        return set(sorted(able, key=lambda index: -sources[index].n_rows)[:_MOST_MAPS])

    def _map(self, source: Source) -> NDArray[Any]:
        with errors_name(source.name):
            self._mappings.append((source, (mapped := source.map_in_place())[1]))
        return mapped[0]

    def _batches(self, indices: Sequence[int], share: float) -> Iterator[Batch]:
        """The batches of some sources, in a fixed order that is not that of the rows."""
        files = self.files
        sources = {index: files._sources[index] for index in indices if files.ranges[index]}
        n_rows = sum(source.n_rows for source in sources.values())
        held = {own.name: own.held_bytes(len(files._columns), files._row_bytes) for own in sources.values()}
        n_readers = self.budget.count_readers(self.n_threads, held)
        # Four pieces for each reader keep all of them busy until near the end.
        n_pieces = 4 * n_readers if n_readers > 1 else 1
        pieces = (
            files._read(index, piece)
            for index, source in sources.items()
            for piece in source.pieces(-(-n_pieces * source.n_rows // n_rows))
        )
        if self.n_threads == 1:
            batches = (batch for piece in pieces for batch in piece)
        else:
            batches = _read_ahead(pieces, n_readers)
        self._resources.enter_context(closing(batches))
        done = 0
        with self.progress.next_stage(share):
            self.progress.count("Reading", done, n_rows, " rows")
            for batch in batches:
                yield batch
                done += len(batch[1])
                self.progress.count("Reading", done, n_rows, " rows")
        if any(source.columns is not None for source in sources.values()):
            arrow_module().release_memory()

    def _check_now_and_then(self) -> None:
        if (began := time.monotonic()) >= self._next_check:
            self._check_files()
            self._next_check = began + (time.monotonic() - began) / _CHECK_SHARE

    def _check_files(self) -> None:
        for source in self.files._sources:
            source.check_unchanged()
        for source, mapping in self._mappings:
            source.check_mapping(mapping)

    def _conclude(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # A changed file can cause any error, so it is the one to report.
        if error is None or isinstance(error, ValueError | OSError):
            self._check_files()
        if isinstance(error, ValueError) and hasattr(error, "row"):
            source, row = self.files._source_of(error.row)
            message = re.sub(r"\brow \d+", f"row {row}", str(error), count=1)
            # `Table.passed_to` has named the column, unless the core read the batches itself.
            if hasattr(error, "column"):
                message = Table(None, self.files._layout.labels).name_column(message, error.column)
            overall = f" That is row {error.row} of the scan." * (row != error.row)
            raise ValueError(f"In {source.name}: {message}{overall}") from None


class Streamed:
    """Rows that the core reads in batches. It takes these attributes by their names."""

    #: The mapped array to which `read` copies the sample.
    copy: NDArray[Any]

    def __init__(
        self,
        read: Callable[[NDArray[np.uint32]], Iterator[Batch]],
        n_rows: int,
        weights: NDArray[np.float64] | None,
        copy_location: Location,
        n_threads: int,
    ) -> None:
        self.read, self.n_rows, self.weights, self.copy_location = read, n_rows, weights, copy_location
        self.threads = partial(threads, n_threads)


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
