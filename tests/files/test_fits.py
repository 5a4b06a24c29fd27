"""Fits and queries of files give the bits of the same rows in memory."""

import re
import warnings
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import briskmeans
from briskmeans import (
    BalancedKMeans,
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    ProductQuantizer,
    scan,
    summarize,
)
from briskmeans._files import reading, staging
from briskmeans._files.rows import FileRows
from cases import assert_same_fit
from folders import WEIGHTS, X, table, write


@pytest.fixture(scope="module", params=["lists.parquet", "c.npy", "mixed"])
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    if request.param != "mixed":
        return scan(*write(folder, request.param))
    forms = ["stream.arrow", "c.npy", "c.npy", "fortran.npy", "pandas.parquet"]
    return scan([write(folder / form, form)[0][number] for number, form in enumerate(forms)], "vector")


@pytest.fixture
def no_reading(monkeypatch):
    monkeypatch.setattr(FileRows, "read", lambda *_: pytest.fail("A file was read."))
    monkeypatch.setattr(reading.Reading, "map", lambda *_: pytest.fail("A file was mapped."))


def some_rows(x, n_clusters, random_state):
    return x[random_state.choice(len(x), n_clusters, replace=False)] + x.mean(axis=0)


STARTS = {name: name for name in ["k-means++", "k-means||", "random", "hierarchical"]}
STARTS |= {"given": X[1:21], "callable": some_rows}
OPTIONS = {
    "default": {},
    "cosine": {"metric": "cosine", "max_memory": "50kB"},
    "sample": {"max_samples": 400, "n_threads": 1},
    "cosine_sample": {"max_samples": 400, "metric": "cosine", "local_search": 3},
    "sample_of_all": {"max_samples": 1490, "metric": "cosine"},
    "medians": {"metric": "manhattan", "center": "median", "max_memory": 0},
    "start_only": {"max_iter": 0},
}


@pytest.mark.shortened
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("init", STARTS)
def test_a_fit_has_the_bits_of_one_in_memory(files, any_memory, init, options):
    for weights in (None, WEIGHTS):
        params = {"init": STARTS[init], "n_init": 1, "max_iter": 6, "random_state": 3, **OPTIONS[options]}
        assert_same_fit(*(KMeans(20, **params).fit(x, sample_weight=weights) for x in (files, X)))


@pytest.mark.parametrize("options", ["sample", "cosine_sample", "sample_of_all"])
def test_a_streamed_fit_has_those_bits_and_uses_the_same_random_numbers(files, little_memory, options):
    randoms = [np.random.RandomState(0), np.random.RandomState(0)]
    models = [KMeans(20, n_init=2, random_state=random, **OPTIONS[options]) for random in randoms]
    assert_same_fit(models[0].fit(files, sample_weight=WEIGHTS), models[1].fit(X, sample_weight=WEIGHTS))
    assert randoms[0].random() == randoms[1].random()


def test_the_optimal_start_of_one_column(tmp_path):
    files = scan(write(tmp_path)[0], "id")
    model = KMeans(3, init="optimal").fit(files)
    assert (model.cluster_centers_.ravel().tolist(), list(model.feature_names_in_)) == (
        [249.5, 749.5, 1249.5],
        ["id"],
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint8])
def test_arrays_of_any_type_and_split(any_memory, monkeypatch, dtype):
    monkeypatch.setattr(staging, "_MOST_MAPS", 20)
    x = (X * 9).clip(0).astype(dtype)
    parts = np.split(x, np.sort(np.random.default_rng(0).integers(len(x), size=40)))
    assert_same_fit(KMeans(9, random_state=0).fit(scan(parts)), KMeans(9, random_state=0).fit(x))


def test_rows_on_disk_are_requested_without_a_change(little_memory, tmp_path):
    x = np.tile(X, (4, 20))
    np.save(tmp_path / "wide.npy", x)
    for make in (
        partial(KMeans, 4, init="hierarchical", max_iter=2),
        partial(MiniBatchKMeans, 4, batch_size=50),
    ):
        assert_same_fit(make(random_state=0).fit(scan(tmp_path)), make(random_state=0).fit(x))


@pytest.mark.shortened
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("init", STARTS)
def test_mini_batches(files, any_memory, init, weights):
    make = partial(MiniBatchKMeans, 20, init=STARTS[init], batch_size=100, max_iter=2, random_state=0)
    assert_same_fit(*(make().fit(x, sample_weight=weights) for x in (files, X)))


@pytest.mark.shortened
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("max_samples", [None, 300, 1400])
def test_a_quantizer(files, max_samples, weights):
    make = partial(ProductQuantizer, 4, 16, max_samples=max_samples)
    of_files, expected = (
        make(random_state=np.random.RandomState(0)).fit(x, sample_weight=weights) for x in (files, X)
    )
    assert_array_equal(of_files.codebooks_, expected.codebooks_, strict=True)
    assert_array_equal(of_files.transform(files), expected.transform(X), strict=True)


@pytest.mark.shortened
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans, BalancedKMeans, BisectingKMeans])
def test_queries_and_summaries(files, estimator, metric):
    model = estimator(7, metric=metric, random_state=0).fit(X)
    queries = [
        model.predict,
        model.transform,
        model.nearest,
        partial(model.nearest, n_nearest=3),
        model.score,
    ]
    queries += [partial(model.score, sample_weight=WEIGHTS), partial(summarize, model)]
    queries += [partial(summarize, make_pipeline(model), sample_weight=WEIGHTS, labels=model.labels_)]
    for query in queries:
        assert_equal(query(files), query(X))
    assert model.transform(files).dtype == np.float32


def test_the_other_ways_to_fit(files):
    model = KMeans(5, random_state=0)
    assert_array_equal(model.fit_transform(files), model.fit_transform(X))
    assert_array_equal(make_pipeline(model).fit_predict(files), model.fit_predict(X))
    assert_equal(briskmeans.k_means(files, 5, random_state=0), briskmeans.k_means(X, 5, random_state=0))


@pytest.mark.parametrize("form", ["lists.parquet", "stream.arrow"])
def test_a_column_of_weights(tmp_path, form):
    files = scan(*write(tmp_path, form), weights="weight")
    model = KMeans(5, random_state=0).fit(files)
    assert_same_fit(model, KMeans(5, random_state=0).fit(X, sample_weight=WEIGHTS))
    assert model.score(files) == -model.inertia_
    assert_equal(summarize(model, files), summarize(model, X, sample_weight=WEIGHTS))
    balanced = BalancedKMeans(5, random_state=0).fit(X, sample_weight=WEIGHTS)
    assert_array_equal(balanced.predict(files), balanced.predict(X, WEIGHTS))
    with pytest.raises(ValueError, match="sample_weight must be None"):
        model.fit(files, sample_weight=WEIGHTS)


def test_feature_names_are_checked_and_shown(tmp_path):
    write(tmp_path)
    model = KMeans(2, random_state=0).fit(scan(tmp_path, ["id", "weight"]))
    assert summarize(model, scan(tmp_path, ["id", "weight"]))["features"][0][0] == "id"
    with pytest.raises(ValueError, match="same order"):
        model.predict(scan(tmp_path, ["weight", "id"]))


CALLS = {
    "fit": lambda x: KMeans(2).fit(x),
    "sample": lambda x: KMeans(2, max_samples=9).fit(x),
    "cosine_sample": lambda x: KMeans(2, max_samples=9, metric="cosine").fit(x),
    "mini_batch": lambda x: MiniBatchKMeans(2).fit(x),
    "quantizer": lambda x: ProductQuantizer(2, 2).fit(x),
    "predict": lambda x: KMeans.from_centers(X[:2]).predict(x),
    "score": lambda x: KMeans.from_centers(X[:2]).score(x),
    "summarize": lambda x: summarize(KMeans.from_centers(X[:2]), x),
}


@pytest.mark.parametrize("form", ["lists.parquet", "c.npy"])
@pytest.mark.parametrize("call", CALLS)
def test_a_nan_is_named_with_its_file_and_row(tmp_path, little_memory, call, form):
    x = X.copy()
    x[1001, 5] = np.nan
    with pytest.raises(
        ValueError, match=r"part-3\.\w+: .* NaN at row 300, column 5\. That is row 1001 of the scan"
    ):
        CALLS[call](scan(*write(tmp_path, form, x)))


@pytest.mark.parametrize("max_samples", [None, 9])
@pytest.mark.parametrize("weight", [None, -1.0])
def test_a_bad_weight_is_named_with_its_file_and_row(tmp_path, little_memory, weight, max_samples):
    paths, _ = write(tmp_path)
    pq.write_table(table(X[:300]).set_column(2, "weight", pa.array([1.0] * 299 + [weight])), paths[3])
    with pytest.raises(ValueError, match=r"part-3\.parquet: .* row 299 has the weight"):
        KMeans(2, max_samples=max_samples).fit(scan(paths, "vector", weights="weight"))


MODEL, LABELS = KMeans.from_centers(X[:2]), np.arange(len(X)) % 2
REFUSED = {
    "BalancedKMeans.fit": BalancedKMeans(2).fit,
    "BalancedKMeans.assign": BalancedKMeans.from_centers(X[:2]).assign,
    "BisectingKMeans.fit": BisectingKMeans(2).fit,
    "MiniBatchKMeans.partial_fit": MiniBatchKMeans(2).partial_fit,
    "briskmeans.dask.KMeans": lambda x: briskmeans.dask.KMeans(2).fit(x),
    "kmeans_plusplus": lambda x: briskmeans.kmeans_plusplus(x, 2),
    "fit_many": lambda x: briskmeans.fit_many([x], 2),
    "sweep": lambda x: briskmeans.sweep(x, [2]),
    "align": lambda x: briskmeans.align(MODEL, MODEL, X=x),
    "sse": lambda x: briskmeans.metrics.sse(x, LABELS),
    "silhouette_score": lambda x: briskmeans.metrics.silhouette_score(x, LABELS),
    "silhouette_samples": lambda x: briskmeans.metrics.silhouette_samples(x, LABELS),
    "plot.clusters": lambda x: briskmeans.plot.clusters(MODEL, x),
    "plot.profile": lambda x: briskmeans.plot.profile(MODEL, x),
    "plot.silhouette": lambda x: briskmeans.plot.silhouette(MODEL, x),
    "summarize of a Pipeline": lambda x: summarize(make_pipeline(Normalizer(), MODEL), x),
    "X is a scan": make_pipeline(Normalizer(), KMeans(2)).fit,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_memory_is_refused_by_name(no_reading, name):
    with pytest.raises(TypeError, match=f"{name} .*The fits of KMeans"):
        REFUSED[name](scan([X]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (KMeans(2000).fit, "n_samples=1500"),
        (MiniBatchKMeans(2, init=X[:2, :3]).fit, "shape of the initial centers"),
        (ProductQuantizer(5, 2).fit, "should divide"),
        (KMeans(2, max_memory="2G").fit, "'2G' is no size"),
        (KMeans.from_centers(X[:2, :3]).predict, "24 features"),
        (partial(KMeans(2).fit, sample_weight=[1, 2]), "sample_weight.shape"),
    ],
)
def test_what_the_shapes_rule_out_is_refused_before_any_read(no_reading, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(scan([X]))


def test_centres_beyond_the_budget_are_refused_with_the_budget_that_they_need(no_reading):
    with pytest.raises(MemoryError, match=r"need a max_memory of at least 513,391,136 bytes"):
        KMeans(1000, max_memory="100MB").fit(scan([np.broadcast_to(0.0, (2000, 10_000))]))


def test_a_start_that_would_read_hundreds_of_times_is_warned_of_at_once(no_reading):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match=r"300 times or more.*'hierarchical'"):
            KMeans(300, max_memory="10kB").fit(scan([X]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "params", [{"max_memory": None}, {"n_clusters": 50}, {"init": "hierarchical"}, {"max_samples": 300}]
)
def test_other_starts_and_cached_rows_get_no_warning(params):
    assert (
        KMeans(**{"n_clusters": 200, "max_memory": "10kB", "max_iter": 1, **params}).fit(scan([X])).n_iter_
        == 1
    )


@pytest.mark.parametrize("max_samples", [None, 300])
def test_one_bar_covers_the_reading_with_its_time_left(
    tmp_path, little_memory, capfd, monkeypatch, max_samples
):
    import tqdm.auto

    monkeypatch.setattr(tqdm.auto, "tqdm", partial(tqdm.tqdm, mininterval=0, ncols=200))
    KMeans(5, verbose=1, max_samples=max_samples).fit(scan(*write(tmp_path)))
    shown = capfd.readouterr().err
    assert re.search(r"Reading.*/1,500 rows, 00:00 left.*Passes", shown.replace("\r", " "))
    percents = list(map(int, re.findall(r"(\d+)%\|", shown)))
    assert (shown.count("\n"), percents[-1], percents) == (1, 100, sorted(percents))


def test_a_summary_of_files_warns_of_their_names_once(tmp_path):
    rows = np.random.default_rng(0).random((20, 2))
    pq.write_table(pa.table({"a": rows[:, 0], "b": rows[:, 1]}), tmp_path / "rows.parquet")
    with pytest.warns(UserWarning, match="X has feature names") as caught:
        summarize(KMeans(2).fit(rows), scan(tmp_path / "rows.parquet"))
    assert len(caught) == 1
