"""The operations that a fit needs from Dask, so that the rest is the same on a cluster and without one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import dask
from dask.base import compute, persist
from dask.local import get_sync
from dask.system import CPU_COUNT

from ._blocks import lazily
from ._placement import Address, Capacity

if TYPE_CHECKING:
    from ._cluster import Cluster


class Scheduler:
    """A local scheduler, each of whose threads or processes counts as a worker. `Cluster` extends it."""

    #: Whether the user's annotations limit the workers that tasks may run on.
    is_restricted = False

    def __init__(self, get: Any) -> None:
        self._count = 1 if get is get_sync else dask.config.get("num_workers", None) or CPU_COUNT
        self._closed = False

    def __enter__(self) -> Scheduler:
        return self

    def __exit__(self, *_: object) -> None:
        """Ends the fit's work. A cluster also frees its values, even if a traceback still refers to them."""
        self._closed = True

    @property
    def cluster(self) -> Cluster | None:
        """`self` if this is a `Cluster`. Unlike `isinstance`, this needs no import of `distributed`."""
        return None

    def persist(self, lazy: Sequence[Any]) -> list[Any]:
        """Starts to compute these. Dask keeps each value for as long as the returned handle lives."""
        # The blocks have been optimised already.
        return list(persist(*lazy, optimize_graph=False))

    def compute(self, lazy: Sequence[Any]) -> list[Any]:
        return list(compute(*lazy, optimize_graph=False))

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
        return dict.fromkeys(range(self._count), Capacity(1))

    def holders(self, values: Sequence[Any]) -> list[Sequence[Address]]:
        """The workers that have each value."""
        return [()] * len(values)

    def on(self, address: Address) -> AbstractContextManager[Any]:
        """A context whose tasks run on this worker, or on another if this one is lost."""
        return nullcontext()
