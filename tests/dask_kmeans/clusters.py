"""What the tests on a cluster share: a fit to compare with, the cluster, and a view of its workers."""

import time
from contextlib import contextmanager

import numpy as np
from distributed import Client, LocalCluster

import briskmeans
from briskmeans.dask._shards import Shard
from cases import blobs

X = blobs(np.random.default_rng(0), 3000, 24, k=20, spread=1)
PARAMS = {"n_clusters": 12, "init": "k-means||", "random_state": 0, "max_iter": 8}
EXPECTED = briskmeans.KMeans(**PARAMS).fit(X)


def two_workers(folder):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(folder)}
    return LocalCluster(n_workers=2, threads_per_worker=1, **options)


@contextmanager
def in_this_process(folder, n_workers=2, **options):
    """The client of a cluster that starts quickly, and whose workers a test can look into."""
    options |= {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "processes": False}
    with (
        LocalCluster(
            n_workers=n_workers, threads_per_worker=1, local_directory=str(folder), **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def at_pass(number, action):
    return lambda record: record["iteration"] == number and action() and False


def eventually(condition, seconds=20):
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
    return sorted(map(sum, held(client, Shard, lambda shard: sum(shard.sizes)).values()))
