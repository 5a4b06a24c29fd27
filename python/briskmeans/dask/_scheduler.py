"""The operations that a fit needs from Dask, so that the rest is the same on a cluster and without one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import dask
import dask.threaded
from dask.base import compute, persist
from dask.local import get_sync
from dask.system import CPU_COUNT

from .._bridge.options import Options
from .._files.budget import caches_and_threads
from .._input.scratch import scratch_folder
from ._blocks import lazily
from ._placement import Address, Capacity

if TYPE_CHECKING:
    from ._cluster import Cluster


class Scheduler:
    """A local scheduler, each of whose threads or processes counts as a worker. `Cluster` extends it."""

    #: Whether the user's annotations limit the workers that tasks may run on.
    is_restricted = False
    #: The folder to which each partition goes as soon as it is loaded, if they are not to stay in memory.
    scratch_folder: str | None = None
    #: The scheduler of all tasks after the loading, if it is not the user's.
    _get: Any = None

    def __init__(self, get: Any) -> None:
        self._count = 1 if get is get_sync else dask.config.get("num_workers", None) or CPU_COUNT
        self._closed = False
        self._capacity = Capacity(1)

    def keep_within(self, options: Options, init: object, n_features: int) -> None:
        """Has the whole fit keep to `options.max_memory`, as a fit of files does."""
        cache_bytes, self._count = caches_and_threads(
            options, init, n_features, self._count, are_workers=True
        )
        self._capacity = Capacity(1, cache_bytes // self._count, may_spill=True)
        self.scratch_folder = scratch_folder(dask.config.get("temporary-directory", None))
        # Other processes could not map this one's scratch files, and would be sent all rows in each pass.
        self._get = dask.threaded.get if self._count > 1 else get_sync

    def __enter__(self) -> Scheduler:
        return self

    def __exit__(self, *_: object) -> None:
        """Ends the fit's work. A cluster also frees its values, even if a traceback still refers to them."""
        self._closed = True

    @property
    def cluster(self) -> Cluster | None:
        """`self` if this is a `Cluster`. Unlike `isinstance`, this needs no import of `distributed`."""
        return None

    def load(self, lazy: Sequence[Any]) -> list[Any]:
        """`persist` for the user's own partitions."""
        return list(persist(*lazy, optimize_graph=False))

    def persist(self, lazy: Sequence[Any]) -> list[Any]:
        """Starts to compute these. Dask keeps each value for as long as the returned handle lives."""
        # The blocks have been optimised already.
        return list(persist(*lazy, optimize_graph=False, scheduler=self._get))

    def compute(self, lazy: Sequence[Any]) -> list[Any]:
        return list(compute(*lazy, optimize_graph=False, scheduler=self._get))

    def wait(self, values: Sequence[Any]) -> None:
        """Returns once these have been computed."""

    def inspect(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        """`function(value)` for each persisted value. The function must be quick."""
        return self.compute([lazily(function, item) for item in values])

    def is_wanted(self, key: str) -> bool:
        """Whether the fit still needs the value with this key. Tasks call it, so that they can stop early."""
        return not self._closed

    def addresses(self) -> set[Address]:
        return set(self.workers())

    def workers(self) -> dict[Address, Capacity]:
        return dict.fromkeys(range(self._count), self._capacity)

    def holders(self, values: Sequence[Any]) -> list[Sequence[Address]]:
        """The workers that have each value."""
        return [()] * len(values)

    def on(self, address: Address) -> AbstractContextManager[Any]:
        """A context whose tasks run on this worker, or on another if this one is lost."""
        return nullcontext()
