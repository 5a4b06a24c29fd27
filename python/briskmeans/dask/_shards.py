"""Stacks a worker's partitions into shards, so that the cost of a pass does not grow with their number."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .. import _native
from .._bridge.options import Options
from .._bridge.threads import Threads, threads
from .._input.scratch import Region, stored
from .._input.stack import Location
from .._input.table import Table, as_table, as_weights
from ._placement import Partition

#: A partition's matrix and its weights.
Rows = tuple[Any, NDArray[np.float64] | None]
#: An error in a shard: the number of the row, the column if there is one, and the message.
BadRow = tuple[int, int | None, str]


class FitEndedError(Exception):
    """Stops the work of a fit that has failed or been interrupted."""


class FitSettings(NamedTuple):
    options: Options
    #: Whether the workers keep encoded rows and bounds. Rows that are labelled only once need neither.
    cached: bool
    #: Whether the fit still needs the shard with a given key, which is false after an error or an interrupt.
    is_wanted: Callable[[str], bool]


class ShardLayout:
    """What the client tells a worker about a shard.

    It is not a NamedTuple, because inside a tuple Dask would replace `key` by the value that it names.
    """

    def __init__(
        self, key: str, partitions: Sequence[Partition], cache_bytes_per_row: float | None, n_threads: int
    ) -> None:
        self.key = key
        self.spans = [(partition.first_row, partition.n_rows) for partition in partitions]
        #: The bytes that the worker's memory limit leaves for this shard's caches.
        self.cache_limit = (
            None
            if cache_bytes_per_row is None
            else int(cache_bytes_per_row * sum(n_rows for _, n_rows in self.spans))
        )
        self.n_threads = n_threads


class OpenShard(NamedTuple):
    """A shard as the core borrows it for one call."""

    matrices: list[Any]
    weights: NDArray[np.float64] | None
    location: Location
    #: The first row and the number of rows of each partition.
    spans: list[tuple[int, int]]
    options: Options
    cache_limit: int | None
    threads: Threads
    check_wanted: Callable[[], None]


class OnDisk(NamedTuple):
    """An array, or the three arrays of a CSR matrix, in a scratch file."""

    regions: list[Region]
    shape: tuple[int, ...]

    def opened(self) -> Any:
        arrays = tuple(region.array(releases=True) for region in self.regions)
        if len(arrays) == 1:
            return arrays[0]
        # The constructor would copy indices that fit a narrower type.
        matrix = scipy.sparse.csr_array(self.shape, dtype=arrays[0].dtype)
        matrix.data, matrix.indices, matrix.indptr = arrays
        return matrix


class Shard:
    """Partitions that the core reads as one matrix. A shard never changes, so Dask may spill or move it.

    In memory it refers to the partitions' own arrays. With a `folder` it keeps them in scratch files there,
    whose pages count as the worker's memory only during a call. A partition may be `OnDisk` already.
    """

    def __init__(self, partitions: Sequence[Rows], folder: str | None = None) -> None:
        #: A shard that Dask computes again may have its rows in another order, and so gets another token.
        self.token = uuid4()
        self.sizes: list[int] = [matrix.shape[0] for matrix, _ in partitions]
        weights = [weights for _, weights in partitions if weights is not None]
        joined = None if not weights else weights[0] if len(weights) == 1 else np.concatenate(weights)
        self._store([matrix for matrix, _ in partitions], joined, folder)

    @classmethod
    def of_block(cls, block: Any, weights: Any, folder: str | None = None) -> Shard:
        """One partition, or none if the block is empty."""
        weights = as_weights(weights, block.shape[0])
        return cls([(as_table(block).matrix, weights)] if block.shape[0] else [], folder)

    @classmethod
    def joined(cls, picks: NDArray[np.intp], to_disk: bool, *shards: Shard) -> Shard:
        """A new shard. Each of `picks` is an index into `shards`, and that of a partition within it."""
        partitions = [list(shard._stored_partitions()) for shard in shards]
        folder = (shards[0]._folder or _worker_folder()) if to_disk else None
        return cls([partitions[shard][index] for shard, index in picks], folder)

    def weighted(self, weights: NDArray[np.float64] | None) -> Shard:
        """The same single partition, with these weights."""
        return Shard([(self._matrices[0], weights)], self._folder)

    def partitions(self, first: int = 0) -> Iterator[Rows]:
        """The partitions from the index `first` on."""
        return (
            (_opened(matrix), weights) for matrix, weights in islice(self._stored_partitions(), first, None)
        )

    def count_bytes(self) -> int:
        """The size of the rows and their weights, in memory or on disk."""
        values = [_opened(value) for value in [*self._matrices, self._weights] if value is not None]
        return sum(array.nbytes for value in values for array in _arrays(value))

    def open(self, layout: ShardLayout, settings: FitSettings) -> OpenShard:
        matrices, weights = self._load()
        options, cache_limit = settings.options, layout.cache_limit if settings.cached else 0
        if options.max_memory is not None:
            options = options._replace(max_memory=min(options.max_memory * len(self.sizes), sys.maxsize))
        borrowed = [Table(matrix).borrowed() for matrix in matrices]
        find_threads = partial(threads, layout.n_threads)

        def check_wanted() -> None:
            if not settings.is_wanted(layout.key):
                raise FitEndedError

        return OpenShard(
            borrowed, weights, self._location, layout.spans, options, cache_limit, find_threads, check_wanted
        )

    def stats(self, layout: ShardLayout, settings: FitSettings) -> bytes | BadRow:
        """The serialised statistics of the rows, or else the first error in them."""
        try:
            return _native.shard_stats(self.open(layout, settings))
        except ValueError as error:
            return getattr(error, "row", layout.spans[0][0]), getattr(error, "column", None), str(error)

    def sampled(self, layout: ShardLayout, settings: FitSettings, plan: bytes) -> Shard:
        """A copy of the rows that the plan chooses, without the partitions that have none."""
        chosen = _native.sampled_rows(self.open(layout, settings), plan)
        starts = np.cumsum([0, *self.sizes])
        lists = np.split(chosen, chosen.searchsorted(starts[1:-1]))
        sample = []
        for (matrix, weights), rows, start in zip(self.partitions(), lists, starts, strict=False):
            if len(rows):
                own = rows - start
                sample.append((as_table(matrix[own]).matrix, None if weights is None else weights[own]))
        return Shard(sample, self._folder)

    def __sizeof__(self) -> int:
        return self.count_bytes() if self._folder is None else 0

    def __getstate__(self) -> tuple[Any, ...]:
        return self.token, self.sizes, *self._load(), self._folder

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.token, self.sizes, matrices, weights, folder = state
        # Dask may leave the arrays unaligned.
        matrices = [as_table(matrix).matrix for matrix in matrices]
        weights = as_weights(weights, sum(self.sizes))
        # On another machine the folder does not exist. The shard is there only as an input of `joined`, which
        # writes its own file.
        self._store(matrices, weights, folder if folder and Path(folder).is_dir() else None)

    def _store(self, matrices: list[Any], weights: NDArray[np.float64] | None, folder: str | None) -> None:
        self._folder = folder
        values: list[Any] = [*matrices, weights]
        if folder is None:
            values = [value.opened().copy() if isinstance(value, OnDisk) else value for value in values]
        elif new := [index for index, value in enumerate(values) if not isinstance(value, OnDisk | None)]:
            regions = iter(stored([array for index in new for array in _arrays(values[index])], folder))
            for index in new:
                values[index] = OnDisk([next(regions) for _ in _arrays(values[index])], values[index].shape)
        *self._matrices, self._weights = values
        first = self._matrices[:1]
        self._location = Table(first[0]).location() if first and folder is None else "mapped"

    def _load(self) -> tuple[list[Any], NDArray[np.float64] | None]:
        return list(map(_opened, self._matrices)), _opened(self._weights)

    def _stored_partitions(self) -> Iterator[Rows]:
        weights, spans = _opened(self._weights), pairwise(accumulate(self.sizes, initial=0))
        for matrix, (start, end) in zip(self._matrices, spans, strict=True):
            yield matrix, None if weights is None else weights[start:end]


def _opened(value: Any) -> Any:
    return value.opened() if isinstance(value, OnDisk) else value


def _arrays(matrix: Any) -> list[NDArray[Any]]:
    return [matrix] if isinstance(matrix, np.ndarray) else [matrix.data, matrix.indices, matrix.indptr]


def _worker_folder() -> str:
    """The parent of the worker's local directory, since a shard may outlive a worker that retires."""
    from distributed import get_worker

    return str(Path(get_worker().local_directory).parent)
