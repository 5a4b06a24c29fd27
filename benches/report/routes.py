"""The ways in which a Dask client can ask each worker for something and get a reply."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from distributed import Client, Queue

from briskmeans.dask._cluster import Cluster

#: Takes a request and the size of the replies.
Round = Callable[[bytes, int], object]


def _reply(request: bytes, size: int) -> bytes:
    return bytes(size)


async def _reply_from_a_thread(request: bytes, size: int) -> bytes:
    return await asyncio.to_thread(_reply, request, size)


class _Replier:
    def reply(self, request: bytes, size: int) -> bytes:
        return _reply(request, size)


def _serve(requests: Queue, replies: Queue) -> None:
    while (asked := requests.get()) is not None:
        replies.put(_reply(*asked))


@contextmanager
def tasks(client: Client) -> Iterator[Round]:
    addresses = list(client.nthreads())
    submit = partial(client.submit, _reply, pure=False)
    yield lambda *asked: client.gather([submit(*asked, workers=[address]) for address in addresses])


@contextmanager
def long_lived_tasks(client: Client) -> Iterator[Round]:
    def ask(*asked: Any) -> list[bytes]:
        for requests, _ in queues.values():
            requests.put(asked)
        return [replies.get() for _, replies in queues.values()]

    queues = {address: (Queue(), Queue()) for address in client.nthreads()}
    servers = [client.submit(_serve, *pair, workers=[address]) for address, pair in queues.items()]
    yield ask
    for requests, _ in queues.values():
        requests.put(None)
    client.gather(servers)


@contextmanager
def actors(client: Client) -> Iterator[Round]:
    submit = partial(client.submit, _Replier, actor=True, pure=False)
    repliers = client.gather([submit(workers=[address]) for address in client.nthreads()])
    yield lambda *asked: [reply.result() for reply in [replier.reply(*asked) for replier in repliers]]


@contextmanager
def calls(client: Client) -> Iterator[Round]:
    yield partial(Cluster(client).call, list(client.nthreads()), _reply_from_a_thread)


#: Each with its `direct_to_workers`.
ROUTES = {
    "One task a worker": (tasks, False),
    "Long-lived tasks, with queues": (long_lived_tasks, False),
    "Actors, through the scheduler": (actors, False),
    "Actors, direct": (actors, True),
    "Calls, through the scheduler": (calls, False),
    "Calls, direct": (calls, True),
}
