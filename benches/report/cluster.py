"""Dask, with single-thread worker processes."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import dask.array as da
import dask_ml.cluster
import numpy as np
from distributed import Client, wait

import briskmeans
from briskmeans.dask import KMeans, _workers
from workloads import WORKLOADS

from .engine import race_model
from .tools import best_times, clustered, megabytes, ratio, seconds, status_bytes, table


@contextmanager
def _cluster(n_workers: int = 2, **options: Any) -> Iterator[Client]:
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    # Dask sets OMP_NUM_THREADS=1 in this process too, which would halve every later measurement.
    with mock.patch.dict(os.environ), Client(n_workers=n_workers, threads_per_worker=1, **options) as client:
        yield client


def _scattered(client: Client, x: np.ndarray, count: int) -> da.Array:
    """`x` in `count` partitions, dealt out to the workers in turn."""
    parts, workers = np.array_split(x, count), list(client.has_what())
    futures = [client.scatter(part, [worker], hash=False) for part, worker in zip(parts, cycle(workers))]
    array = da.concatenate(
        [da.from_delayed(future, part.shape, x.dtype) for future, part in zip(futures, parts, strict=True)]
    ).persist()
    wait(array)
    return array


def _race(name: str, *, with_peer: bool) -> list[str]:
    x = WORKLOADS[name].data()
    local, ours, theirs = (
        race_model(name, x, kind) for kind in (briskmeans.KMeans, KMeans, dask_ml.cluster.KMeans)
    )
    rounds, peer = [], []
    # An idle cluster would slow the single process, so the two take turns.
    for turn in range(3):
        alone = best_times(partial(local.fit, x), patience=6)
        with _cluster() as client:
            arrays = [_scattered(client, x, count) for count in (2, 64)]
            rounds.append(alone + best_times(*(partial(ours.fit, array) for array in arrays), patience=8))
            if with_peer and turn > 0:
                peer += best_times(partial(theirs.fit, arrays[0]), rounds=1)
                assert ours.n_iter_ == theirs.n_iter_
        np.testing.assert_array_equal(ours.cluster_centers_, local.cluster_centers_)
    one, *spread = np.min(rounds, axis=0)
    against = [f"{seconds(min(peer))}, {ratio(min(peer) / spread[0])} ours"] if with_peer else []
    return [name, seconds(one), *(f"{seconds(taken)}, {ratio(taken / one)}" for taken in spread), *against]


_RACE_HEADER = ["Workload", "One process, two threads", "2 partitions", "64 partitions"]


def dask_race() -> str:
    rows = [_race(name, with_peer=True) for name in ("patches", "embeddings")]
    return table([*_RACE_HEADER, "dask-ml, 2 partitions"], rows)


def dask_other_shapes() -> str:
    return table(
        _RACE_HEADER, [_race(name, with_peer=False) for name in ("fashion", "daisy", "tokens", "flights")]
    )


def _late_pass(model: KMeans) -> float:
    """The first passes encode and sort the rows."""
    return float(np.median(model.history_["seconds"][5:]))


def dask_partitions() -> str:
    rows = []
    with _cluster() as client:
        for n_rows, n_features, k in [(10_000, 64, 256), (300_000, 64, 256), (100_000, 3, 16)]:
            x = clustered(n_rows, n_features)
            model, found = KMeans(k, init=x[:k], max_iter=20, tol=0), []
            arrays = [_scattered(client, x, count) for count in (2, 1000)]
            for array in arrays * 3:
                (taken,) = best_times(partial(model.fit, array), rounds=1)
                found.append((_late_pass(model), taken - model.history_["seconds"].sum()))
            (few, _), (many, around) = np.reshape(found, (3, 2, 2)).min(axis=0)
            cells = [seconds(few), seconds(many), ratio(many / few), seconds(around)]
            rows.append([f"{n_rows:,} x {n_features}, k = {k}", *cells])
    return table(["Rows", "A pass, 2 partitions", "1,000 partitions", "Ratio", "The rest of that fit"], rows)


def dask_overhead() -> str:
    """With ten partitions of 100 rows on each worker, a pass is nearly all overhead."""
    rows, send = [], _workers.Workers.send
    sizes: list[tuple[int, int]] = []

    def measured(workers: _workers.Workers, message: bytes) -> list[bytes]:
        replies = send(workers, message)
        sizes.append((len(message), max(map(len, replies))))
        return replies

    def timed(array: da.Array, start: np.ndarray) -> tuple[float, float]:
        """A pass, and the processor time that the client and the scheduler spend on it."""
        clock: list[float] = []
        model = KMeans(
            256, init=start, max_iter=12, tol=0, callback=lambda _: clock.append(time.process_time())
        )
        return _late_pass(model.fit(array)), float(np.median(np.diff(clock)[4:]))

    for count in (2, 8, 32):
        x, cells = clustered(1000 * count, 64), []
        with _cluster(count, memory_limit=None) as client:
            array = _scattered(client, x, 10 * count)
            for direct, most_bytes in [(True, np.inf), (False, np.inf), (False, 0)]:
                client.direct_to_workers = direct
                with mock.patch.object(_workers, "_MAX_CALL_BYTES", most_bytes):
                    taken, busy = np.min([timed(array, x[:256]) for _ in range(4)], axis=0)
                cells.append(f"{seconds(taken)} ({seconds(busy)})")
            sizes.clear()
            with mock.patch.object(_workers.Workers, "send", measured):
                timed(array, x[:256])
        rows.append([count, *cells, *(f"{size / 1e3:,.0f} kB" for size in sizes[0])])
    routes = ["Direct calls", "Calls through the scheduler", "Tasks"]
    return table(["Workers", *routes, "First message", "Its reply"], rows)


def dask_beyond_memory() -> str:
    x, rows = clustered(3_000_000, 256), []
    params = {"n_clusters": 32, "init": x[:32], "max_iter": 5}
    expected = briskmeans.KMeans(**params).fit(x).cluster_centers_
    with TemporaryDirectory() as folder:
        da.from_array(x, (50_000, -1), name=False).to_zarr(folder)
        for limit in (1e9, 2.5e9, 8e9):
            with _cluster(memory_limit=int(limit)) as client:
                model = KMeans(**params)
                (taken,) = best_times(partial(model.fit, da.from_zarr(folder)), rounds=1)
                peak = max(client.run(status_bytes, "VmHWM").values())
            np.testing.assert_array_equal(model.cluster_centers_, expected)
            a_pass = np.median(model.history_["seconds"])
            rows.append([megabytes(limit), megabytes(peak), seconds(taken), seconds(a_pass)])
    return table(["A worker's limit", "Its peak", "Fit of 5 passes", "A pass"], rows)


SECTIONS = [dask_race, dask_other_shapes, dask_partitions, dask_overhead, dask_beyond_memory]
