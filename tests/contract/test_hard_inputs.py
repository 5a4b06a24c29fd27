"""Small inputs on which k-means libraries go wrong, each with its right answer."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from briskmeans import KMeans
from cases import ALGORITHMS

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters", "ignore:.*single cluster")
f32 = np.float32


def column(values, dtype=np.float64):
    return np.asarray(values, dtype=dtype).reshape(-1, 1)


@pytest.fixture(params=ALGORITHMS)
def fit(request):
    def fit(x, init, weights=None, **params):
        params = {"tol": 0, "max_iter": 25, "algorithm": request.param, **params}
        return KMeans(len(init), init=init, **params).fit(x, sample_weight=weights)

    return fit


@pytest.mark.parametrize("levels", [[30000, 30002], [-30002, -30000, 30000, 30002]])
@pytest.mark.parametrize("n_features", [4, 8, 40])
def test_float32_far_from_the_origin(levels, n_features):
    """Centring the data does not help the two pairs."""
    truth = np.tile(np.arange(len(levels)).repeat(2), 2500)
    x, start = np.zeros((len(truth), n_features), f32), np.zeros((len(levels), n_features), f32)
    x[:, 0], start[:, 0] = np.take(levels, truth) + np.tile([-0.25, 0.25], len(truth) // 2), levels
    model = KMeans(len(levels), init=start).fit(x)
    assert_array_equal(model.labels_, truth)
    assert_array_equal(model.predict(x), truth)
    assert model.inertia_ == len(x) / 16


def test_small_costs_are_not_lost_beside_large_ones(fit):
    assert fit(column([-4096, 4096] + [-1, 1] * 5000, f32), column([0])).inertia_ == 2**25 + 10000


def test_a_million_float32_rows_average_exactly(fit):
    model = fit(column(np.tile([0.1, 200.3], 500_000), f32), column([0, 200]), max_iter=2)
    assert_array_equal(model.cluster_centers_, column([0.1, 200.3], f32))


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_sums_that_overflow_the_input_type(fit, dtype):
    model = fit(column(np.tile([10, 30, 230, 250], 500), dtype), column([0, 255], f32))
    assert_array_equal(model.cluster_centers_, column([20, 240]), strict=True)


def test_a_tie_goes_to_the_lower_index(fit):
    assert list(fit(column([-3, -1, 0, 4]), column([-3, -1])).labels_) == [0, 0, 0, 1]


def test_fewer_distinct_rows_than_clusters(fit):
    model = fit(column([0.1] * 7 + [0.7] * 11 + [1.3] * 13), column([0.1, 0.7, 1.3, 0.1, 0.7]))
    assert (model.inertia_, model.n_iter_) == (0, 1)


def test_a_spare_centre_stays_where_it_is(fit):
    model = fit(column([0] * 2 + [8] * 6), column([0, 0, 8]), max_iter=1)
    assert_array_equal(model.cluster_centers_, column([0, 0, 8]))


def test_an_empty_cluster_takes_a_row(fit):
    model = fit(column([0, 1, 10, 11, 30, 31], f32), column([0, 15, 900]), np.full(6, 3, f32))
    assert sorted(model.cluster_centers_.ravel()) == [0.5, 10.5, 30.5]


def test_a_row_without_weight_is_not_relocated(fit):
    model = fit(column([0, 1, 10, 11, 500], f32), column([5, -900]), [1, 1, 1, 1, 0])
    assert sorted(model.cluster_centers_.ravel()) == [0.5, 10.5]


def test_inertia_is_weighted(fit):
    assert fit(column([0, 4], f32), column([2]), [3, 1]).inertia_ == 12


def test_every_row_counts():
    assert KMeans(1, random_state=0).fit(column(np.arange(10000), f32)).cluster_centers_[0, 0] == 4999.5


def test_float32_whose_squares_overflow(fit):
    x = column(np.array([1, 2, 8, 9]) * 1e20, f32)
    assert list(fit(x, x[[0, 3]]).labels_) == [0, 0, 1, 1]


def test_the_input_keeps_its_bits(fit):
    x = column([1e-4, 2e-4, 9000, 9001], f32)
    fit(x, x[[0, 3]], copy_x=False)
    assert_array_equal(x, column([1e-4, 2e-4, 9000, 9001], f32))


def test_predict_does_not_round_to_the_models_type(fit):
    model = fit(column([0, 2], f32), column([0, 2]))
    assert list(model.predict(column([1, 1 + 1e-12]))) == [0, 1]


def test_sparse_with_64_bit_indices(fit):
    x = scipy.sparse.csr_array(column([1, 2, 8, 9]))
    x.indices, x.indptr = x.indices.astype(np.int64), x.indptr.astype(np.int64)
    assert list(fit(x, column([0, 10])).labels_) == [0, 0, 1, 1]


def test_as_many_clusters_as_rows():
    assert KMeans(3, random_state=0).fit(column([1, 4, 10], f32)).inertia_ == 0


def test_cosine_ignores_length(fit):
    (center,) = fit(np.array([[100, 0], [0, 1]], f32), [[1, 0]], metric="cosine").cluster_centers_
    assert_array_equal(center, f32([0.5**0.5] * 2))


def test_a_passing_outlier_leaves_no_trace(fit):
    model = fit(column([0.1, 0.2, 0.3, 1.4e30, 1.6e30]), column([0, 3e30]))
    assert_array_equal(model.cluster_centers_, column([0.2, (1.4e30 + 1.6e30) / 2]))


def test_equal_rows_average_to_themselves(fit):
    model = fit(column(np.repeat([0.1, 0.7, 5], 3)), column([0.1, 0.7, 5, 5]))
    assert (model.inertia_, model.n_iter_) == (0, 1)


def test_margins_are_of_distances_and_not_their_squares(fit):
    assert list(fit(column([4, 5, 6, 10]), column([4, 5]), metric="sqeuclidean").labels_) == [0, 0, 0, 1]
