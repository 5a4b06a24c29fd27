"""The nearest few centres, in the referee's order, whatever the size and the form of the query."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from briskmeans import KMeans, MiniBatchKMeans
from cases import KINDS, METRICS, blobs, cost_table


def check(model, x, costs, n_nearest):
    costs = costs[: x.shape[0]]
    order = costs.argsort(1, kind="stable")[:, :n_nearest].astype(np.int32)
    expected = np.take_along_axis(costs, order, 1) ** (0.5 if model.metric == "euclidean" else 1)
    assert_array_equal(model.predict(x), order[:, 0])
    if x.dtype == np.float32 and expected.max() > np.finfo(np.float32).max:
        with pytest.raises(ValueError, match="too large for float32"):
            model.nearest(x, n_nearest=n_nearest)
        x = x.astype(np.float64)
    labels, distances = model.nearest(x, n_nearest=n_nearest)
    assert_array_equal(labels, order, strict=True)
    assert_array_equal(model.nearest(x)[1], distances[:, 0], strict=True)
    expected = expected.astype(distances.dtype)
    assert_allclose(distances, expected, rtol=2e-6, atol=1e-12 * (model.metric == "cosine"))


@pytest.mark.core
@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_order_is_the_referees(kind, metric, each_level):
    rng = np.random.default_rng([list(KINDS).index(kind), METRICS.index(metric)])
    d, k = rng.choice([3, 17, 70, 260]), int(rng.choice([30, 141, 700], p=[0.2, 0.6, 0.2]))
    x = KINDS[kind](rng, k + 45, d).astype(rng.choice([np.float32, np.float64]))
    centers, x = x[45:].copy(), x[:45]
    centers[~np.square(centers, dtype=float).any(axis=1)] = 1
    x[3], x[5] = 0, centers[-1]
    costs = cost_table(KMeans.from_centers(centers, metric=metric), x)
    for _ in each_level:
        model = KMeans.from_centers(centers, metric=metric)
        for rows, n_nearest in [(x[:1], 2), (x[:7], k), (x, 16), (scipy.sparse.csr_array(x), 3), (x, 1)]:
            check(model, rows, costs, n_nearest)


@pytest.mark.parametrize("kind", ["blobs", "dominant_column", "offset", "outliers", "ties"])
def test_a_large_query_whose_codec_is_timed_or_pinned(kind, monkeypatch):
    x = KINDS[kind](np.random.default_rng(0), 1300, 64)
    costs = cost_table(KMeans.from_centers(x[:130]), x)
    for codec, n_threads in [("", 1), ("", 3), ("int8", 3), ("int16_tiles", 1), ("f32_tiles", 3)]:
        monkeypatch.setenv("BRISKMEANS_CODEC", codec)
        model = KMeans.from_centers(x[:130], n_threads=n_threads)
        for rows in (x, x[:40]):
            check(model, rows, costs, 4)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "canberra"])
@pytest.mark.parametrize("value", [1e-300, 1e-44, 3e5, 3e7, 1e25, -1e140])
@pytest.mark.parametrize("n_rows", [1, 600])
def test_a_row_far_outside_the_centres_scale(metric, value, n_rows):
    x = blobs(np.random.default_rng(0), 750, 20)
    model, x = KMeans.from_centers(x[600:], metric=metric), x[:n_rows]
    x[-1, ::2] = value
    check(model, x, cost_table(model, x), 5)


@pytest.mark.parametrize("method", ["predict", "nearest", "transform"])
@pytest.mark.parametrize("form", [np.array, np.float32, np.asfortranarray, scipy.sparse.csr_array])
def test_the_first_bad_value_of_a_query_is_named(method, form):
    x = blobs(np.random.default_rng(0), 3000, 20) * (np.arange(20) == 7)
    model = KMeans.from_centers(x[:200])
    x[[1234, 2900], 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1234, column 7"):
        getattr(model, method)(form(x))


@pytest.mark.parametrize("n_threads", [2, 3])
def test_every_thread_finds_at_once_that_it_needs_float_panels(n_threads):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1124, 128)) + 100 * rng.integers(2, size=(1124, 1))
    costs = cost_table(KMeans.from_centers(x[100:]), x[:100])
    for _ in range(10):
        check(KMeans.from_centers(x[100:], n_threads=n_threads), x[:100], costs, 2)


def test_costs_that_would_overflow_are_refused():
    with pytest.raises(ValueError, match="too large"):
        KMeans.from_centers(np.eye(30, 90) * 1e150).nearest(np.full((1, 90), -2e153), n_nearest=2)


@pytest.mark.core
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_of_a_million_features(metric):
    rng = np.random.default_rng(0)
    narrow = rng.random((47, 40)) * (rng.random((47, 40)) < 0.2) + np.eye(47, 40, -7)
    narrow[7:, 0] += 0.5
    # Each column keeps its lane, so the costs keep their bits.
    compressed = scipy.sparse.csr_array(narrow)
    columns = compressed.indices // 8 * 2**17 + compressed.indices % 8
    wide = scipy.sparse.csr_array((compressed.data, columns, compressed.indptr), (47, 2**20))
    costs = cost_table(KMeans.from_centers(narrow[30:], metric=metric), narrow)
    check(KMeans.from_centers(wide[30:], metric=metric), wide, costs, 4)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_shapes_and_refusals(estimator):
    model = estimator.from_centers([[0.0], [4.0], [2.0]])
    assert [part.tolist() for part in model.nearest([[3.0]])] == [[1], [1.0]]
    assert [part.tolist() for part in model.nearest([[3.0]], n_nearest=np.int8(1))] == [[[1]], [[1.0]]]
    for n_nearest in (0, -1, 4, 2**70, 1.5, "2"):
        with pytest.raises(ValueError, match="n_nearest"):
            model.nearest([[3.0]], n_nearest=n_nearest)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("n_nearest", [1, 3, 25])
def test_of_many_equal_centres_the_lowest_come_first(n_nearest, metric):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 20))[rng.integers(3, size=300)] * (rng.random(20) < 0.5)
    x[::4], x[1::4] = rng.normal(size=(75, 20)), x[1::4] + 0.0
    model = KMeans.from_centers(x[:150], metric=metric)
    expected = cost_table(model, x).argsort(axis=1, kind="stable")[:, :n_nearest]
    for some in slice(1), slice(None):
        labels, distances = model.nearest(x[some], n_nearest)
        assert_array_equal(labels, expected[some])
        assert_array_equal(model.predict(x[some]), expected[some, 0])
        assert_allclose(distances, np.take_along_axis(model.transform(x[some]), labels, 1), atol=1e-12)
