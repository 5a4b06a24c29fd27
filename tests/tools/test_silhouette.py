import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from briskmeans.metrics import silhouette_samples, silhouette_score
from cases import KINDS, METRICS, blobs


def expected(x, labels, metric):
    """scikit-learn's, from distances that do not cancel."""
    x = x.astype(float)
    if metric == "cosine":
        lengths = np.linalg.norm(x, axis=1, keepdims=True)
        units = x / np.where(lengths > 0, lengths, 1)
        distances = np.where(lengths * lengths.T > 0, cdist(units, units, "sqeuclidean") / 2, 1)
        np.fill_diagonal(distances, 0)
    else:
        distances = cdist(x, x, {"manhattan": "cityblock"}.get(metric, metric))
    return sklearn.metrics.silhouette_samples(distances, labels, metric="precomputed")


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["blobs", "ties", "duplicates", "mostly_zero", "dominant_column", "huge"])
@pytest.mark.parametrize(("n", "d", "k"), [(1100, 3, 2), (600, 20, 7), (300, 40, 120), (150, 300, 9)])
def test_each_row_has_its_silhouette(metric, kind, n, d, k):
    rng = np.random.default_rng(n)
    x = KINDS[kind](rng, n, d).astype([np.float32, np.float64][k % 2])
    x[5] = 0
    labels = rng.integers(k, size=n) if k % 2 else cdist(x, x[:k] + rng.random((k, 1))).argmin(axis=1)
    labels[:2] = 3 * k, 3 * k + 1
    found = silhouette_samples(x, labels, metric=metric, n_threads=3)
    assert_allclose(found, expected(x, labels, metric), atol=1e-9)
    assert_array_equal(
        silhouette_samples(scipy.sparse.csr_array(x), labels, metric=metric, n_threads=1), found
    )


@pytest.mark.parametrize("metric", [*METRICS, "l1"])
@pytest.mark.parametrize("params", [{}, {"sample_size": 99, "random_state": 4}, {"sample_size": 10**6}])
def test_the_score_is_scikit_learns(metric, params):
    x = pd.DataFrame(blobs(np.random.default_rng(0), 400, 5))
    labels = np.where(x[0] > 0, "east", np.where(x[1] > 0, "north", "south"))
    theirs = sklearn.metrics.silhouette_score(x, labels, metric=metric, **params)
    assert silhouette_score(x, labels, metric=metric, **params) == pytest.approx(theirs, abs=1e-9)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("d", [2, 300])
def test_rows_far_from_zero(metric, d):
    x = blobs(np.random.default_rng(0), 300, d) + 1e7
    labels = np.arange(300) % 9
    assert silhouette_score(x, labels, metric=metric) == pytest.approx(
        expected(x, labels, metric).mean(), abs=1e-9
    )


def test_a_million_rows_need_no_pairs():
    x, labels = np.tile([[0.0], [2.0], [10.0], [12.0]], (250_000, 1)), np.tile([0, 0, 1, 1], 250_000)
    own = 2 * 500_000 / 499_999
    assert silhouette_score(x, labels, metric="sqeuclidean") == pytest.approx(
        1 - (own / 122 + own / 82) / 2, 1e-12
    )


@pytest.mark.parametrize(
    ("labels", "params", "message"),
    [
        ([0, 0, 0, 0], {}, "Number of labels is 1"),
        ([0, 1, 2, 3], {}, "Number of labels is 4"),
        ([0, 1, 1], {}, "3 labels"),
        ([0, 1, 1], {"sample_size": 2}, "3 labels"),
        ([0, 1, 1, np.nan], {}, "missing"),
        ([0, 0, 1, 1], {"metric": "precomputed"}, "metric"),
        ([0, 0, 1, 1], {"sample_size": 0}, "sample_size"),
    ],
)
def test_bad_arguments(labels, params, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(np.eye(4), labels, **params)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [2, 30, 1100])
def test_wide_sparse_rows_with_repeats_and_a_large_column(k, metric):
    rng = np.random.default_rng(k)
    n = 1200 if k > 1000 and metric in ("sqeuclidean", "cosine") else 420
    x = rng.normal(size=(n, 300)) * (rng.random((n, 300)) < 0.02)
    x[::7], x[n // 2 :, 0] = x[0], 1e5
    labels = rng.permutation(n) % min(k, n - 50)
    found = silhouette_samples(scipy.sparse.csr_array(x), labels, metric=metric, n_threads=3)
    assert_allclose(found, expected(x, labels, metric), atol=1e-9)
    assert_array_equal(silhouette_samples(x, labels, metric=metric, n_threads=1), found)


@pytest.mark.parametrize("k", [3, 150])
def test_wide_groups_that_lie_far_apart(k, level):
    rng = np.random.default_rng(k)
    x = rng.normal(size=(450, 210)) + 1e7 * rng.normal(size=(2, 210))[rng.integers(2, size=450)]
    labels = 2 * rng.integers(k, size=450) + (x[:, 0] > x[:, 0].mean())
    assert_allclose(silhouette_samples(x, labels), expected(x, labels, "euclidean"), atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize(("n_large", "density"), [(1, 0.03), (12, 0.01), (2, 0.2)])
def test_text_beside_columns_of_years(n_large, density, metric):
    rng = np.random.default_rng(n_large)
    x = rng.random((400, 500)) * (rng.random((400, 500)) < density)
    x[:, 5 : 5 + n_large] = rng.integers(2000, 2003, (400, n_large))
    labels = rng.integers(6, size=400)
    found = silhouette_samples(scipy.sparse.csr_array(x), labels, metric=metric)
    assert_allclose(found, expected(x, labels, metric), atol=1e-9)
    assert_array_equal(silhouette_samples(x, labels, metric=metric), found)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_rows_whose_squared_gaps_underflow_are_refused(metric):
    with pytest.raises(ValueError, match="too small"):
        silhouette_score(np.arange(4.0)[:, None] * 1e-170, [0, 0, 1, 1], metric=metric)
