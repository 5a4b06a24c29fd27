"""Bad input gets a message that names the cause, and changes nothing."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import briskmeans.dask
from briskmeans import (
    BalancedKMeans,
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    ProductQuantizer,
    kmeans_plusplus,
    sweep,
)

X = np.arange(12.0).reshape(6, 2)


def spoiled(value, shape=(6, 2), at=(4, 1), dtype=float):
    x = np.ones(shape, dtype)
    x[at] = x[-1, -1] = value
    return x


def malformed_csr():
    x = scipy.sparse.csr_array(X)
    x.indices[3] = 99
    return x


BAD_DATA = [
    (spoiled(np.nan), "NaN at row 4, column 1"),
    (spoiled(-np.inf, dtype=np.float16), "infinity at row 4, column 1"),
    (spoiled(np.nan, (90_000, 20), (70_001, 17), np.float32), "NaN at row 70001, column 17"),
    (np.asfortranarray(spoiled(np.inf)), "infinity at row 4, column 1"),
    (scipy.sparse.csc_array(spoiled(np.nan)), "NaN at row 4, column 1"),
    (pd.DataFrame({"a": [1, 2, 3], "b": [1, None, 3]}, dtype="Int64"), "NaN at row 1, column 1"),
    (pl.DataFrame({"a": [1, 2, 3], "b": [1, None, 3]}), "NaN at row 1, column 1"),
    ([[1, 2], [None, 3]], "NaN at row 1, column 0"),
    (np.ma.masked_equal(X, 5), "masked value at row 2, column 1"),
    (pd.DataFrame({"age": [1, 2], "city": ["Oslo", "Rome"]}), "'city' of X holds text"),
    (pl.DataFrame({"age": [1, 2], "city": ["Oslo", "Rome"]}), "'city' of X holds text"),
    (pd.DataFrame({"age": [1, 2], "born": pd.to_datetime(["2001", "2002"])}), "'born' of X holds dates"),
    ([[1, "a"], [2, "b"]], "Column 1 of X holds text"),
    (X + 1j, "Complex"),
    (X[:0], "0 sample"),
    (X[:, :0], "0 feature"),
    (X[:, 0], "Expected 2D array, got 1D"),
    (X[None], "dim 3"),
    (X[:1], "n_samples=1 should be >= n_clusters=2"),
    (malformed_csr(), "malformed"),
    (np.broadcast_to(np.uint8(1), (2**31, 1)), "2147483648 rows, and the limit is 2147483647"),
    (np.broadcast_to(np.uint8(1), (2**20, 2**24 + 1)), "16777217 features, and the limit is 16777216"),
]


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize(
    ("x", "message", "metric"),
    [(*case, metric) for case in BAD_DATA for metric in ("euclidean", "cosine")]
    + [(X * 1e160, "too large", "euclidean")],
)
def test_bad_data(x, message, estimator, metric):
    model = estimator(2, metric=metric, random_state=0).fit(X)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(x)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        *(
            (kind(7).fit, "n_samples=6")
            for kind in (KMeans, MiniBatchKMeans, BalancedKMeans, BisectingKMeans)
        ),
        *((kind(2, init=np.eye(2, 5)).fit, "features") for kind in (KMeans, MiniBatchKMeans, BalancedKMeans)),
        (lambda x: kmeans_plusplus(x, 7), "n_samples=6"),
        (ProductQuantizer(2, n_clusters=7).fit, "n_samples=6"),
        (ProductQuantizer(3, n_clusters=2).fit, "should divide"),
    ],
)
def test_what_the_shapes_rule_out_is_refused_before_x_is_read(fit, message):
    with pytest.raises(ValueError, match=message):
        fit(np.full((6, 4), np.nan))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -1.5, 1, 1, 1], "row 2 has the weight -1.5"),
        ([1, np.nan, 1, 1, 1, 1], "row 1 has the weight NaN"),
        (np.zeros(6), "non-zero"),
        (np.ones(5), r"expected \(6,\)"),
        (np.ones((6, 1)), "1D"),
        (list("abcdef"), "real numbers"),
        (1e307, "too large"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        *(
            ({name: -2}, f"'{name}' parameter")
            for name in ("n_clusters", "n_init", "max_iter", "tol", "n_threads")
        ),
        *(
            ({name: "x"}, f"'{name}' parameter")
            for name in ("init", "algorithm", "metric", "center", "callback")
        ),
        ({"tol": np.nan}, "'tol' parameter"),
        ({"n_clusters": 2.0}, "'n_clusters' parameter"),
        ({"interval_width": 0}, "'interval_width' parameter"),
        ({"max_memory": "a lot"}, "max_memory=.a lot. is no size"),
        ({"center": "median"}, "needs metric='manhattan'"),
        ({"init": X[:3]}, "does not match the number of clusters"),
        ({"init": X[:2, :1]}, "does not match the number of features"),
        ({"init": [[0, 1], [np.nan, 1]]}, "init contains NaN"),
        ({"init": [[0, 1], [1e200, 1]]}, "too large"),
        ({"init": [[1, 1], [0, 0]], "metric": "cosine"}, "center 1 is zero"),
    ],
)
def test_bad_options(params, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2, **params}).fit(X)


def test_other_refusals(monkeypatch):
    with pytest.raises(ValueError, match="too small"):
        KMeans(2).fit(X * 1e-170)
    with pytest.raises(ValueError, match="at most 4 features"):
        KMeans(2, algorithm="kdtree").fit(np.eye(5))
    with pytest.raises(ValueError, match="needs a direction"):
        KMeans(2, metric="cosine").fit(X * 0)
    with pytest.raises(NotFittedError):
        KMeans().nearest(X)
    with pytest.raises(ValueError, match="X has 1 features, but KMeans is expecting 2"):
        KMeans.from_centers(X).predict(X[:, :1])
    monkeypatch.setenv("BRISKMEANS_SIMD", "sse9")
    with pytest.raises(ValueError, match="BRISKMEANS_SIMD must be one of"):
        KMeans(2).fit(X)


@pytest.mark.parametrize("algorithm", ["elkan", "drake"])
def test_bounds_that_do_not_fit(algorithm):
    # Even Drake's bounds exceed the 2^48 bytes that a process can address. Some systems grant any less.
    x = np.random.default_rng(0).random((12_000_000, 1), np.float32)
    with pytest.raises(MemoryError, match=rf"'{algorithm}' needs \d+ bytes.*'hamerly'"):
        KMeans(len(x), init=x, algorithm=algorithm).fit(x)
    with pytest.raises(MemoryError, match=rf"'{algorithm}' needs \d+ bytes.*'hamerly'"):
        KMeans(100, algorithm=algorithm, max_memory=50_000).fit(x[:1000])


@pytest.mark.parametrize("estimator", [KMeans, briskmeans.dask.KMeans])
def test_a_refusal_comes_before_the_seeding(estimator):
    def start(*_, **__):
        pytest.fail("seeded first")

    x = np.random.default_rng(0).random((300, 32))
    with pytest.raises(ValueError, match="at most 4 features"):
        estimator(3, init=start, algorithm="kdtree").fit(x)
    with pytest.raises(MemoryError, match="'elkan' needs"):
        estimator(200, init=start, algorithm="elkan", max_memory=1000).fit(x)


def test_what_cannot_be_allocated_is_refused_before_the_seeding():
    class Unused(np.random.RandomState):
        def random_sample(self, size=None):
            pytest.fail("seeded first")

    # Each of these would take more than the 2^47 bytes that a process can address.
    n, params = 2**23, {"random_state": Unused()}
    tall, wide = np.broadcast_to(np.float32(1), (n, 1)), scipy.sparse.csr_array((n, 2**22))
    for call in (
        lambda: KMeans(n, algorithm="elkan", **params).fit(tall),
        lambda: KMeans(n, **params).fit_transform(tall),
        lambda: KMeans(n, **params).fit(wide),
        lambda: MiniBatchKMeans(n, **params).fit(wide),
        lambda: kmeans_plusplus(wide, n, **params),
        lambda: sweep(tall, [2, n], algorithm="elkan", **params),
    ):
        with pytest.raises(MemoryError):
            call()


def test_warnings_point_at_the_caller():
    for params, category, message in [
        ({"n_clusters": 1, "algorithm": "elkan"}, RuntimeWarning, "single cluster"),
        ({"n_clusters": 2, "init": X[:2], "n_init": 3}, RuntimeWarning, "only one init"),
        ({"n_clusters": 7}, ConvergenceWarning, r"distinct clusters \(6\)"),
    ]:
        with pytest.warns(category, match=message) as caught:
            KMeans(**params).fit(np.vstack([X, X]))
        assert caught[0].filename == __file__


def stand_in(package, name, method):
    """An object that looks like one of a package that the tests do not need."""
    return type(name, (), {"__module__": f"{package}._core", "shape": (3, 2), method: None})()


DAYS = pd.date_range("2020", periods=3, tz="UTC")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": 1.0, "b": DAYS}), "'b' of X holds dates"),
        (pd.DataFrame({"a": 1.0, "b": DAYS}).convert_dtypes(dtype_backend="pyarrow"), "'b' of X holds dates"),
        (pd.DataFrame({"a": 1.0, "b": DAYS.date}), "'b' of X holds dates"),
        (pl.DataFrame({"b": list(DAYS.time)}), "'b' of X holds dates"),
        (pd.DataFrame({"b": pd.period_range("2020", periods=3)}), "'b' of X holds a Period"),
        (pd.DataFrame({"a": 1, "b": [[1, 2], [3, 4]]}), "'b' of X holds a list"),
        (pl.DataFrame({"a": 1, "b": [[1, 2], [3, 4]]}), "'b' of X holds a ndarray"),
        (pl.DataFrame({"a": 1, "b": np.eye(2)}), "'b' of X holds vectors"),
        (pa.table({"a": [1], "b": ["Oslo"]}), "'b' of X holds text"),
        (pd.DataFrame({"a": 1.0, "b": [1j]}), "Complex.*'b'"),
        (pd.Series([[1, 2], [3]]), "Row 1 of X has 1 values, but row 0 has 2"),
        (pl.Series([None, [1, 2]]), "Row 0 of X is missing"),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), "Row 1 of X is missing"),
        (pd.Series(["Oslo", "Rome"]), "Expected 2D"),
        (stand_in("anndata", "_CSRDataset", "to_memory"), r"anndata _CSRDataset.*X.to_memory\(\)"),
        (stand_in("sparse", "COO", "to_scipy_sparse"), r"sparse COO.*X.to_scipy_sparse\(\)"),
        ({"a": [1, 2]}, "X is a dict"),
        (pd.DataFrame({"a": [1, pd.NA, 3], "b": 1.0}), "NaN at row 1, column 0"),
        (pl.LazyFrame({"a": [1, 2]}), "Collect it first"),
    ],
)
def test_columns_that_are_not_numbers(frame, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KMeans(1).fit(frame)
