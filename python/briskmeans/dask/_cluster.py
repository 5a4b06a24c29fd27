"""Adapts `dask.distributed`, where workers have memory limits, can be lost, and can be called directly."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import dask
from dask.base import annotate, get_annotations
from distributed import LocalCluster, Reschedule, as_completed, futures_of, get_worker, secede, worker_client

from .._input.dask_internals import run_directly, task_state, unspilled_values, wake_stranded_tasks
from ._blocks import KEY_PREFIX
from ._placement import ANYWHERE, Address, Capacity
from ._scheduler import Scheduler
from ._state import has_value

_LOG = logging.getLogger(__name__)

#: The memory that a worker's interpreter and libraries take before it has any data.
_INTERPRETER_BYTES = 256 << 20
#: Dask's default for the fraction of a worker's memory limit from which it spills.
_DEFAULT_TARGET = 0.6
#: How often a waiting client checks on the workers.
_WATCH_SECONDS = 0.5
#: How often a keep-alive task checks whether the fit has ended. It must end promptly, because a worker that
#: closes while a task is running logs a warning.
_KEEP_ALIVE_SECONDS = 0.01
_STOPPED = ("closing", "closed", "failed")
_CLOSING = ("closing_gracefully", *_STOPPED)


class Cluster(Scheduler):
    """A `dask.distributed` cluster, for the length of one fit.

    Direct calls and work on the client create no task, so Dask would take the cluster for idle. Keep-alive
    tasks prevent that. One stays queued on the scheduler, and holds off its idle timeout. Another runs on
    each worker that has rows, so that an adaptive cluster does not retire that worker.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._futures: WeakValueDictionary[Any, Any] = WeakValueDictionary()
        self.is_restricted = not get_annotations().keys().isdisjoint(["workers", "resources"])
        #: The workers that tasks have been sent to.
        self._used: set[Address] = set()
        #: The name of the worker at each address. A worker may know itself by another address than Dask does.
        self.names: dict[Address, Any] = {}
        self._keep_alives: dict[Address, Any] = {}
        self._watch: Future[None] | None = None

    def __enter__(self) -> Cluster:
        # No worker has this resource, so the task never runs. If it did, its worker would get fewer rows.
        self._keep_alives[ANYWHERE] = self._submit_keep_alive(None, {f"{KEY_PREFIX}keep-alive": 1})
        return self

    def __exit__(self, *_: object) -> None:
        if self._watch:
            self._watch.cancel()
        for future in [*self._futures.values(), *self._keep_alives.values()]:
            future.release()

    @property
    def cluster(self) -> Cluster:
        return self

    def load(self, lazy: Sequence[Any]) -> list[Any]:
        return self.persist(lazy)

    def persist(self, lazy: Sequence[Any]) -> list[Any]:
        values = list(self._client.persist(list(lazy), optimize_graph=False)) if lazy else []
        self._futures.update({item.key: futures_of(item)[0] for item in values})
        return values

    def wait(self, values: Sequence[Any]) -> None:
        with _seceded():
            deque(self._as_computed(values), maxlen=0)

    def inspect(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        """Uses direct calls as the values arrive, since a task for each would take as long as loading it."""
        found: dict[str, Any] = {}
        keys, due = [], time.monotonic() + _WATCH_SECONDS
        with _seceded():
            for count, key in enumerate(self._as_computed(values), 1):
                keys.append(key)
                if count == len(values) or time.monotonic() > due:
                    for own in self.call(list(self.addresses()), _inspect_in_memory, function, keys) or ():
                        found |= own
                    keys, due = [], time.monotonic() + _WATCH_SECONDS
        if missed := [item for item in values if item.key not in found]:
            found |= zip((item.key for item in missed), super().inspect(function, missed), strict=True)
        return [found[item.key] for item in values]

    def _as_computed(self, values: Sequence[Any]) -> Iterator[str]:
        """Yields each value's key once it has been computed. The first error is raised at once."""
        for future in as_completed([self._futures[item.key] for item in values], loop=self._client.loop):
            if future.status in ("error", "cancelled"):
                future.result()
            yield future.key

    @staticmethod
    def is_wanted(key: str) -> bool:
        return has_value(get_worker(), key)

    def addresses(self) -> set[Address]:
        return set(self._client.nthreads())

    def workers(self) -> dict[Address, Capacity]:
        """The workers that are not about to close. With none, tasks go to whichever worker joins first."""
        found = self._client.scheduler_info(n_workers=-1)["workers"]
        self.names |= {address: info["name"] for address, info in found.items()}
        for address in self._keep_alives.keys() - found.keys() - {ANYWHERE}:
            self._keep_alives.pop(address).release()
        staying = {address: info for address, info in found.items() if info["status"] not in _CLOSING}
        return {address: _capacity(info) for address, info in staying.items()} or {ANYWHERE: Capacity(1)}

    def holders(self, values: Sequence[Any]) -> list[Sequence[Address]]:
        found = self._client.who_has([self._futures[item.key] for item in values])
        return [found.get(item.key, ()) for item in values]

    def on(self, address: Address) -> AbstractContextManager[Any]:
        if address is ANYWHERE:
            return nullcontext()
        self._used.add(address)
        loop = self._client.loop.asyncio_loop
        self._watch = self._watch or asyncio.run_coroutine_threadsafe(self._watch_for_losses(), loop)
        return annotate(workers=[address], allow_other_workers=True)

    async def _watch_for_losses(self) -> None:
        while True:
            await asyncio.sleep(2 * _WATCH_SECONDS)
            if not set(await self._client.nthreads()) >= self._used:
                await self._client.run_on_scheduler(wake_stranded_tasks, KEY_PREFIX)

    def keep_alive(self, addresses: Iterable[Address]) -> None:
        """Keeps an adaptive cluster from retiring these workers until the fit ends."""
        for address in set(addresses) - self._keep_alives.keys():
            self._keep_alives[address] = self._submit_keep_alive([address], {})

    def _submit_keep_alive(self, workers: list[Address] | None, resources: dict[str, int]) -> Any:
        # This overrides the user's annotations. The resources that they ask for are needed by other tasks.
        with annotate(resources=resources, allow_other_workers=False):
            key = f"{KEY_PREFIX}keep-alive-{uuid4().hex}"
            return self._client.submit(_run_until_released, key=key, workers=workers)

    def are_done(self, values: Sequence[Any]) -> bool:
        return all(self._futures[item.key].done() for item in values)

    def call(
        self, addresses: list[Address], function: Callable[..., Any], *arguments: Any
    ) -> list[Any] | None:
        """Runs `function` on these workers without a task. `None` if any of them fails or returns `None`."""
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
            # The caller falls back to tasks, which raise the error again if it was the fit's own.
            _LOG.debug("A call of the workers failed.", exc_info=calls.exception())
            return None
        return None if None in calls.result() else calls.result()

    async def _run(self, addresses: list[Address], function: Any, arguments: Any) -> list[Any]:
        client = self._client
        direct = client.direct_to_workers
        if not (isinstance(client.cluster, LocalCluster) if direct is None else direct):
            return list((await client.run(function, *arguments, workers=addresses)).values())
        return await asyncio.gather(*(run_directly(client, own, function, arguments) for own in addresses))


def _seceded() -> AbstractContextManager[Any]:
    """A fit that is itself a task must free its thread while it waits for others, as `compute` does."""
    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return worker_client()


def _run_until_released() -> None:
    """A keep-alive task. It secedes from the worker's thread pool, and so delays no other task."""
    worker = get_worker()
    key = str(worker.get_current_task())
    secede()
    while task_state(worker, key) in ("executing", "long-running"):
        if worker.status.name in _STOPPED:
            # If it returned, Dask would expect the next such task to be long work, and add workers for it.
            raise Reschedule
        time.sleep(_KEEP_ALIVE_SECONDS)


def _inspect_in_memory(function: Callable[[Any], Any], keys: list[str], dask_worker: Any) -> dict[str, Any]:
    in_memory = unspilled_values(dask_worker)
    return {key: function(in_memory[key]) for key in keys if key in in_memory}


def _capacity(info: dict[str, Any]) -> Capacity:
    limit, target = info["memory_limit"], dask.config.get("distributed.worker.memory.target")
    if not limit:
        return Capacity(info["nthreads"])
    usable = max((target or _DEFAULT_TARGET) * limit - _INTERPRETER_BYTES, limit / 8)
    return Capacity(info["nthreads"], int(usable), may_spill=bool(target))
