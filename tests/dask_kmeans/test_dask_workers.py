"""What a fit asks of a cluster's workers, and what it keeps and leaves on them."""

import gc
import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, SchedulerPlugin
from numpy.testing import assert_array_equal

import briskmeans
from briskmeans.dask import KMeans, _cluster, _placement, _workers
from briskmeans.dask._placement import Capacity, Partition, assign_partitions, lay_out
from briskmeans.dask._shards import Shard
from briskmeans.dask._state import WorkerState, without_a_task
from cases import assert_same_fit, scratch_bytes
from clusters import EXPECTED, PARAMS, X, at_pass, eventually, held, rows_held

pytestmark = pytest.mark.xdist_group("one cluster")


def leftovers(client):
    """The number of objects, Dask keys and folders that fits hold on the workers."""

    def find(dask_worker):
        alive = [item for item in gc.get_objects() if type(item) in (Shard, WorkerState)]
        return (
            len(alive)
            + len(dask_worker.data)
            + len(list(Path(dask_worker.local_directory).parent.glob("brisk*")))
        )

    return sum(client.run(find).values())


@pytest.fixture
def submitted(client):
    """The keys of the tasks that reach the scheduler, in order."""
    keys = []

    class Recorder(SchedulerPlugin):
        def update_graph(self, scheduler, *, tasks, **_):
            keys.extend(tasks)

    client.cluster.scheduler.add_plugin(Recorder(), name="recorder")
    yield keys
    client.cluster.scheduler.remove_plugin("recorder")


def test_a_pass_is_one_message_to_each_worker_and_no_task(client, submitted, monkeypatch):
    call, calls, tasks = _cluster.Cluster.call, [], []

    def counted(*arguments):
        results = call(*arguments)
        calls.extend([len(results)] if arguments[2] is without_a_task else [])
        return results

    def look(_):
        # Keep-alive tasks are submitted before the first pass, but may arrive after it.
        tasks.append(sum("keep-alive" not in str(key) for key in submitted))
        shards.append(list(held(client, Shard, lambda shard: len(shard.sizes)).values()))

    monkeypatch.setattr(_cluster.Cluster, "call", counted)
    monkeypatch.setattr(_workers, "_MAX_CALL_SECONDS", 60)
    shards = []
    model = KMeans(12, init=X[:12], max_iter=6, tol=0, callback=look).fit(da.from_array(X, 50))
    # The statistics, each pass, the last labels and their inertia.
    assert calls == [2] * (1 + model.n_iter_ + 2)
    assert tasks[0] == tasks[-1] > 0
    assert sum("keep-alive" in str(key) for key in submitted) <= 1 + 2
    [first], [second] = shards[-1]
    assert first + second == 60


def test_traffic_grows_with_neither_rows_nor_partitions(client, monkeypatch):
    send, sizes = _workers.Workers.send, []

    def measured(workers, message):
        replies = send(workers, message)
        sizes[-1].append(len(message) + sum(map(len, replies)))
        return replies

    monkeypatch.setattr(_workers.Workers, "send", measured)
    for x, count in [(X, 2), (np.tile(X, (15, 1)), 2), (X, 60)]:
        sizes.append([])
        KMeans(**PARAMS).fit(da.from_array(x, (len(x) // count, -1)))
    assert max(*sizes[1], *sizes[2]) < 1.5 * max(sizes[0])


def test_partitions_on_one_worker_are_shared_out(client):
    one = next(iter(client.nthreads()))
    futures = client.scatter(np.split(X, 10), [one], hash=False)
    x, seen = da.concatenate([da.from_delayed(future, (300, 24), float) for future in futures]), []
    model = KMeans(**PARAMS, callback=at_pass(8, lambda: seen.append(rows_held(client)))).fit(x)
    assert_same_fit(model, EXPECTED)
    assert seen == [[1200, 1800]] or seen == [[1500, 1500]]


def test_tasks_follow_a_call_that_fails(client, monkeypatch):
    async def refused(*_):
        raise OSError

    monkeypatch.setattr(_cluster.Cluster, "_run", refused)
    params = {**PARAMS, "init": X[:12]}
    assert_same_fit(KMeans(**params).fit(da.from_array(X, 300)), briskmeans.KMeans(**params).fit(X))


def test_annotations_keep_the_rows_on_their_workers(client):
    seen = []
    with dask.annotate(workers=[next(iter(client.nthreads()))]):
        KMeans(**PARAMS, callback=at_pass(8, lambda: seen.extend(rows_held(client)))).fit(
            da.from_array(X, 300)
        )
    assert seen == [0, 3000]


@pytest.mark.shortened("direct calls", "tasks")
def test_values_that_dask_spills_in_mid_fit(routed_client, small_workers):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    model = KMeans(
        **PARAMS, callback=lambda record: record["iteration"] % 3 == 0 and routed_client.run(spill) and False
    )
    assert_same_fit(model.fit(da.from_array(X, 300)), EXPECTED)


def test_a_message_may_arrive_twice(routed_client, monkeypatch):
    send, rng = _workers.Workers.send, np.random.default_rng(0)

    def twice(workers, message):
        if rng.random() < 0.3:
            send(workers, message)
        return send(workers, message)

    monkeypatch.setattr(_workers.Workers, "send", twice)
    assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 700)), EXPECTED)


def test_a_shard_that_comes_back_in_another_order_gets_new_caches(monkeypatch):
    answer, answered = WorkerState.answer, []

    def reordered(state, settings, stats, message, shard):
        answered.append(message)
        if len(answered) == 4:
            vars(shard).update(vars(Shard([(matrix[::-1], None) for matrix, _ in shard.partitions()])))
        return answer(state, settings, stats, message, shard)

    monkeypatch.setattr(WorkerState, "answer", reordered)
    params = {**PARAMS, "init": X[:12]}
    with dask.config.set(scheduler="sync"):
        assert_same_fit(KMeans(**params).fit(da.from_array(X, 700)), briskmeans.KMeans(**params).fit(X))


def spy_on(monkeypatch, name):
    """The arguments of each call of a method of `WorkerState`."""
    method, calls = getattr(WorkerState, name), []

    def spy(state, *arguments):
        calls.append(arguments)
        return method(state, *arguments)

    monkeypatch.setattr(WorkerState, name, spy)
    return calls


def test_the_statistics_travel_only_while_a_worker_may_lack_them(monkeypatch):
    calls = spy_on(monkeypatch, "answer")
    with dask.config.set(scheduler="sync"):
        assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 700)), EXPECTED)
    assert [bool(stats) for _, stats, *_ in calls] == [True, True] + [False] * (len(calls) - 2)


@pytest.mark.parametrize(("max_samples", "algorithm"), [(3000, "elkan"), (2000, "auto")])
def test_the_statistics_are_taken_once_if_the_sample_is_all_rows(monkeypatch, max_samples, algorithm):
    calls, weights = spy_on(monkeypatch, "stats"), np.arange(len(X)) % 2
    params = {**PARAMS, "max_samples": max_samples, "algorithm": algorithm}
    with dask.config.set(scheduler="sync"):
        model = KMeans(**params).fit(da.from_array(X, 700), sample_weight=weights)
    assert_same_fit(model, briskmeans.KMeans(**params).fit(X, sample_weight=weights))
    assert len(calls) == 1


@pytest.mark.shortened
@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("formats", [["dask", "msgpack"], ["pickle"]])
def test_a_client_with_other_serializers(cluster, monkeypatch, formats, direct):
    spoiled = np.where(np.arange(len(X))[:, None] == 1234, np.nan, X)
    with dask.config.set({"dataframe.convert-string": False}):
        vectors = dd.from_pandas(pd.Series(list(X)), npartitions=3)
    with Client(cluster, serializers=formats, deserializers=formats, direct_to_workers=direct):
        if not direct:
            monkeypatch.setattr(_workers, "_MAX_CALL_BYTES", -1)
        params = {**PARAMS, "init": X[:12], "max_iter": 2}
        model = KMeans(**params).fit(vectors, sample_weight=np.ones(len(X)))
        assert_array_equal(model.cluster_centers_, briskmeans.KMeans(**params).fit(X).cluster_centers_)
        with pytest.raises(ValueError, match="NaN at row 1234, column 0"):
            model.fit(da.from_array(spoiled, 1000))


@pytest.mark.shortened("calls")
def test_two_fits_at_once(routed_client):
    x = da.from_array(X, 800).persist()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda k: KMeans(**{**PARAMS, "n_clusters": k}).fit(x), [12, 5])
    assert_same_fit(first, EXPECTED)
    assert_same_fit(second, briskmeans.KMeans(**{**PARAMS, "n_clusters": 5}).fit(X))


def test_a_client_that_is_not_the_default(cluster):
    with Client(cluster, set_as_default=False) as client, dask.config.set(scheduler=client):
        assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 700)), EXPECTED)


def test_a_fit_within_a_task(client):
    x, params = X, PARAMS
    model = client.submit(lambda: KMeans(**params).fit(da.from_array(x, 700))).result(60)
    np.testing.assert_array_equal(model.cluster_centers_, EXPECTED.cluster_centers_)


@pytest.mark.parametrize("ending", [None, ZeroDivisionError, KeyboardInterrupt, ValueError])
def test_nothing_is_left_on_the_workers(client, small_workers, ending):
    def end(_):
        during.append(leftovers(client))
        if ending:
            raise ending
        return True

    during, model = [], KMeans(3, init=lambda x, k, random_state: x[:k], max_samples=2500, callback=end)
    x = np.where(np.arange(24) < 23, X, np.nan) if ending is ValueError else X
    if ending:
        # The traceback lives on, as it would in a notebook.
        with pytest.raises(ending) as _kept:
            model.fit(da.from_array(x, 300))
    else:
        model.fit(da.from_array(x, 300))
    assert ending is ValueError or during[0] > 10
    eventually(lambda: leftovers(client) == 0)


@pytest.mark.shortened("direct calls")
@pytest.mark.skipif(os.name != "posix", reason="needs interval timers")
@pytest.mark.alone
@pytest.mark.parametrize("routed_client", ["direct calls", "tasks"], indirect=True)
def test_ctrl_c_stops_the_client_and_the_workers(routed_client):
    interrupt_a_long_pass()
    eventually(lambda: leftovers(routed_client) == 0, 5)


@pytest.mark.skipif(os.name != "posix", reason="needs interval timers")
@pytest.mark.alone
def test_ctrl_c_stops_local_threads():
    with ThreadPoolExecutor(2) as pool, dask.config.set(scheduler="threads", pool=pool):
        interrupt_a_long_pass()
        began = time.monotonic()
    assert time.monotonic() - began < 0.5


def interrupt_a_long_pass():
    x = da.random.default_rng(0).random((2_000_000, 16), np.float32, chunks=(500_000, -1))

    def start(*_, **__):
        signal.setitimer(signal.ITIMER_REAL, 1)
        began.append(time.monotonic())
        return np.random.default_rng(0).random((30_000, 16))

    previous, began = signal.signal(signal.SIGALRM, signal.default_int_handler), []
    try:
        with pytest.raises(KeyboardInterrupt):
            KMeans(30_000, init=start, n_init=1, metric="canberra").fit(x)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - began[0] < 1.25


@pytest.mark.shortened
@pytest.mark.parametrize("form", [np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("params", [{}, {"init": "hierarchical", "metric": "cosine", "max_samples": 2900}])
def test_rows_beyond_memory_are_kept_in_files(client, monkeypatch, form, params):
    monkeypatch.setattr(_cluster, "_capacity", lambda _: Capacity(1, X.nbytes // 4, may_spill=True))
    params, weights, sizes = {**PARAMS, **params}, np.arange(len(X)) % 4, []
    look = at_pass(2, lambda: sizes.extend(held(client, Shard, lambda shard: shard.__sizeof__()).values()))
    model = KMeans(**params, callback=look).fit(
        da.from_array(X, (100, -1)).map_blocks(form), sample_weight=weights
    )
    assert_same_fit(model, briskmeans.KMeans(**params).fit(form(X), sample_weight=weights))
    assert all(len(own) > 3 and not any(own) for own in sizes)


def test_a_shard_on_disk_returns_there_from_a_pickle(tmp_path):
    shard = pickle.loads(pickle.dumps(Shard([(X[:9], None), (X[9:], None)], str(tmp_path))))
    assert (shard.__sizeof__(), scratch_bytes(tmp_path)) == (0, pytest.approx(X.nbytes, abs=2**13))
    np.testing.assert_array_equal(list(shard.partitions())[1][0], X[9:])


def test_dask_knows_the_size_of_the_caches(client):
    def caches(dask_worker):
        states = {key: value for key, value in dask_worker.data.items() if type(value) is WorkerState}
        return {key: state.caches.n_bytes for key, state in states.items()}

    def agrees():
        true = {key: size for found in client.run(caches).values() for key, size in found.items()}
        seen[:], known = true.values(), client.nbytes(summary=False)
        return len(true) == 2 and all(known.get(key) == pytest.approx(true[key], 0.1) for key in true)

    x, seen = da.random.default_rng(0).random((100_000, 64), chunks=(10_000, -1)), []
    eventually(lambda: leftovers(client) == 0)
    KMeans(16, max_iter=2, random_state=0, callback=at_pass(2, lambda: eventually(agrees))).fit(x)
    # A row has 16 bits for each feature, a label and a few bounds.
    assert 2 * 64 < sum(seen) / len(x) < 2 * 64 + 32


@pytest.mark.shortened("params1")
@pytest.mark.parametrize("params", [{}, {"algorithm": "elkan"}, {"max_memory": 10**9}])
def test_the_caches_keep_within_the_room(client, monkeypatch, params):
    monkeypatch.setattr(_cluster, "_capacity", lambda _: Capacity(1, 4_000_000, may_spill=True))
    x, sizes = da.random.default_rng(0).random((100_000, 64), chunks=(2000, -1)), []
    look = at_pass(2, lambda: sizes.extend(held(client, WorkerState, lambda s: s.caches.n_bytes).values()))
    KMeans(16, init="random", n_init=1, max_iter=2, callback=look, **params).fit(x)
    assert all(2_000_000 < own[0] < 4_000_000 for own in sizes)


def test_workers_get_rows_in_proportion_to_their_threads():
    partitions = [Partition(10 * index, 10, 80, None) for index in range(40)]
    workers = {"a": Capacity(1), "b": Capacity(3)}
    dealt = assign_partitions(dict.fromkeys(partitions, "gone"), workers)
    assert [len(own) for own in dealt.values()] == [10, 30]
    dealt["a"].append(dealt["b"].pop())
    homes = {partition: address for address, own in dealt.items() for partition in own}
    assert assign_partitions(homes, workers) == {address: sorted(own) for address, own in dealt.items()}


def test_a_shard_keeps_to_one_type_and_within_the_limit_on_rows():
    most = _placement._MAX_ROWS
    partitions = [Partition(index * most, most // 2, 1, kind) for index, kind in enumerate("abaaa")]
    shards = lay_out(partitions, Capacity(1)).shards
    assert [[partitions.index(own) for own in shard] for shard in shards] == [[0, 2], [3, 4], [1]]
