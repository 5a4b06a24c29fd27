"""Workers that die, join or retire during a fit."""

import time
from concurrent.futures import ThreadPoolExecutor, TimeoutError
from pathlib import Path

import dask.array as da
import pytest
from distributed import Future

from briskmeans.dask import KMeans, _cluster, _workers
from cases import assert_same_fit
from clusters import EXPECTED, PARAMS, X, at_pass, eventually, local_cluster, rows_held

pytestmark = pytest.mark.xdist_group("one cluster")


@pytest.fixture
def cluster(tmp_path):
    """One for each test: 15 s after a worker has left, a cluster may close its nanny and start another."""
    with local_cluster(tmp_path) as cluster:
        yield cluster


def kill(client, name):
    client.sync(client.cluster.workers[name].process.process.kill)


@pytest.mark.shortened("direct calls", "tasks")
def test_a_worker_killed_in_mid_fit(routed_client):
    victim = routed_client.cluster.workers[0].worker_address
    model = KMeans(**PARAMS, callback=at_pass(3, lambda: kill(routed_client, 0)))
    began = time.monotonic()
    assert_same_fit(model.fit(da.from_array(X, 300)), EXPECTED)
    assert victim not in routed_client.has_what()
    # That is how long Dask tries to connect to a dead worker.
    assert time.monotonic() - began < 30


def test_a_worker_that_joins_gets_rows_and_one_that_retires_gives_them_up(client, small_workers, monkeypatch):
    # A worker may start, and three passes may end, before the next regular look for new workers.
    monkeypatch.setattr("briskmeans.dask._workers._POLL_SECONDS", 0)

    def change(record):
        seen.append(rows_held(client))
        if record["iteration"] == 2:
            client.cluster.scale(3)
            client.wait_for_workers(3)
        if record["iteration"] == 5:
            client.retire_workers(old[:1])
            eventually(lambda: not Path(folder).exists())

    old, seen = list(client.nthreads()), []
    folder = client.run(lambda dask_worker: dask_worker.local_directory)[old[0]]
    assert_same_fit(KMeans(**PARAMS, callback=change).fit(da.from_array(X, 100)), EXPECTED)
    assert len(seen[4]) == 3
    assert 800 <= seen[4][0] <= seen[4][2] <= 1200


def test_all_workers_killed_during_a_pass_by_tasks(client, monkeypatch):
    def kill_all_and_compute(scheduler, lazy):
        if len(rounds) == 3:
            kill(client, 0)
            kill(client, 1)
        rounds.append(lazy)
        return compute(scheduler, lazy)

    compute, rounds = _cluster.Cluster.compute, []
    monkeypatch.setattr(_workers, "_MAX_CALL_BYTES", -1)
    monkeypatch.setattr(_cluster.Cluster, "compute", kill_all_and_compute)
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(KMeans(**PARAMS).fit, da.from_array(X, 300))
        try:
            model = fit.result(60)
        except TimeoutError:
            client.cancel([Future(key, client) for key in list(client.futures)])
            raise
    assert_same_fit(model, EXPECTED)
