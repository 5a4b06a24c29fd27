"""Dask, with two single-thread worker processes."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import dask.array as da
import dask_ml.cluster
import numpy as np
from distributed import Client, wait

import briskmeans
from briskmeans.dask import KMeans
from briskmeans.dask._partitions import Partitions
from workloads import RACE

from .engine import race_model
from .tools import best_times, clustered, megabytes, ratio, seconds, table


@contextmanager
def _two_workers(**options: Any) -> Iterator[Client]:
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    # Dask sets OMP_NUM_THREADS=1 in this process too, which would halve every later measurement.
    with mock.patch.dict(os.environ), Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


def _scattered(client: Client, x: np.ndarray, count: int) -> da.Array:
    """`x` in `count` partitions, dealt out to the workers in turn."""
    parts, workers = np.array_split(x, count), list(client.has_what())
    futures = [client.scatter(part, [workers[index % 2]], hash=False) for index, part in enumerate(parts)]
    array = da.concatenate(
        [da.from_delayed(future, part.shape, x.dtype) for future, part in zip(futures, parts, strict=True)]
    ).persist()
    wait(array)
    return array


def dask_race() -> str:
    rows = []
    for name in ("patches", "embeddings"):
        x = RACE[name].data()
        estimators = briskmeans.KMeans, KMeans, dask_ml.cluster.KMeans
        local, ours, theirs = (race_model(name, x, estimator) for estimator in estimators)
        # An idle cluster would slow the single process.
        (alone,) = best_times(partial(local.fit, x), rounds=3, patience=25)
        with _two_workers() as client:
            array = _scattered(client, x, 2)
            spread, peer = best_times(partial(ours.fit, array), partial(theirs.fit, array), patience=25)
        np.testing.assert_array_equal(ours.cluster_centers_, local.cluster_centers_)
        assert ours.n_iter_ == theirs.n_iter_
        against = [seconds(peer), ratio(peer / spread), seconds(alone), ratio(spread / alone)]
        rows.append([name, seconds(spread), *against])
    header = ["briskmeans.dask", "dask-ml", "Ratio", "One process, two threads", "Dask's time over that"]
    return table(["Workload", *header], rows)


def dask_beyond_memory() -> str:
    x, limit = clustered(3_000_000, 256), 1_000_000_000
    params = {"n_clusters": 32, "init": x[:32], "max_iter": 5}
    with TemporaryDirectory() as folder:
        da.from_array(x, (50_000, -1), name=False).to_zarr(folder)
        with _two_workers(memory_limit=limit):
            model = KMeans(**params)
            (taken,) = best_times(partial(model.fit, da.from_zarr(folder)), rounds=1)
    np.testing.assert_array_equal(model.cluster_centers_, briskmeans.KMeans(**params).fit(x).cluster_centers_)
    cells = [
        megabytes(x.nbytes),
        megabytes(2 * limit),
        seconds(taken),
        seconds(np.median(model.history_["seconds"])),
        "equal",
    ]
    return table(["Zarr array", "Limit of both workers", "Fit of 5 passes", "A pass", "Bits"], [cells])


def dask_overhead() -> str:
    """With 300 rows to a partition, a pass is all overhead."""
    rows, send = [], Partitions.send

    def measured(partitions: Partitions, request: bytes) -> list[bytes]:
        responses = send(partitions, request)
        sizes.append((len(request), max(map(len, responses)), sum(map(len, responses))))
        return responses

    with _two_workers() as client, mock.patch.object(Partitions, "send", measured):
        for count in (2, 8, 32, 128, 512):
            x, sizes = clustered(300 * count, 64), []
            model = KMeans(256, init=x[:256], max_iter=6, tol=0).fit(_scattered(client, x, count))
            taken = np.median(model.history_["seconds"][1:])
            rows.append(
                [
                    count,
                    *(f"{size / 1e3:,.0f} kB" for size in sizes[0]),
                    seconds(taken),
                    seconds(taken / count),
                ]
            )
    return table(
        [
            "Partitions",
            "Centres, to each worker",
            "Totals, from each task",
            "To the client",
            "A pass",
            "For each partition",
        ],
        rows,
    )


SECTIONS = [dask_race, dask_beyond_memory, dask_overhead]
