"""Values at the ends of a float's range give true distances, or a refusal."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import briskmeans.dask
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans
from briskmeans.metrics import silhouette_samples
from cases import Case, assert_same_fit, blobs

NO_DATA = np.finfo(np.float32).min


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_rows", [1, 40])
@pytest.mark.parametrize(
    ("metric", "value"), [("euclidean", NO_DATA), ("manhattan", NO_DATA), ("sqeuclidean", 2e19)]
)
def test_a_distance_beyond_float32_is_refused(metric, value, n_rows, form):
    x = np.full((n_rows, 3), value, np.float32)
    model = KMeans.from_centers(np.eye(3, dtype=np.float32), metric=metric)
    for query in model.transform, model.nearest, lambda rows: model.nearest(rows, 2):
        with pytest.raises(ValueError, match=r"too large for float32\. Convert X to float64"):
            query(form(x))
    assert model.predict(form(x)).tolist() == [0] * n_rows
    assert np.isfinite(model.transform(form(x.astype(float)))).all()


def test_the_largest_float32_distance_is_given():
    x = np.array([[NO_DATA], [0]], np.float32)
    assert KMeans(2, init=x).fit_transform(x).tolist() == [[0, -NO_DATA], [-NO_DATA, 0]]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("length", [5e-324, 1e-310, 1e-200, 3e-162, 1e-160, 1e-140, 1e155, 1e300, 4e307])
def test_cosine_takes_rows_and_centres_of_any_length(length, form):
    directions = np.zeros((3, 40))
    directions[:, :2] = [[3, 4], [4, 3], [0, 1]]
    expected = [[0, 0.04, 0.2], [0.04, 0, 0.4], [0.2, 0.4, 0]]
    for centers, rows in [(directions, directions * length), (directions * length, directions)]:
        model = KMeans.from_centers(centers, metric="cosine")
        assert_allclose(model.transform(form(rows)), expected, atol=1e-15)
        assert model.predict(form(rows)).tolist() == [0, 1, 2]


def of_any_length(d):
    """Small integers times powers of two, so that each row keeps its direction exactly."""
    rng = np.random.default_rng(d)
    x = np.round(blobs(rng, 200, d) * 4) * (rng.random((200, d)) < min(1, 12 / d))
    return x, np.ldexp(x, rng.choice([-1074, -1000, -540, -460, 0, 505, 1016], (200, 1)))


@pytest.mark.parametrize("d", [3, 20, 300])
def test_a_cosine_fit_of_rows_of_any_length_equals_the_reference(d, each_level, audit):
    x = of_any_length(d)[1]
    case = Case(x, x[x.any(axis=1)][:6], None, {"metric": "cosine", "max_iter": 5})
    for _ in each_level:
        case.check()
        case.check(scipy.sparse.csr_array(x))


@pytest.mark.parametrize("d", [3, 300])
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "hierarchical"])
def test_the_length_of_a_row_changes_no_cosine_fit(init, d):
    for estimator in KMeans, MiniBatchKMeans, BalancedKMeans, briskmeans.dask.KMeans:
        if (estimator, init) != (briskmeans.dask.KMeans, "k-means++"):
            params = {"init": init, "n_init": 1, "max_iter": 3, "metric": "cosine", "random_state": 0}
            assert_same_fit(*(estimator(5, **params).fit(x) for x in of_any_length(d)))


@pytest.mark.parametrize("d", [3, 300])
def test_the_length_of_a_row_changes_no_split_and_no_silhouette(d):
    both = of_any_length(d)
    assert_array_equal(*(BisectingKMeans(5, metric="cosine", random_state=0).fit_predict(x) for x in both))
    assert_array_equal(*(silhouette_samples(x, np.arange(200) % 3, metric="cosine") for x in both))


def test_a_mean_that_nearly_cancels_keeps_its_direction():
    model = KMeans(1, metric="cosine", init=[[1, 0]]).fit([[1, 1e-200], [-1, 1e-200]])
    assert model.cluster_centers_.tolist() == [[0, 1]]


@pytest.mark.parametrize("year", [0, 2000, 1e9])
def test_distances_of_sparse_rows_beside_a_large_column(year, level):
    rng = np.random.default_rng(0)
    x = rng.random((600, 400)) * (rng.random((600, 400)) < np.r_[[0.03] * 590, [0.5] * 10][:, None])
    x[:, 7] = year + rng.integers(2, size=600)
    model = KMeans.from_centers(np.r_[x[:3], x.reshape(10, 60, 400).mean(axis=1)])
    found = model.transform(scipy.sparse.csr_array(x))
    assert_allclose(found, np.linalg.norm(x[:, None] - model.cluster_centers_, axis=2), rtol=1e-12)
    assert_array_equal(model.transform(x), found)
    assert_array_equal(model.nearest(x)[1], found.min(axis=1))
