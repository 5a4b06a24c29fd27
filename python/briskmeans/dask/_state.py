"""What a worker keeps between passes, and how it answers the client.

A client may refuse pickles. So all that goes to it is made of numbers, text, bytes and tuples of them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .. import _native
from .._input.dask_internals import task_state
from ._shards import Fault, FitEndedError, FitSettings, Shard, ShardLayout

#: Dask is told the caches' size anew once it is off by both this fraction and this number of bytes.
_TOLERATED_FRACTION, _TOLERATED_BYTES = 0.1, 1 << 20


class Answer(NamedTuple):
    """That of one worker, or of several merged."""

    #: It is empty if a worker without caches was not sent the statistics from which it makes them.
    reply: bytes
    #: Whether Dask has a wrong size for a worker's state.
    misreported: bool
    #: Whether a worker had no caches when the message came.
    lacked_caches: bool


def merged_answers(*answers: tuple[bytes, bool, bool]) -> tuple[bytes, bool, bool]:
    replies, misreported, lacked_caches = zip(*answers, strict=True)
    return _native.merge_replies(replies) if all(replies) else b"", any(misreported), any(lacked_caches)


def merged_stats(*parts: Any) -> bytes | Fault:
    """Faults are returned and not raised, so that the one in the first row is reported."""
    faults: list[Any] = [part for part in parts if isinstance(part, tuple | list)]
    return min(faults, key=lambda fault: fault[0]) if faults else _native.merge_stats(parts)


class Caches:
    """The centres, sums, encoded rows and bounds of one worker."""

    def __init__(self) -> None:
        self.native: _native.Worker | None = None
        #: The settings and shards that `native` has seen.
        self.made_for: object = None
        self.n_bytes = self.reported_bytes = 0


class WorkerState:
    """A value of Dask's, so its caches go when it is spilled or moved, when its worker dies, and when the fit
    lets go of it. The next message rebuilds them.
    """

    def __init__(
        self, layouts: Sequence[ShardLayout], caches: Caches | None = None, n_bytes: int = 0
    ) -> None:
        self.layouts = layouts
        self.caches = caches or Caches()
        self._n_bytes = n_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerState, (self.layouts,)

    def __sizeof__(self) -> int:
        return self._n_bytes

    def resized(self, counted: bool) -> WorkerState:
        """A new value with the same caches, since Dask asks for a value's size only once."""
        self.caches.reported_bytes = self.caches.n_bytes if counted else 0
        return WorkerState(self.layouts, self.caches, self.caches.reported_bytes)

    def stats(self, settings: FitSettings, *shards: Shard) -> bytes | Fault:
        pairs = zip(shards, self.layouts, strict=True)
        return merged_stats(*(shard.stats(layout, settings) for shard, layout in pairs))

    def answer(
        self, settings: FitSettings, stats: bytes, message: bytes, *shards: Shard
    ) -> tuple[bytes, bool, bool]:
        """The fields of an `Answer`. The client leaves `stats` empty if it expects the caches to be there."""
        caches = self.caches
        made_for = settings.options, settings.cached, [shard.token for shard in shards]
        lacked_caches = caches.made_for != made_for
        if caches.native is None or lacked_caches:
            if not stats:
                return b"", False, True
            caches.native, caches.made_for = _native.Worker(stats), made_for
        pairs = zip(shards, self.layouts, strict=True)
        openers: list[Any] = [partial(shard.open, layout, settings) for shard, layout in pairs]
        reply, caches.n_bytes = caches.native.respond(message, openers)
        tolerated = max(_TOLERATED_FRACTION * caches.n_bytes, _TOLERATED_BYTES)
        return reply, abs(caches.n_bytes - caches.reported_bytes) > tolerated, lacked_caches


def holds(worker: Any, key: str) -> bool:
    """Whether a worker has a value, in memory or spilled. Any thread may ask."""
    return task_state(worker, key) == "memory"


def while_wanted(method: Callable[..., Any], *arguments: Any) -> Any:
    """The method's result, or `None` if the fit ends first. A traceback would keep the shards alive."""
    with suppress(FitEndedError):
        return method(*arguments)


async def without_a_task(
    state_keys: Mapping[Any, Sequence[str]],
    method: Callable[..., Any],
    settings: FitSettings,
    *arguments: Any,
    dask_worker: Any,
) -> Any:
    """Calls a method of this worker's state. `None` if that or a shard is gone.

    `state_keys` has, under each worker's name, the keys that its state may have.
    """
    held = dask_worker.data
    state = next((held[key] for key in state_keys.get(dask_worker.name, ()) if key in held), None)
    if state is None or not all(layout.key in held for layout in state.layouts):
        return None
    settings = settings._replace(is_wanted=partial(holds, dask_worker))
    shards = [held[layout.key] for layout in state.layouts]
    return await asyncio.to_thread(while_wanted, method, state, settings, *arguments, *shards)
