"""The little that a fit asks of a scheduler."""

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
    """A local one. Each of its threads or processes counts as a worker."""

    #: Whether the user's annotations limit the workers that tasks may run on.
    is_restricted = False

    def __init__(self, get: Any) -> None:
        self._count = 1 if get is get_sync else dask.config.get("num_workers", None) or CPU_COUNT
        self._closed = False

    def __enter__(self) -> Scheduler:
        return self

    def __exit__(self, *_: object) -> None:
        """Lets go of all that is held, even if a traceback still refers to it."""
        self._closed = True

    @property
    def cluster(self) -> Cluster | None:
        """Itself, if its workers can be called, and have memory of their own to account for."""
        return None

    def hold(self, lazy: Sequence[Any]) -> list[Any]:
        """Starts to compute these. Their values stay for as long as the results are referred to."""
        # The blocks have been optimised already.
        return list(persist(*lazy, optimize_graph=False))

    def compute(self, lazy: Sequence[Any]) -> list[Any]:
        return list(compute(*lazy, optimize_graph=False))

    def wait(self, held: Sequence[Any]) -> None:
        """Returns once these have been computed."""

    def inspect(self, function: Callable[[Any], Any], held: Sequence[Any]) -> list[Any]:
        """A quick function of each value."""
        return self.compute([lazily(function, item) for item in held])

    def is_wanted(self, key: str) -> bool:
        """Whether a task's work on the value with this key is still of use. Tasks call it."""
        return not self._closed

    def addresses(self) -> set[Address]:
        return set(self.workers())

    def workers(self) -> dict[Address, Capacity]:
        return dict.fromkeys(range(self._count), Capacity(1))

    def holders(self, held: Sequence[Any]) -> list[Sequence[Address]]:
        """The workers that have each value."""
        return [()] * len(held)

    def on(self, address: Address) -> AbstractContextManager[Any]:
        """The tasks that are made within it run on this worker, for as long as that lives."""
        return nullcontext()
