"""Arithmetic at the edges: very wide rows, very large values, and weights of any size."""

import math

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import briskmeans.dask
import reference
from briskmeans import KMeans, MiniBatchKMeans, kmeans_plusplus
from cases import ALGORITHMS, METRICS, assert_same_fit, blobs

HALVES = [0] * 8 + [1] * 8


def two_groups(n_features, dtype=np.float32):
    x = np.zeros((16, n_features), dtype)
    x[:8, :3], x[8:, -3:], x[::2, 5] = 7, 9, 1
    return x


# Widths at and beyond the limits of the integer filters and of the float filters.
@pytest.mark.shortened("65536", "65537", "524289")
@pytest.mark.parametrize("n_features", [2**16, 2**16 + 1, 2**19 + 1, 2**20 - 16])
def test_every_algorithm_on_wide_rows(n_features):
    x = two_groups(n_features)
    for algorithm in set(ALGORITHMS) - {"kdtree"}:
        model = KMeans(2, init=x[::8], algorithm=algorithm, max_iter=1, n_threads=1).fit(x)
        assert (list(model.labels_), model.inertia_) == (HALVES, 4)


@pytest.mark.shortened("sqeuclidean-csr_array-k-means||", "cosine-float64-k-means++")
@pytest.mark.parametrize(
    ("metric", "form", "init"),
    [
        ("euclidean", np.float16, "k-means++"),
        ("sqeuclidean", scipy.sparse.csr_array, "k-means||"),
        ("manhattan", scipy.sparse.csr_array, "k-means++"),
        ("chebyshev", np.uint8, "k-means||"),
        ("canberra", np.float32, "random"),
        ("cosine", np.float64, "k-means++"),
    ],
)
def test_every_method_on_wide_rows(metric, form, init):
    wide = two_groups(2**19 + 1)
    x, narrow = form(wide), form(wide[:, np.r_[:16, -9:0]])
    for estimator, params in [(KMeans, {}), (MiniBatchKMeans, {"max_iter": 1})]:
        model, expected = (
            estimator(2, init=init, n_init=1, metric=metric, random_state=0, **params).fit(rows)
            for rows in (x, narrow)
        )
        assert_array_equal(model.predict(x), expected.labels_)
    assert_allclose(model.transform(x), expected.transform(narrow), rtol=2e-6)
    assert_allclose(model.nearest(x)[1], expected.nearest(narrow)[1], rtol=2e-6)


def test_the_most_features():
    x = scipy.sparse.csr_array(
        ([1, 3, 8, 10], ([0, 1, 2, 3], [0, 0, 2**24 - 1, 2**24 - 1])), dtype=np.float32
    )
    model = KMeans(2, init=x[[0, 3]], max_iter=1).fit(x)
    assert (list(model.labels_), model.inertia_) == ([0, 0, 1, 1], 4)
    assert_allclose(model.transform(x[[0]].toarray()), [[1, 82**0.5]], rtol=2e-6)


def true_distance(row, center, metric):
    row, center = row.astype(float), center.astype(float)
    if metric == "cosine":
        row, center = (point / math.sqrt(math.fsum(point**2)) for point in (row, center))
        return math.fsum((row - center) ** 2) / 2
    gaps = np.abs(row - center)
    if metric == "canberra":
        return math.fsum(gaps[gaps > 0] / (np.abs(row) + np.abs(center))[gaps > 0])
    squares = math.fsum(gaps**2)
    return {
        "euclidean": squares**0.5,
        "sqeuclidean": squares,
        "manhattan": math.fsum(gaps),
        "chebyshev": gaps.max(),
    }[metric]


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("dtype", "n_features", "small"),
    [
        ("f4", 2048, 2.4e-4),
        ("f4", 2048, 5.9e-8),
        ("f4", 100, 2.4e-4),
        ("f8", 2**19, 1e-8),
        ("f8", 2**19, 1.1e-16),
    ],
)
def test_distances_are_as_accurate_as_the_contract_says(dtype, n_features, small, metric, each_level):
    """After a large term, equal small ones all round the same way."""
    # Sixteen float32 rows take the vector path.
    x, centers = (
        np.full((16 if dtype == "f4" else 2, n_features), small, dtype),
        np.zeros((2, n_features), dtype),
    )
    x[:, :8], x[1, 8:], centers[:, 0], centers[1, 1:] = 1, 0, 3, x[0, 1:] * 1.1
    model = KMeans.from_centers(centers, metric=metric)
    expected = np.array(
        [[true_distance(row, center, metric) for center in model.cluster_centers_] for row in x[:2]]
    )
    rtol = 2e-6 if dtype == "f4" else 1e-12
    for _ in each_level:
        for form in (x, scipy.sparse.csr_array(x)):
            assert_allclose(model.transform(form)[:2], expected, rtol)
            labels, distances = model.nearest(form)
            assert_allclose(distances[:2], expected[[0, 1], labels[:2]], rtol)


def test_a_mostly_zero_row_near_a_long_centre():
    center, row = np.full((1, 2**16), 0.37 / 256), np.zeros((1, 2**16))
    center[0, :8] = row[0, :8] = 1
    model, expected = KMeans.from_centers(center, metric="sqeuclidean"), math.fsum((row - center)[0] ** 2)
    for form in (row, scipy.sparse.csr_array(row)):
        assert_allclose(
            [model.transform(form)[0, 0], model.nearest(form)[1][0], -model.score(form)], expected, 1e-12
        )


def test_float64_rows_see_the_true_cosine_of_float32_centres():
    x = blobs(np.random.default_rng(0), 50, 7)
    model = KMeans(3, metric="cosine", random_state=0).fit(x.astype(np.float32))
    expected = [[true_distance(row, center, "cosine") for center in model.cluster_centers_] for row in x]
    assert_allclose(model.transform(x), expected, 1e-12)
    assert_allclose(model.nearest(x)[1], np.min(expected, axis=1), 1e-12)


@pytest.mark.parametrize("n_rows", [1, 40])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_long_centre_does_not_overflow(form, n_rows):
    x, centers = np.zeros((n_rows, 256)), np.zeros((2, 256))
    x[:, 0], centers[0, :2], centers[1, 0] = 1.3e154, (1.3e154, 4e153), 0.8e154
    model = KMeans.from_centers(centers)
    assert not model.predict(form(x)).any()
    assert_allclose(model.transform(form(x)), [[4e153, 5e153]] * n_rows, 1e-12)
    assert_allclose(model.nearest(form(x))[1], 4e153, 1e-12)


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "canberra"])
@pytest.mark.parametrize("n_features", [3, 70])
def test_distances_whose_squares_would_overflow(metric, n_features):
    x = blobs(np.random.default_rng(0), 40, n_features) * 1e300
    model, expected = KMeans.from_centers(x[:5], metric=metric), cdist(x, x[:5], metric)
    assert_allclose(model.transform(x), expected, 1e-12)
    assert_array_equal(model.predict(x), expected.argmin(axis=1))


def test_what_would_overflow_is_refused():
    far = KMeans.from_centers([[1e154]])
    with pytest.raises(ValueError, match="too large"):
        far.predict([[-1e154]])
    with pytest.raises(ValueError, match="too large"):
        far.score(np.zeros((9, 1)))
    stream = MiniBatchKMeans(1)
    with pytest.raises(ValueError, match="too large"):
        [stream.partial_fit([[1.0]], sample_weight=[4e307]) for _ in range(5)]


def streamed(x, weights):
    return (
        MiniBatchKMeans(7, random_state=0, reassignment_ratio=0.4)
        .fit(x, sample_weight=weights)
        .partial_fit(x[::-1], sample_weight=weights)
    )


WEIGHTED_FITS = {
    **{
        f"{init} {metric}": lambda x, weights, init=init, metric=metric: KMeans(
            7, init=init, metric=metric, n_init=3, tol=1e-2, random_state=0
        ).fit(x, sample_weight=weights)
        for init in ("k-means++", "k-means||", "random")
        for metric in ("euclidean", "manhattan", "cosine")
    },
    "medians": lambda x, weights: KMeans(7, metric="l1", center="median", random_state=0).fit(
        x, sample_weight=weights
    ),
    "dask": lambda x, weights: briskmeans.dask.KMeans(7, tol=1e-2, random_state=0).fit(
        x, sample_weight=weights
    ),
    "mini_batch": lambda x, weights: MiniBatchKMeans(
        7, n_init=3, batch_size=64, tol=1e-3, random_state=0
    ).fit(x, sample_weight=weights),
    "stream": streamed,
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("fit", WEIGHTED_FITS)
def test_the_scale_of_the_weights_changes_only_the_inertia(fit):
    rng = np.random.default_rng(0)
    x, weights = rng.random((500, 2)) * 2.0**-50, rng.integers(0, 9, 500).astype(float)
    expected = WEIGHTED_FITS[fit](x, weights)
    # A stream keeps its counts in the weights' own unit, and so needs normal numbers.
    for exponent in (-1000 if fit == "stream" else -1074, -960, 3, 990):
        model = WEIGHTED_FITS[fit](x, np.ldexp(weights, exponent))
        assert model.inertia_ == pytest.approx(np.ldexp(expected.inertia_, exponent), rel=1e-15, abs=1e-323)
        model.inertia_ = expected.inertia_
        assert_same_fit(model, expected)


def test_seeding_with_small_weights_equals_the_reference():
    x, weights = np.random.default_rng(0).random((300, 2)) * 2.0**-50, np.arange(300.0) % 4
    expected = reference.kmeans_plusplus(x, 9, np.random.RandomState(0), weights)
    assert list(kmeans_plusplus(x, 9, sample_weight=weights * 2.0**-1000, random_state=0)[1]) == expected
