"""Clusters that shut down when idle, that adapt, or whose workers have host names or resources."""

import socket
import time

import dask
import dask.array as da
import pytest

from briskmeans.dask import KMeans, _cluster, _workers
from cases import assert_same_fit
from clusters import EXPECTED, PARAMS, X, at_pass, eventually, in_this_process


def test_a_fit_never_looks_idle_and_then_lets_the_cluster_idle(tmp_path):
    def look(*_, **__):
        # The scheduler asks itself this four times a second, and closes once it has been idle for too long.
        for _ in range(6):
            idle_since.append(client.sync(client.scheduler.check_idle))
            time.sleep(0.02)

    def start(*_, **__):
        look()
        return X[:12]

    idle_since = []
    with in_this_process(tmp_path) as client:
        KMeans(12, init=start, n_init=1, max_iter=2, callback=look).fit(da.from_array(X, 1000))
        assert idle_since == [None] * 18
        eventually(lambda: client.sync(client.scheduler.check_idle))
        eventually(lambda: not any(worker.active_threads for worker in client.cluster.workers.values()))


def test_an_adaptive_cluster_keeps_the_workers_that_have_rows(tmp_path):
    def look():
        eventually(lambda: not client.sync(client.scheduler.workers_to_close, target=0), 5)
        targets.append(client.sync(client.scheduler.adaptive_target))

    targets = []
    with in_this_process(tmp_path) as client:
        KMeans(**PARAMS, callback=at_pass(8, look)).fit(da.from_array(X, 1000))
        assert targets == [2]
        eventually(lambda: client.sync(client.scheduler.adaptive_target) == 0)


def test_a_fit_leaves_the_resources_that_it_asks_for_to_its_work(tmp_path):
    with in_this_process(tmp_path, n_workers=1, resources={"slot": 1}), dask.annotate(resources={"slot": 1}):
        assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 1000)), EXPECTED)


@pytest.mark.parametrize("direct", [True, False])
def test_calls_reach_a_worker_that_has_a_host_name(tmp_path, monkeypatch, direct):
    def recorded(*arguments):
        results.append(call(*arguments))
        return results[-1]

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    call, results = _cluster.Cluster.call, []
    monkeypatch.setattr(_cluster.Cluster, "call", recorded)
    monkeypatch.setattr(_workers, "_MAX_CALL_SECONDS", 60)
    with in_this_process(tmp_path, 1, port=port, contact_address=f"tcp://localhost:{port}") as client:
        client.direct_to_workers = direct
        assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 1000)), EXPECTED)
    assert len(results) > 8
    assert None not in results
