"""A cluster of worker processes gives the bits of one process."""

import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import briskmeans
from briskmeans.dask import KMeans
from cases import KINDS, METRICS, assert_same_fit, draw_case, scratch_bytes
from clusters import EXPECTED, PARAMS, X

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:algorithm='elkan' doesn't make sense"),
    pytest.mark.xdist_group("one cluster"),
]
SPAWN = get_context("spawn")


def odd_chunks(rng, x, parts):
    """Cut anywhere, with an empty partition and chunked columns."""
    cuts = np.sort([0, 0, *rng.integers(len(x), size=parts), len(x)])
    return da.from_array(x, (tuple(np.diff(cuts)), 5))


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", list(KINDS)[::2])
def test_any_partitioning_equals_the_reference(kind, metric, audit):
    case, rng = draw_case(3, kind, metric), np.random.default_rng(len(kind + metric))
    weights = None if case.weights is None else da.from_array(case.weights, 50)
    with dask.config.set(scheduler="threads", num_workers=int(rng.choice([1, 3, 9]))):
        model = case.model(KMeans, algorithm=rng.choice(case.algorithms()[:1] + case.algorithms()[4:]))
        case.compare(model.fit(odd_chunks(rng, case.x, 12), sample_weight=weights))


@pytest.mark.parametrize("executor", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=SPAWN)])
def test_local_schedulers(executor):
    with executor(2) as pool:
        scheduler = "threads" if executor is ThreadPoolExecutor else "processes"
        with dask.config.set(scheduler=scheduler, pool=pool):
            assert_same_fit(KMeans(**PARAMS).fit(da.from_array(X, 2000)), EXPECTED)


@pytest.mark.shortened("3")
@pytest.mark.parametrize("parts", [0, 3, 20])
def test_seeding_and_fit_on_a_cluster(client, parts):
    assert_same_fit(KMeans(**PARAMS).fit(odd_chunks(np.random.default_rng(parts), X, parts)), EXPECTED)


@pytest.mark.shortened
@pytest.mark.parametrize(
    "params",
    [
        {"init": "hierarchical", "n_init": 2},
        {"init": "hierarchical", "n_clusters": 2},
        {"max_samples": 500},
        {"max_samples": 12},
        {"max_samples": 2999},
        {"max_samples": 700, "init": "hierarchical"},
        {"max_samples": 500, "init": lambda x, k, random_state: np.asarray(x[-k:]), "n_init": 1},
    ],
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_samples_are_those_of_one_process(client, params, metric):
    x, weights = X.astype(np.float32), None
    if metric == "cosine":
        x[::7], weights = 0, np.arange(len(X)) % 3 * 0.7
    params = {**PARAMS, **params, "metric": metric}
    model = KMeans(**params).fit(odd_chunks(np.random.default_rng(0), x, 4), sample_weight=weights)
    assert_same_fit(model, briskmeans.KMeans(**params).fit(x, sample_weight=weights))


def test_partitions_of_several_types():
    x = np.abs(X).round()
    forms = [np.float64, np.uint8, np.float16, np.asfortranarray, scipy.sparse.csr_array] * 2
    blocks = zip(forms, np.split(x, 10), strict=True)
    mixed = da.concatenate([da.from_delayed(dask.delayed(form)(x), x.shape, float) for form, x in blocks])
    for params in (PARAMS, {**PARAMS, "init": "hierarchical", "max_samples": 2000}):
        with dask.config.set(scheduler="sync"):
            assert_same_fit(KMeans(**params).fit(mixed), briskmeans.KMeans(**params).fit(x))


def test_on_a_cluster_max_memory_is_the_budget_of_one_partition(client):
    x, params = da.from_array(X, 300), {**PARAMS, "algorithm": "elkan"}
    assert_same_fit(KMeans(**params, max_memory="30kB").fit(x), EXPECTED)
    with pytest.raises(MemoryError, match="algorithm='elkan' needs"):
        KMeans(**params, max_memory=3000).fit(x)


@pytest.mark.shortened
@pytest.mark.parametrize("scheduler", ["sync", "threads"])
@pytest.mark.parametrize("max_memory", [0, "100kB", "1GB"])
@pytest.mark.parametrize("form", [np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("params", [{}, {"init": "hierarchical", "metric": "cosine", "max_samples": 2900}])
def test_without_a_cluster_rows_beyond_max_memory_go_to_scratch_files(
    tmp_path, scheduler, max_memory, form, params
):
    params, weights, seen = {**PARAMS, **params}, np.arange(len(X)) % 4, []
    model = KMeans(**params, max_memory=max_memory, callback=lambda _: seen.append(scratch_bytes(tmp_path)))
    with dask.config.set(scheduler=scheduler, temporary_directory=str(tmp_path)):
        model.fit(da.from_array(X, (300, -1)).map_blocks(form), sample_weight=weights)
        assert_same_fit(model, briskmeans.KMeans(**params).fit(form(X), sample_weight=weights))
    assert (min(seen) >= X.size * 4) == (max_memory != "1GB")
    assert scratch_bytes(tmp_path) == 0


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


def test_a_local_model_loads_without_dask():
    local = KMeans(**PARAMS).fit(da.from_array(X, 1000)).to_local()
    assert type(local) is briskmeans.KMeans
    assert_array_equal(local.predict(X), EXPECTED.labels_)
    load = "import pickle, sys; sys.modules['dask'] = None; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", load], input=pickle.dumps(local), check=True)


@pytest.mark.shortened("euclidean", "cosine")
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
        ({"init": "optimal"}, x[:, :1], None, "'optimal' cannot be distributed"),
        ({"max_samples": 100, "local_search": 1}, x, None, "local_search cannot be distributed"),
        ({"max_samples": 100}, da.from_array(spoiled, 200), None, "NaN at row 1234, column 5"),
        ({"algorithm": "kdtree"}, x, None, "at most 4 features"),
        ({"center": "median", "metric": "manhattan"}, x, None, "'median' cannot be distributed"),
    ]:
        with pytest.raises(ValueError, match=message):
            KMeans(**params).fit(data, sample_weight=weights)


@pytest.mark.parametrize("dtype", ["category", "Int64"])
@pytest.mark.parametrize("estimator", [KMeans, briskmeans.KMeans])
def test_frames_of_extension_types(estimator, dtype):
    frame = dd.from_pandas(pd.DataFrame({"a": [0, 1, 8, 9]}).astype(dtype), npartitions=2)
    assert_array_equal(estimator(2, init=[[0], [9]]).fit(frame).cluster_centers_, [[0.5], [8.5]])


@pytest.mark.parametrize(
    "more", [{"init": "hierarchical"}, {"init": "hierarchical", "n_init": 2, "max_samples": 900}]
)
def test_no_passes_give_the_bits_of_one_process(more, client):
    params = {"n_clusters": 30, "max_iter": 0, "random_state": 0, **more}
    model = KMeans(**params).fit(da.from_array(X, (700, -1)))
    assert (model.n_iter_, model.algorithm_) == (0, "lloyd")
    assert_same_fit(model, briskmeans.KMeans(**params).fit(X))
