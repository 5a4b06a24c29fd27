"""Fits on a sample, the hierarchical start, and fits of no passes."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import reference
from briskmeans import (
    BalancedKMeans,
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    ProductQuantizer,
    fit_many,
    kmeans_plusplus,
)
from cases import KINDS, METRICS, assert_same_fit, blobs, draw_case

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.c_[np.arange(3000) / 3000, blobs(np.random.default_rng(0), 3000, 19)]


def sampled_fit(x, weights=None, **params):
    """The model, and the numbers of the rows that its start was shown."""

    def start(rows, n_clusters, random_state):
        shown.append(rows)
        return rows[:n_clusters]

    shown = []
    model = KMeans(6, init=start, n_init=1, **params).fit(x, sample_weight=weights)
    return model, np.rint(shown[0][:, 0] * 3000).astype(int)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_sampled_fit_is_that_of_its_sample_and_labels_all_rows(metric, weighted):
    weights = np.arange(3000) % 3 / 7 if weighted else None
    model, sample = sampled_fit(X, weights, max_samples=1100, metric=metric, random_state=0)
    assert len(sample) == 1100
    assert (np.diff(sample) > 0).all()
    own = weights[sample] if weighted else None
    assert not weighted or own.all()
    alone = KMeans(6, init=X[sample[:6]], metric=metric).fit(X[sample], sample_weight=own)
    assert_array_equal(model.cluster_centers_, alone.cluster_centers_)
    assert_array_equal(model.labels_, alone.predict(X))
    assert (model.n_iter_, -model.inertia_) == (alone.n_iter_, alone.score(X, sample_weight=weights))


def test_every_row_is_as_likely_as_any_other():
    drawn = [sampled_fit(X[:20], max_samples=8, max_iter=1, random_state=seed)[1] for seed in range(500)]
    counts = np.bincount(np.concatenate(drawn))
    # Each count has a mean of 200 and a deviation of 11.
    assert len(counts) == 20
    assert np.abs(counts - 200).max() < 40


def test_a_sample_of_all_rows_is_the_plain_fit():
    assert_same_fit(KMeans(6, max_samples=3000, random_state=0).fit(X), KMeans(6, random_state=0).fit(X))


@pytest.mark.parametrize("max_samples", [0, 5, 0.5, 100.0])
def test_a_bad_sample_size_is_refused(max_samples):
    with pytest.raises(ValueError, match="max_samples"):
        KMeans(6, max_samples=max_samples).fit(X)


def test_rows_outside_the_sample_are_checked_too():
    with pytest.raises(ValueError, match="infinity at row 3000"):
        KMeans(2, max_samples=2).fit(np.r_[X, X[:1] + np.inf])


@pytest.mark.parametrize("kind", KINDS)
def test_a_hierarchical_fit_is_the_same_on_every_path(kind, each_level, audit):
    seed = list(KINDS).index(kind)
    case = draw_case(seed, kind, METRICS[seed % 6])
    params = {"init": "hierarchical", "random_state": 0, "max_samples": [None, 70][seed % 2], **case.rules}

    def fit(x, **more):
        return KMeans(len(case.start), **params, **more).fit(x, sample_weight=case.weights)

    expected = fit(case.x, n_threads=1, algorithm="lloyd")
    assert_array_equal(expected.predict(case.x), expected.labels_)
    assert_same_fit(fit(scipy.sparse.csr_array(case.x), max_memory=0), expected)
    for _ in each_level:
        assert_same_fit(fit(case.x, n_threads=3), expected)


def test_the_hierarchical_start_is_better_than_k_means_plus_plus_after_one_pass():
    rng = np.random.default_rng(0)
    # A few wide clusters hold most of the cost, and so need most of the centres.
    x = rng.normal(size=(30_000, 12)) * rng.choice([0.1, 3], (30_000, 1), p=[0.8, 0.2])
    ours, again, theirs = (
        KMeans(200, init=init, max_iter=1, random_state=0, n_threads=n_threads).fit(x)
        for init, n_threads in [("hierarchical", 1), ("hierarchical", 4), ("k-means++", 2)]
    )
    assert_same_fit(ours, again)
    assert ours.inertia_ < theirs.inertia_


@pytest.mark.parametrize("k", [1, 2, 29, 30])
def test_a_hierarchical_start_with_few_rows_to_a_centre(k):
    model = KMeans(k, init="hierarchical", random_state=0)
    assert len(set(model.fit(X[:30]).labels_)) == k
    assert model.fit(X[:30], sample_weight=np.arange(30) == 4).inertia_ == 0


@pytest.mark.parametrize("init", ["hierarchical", "optimal"])
def test_mini_batches_take_the_new_starts(init):
    x = np.repeat([0.0, 50, 100, 150], 100)[:, None]
    assert MiniBatchKMeans(4, init=init, random_state=0).fit(x).inertia_ < 1e-15


def test_a_group_whose_range_would_be_refused_alone():
    x = np.r_[np.arange(50) * 1e-200, np.arange(50.0) + 9][:, None]
    assert KMeans(9, init="hierarchical", random_state=0).fit(x).inertia_ < 300
    assert KMeans(1, max_samples=3, random_state=0).fit(x[:51]).cluster_centers_ < 1e-190


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("more", [{}, {"max_samples": 500}, {"algorithm": "elkan"}, {"verbose": 1}])
def test_no_passes_label_the_rows_for_the_start(metric, more):
    model = KMeans(40, init=X[:40], max_iter=0, metric=metric, callback=pytest.fail, **more).fit(X)
    labels, costs = reference.assign(X, X[:40], metric)
    assert_array_equal(model.cluster_centers_, X[:40])
    assert_array_equal(model.labels_, labels)
    assert model.inertia_ == pytest.approx(costs.sum(), 1e-12)
    assert (model.n_iter_, model.stop_reason_, len(model.history_["seconds"])) == (0, "max_iter", 0)
    assert model.algorithm_ == "lloyd"


@pytest.mark.parametrize("init", ["hierarchical", "k-means++", "k-means||", "random"])
def test_no_passes_return_the_start_that_a_fit_would_take(init):
    start = KMeans(40, init=init, n_init=1, max_iter=0, random_state=0).fit(X).cluster_centers_
    expected = KMeans(40, init=init, n_init=1, max_iter=2, random_state=0).fit(X)
    assert_same_fit(KMeans(40, init=start, max_iter=2).fit(X), expected)


def test_no_passes_keep_the_best_of_several_starts():
    random = np.random.RandomState(1)
    starts = [kmeans_plusplus(X, 9, random_state=random)[0] for _ in range(4)]
    fits = [KMeans(9, init=start, max_iter=0).fit(X) for start in starts]
    best = min(fits, key=lambda fit: fit.inertia_)
    assert best in fits[1:-1]
    assert_same_fit(KMeans(9, n_init=4, max_iter=0, random_state=1).fit(X), best)


def test_no_passes_in_the_other_estimators():
    start, _ = kmeans_plusplus(X, 6, random_state=0)
    balanced = BalancedKMeans(6, max_iter=0, random_state=0).fit(X)
    assert_array_equal(balanced.cluster_centers_, start)
    assert_array_equal(np.bincount(balanced.labels_), 500)
    assert_array_equal(fit_many([X], 6, max_iter=0, random_state=0).centers[0], start)
    assert np.isin(
        ProductQuantizer(2, 6, init="random", max_iter=0, random_state=0).fit(X).codebooks_, X
    ).all()
    tree = BisectingKMeans(6, max_iter=0, random_state=0).fit(X)
    assert_array_equal(tree.predict(X), tree.labels_)
    assert np.isin(tree.cluster_centers_[:, 1], X[:, 1]).all()


def test_no_passes_are_refused_where_they_would_mean_nothing():
    with pytest.raises(ValueError, match="local_search needs a max_iter of at least 1"):
        KMeans(6, max_iter=0, local_search=3).fit(X)
    with pytest.raises(ValueError, match="'max_iter' parameter"):
        MiniBatchKMeans(6, max_iter=0).fit(X)


def test_no_passes_are_named_as_the_cause_of_an_empty_cluster():
    with pytest.warns(UserWarning, match="due to max_iter=0"):
        KMeans(3, init=X[[0, 0, 1]], max_iter=0).fit(X)
