"""Gives the core the rows of a scan: as mapped arrays, or batch by batch with room for a sample."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._bridge.threads import threads
from .._input.scratch import Region, has_room
from .._input.stack import Stack
from .._input.table import Table
from .reading import Batch, Reading
from .rows import FileRows
from .sources import Source

#: Linux allows a process 65,530 maps. Beyond this number of files, the smallest are copied.
_MOST_MAPS = 30_000
#: The share of what is left of a fit's progress bar that a read of the files is guessed to take.
_READ_SHARE = 0.25


def mapped_table(reading: Reading, *, one_array: bool = False) -> Table:
    """All rows, as a `Stack` that lasts as long as the `reading`. With `one_array` it has a single part."""
    rows = reading.rows
    copied = rows.filled if one_array and len(rows.filled) > 1 else _to_copy(rows)
    regions = _copy(reading, copied) if copied else {}
    parts: list[NDArray[Any]] = []
    reading.resources.callback(parts.clear)
    for is_copied, group in groupby((rows.sources[index] for index in rows.filled), regions.__contains__):
        sources = list(group)
        if is_copied:
            # Consecutive sources are adjacent in the scratch file too, and become one part.
            shape = sum(source.n_rows for source in sources), rows.n_features
            parts.append(regions[sources[0]]._replace(shape=shape).array())
        else:
            parts += map(reading.map, sources)
    return Table(Stack(parts, reading.budget.location(rows.n_bytes)), rows.labels)


def has_room_for_all(reading: Reading) -> bool:
    """Whether `mapped_table` would fit both the page cache and the scratch folder."""
    rows = reading.rows
    n_copied = sum(rows.sources[index].n_rows for index in _to_copy(rows))
    fits_disk = not n_copied or has_room(rows.scratch_folder, n_copied * rows.row_bytes)
    return fits_disk and reading.budget.location(rows.n_bytes) == "memory"


def _to_copy(rows: FileRows) -> list[int]:
    """The indices of the sources that the core cannot read where they are."""
    able = [index for index in rows.filled if rows.sources[index].is_stored_as(rows.dtype)]
    in_place = set(sorted(able, key=lambda index: -rows.sources[index].n_rows)[:_MOST_MAPS])
    return [index for index in rows.filled if index not in in_place]


def _copy(reading: Reading, indices: list[int]) -> dict[Source, Region]:
    """Decodes some sources into a scratch file, one after another."""
    rows = reading.rows
    sources = [rows.sources[index] for index in indices]
    *starts, n_bytes = accumulate((source.n_rows * rows.row_bytes for source in sources), initial=0)
    offsets = dict(zip(sources, starts, strict=True))
    origin = sources[0].name + f" and {len(sources) - 1} more" * (len(sources) > 1)
    with reading.scratch_file(n_bytes, origin) as scratch:
        for first, matrix in reading.batches(indices, _READ_SHARE):
            source, row = rows.source_of(first)
            scratch.write(offsets[source] + row * rows.row_bytes, matrix, source.name)
        return {
            own: Region(scratch.mapping, offsets[own], (own.n_rows, rows.n_features), rows.dtype)
            for own in sources
        }


class Streamed:
    """Rows that the core reads in batches, with room for a sample of `n_sampled` of them.

    The core takes the public attributes by their names.
    """

    def __init__(self, reading: Reading, weights: NDArray[np.float64] | None, n_sampled: int = 0) -> None:
        self._reading, rows = reading, reading.rows
        self.n_rows, self.weights, self.threads = rows.n_rows, weights, partial(threads, reading.n_threads)
        self.copy_location = reading.budget.location(n_sampled * rows.row_bytes)
        #: The mapped array to which `read` copies the sample.
        self.copy: NDArray[Any] = np.empty((0, rows.n_features), rows.dtype)
        reading.resources.callback(vars(self).clear)
        if n_sampled:
            scratch = reading.scratch_file(n_sampled * rows.row_bytes, "the sample")
            self._scratch = reading.resources.enter_context(scratch)
            self.copy = Region(scratch.mapping, 0, (n_sampled, rows.n_features), rows.dtype).array()

    def read(self, sample: NDArray[np.uint32]) -> Iterator[Batch]:
        """Yields all rows, and copies those in `sample`."""
        rows = self._reading.rows
        for first, matrix in self._reading.batches(rows.filled, _READ_SHARE):
            start, stop = sample.searchsorted(np.array([first, first + len(matrix)], np.uint32)).tolist()
            if start < stop:
                sampled = matrix[sample[start:stop] - first]
                self._scratch.write(start * rows.row_bytes, sampled, rows.source_of(first)[0].name)
            yield first, matrix
