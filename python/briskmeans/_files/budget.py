"""Divides `max_memory` among all that a fit of files holds. The figures are those of docs/pipelines.md."""

from __future__ import annotations

import warnings

from .. import _native
from .._bridge.options import Options
from .._input.stack import Location

#: Centres, working space and readers may take this much beyond `max_memory`, so that any budget can be met.
_ALLOWANCE = 64 << 20
#: The bytes for each value of the centres: those of every fit, and what k-means|| and a local search add.
_CENTER_BYTES, _CANDIDATE_BYTES, _SEARCH_BYTES = 56, 100, 40
#: The default budget for caches is never below this, as in the crate.
_MIN_DEFAULT = 256 << 20
#: What one thread takes to decode batches, apart from what its file makes it hold.
_READER_BYTES = 48 << 20
#: A lone reader may hold this much beyond `max_memory`, so that files as they are commonly written are read.
_READER_ALLOWANCE = 256 << 20
#: More readers than this are faster than the one thread that takes their batches.
_MOST_READERS = 16
#: From this number of picks on, k-means++ is worth a warning if each pick reads the files.
_MANY_PICKS = 100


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
                f"{self._max_memory:,}. Raise that, or rewrite the rows in smaller row groups or batches."
            )
        room = (self._share if self._max_memory is None else self._max_memory) // 2 + _ALLOWANCE
        return max(min(n_threads, _MOST_READERS, room // (_READER_BYTES + held_bytes[name])), 1)

    def cache_bytes(self, n_bytes: int) -> int | None:
        """The `max_memory` of the core, for rows of this size, if the user gave none."""
        return None if self.location(n_bytes) == "memory" else max(self._share, _MIN_DEFAULT)


def divided(
    options: Options, init: object, n_features: int, n_threads: int, *, are_workers: bool = False
) -> tuple[int, int]:
    """The bytes of `options.max_memory` that are left for caches, and the threads that it has room for.

    If the threads `are_workers` of Dask, each has centres and sums of its own.
    """
    assert options.max_memory is not None
    n_values, is_scalable = options.n_clusters * n_features, isinstance(init, str) and init == "k-means||"
    extra_bytes = _CANDIDATE_BYTES * is_scalable + _SEARCH_BYTES * bool(options.local_search)
    center_bytes = (_CENTER_BYTES + extra_bytes) * n_values
    thread_bytes = 20_000_000 + 40 * n_features + 100 * options.n_clusters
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
    """Each pick of k-means++ reads the rows once or twice, unless they are cached, at two bytes a value."""
    n_picks = options.n_clusters * options.n_init
    is_cached = options.max_memory is None or options.max_memory * 3 // 4 >= n_values
    if isinstance(init, str) and init == "k-means++" and n_picks >= _MANY_PICKS and not is_cached:
        warnings.warn(
            f"init='k-means++' will read the files {n_picks:,} times or more, since under half of their "
            "rows fit the memory budget. init='hierarchical' or 'k-means||' reads them only a few times.",
            RuntimeWarning,
            stacklevel=4,
        )
