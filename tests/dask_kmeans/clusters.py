"""What the tests on a cluster share: a fit to compare with, the cluster, and a view of its workers."""

import time
from contextlib import contextmanager

import dask
import numpy as np
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

import briskmeans
import interpreters
from briskmeans.dask._shards import Shard
from cases import blobs

X = blobs(np.random.default_rng(0), 3000, 24, k=20, spread=1)
PARAMS = {"n_clusters": 12, "init": "k-means||", "random_state": 0, "max_iter": 8}
EXPECTED = briskmeans.KMeans(**PARAMS).fit(X)


@contextmanager
def local_cluster(folder, n_workers=2, threads_per_worker=1, **options):
    """A cluster on the loopback address. Its workers are processes, unless `processes=False`."""
    settings = {
        "distributed.worker.multiprocessing-method": interpreters.START_METHOD,
        # The profiler's samples of every thread would take as much time as the fits.
        "distributed.worker.profile.enabled": False,
    }
    with dask.config.set(settings):
        # Dask's first call sets its own list of modules to preload, which the second call replaces.
        get_mp_context()
        interpreters.context()
        with LocalCluster(
            n_workers=n_workers,
            threads_per_worker=threads_per_worker,
            local_directory=str(folder),
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, the scheduler serves HTTP, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster:
            yield cluster


@contextmanager
def in_this_process(folder, n_workers=2, **options):
    """The client of a cluster whose workers are threads of this process, so that a test can inspect them."""
    with (
        local_cluster(folder, n_workers, protocol="tcp://", processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def at_pass(number, action):
    """A callback that calls `action` after this pass, and never stops the fit."""
    return lambda record: record["iteration"] == number and action() and False


def eventually(condition, seconds=20):
    """Wait until `condition()` is true, and fail if that takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


# The workers cannot import this module, so they get its functions as lambdas.
def held(client, kind, describe):
    """For each worker, a description of each value of this type that Dask holds there."""
    return client.run(
        lambda dask_worker: [describe(v) for v in list(dask_worker.data.values()) if isinstance(v, kind)]
    )


def rows_held(client):
    """The number of rows on each worker, in ascending order."""
    return sorted(map(sum, held(client, Shard, lambda shard: sum(shard.sizes)).values()))
