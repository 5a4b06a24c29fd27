"""Stacks a worker's partitions into shards, so that the cost of a pass does not grow with their number."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import joblib
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .. import _native
from .._bridge.options import Options
from .._bridge.threads import Threads, threads
from .._input.dask_internals import new_work_dir
from .._input.mapped import is_mapped
from .._input.table import Table, as_table, as_weights
from ._placement import Partition

#: A partition's matrix and its weights.
Rows = tuple[Any, NDArray[np.float64] | None]
#: An error in a shard: the number of the row, the column if there is one, and the message.
BadRow = tuple[int, int | None, str]

_WORK_DIRS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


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
    mapped: bool
    #: The first row and the number of rows of each partition.
    spans: list[tuple[int, int]]
    options: Options
    cache_limit: int | None
    threads: Threads
    check_wanted: Callable[[], None]


class Shard:
    """Partitions that the core reads as one matrix. A shard never changes, so Dask may spill or move it.

    In memory it refers to the partitions' own arrays. With a `folder` it writes them to one file there, which
    is mapped only during a call. So a pass reads no more of it than the pages of the rows that it needs.
    """

    def __init__(self, partitions: Sequence[Rows], folder: str | None = None) -> None:
        #: A shard that Dask computes again may have its rows in another order, and so gets another token.
        self.token = uuid4()
        self.sizes: list[int] = [matrix.shape[0] for matrix, _ in partitions]
        weights = [weights for _, weights in partitions if weights is not None]
        self._store([matrix for matrix, _ in partitions], _joined(weights) if weights else None, folder)

    @classmethod
    def of_block(cls, block: Any, weights: Any) -> Shard:
        """One partition, or none if the block is empty."""
        weights = as_weights(weights, block.shape[0])
        return cls([(as_table(block).matrix, weights)] if block.shape[0] else [])

    @classmethod
    def joined(cls, picks: NDArray[np.intp], to_disk: bool, *shards: Shard) -> Shard:
        """A new shard. Each of `picks` is an index into `shards`, and that of a partition within it."""
        partitions = [list(shard.partitions()) for shard in shards]
        return cls(
            [partitions[shard][index] for shard, index in picks], _scratch_space() if to_disk else None
        )

    def partitions(self, first: int = 0) -> Iterator[Rows]:
        """The partitions from the index `first` on. Sparse ones that are in a file are copied out of it."""
        matrices, weights = self._load()
        spans = pairwise(accumulate(self.sizes, initial=0))
        for index, (start, end) in islice(enumerate(spans), first, None):
            matrix = matrices[index] if len(matrices) == len(self.sizes) else matrices[0][start:end]
            yield matrix, None if weights is None else weights[start:end]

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
            borrowed, weights, self._mapped, layout.spans, options, cache_limit, find_threads, check_wanted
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
        return Shard(sample)

    def __sizeof__(self) -> int:
        arrays = [array for matrix in self._matrices for array in _arrays(matrix)]
        return int(sum(array.nbytes for array in [*arrays, self._weights] if array is not None))

    def __getstate__(self) -> tuple[Any, ...]:
        return self.token, self.sizes, *self._load(), self._file and self._file.parents[1]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.token, self.sizes, matrices, weights, folder = state
        # Dask may leave the arrays unaligned.
        matrices = [as_table(matrix).matrix for matrix in matrices]
        weights = as_weights(weights, sum(self.sizes))
        # On another machine the folder does not exist. The shard is there only as an input of `joined`, which
        # writes its own file.
        self._store(matrices, weights, folder if folder and folder.is_dir() else None)

    def _store(self, matrices: list[Any], weights: NDArray[np.float64] | None, folder: str | None) -> None:
        self._file: Path | None = None
        if folder is not None:
            self._work_dir = _work_dir(str(folder))
            self._file = Path(self._work_dir.dir_path, uuid4().hex)
            weakref.finalize(self, self._file.unlink, missing_ok=True)
            joblib.dump(([_joined(matrices)], weights), self._file)
            matrices, weights = [], None
        self._matrices, self._weights = matrices, weights
        self._mapped = folder is not None or any(is_mapped(_arrays(matrix)[0]) for matrix in matrices[:1])

    def _load(self) -> tuple[list[Any], NDArray[np.float64] | None]:
        if self._file is None:
            return self._matrices, self._weights
        matrices, weights = joblib.load(self._file, mmap_mode="r")
        return [
            np.asarray(matrix) if isinstance(matrix, np.ndarray) else matrix for matrix in matrices
        ], weights


def _arrays(matrix: Any) -> list[NDArray[Any]]:
    return [matrix] if isinstance(matrix, np.ndarray) else [matrix.data, matrix.indices, matrix.indptr]


def _joined(arrays: list[Any]) -> Any:
    if not isinstance(arrays[0], np.ndarray):
        return scipy.sparse.vstack(arrays, format="csr")
    return np.ascontiguousarray(arrays[0] if len(arrays) == 1 else np.concatenate(arrays))


def _scratch_space() -> str:
    """The parent of the worker's local directory, since a shard may outlive a worker that retires."""
    from distributed import get_worker

    return str(Path(get_worker().local_directory).parent)


def _work_dir(scratch_space: str) -> Any:
    """This process's directory for shards. It is removed with the last one, or by Dask after a crash."""
    work_dir = _WORK_DIRS.get(scratch_space) or new_work_dir(scratch_space, "briskmeans-")
    _WORK_DIRS[scratch_space] = work_dir
    return work_dir
