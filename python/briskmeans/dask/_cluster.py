"""The scheduler of `dask.distributed`, whose workers can also be called without a task."""

from __future__ import annotations

import asyncio
import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import dask
from dask.base import annotate, get_annotations
from distributed import LocalCluster, as_completed, get_worker, worker_client
from distributed.utils import thread_state  # type: ignore[attr-defined]

from ._placement import ANYWHERE, Address, Capacity
from ._scheduler import Scheduler
from ._state import holds

_LOG = logging.getLogger(__name__)

#: What a worker's interpreter takes with its libraries.
_INTERPRETER_BYTES = 256 << 20
#: Dask's default for the share of a worker's memory limit from which it spills.
_DEFAULT_TARGET = 0.6
#: How often the client looks at the workers while it waits for them.
_WATCH_SECONDS = 0.5
_CLOSING = ("closing_gracefully", "closing", "closed")


class Cluster(Scheduler):
    is_cluster = True

    def __init__(self, client: Any) -> None:
        self._client = client
        self._futures: WeakValueDictionary[Any, Any] = WeakValueDictionary()
        self.is_restricted = not get_annotations().keys().isdisjoint(["workers", "resources"])
        #: The workers that tasks have been sent to.
        self._named: set[Address] = set()
        self._watch: Future[None] | None = None

    def hold(self, lazy: Sequence[Any]) -> list[Any]:
        held = list(self._client.persist(list(lazy), optimize_graph=False)) if lazy else []
        self._futures.update({item.key: item.dask[item.key] for item in held})
        return held

    def wait(self, held: Sequence[Any]) -> None:
        with _thread_given_up():
            deque(self._as_computed(held), maxlen=0)

    def inspect(self, function: Callable[[Any], Any], held: Sequence[Any]) -> list[Any]:
        """A task for each value would take as long as loading it. So calls do it, before Dask spills any."""
        found: dict[str, Any] = {}
        keys, due = [], time.monotonic() + _WATCH_SECONDS
        with _thread_given_up():
            for count, key in enumerate(self._as_computed(held), 1):
                keys.append(key)
                if count == len(held) or time.monotonic() > due:
                    for own in self.call(list(self.addresses()), _inspect_in_memory, function, keys) or ():
                        found |= own
                    keys, due = [], time.monotonic() + _WATCH_SECONDS
        if missed := [item for item in held if item.key not in found]:
            found |= zip((item.key for item in missed), super().inspect(function, missed), strict=True)
        return [found[item.key] for item in held]

    def _as_computed(self, held: Sequence[Any]) -> Iterator[str]:
        """Their keys. The first error is raised at once."""
        for future in as_completed([self._futures[item.key] for item in held], loop=self._client.loop):
            if future.status in ("error", "cancelled"):
                future.result()
            yield future.key

    def close(self) -> None:
        if self._watch:
            self._watch.cancel()
        for future in list(self._futures.values()):
            future.release()

    @staticmethod
    def is_wanted(key: str) -> bool:
        return holds(get_worker(), key)

    def addresses(self) -> set[Address]:
        return set(self._client.nthreads())

    def workers(self) -> dict[Address, Capacity]:
        """Those that are not about to close. If there is none, Dask places the tasks when there is."""
        found = self._client.scheduler_info(n_workers=-1)["workers"]
        staying = {address: info for address, info in found.items() if info["status"] not in _CLOSING}
        return {address: _capacity(info) for address, info in staying.items()} or {ANYWHERE: Capacity(1)}

    def holders(self, held: Sequence[Any]) -> list[Sequence[Address]]:
        found = self._client.who_has([self._futures[item.key] for item in held])
        return [found.get(item.key, ()) for item in held]

    def on(self, address: Address) -> AbstractContextManager[Any]:
        if address is ANYWHERE:
            return nullcontext()
        self._named.add(address)
        loop = self._client.loop.asyncio_loop
        self._watch = self._watch or asyncio.run_coroutine_threadsafe(self._watch_for_losses(), loop)
        return annotate(workers=[address], allow_other_workers=True)

    async def _watch_for_losses(self) -> None:
        while True:
            await asyncio.sleep(2 * _WATCH_SECONDS)
            if not set(await self._client.nthreads()) >= self._named:
                await self._client.run_on_scheduler(_wake_stranded_tasks)

    def has(self, held: Sequence[Any]) -> bool:
        return all(self._futures[item.key].done() for item in held)

    def call(
        self, addresses: list[Address], function: Callable[..., Any], *arguments: Any
    ) -> list[Any] | None:
        results: list[Any] | None = self._client.sync(self._call, addresses, function, arguments)
        return results

    async def _call(self, addresses: list[Address], function: Any, arguments: Any) -> list[Any] | None:
        calls = asyncio.ensure_future(self._run(addresses, function, arguments))
        try:
            # Dask would try to connect to a dead worker for half a minute.
            while not (await asyncio.wait([calls], timeout=_WATCH_SECONDS))[0]:
                if not set(addresses) <= set(await self._client.nthreads()):
                    return None
        finally:
            calls.cancel()
        if calls.exception():
            # An error of the fit's own comes up again in the tasks that follow.
            _LOG.debug("A call of the workers failed.", exc_info=calls.exception())
            return None
        return None if None in calls.result() else calls.result()

    async def _run(self, addresses: list[Address], function: Any, arguments: Any) -> list[Any]:
        client = self._client
        direct = client.direct_to_workers
        if not (isinstance(client.cluster, LocalCluster) if direct is None else direct):
            return list((await client.run(function, *arguments, workers=addresses)).values())
        # The same request, without the scheduler in between, which connects anew each time.
        request = {"function": pickle.dumps(function), "args": pickle.dumps(arguments)}
        replies = await asyncio.gather(*(client.rpc(address).run(**request) for address in addresses))
        return [reply.get("result") for reply in replies]


def _thread_given_up() -> AbstractContextManager[Any]:
    """A fit that is itself a task must free its thread while it waits for others, as `compute` does."""
    return worker_client() if getattr(thread_state, "key", None) else nullcontext()


def _wake_stranded_tasks(dask_scheduler: Any) -> None:
    """If no worker runs when a task is ready, Dask waits for the one that it names, even a dead one."""
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    if dask_scheduler.running:
        ours = (key for key in stranded if str(key).startswith("briskmeans-"))
        dask_scheduler.transitions(dict.fromkeys(ours, "processing"), stimulus_id="briskmeans-wake")


def _inspect_in_memory(function: Callable[[Any], Any], keys: list[str], dask_worker: Any) -> dict[str, Any]:
    in_memory = getattr(dask_worker.data, "memory", dask_worker.data)
    return {key: function(in_memory[key]) for key in keys if key in in_memory}


def _capacity(info: dict[str, Any]) -> Capacity:
    limit, target = info["memory_limit"], dask.config.get("distributed.worker.memory.target")
    if not limit:
        return Capacity(info["nthreads"])
    room = max((target or _DEFAULT_TARGET) * limit - _INTERPRETER_BYTES, limit / 8)
    return Capacity(info["nthreads"], int(room), may_spill=bool(target))
