"""Keeps a worker's caches between passes, as a value that Dask can measure, spill and free.

A client may refuse pickles, so everything that goes back to it is numbers, text, bytes or tuples of these.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from .. import _native
from .._input.dask_internals import task_state
from ._shards import BadRow, FitEndedError, FitSettings, Shard, ShardLayout

#: The caches' size is reported to Dask again once it has changed by both this fraction and this many bytes.
_TOLERATED_FRACTION, _TOLERATED_BYTES = 0.1, 1 << 20


class Answer(NamedTuple):
    """The answer of one worker to a message, or the merged answers of several."""

    #: The core's reply. It is empty if a worker had no caches, and was not sent the statistics to make them.
    reply: bytes
    #: Whether the size that Dask knows for a worker's state is out of date.
    size_is_stale: bool
    #: Whether a worker had no caches when the message came.
    lacked_caches: bool


def merged_answers(*answers: tuple[bytes, bool, bool]) -> tuple[bytes, bool, bool]:
    replies, size_is_stale, lacked_caches = zip(*answers, strict=True)
    return _native.merge_replies(replies) if all(replies) else b"", any(size_is_stale), any(lacked_caches)


def merged_stats(*parts: Any) -> bytes | BadRow:
    """Errors are returned and not raised, so that the one in the first bad row can be chosen."""
    bad_rows: list[Any] = [part for part in parts if isinstance(part, tuple | list)]
    return min(bad_rows, key=lambda bad_row: bad_row[0]) if bad_rows else _native.merge_stats(parts)


@dataclass
class Caches:
    """The centres, sums, encoded rows and bounds of one worker."""

    native: _native.Worker | None = None
    #: The settings and the shards for which `native` was made.
    made_for: object = None
    n_bytes: int = 0
    reported_bytes: int = 0


class WorkerState:
    """The Dask value that owns a worker's caches.

    Pickling leaves the caches out, so they are freed when Dask spills or moves the value. The next message
    rebuilds them.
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

    def stats(self, settings: FitSettings, *shards: Shard) -> bytes | BadRow:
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


def has_value(worker: Any, key: str) -> bool:
    """Whether a worker has a value, in memory or spilled. It is safe to call from any thread."""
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
    """Calls a method of this worker's state. `None` if the state or one of its shards is gone.

    `state_keys` has, under each worker's name, the keys that its state may have.
    """
    values = dask_worker.data
    state = next((values[key] for key in state_keys.get(dask_worker.name, ()) if key in values), None)
    if state is None or not all(layout.key in values for layout in state.layouts):
        return None
    settings = settings._replace(is_wanted=partial(has_value, dask_worker))
    shards = [values[layout.key] for layout in state.layouts]
    return await asyncio.to_thread(while_wanted, method, state, settings, *arguments, *shards)
