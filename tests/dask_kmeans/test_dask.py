"""A cluster of worker processes gives the bits of one process."""

import gc
import pickle
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import briskmeans
from briskmeans.dask import KMeans
from briskmeans.dask._partitions import Partition
from cases import KINDS, METRICS, assert_same_fit, blobs, draw_case

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.xdist_group("one cluster"),
]
X = blobs(np.random.default_rng(0), 3000, 24, k=20, spread=1)
SPAWN = get_context("spawn")
PARAMS = {"n_clusters": 12, "init": "k-means||", "random_state": 0, "max_iter": 8}
EXPECTED = briskmeans.KMeans(**PARAMS).fit(X)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def odd_chunks(rng, x, parts):
    """Cut anywhere, with an empty partition and chunked columns."""
    cuts = np.sort([0, 0, *rng.integers(len(x), size=parts), len(x)])
    return da.from_array(x, (tuple(np.diff(cuts)), 5))


def partitions_alive():
    from briskmeans.dask._partitions import Partition

    gc.collect()
    return sum(isinstance(item, Partition) for item in gc.get_objects())


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", list(KINDS)[::2])
def test_any_partitioning_equals_the_reference(kind, metric, audit):
    case, rng = draw_case(3, kind, metric), np.random.default_rng(1)
    weights = None if case.weights is None else da.from_array(case.weights, 50)
    with dask.config.set(scheduler="sync"):
        model = case.model(KMeans, algorithm=rng.choice(case.algorithms()[:1] + case.algorithms()[4:]))
        case.compare(model.fit(odd_chunks(rng, case.x, 12), sample_weight=weights))


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=SPAWN)])
def test_local_schedulers(executor):
    with executor(2) as pool:
        scheduler = "threads" if executor is ThreadPoolExecutor else "processes"
        with dask.config.set(scheduler=scheduler, pool=pool):
            assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 2000)), EXPECTED)


@pytest.mark.parametrize("parts", [0, 3, 20])
def test_seeding_and_fit_on_a_cluster(client, parts):
    assert_same_fit(KMeans(**PARAMS).fit(odd_chunks(np.random.default_rng(parts), X, parts)), EXPECTED)


def test_relocation_on_a_cluster(client):
    x, start = np.array([[0.0], [1], [7], [8], [8]]), [[0], [100], [200]]
    assert_same_fit(KMeans(3, init=start).fit(da.from_array(x, 2)), briskmeans.KMeans(3, init=start).fit(x))


def test_random_starts_do_not_depend_on_the_partitions():
    first, second = (
        KMeans(9, init="random", n_init=2, random_state=0).fit(da.from_array(X, n)) for n in (700, -1)
    )
    assert_same_fit(first, second)


def test_parquet_with_weights_and_unknown_sizes(client, tmp_path):
    table = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(weight=np.arange(len(X)) % 3)
    dd.from_pandas(table, npartitions=5).to_parquet(tmp_path)
    frame, table = dd.read_parquet(tmp_path), table[table.a > -1]
    frame = frame[frame.a > -1]
    x, rows = frame[list("abcd")], table[list("abcd")]
    model = KMeans(**PARAMS).fit(x, sample_weight=frame.weight)
    expected = briskmeans.KMeans(**PARAMS).fit(rows, sample_weight=table.weight)
    assert_same_fit(model, expected)
    assert list(model.feature_names_in_) == list("abcd")
    lazy = [model.labels_, model.predict(x), model.transform(x), *model.nearest(x)]
    eager = [expected.labels_, expected.labels_, expected.transform(rows), *expected.nearest(rows)]
    for collection, values in zip(lazy, eager, strict=True):
        assert collection.dtype == values.dtype
        assert_array_equal(collection.compute(), values, strict=True)
    assert model.score(x, sample_weight=frame.weight) == pytest.approx(-expected.inertia_, 1e-14)


def test_an_array_with_unknown_chunks():
    x = da.from_array(X, (500, 7))
    assert_same_fit(KMeans(**PARAMS).fit(x[x[:, 0] > 0]), briskmeans.KMeans(**PARAMS).fit(X[X[:, 0] > 0]))


def test_a_worker_killed_in_mid_fit(client):
    def kill(record):
        if record["iteration"] == 3:
            victim = max(client.has_what(), key=lambda worker: len(client.has_what()[worker]))
            (nanny,) = (nanny for nanny in client.cluster.workers.values() if nanny.worker_address == victim)
            client.sync(nanny.process.process.kill)
            killed.append(victim)

    killed = []
    assert_same_fit(KMeans(**PARAMS, callback=kill).fit(da.from_array(X, 300)), EXPECTED)
    client.wait_for_workers(2)
    assert killed[0] not in client.has_what()


def test_a_worker_added_in_mid_fit(client):
    def grow(record):
        if record["iteration"] == 3:
            old = list(client.has_what())
            client.cluster.scale(3)
            client.wait_for_workers(3)
            # This moves the partitions of one worker, without their caches.
            client.retire_workers(old[:1], close_workers=False, remove=False)

    assert_same_fit(KMeans(**PARAMS, callback=grow).fit(da.from_array(X, 300)), EXPECTED)
    client.cluster.scale(2)


def test_a_task_may_run_twice_or_lose_its_cache(monkeypatch):
    respond, rng = Partition.respond, np.random.default_rng(0)

    def unreliable(partition, *arguments):
        if rng.random() < 0.3:
            partition._data = None
        respond(partition, *arguments)
        return respond(partition, *arguments)

    monkeypatch.setattr(Partition, "respond", unreliable)
    with dask.config.set(scheduler="sync"):
        assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 700)), EXPECTED)


def test_two_fits_at_once(client):
    x = da.from_array(X, 800).persist()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda k: KMeans(**{**PARAMS, "n_clusters": k}).fit(x), [12, 5])
    assert_same_fit(first, EXPECTED)
    assert_same_fit(second, briskmeans.KMeans(**{**PARAMS, "n_clusters": 5}).fit(X))


@pytest.mark.parametrize("ending", [None, ZeroDivisionError, KeyboardInterrupt])
def test_caches_are_freed(client, ending):
    def end(record):
        held.append(sum(client.run(partitions_alive).values()))
        if ending:
            raise ending
        return True

    held, model = [], KMeans(3, init=X[:3], callback=end)
    if ending:
        # The traceback lives on, as it would in a notebook.
        with pytest.raises(ending) as _kept:
            model.fit(da.from_array(X, 1000))
    else:
        model.fit(da.from_array(X, 1000))
    assert held[0] >= 3
    deadline = time.monotonic() + 30
    while any(client.run(partitions_alive).values()):
        assert time.monotonic() < deadline


def test_traffic_does_not_grow_with_the_rows(monkeypatch):
    respond, sizes = Partition.respond, []

    def measured(*arguments):
        sizes[-1].append(len(response := respond(*arguments)) + len(arguments[-1]))
        return response

    monkeypatch.setattr(Partition, "respond", measured)
    for x in (X, np.tile(X, (30, 1))):
        sizes.append([])
        KMeans(**PARAMS).fit(da.from_array(x, len(x) // 2))
    assert max(sizes[1]) < 1.5 * max(sizes[0])


def test_a_local_model_loads_without_dask():
    local = KMeans(**PARAMS).fit(da.from_array(X, 1000)).to_local()
    assert type(local) is briskmeans.KMeans
    assert_array_equal(local.predict(X), EXPECTED.labels_)
    load = "import pickle, sys; sys.modules['dask'] = None; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", load], input=pickle.dumps(local), check=True)


@pytest.mark.parametrize("metric", METRICS)
def test_the_nearest_few(client, metric):
    model, local = (
        estimator.from_centers(X[:99], metric=metric) for estimator in (KMeans, briskmeans.KMeans)
    )
    for x in (odd_chunks(np.random.default_rng(0), X, 3), dd.from_pandas(pd.DataFrame(X), 3)):
        for lazy, expected in zip(model.nearest(x, n_nearest=5), local.nearest(X, n_nearest=5), strict=True):
            assert (lazy.shape[1], lazy.dtype) == (5, expected.dtype)
            assert_array_equal(lazy.compute(), expected, strict=True)
    with pytest.raises(ValueError, match="n_nearest=100"):
        model.nearest(x, n_nearest=100)


def test_refusals(client):
    x, spoiled = da.from_array(X, 200), X.copy()
    spoiled[[1234, 2900], 5] = np.nan
    for params, data, weights, message in [
        ({}, da.from_array(spoiled, 200), None, "NaN at row 1234, column 5"),
        ({}, x, -1.0 * (np.arange(3000) == 777), "row 777 has the weight -1"),
        ({}, x, da.ones(5), r"expected \(3000,\)"),
        ({}, x[:0], None, "0 sample"),
        ({}, x[:5], None, "n_samples=5 should be >= n_clusters=8"),
        ({}, x[:, 0], None, "Expected 2D"),
        ({}, dd.from_pandas(pd.DataFrame({"a": [1], "city": ["Oslo"]})), None, "'city' of X holds text"),
        ({"init": "k-means++"}, x, None, r"'k-means\+\+' cannot be distributed"),
        ({"init": "hierarchical"}, x, None, "'hierarchical' cannot be distributed"),
        ({"init": "optimal"}, x[:, :1], None, "'optimal' cannot be distributed"),
        ({"max_samples": 100}, x, None, "max_samples cannot be distributed"),
        ({"center": "median", "metric": "manhattan"}, x, None, "'median' cannot be distributed"),
    ]:
        with pytest.raises(ValueError, match=message):
            KMeans(**params).fit(data, sample_weight=weights)


@pytest.mark.parametrize("dtype", ["category", "Int64"])
@pytest.mark.parametrize("estimator", [KMeans, briskmeans.KMeans])
def test_frames_of_extension_types(estimator, dtype):
    frame = dd.from_pandas(pd.DataFrame({"a": [0, 1, 8, 9]}).astype(dtype), npartitions=2)
    assert_array_equal(estimator(2, init=[[0], [9]]).fit(frame).cluster_centers_, [[0.5], [8.5]])
