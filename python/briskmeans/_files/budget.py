"""Divides `max_memory` among all that a fit of files holds.

The figures are those of docs/concepts/memory-and-threads.md.
"""

from __future__ import annotations

import warnings

from .. import _native
from .._bridge.options import Options
from .._input.stack import Location

#: Centres, working space and readers may take this much beyond `max_memory`, so that any budget can be met.
_ALLOWANCE = 64 << 20
#: The bytes for each value of the centres. Every fit takes 40 for its passes and 16 to label the rows, and
#: k-means|| and a local search add theirs.
_CENTER_BYTES, _CANDIDATE_BYTES, _SEARCH_BYTES = 56, 100, 40
#: The working space of a thread: a fixed part, and the bytes for each feature and for each centre.
_THREAD_BYTES, _FEATURE_BYTES, _CLUSTER_BYTES = 20_000_000, 40, 100
#: What one thread takes to decode batches, apart from what its file makes it hold.
_READER_BYTES = 48 << 20
#: A lone reader may hold this much beyond `max_memory`, so that files as they are commonly written are read.
_READER_ALLOWANCE = 256 << 20
#: One thread takes all batches, and cannot keep up with more readers than this.
_MOST_READERS = 16
#: From this number of picks on, k-means++ is worth a warning if each pick reads the files.
_MANY_PICKS = 100
#: The size of a value in the encoded rows that k-means++ reads.
_ENCODED_BYTES = 2


class Budget:
    """What one call on files may use. The memory that is available is looked up once."""

    def __init__(self, max_memory: int | None) -> None:
        self._max_memory = max_memory
        #: A third each for the rows in the page cache, for the fit's caches, and for all else.
        self._share = _native.available_memory() // 3

    def location(self, n_bytes: int) -> Location:
        """Whether rows of this size stay in the page cache, beside the caches of their fit."""
        caches = n_bytes if self._max_memory is None else min(self._max_memory, n_bytes)
        return "memory" if n_bytes + caches <= 2 * self._share else "disk"

    def count_readers(self, n_threads: int, held_bytes: dict[str, int]) -> int:
        """`held_bytes` has what a reader of each file holds beside its batches.

        The readers take at most half of the budget, since their allocator may keep some of it.
        """
        name = max(held_bytes, key=held_bytes.__getitem__)
        if self._max_memory is not None and held_bytes[name] > self._max_memory + _READER_ALLOWANCE:
            raise MemoryError(
                f"Reading {name} takes about {held_bytes[name]:,} bytes, but max_memory is "
                f"{self._max_memory:,}. Raise that, or save the rows as Parquet in smaller row groups."
            )
        room = (self._share if self._max_memory is None else self._max_memory) // 2 + _ALLOWANCE
        return max(min(n_threads, _MOST_READERS, room // (_READER_BYTES + held_bytes[name])), 1)

    def cache_bytes(self, n_bytes: int) -> int | None:
        """The `max_memory` of the core, for rows of this size, if the user gave none."""
        return None if self.location(n_bytes) == "memory" else max(self._share, _native.MIN_BUDGET)


def caches_and_threads(
    options: Options, init: object, n_features: int, n_threads: int, *, are_workers: bool = False
) -> tuple[int, int]:
    """The bytes of `options.max_memory` that are left for caches, and the threads that it has room for.

    If the threads `are_workers` of Dask, each has centres and sums of its own.
    """
    assert options.max_memory is not None
    n_values, is_scalable = options.n_clusters * n_features, isinstance(init, str) and init == "k-means||"
    extra_bytes = _CANDIDATE_BYTES * is_scalable + _SEARCH_BYTES * bool(options.local_search)
    center_bytes = (_CENTER_BYTES + extra_bytes) * n_values
    thread_bytes = _THREAD_BYTES + _FEATURE_BYTES * n_features + _CLUSTER_BYTES * options.n_clusters
    thread_bytes += _CENTER_BYTES * n_values * are_workers
    room = options.max_memory + _ALLOWANCE - center_bytes
    if room < thread_bytes:
        needed = center_bytes + thread_bytes - _ALLOWANCE
        raise MemoryError(
            f"{options.n_clusters:,} centres of {n_features:,} features need a max_memory of at least "
            f"{needed:,} bytes, but it is {options.max_memory:,}."
        )
    # Threads may take the allowance, and half of the rest.
    n_threads = max(min(n_threads, min(room, (room + _ALLOWANCE) // 2) // thread_bytes), 1)
    return min(room - n_threads * thread_bytes, options.max_memory), n_threads


def warn_of_rereading(options: Options, init: object, n_values: int) -> None:
    """Each pick of k-means++ reads the rows once or twice, unless their encoded form is cached."""
    n_picks = options.n_clusters * options.n_init
    is_half_cached = (
        options.max_memory is None
        or _native.encoded_share(options.max_memory) >= _ENCODED_BYTES * n_values / 2
    )
    if isinstance(init, str) and init == "k-means++" and n_picks >= _MANY_PICKS and not is_half_cached:
        warnings.warn(
            f"init='k-means++' will read the files {n_picks:,} times or more, since under half of their "
            "rows fit the memory budget. init='hierarchical' or 'k-means||' reads them only a few times.",
            RuntimeWarning,
            stacklevel=4,
        )
