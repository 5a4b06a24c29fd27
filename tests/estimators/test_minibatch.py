import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from briskmeans import KMeans, MiniBatchKMeans
from cases import METRICS, assert_same_fit, blobs


@pytest.fixture(scope="module")
def x():
    return blobs(np.random.default_rng(0), 6000, 40, k=10)


@pytest.mark.parametrize("metric", METRICS)
def test_a_seed_fixes_the_result_and_it_is_a_good_one(x, metric, monkeypatch):
    one = MiniBatchKMeans(10, metric=metric, n_init=5, random_state=0, n_threads=1, batch_size=4000).fit(x)
    monkeypatch.setenv("BRISKMEANS_SIMD", "portable")
    assert_same_fit(MiniBatchKMeans(**{**one.get_params(), "n_threads": 3}).fit(x), one)
    assert_array_equal(one.predict(x), one.labels_)
    assert one.inertia_ < 1.02 * KMeans(10, metric=metric, n_init=5, random_state=0).fit(x).inertia_


def test_a_pickle_in_mid_stream_resumes_to_the_same_bits(x):
    straight, stored = (MiniBatchKMeans(30, random_state=0, reassignment_ratio=0.5) for _ in range(2))
    for batch in np.split(x, 20):
        straight.partial_fit(batch)
        stored = pickle.loads(pickle.dumps(stored.partial_fit(batch)))
    assert_array_equal(stored.cluster_centers_, straight.cluster_centers_)
    assert stored.n_steps_ == 20


def test_a_centre_is_the_weighted_mean_of_all_it_has_had(x):
    model, weights = MiniBatchKMeans(1), np.random.default_rng(1).random(len(x))
    for batch, batch_weights in zip(np.split(x, 6), np.split(weights, 6), strict=True):
        model.partial_fit(scipy.sparse.csr_array(batch), sample_weight=batch_weights)
    assert_allclose(model.cluster_centers_[0], np.average(x, axis=0, weights=weights), rtol=1e-10)


def test_rows_without_weight_are_never_drawn():
    x = np.repeat([[0.0], [1], [1000]], 100, axis=0)
    model = MiniBatchKMeans(2, random_state=0).fit(x, sample_weight=x[:, 0] < 2)
    assert_allclose(np.sort(model.cluster_centers_.ravel()), [0, 1])


@pytest.mark.parametrize(("ratio", "moves"), [(0.01, True), (0, False)])
def test_a_centre_that_gets_no_rows_is_reassigned(x, ratio, moves):
    start = np.vstack([x[:3], np.full(40, 1e4)])
    model = MiniBatchKMeans(4, init=start, reassignment_ratio=ratio, random_state=0).fit(x)
    assert (model.cluster_centers_.max() < 100) == moves


def test_a_reassigned_centre_never_draws_a_zero_row():
    x = np.vstack([[[1.0, 0], [1, 0.1]], np.zeros((500, 2))])
    model = MiniBatchKMeans(2, init=[[1, 0], [-1, 0]], metric="cosine", random_state=0).partial_fit(x)
    assert (model.cluster_centers_[:, 0] > 0.9).all()


def test_early_stopping(x):
    def steps(**params):
        return MiniBatchKMeans(10, batch_size=100, max_iter=5, random_state=0, **params).fit(x).n_steps_

    assert steps(max_no_improvement=None) == 300
    assert steps(max_no_improvement=3) < 300
    assert steps(max_no_improvement=None, tol=0.01) < 300


def test_cosine_starts_from_the_few_rows_that_have_a_direction():
    x = np.vstack([np.eye(2), np.zeros((20_000, 2))])
    centers = (
        MiniBatchKMeans(2, metric="cosine", reassignment_ratio=0, random_state=0).fit(x).cluster_centers_
    )
    assert sorted(centers.tolist()) == [[0, 1], [1, 0]]


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("init", ["k-means++", "k-means||"])
def test_the_start_minds_the_weights(init, method):
    """Three far rows hold three quarters of the weight."""
    heavy = np.array([[50.0, 0], [0, 50], [-50, 0]])
    x, weights = (
        np.r_[np.random.default_rng(2).normal(size=(30_000, 2)), heavy],
        np.r_[np.ones(30_000), [30_000] * 3],
    )
    for seed in range(10):
        model = getattr(MiniBatchKMeans(4, init=init, random_state=seed), method)(x, sample_weight=weights)
        assert model.transform(heavy).min(axis=1).max() < 1


def test_one_row_with_nearly_all_weight_leaves_rows_for_the_other_centres(x):
    weights = np.r_[1e12, np.ones(len(x) - 1)]
    model = MiniBatchKMeans(5, reassignment_ratio=0, random_state=0).fit(x, sample_weight=weights)
    assert len(set(model.labels_)) == 5


@pytest.mark.parametrize("compute_labels", [True, False])
def test_unused_clusters_are_warned_of(compute_labels):
    few = np.random.default_rng(1).normal(size=(20, 3))
    with pytest.warns(ConvergenceWarning, match="distinct clusters") as heard:
        model = MiniBatchKMeans(20, random_state=0, compute_labels=compute_labels).fit(few)
    assert f"({len(set(model.predict(few)))})" in str(heard[0].message)
    assert heard[0].filename == __file__
    # A cluster whose rows have no weight is unused, and one with a single row among many is not.
    rare, params = (
        np.r_[np.zeros(9000), 1][:, None],
        {"reassignment_ratio": 0, "compute_labels": compute_labels},
    )
    model = MiniBatchKMeans(2, init=[[0], [1]], init_size=5, random_state=0, **params)
    with pytest.warns(ConvergenceWarning):
        model.fit(rare, sample_weight=1 - rare[:, 0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.fit(rare)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_sample_whose_squares_underflow_is_no_fault_of_x():
    x = np.random.default_rng(0).normal(size=(5000, 2)) * 1e-170
    x[0] = 1
    model = MiniBatchKMeans(2, random_state=0, init_size=10, batch_size=16, max_iter=1).fit(x)
    assert_array_equal(model.labels_, model.predict(x))
