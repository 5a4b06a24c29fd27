"""Centres that never move, through every start, pass and local search."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import briskmeans.dask
import reference
from briskmeans import BalancedKMeans, KMeans, fit_many, k_means, scan, sweep
from cases import KINDS, METRICS, SEEDS, Case, assert_same_fit, blobs, draw_case

X = blobs(np.random.default_rng(0), 600, 3)
#: The last is too far away to get a row.
DEPOTS = np.r_[X[:2] + 0.25, X.max(axis=0)[None] * 50]
quiet = pytest.mark.filterwarnings("ignore:Number of distinct clusters", "ignore:The centers entered")


@quiet
@pytest.mark.shortened
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_equals_the_reference(kind, metric, seed, audit):
    center = "median" if metric == "manhattan" and len(kind) % 2 else "mean"
    case = draw_case(seed, kind, metric, n=60, k=6, center=center, max_iter=4)
    start, n_fixed = case.start[::-1], 1 + (seed + len(kind)) % 5
    fixed = {"n_clusters": 6, "fixed_centers": start[:n_fixed], **case.rules}
    free = Case(case.x, start, case.weights, {**case.rules, "n_fixed": n_fixed})
    for algorithm in case.algorithms():
        free.compare(
            KMeans(init=start[n_fixed:], algorithm=algorithm, **fixed).fit(case.x, sample_weight=case.weights)
        )
    limited = Case(case.x, start, case.weights, {**free.rules, "sizes": (np.full(6, 10), np.full(6, 10))})
    limited.compare(BalancedKMeans(init=start, **fixed).fit(case.x, sample_weight=case.weights))


@quiet
@pytest.mark.shortened
@pytest.mark.parametrize("distance", [1, 1e3, 1e30])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["blobs", "ties", "duplicates", "mostly_zero"])
def test_seeding_goes_on_from_the_fixed_centres(kind, metric, distance, each_level):
    rng = np.random.default_rng([len(kind), len(metric)])
    x, weights = KINDS[kind](rng, 333, int(rng.choice([2, 40]))).astype(float), rng.integers(4, size=333)
    weights = None if distance > 1e3 else weights
    fixed = KMeans.from_centers(x[:3] + distance * rng.random(x[:3].shape), metric=metric).cluster_centers_
    picks = reference.kmeans_plusplus(x, 9, np.random.RandomState(1), weights, metric, fixed)
    expected = np.r_[fixed, reference.unit(x[picks]) if metric == "cosine" else x[picks]]
    for _ in each_level:
        for rows in x, scipy.sparse.csr_array(x):
            model = KMeans(9, fixed_centers=fixed, metric=metric, max_iter=0, random_state=1)
            assert_array_equal(model.fit(rows, sample_weight=weights).cluster_centers_, expected)


@pytest.mark.parametrize(
    "params", [{}, {"n_init": 3}, {"max_samples": 200}, {"local_search": 40}, {"max_iter": 0}], ids=str
)
@pytest.mark.parametrize(
    "init", ["k-means++", "k-means||", "random", "hierarchical", lambda x, k, random_state: x[-k:]]
)
def test_they_stay_and_an_empty_one_gives_no_warning(init, params):
    model = KMeans(8, fixed_centers=DEPOTS, init=init, random_state=0, **params).fit(X)
    assert_array_equal(model.cluster_centers_[:3], DEPOTS)
    assert_array_equal(model.predict(X), model.labels_)
    assert set(model.labels_) >= {3, 4, 5, 6, 7}
    assert 2 not in model.labels_


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "hierarchical"])
def test_new_clusters_go_where_the_old_model_has_none(init):
    places = 100.0 * np.arange(12)[:, None]
    x = places.repeat(50, axis=0) + np.random.default_rng(0).normal(size=(600, 1))
    old = KMeans(10, random_state=0).fit(x[:500])
    new = KMeans(12, fixed_centers=old.cluster_centers_, init=init, max_iter=0, random_state=0).fit(x)
    assert_array_equal(new.labels_[:500], old.labels_)
    assert np.bincount(new.labels_).tolist() == [50] * 12


def test_local_search_moves_the_only_free_centre():
    x = np.r_[np.zeros(50), np.full(50, 100.0), [-40, -41]][:, None]
    stuck = KMeans(2, fixed_centers=[[1.0]], init=[[-40.0]], random_state=0)
    assert stuck.fit(x).cluster_centers_.tolist() == [[1], [-40.5]]
    assert stuck.set_params(local_search=20).fit(x).cluster_centers_.tolist() == [[1], [100]]


@pytest.mark.parametrize("init", ["k-means++", lambda x, k, random_state: 1 / 0])
def test_all_centres_may_be_fixed_or_none(init):
    model = KMeans(3, fixed_centers=DEPOTS, init=init, local_search=5).fit(X)
    assert_array_equal(model.labels_, KMeans.from_centers(DEPOTS).predict(X))
    for none in [], DEPOTS[:0], pd.DataFrame(DEPOTS[:0]):
        assert_same_fit(
            KMeans(3, fixed_centers=none, random_state=0).fit(X), KMeans(3, random_state=0).fit(X)
        )


def test_the_other_entry_points_take_them(tmp_path):
    params = {"fixed_centers": DEPOTS, "init": "k-means||", "random_state": 0}
    expected = KMeans(6, **params).fit(X)
    np.save(tmp_path / "x.npy", X)
    for centers in (
        k_means(X, 6, **params)[0],
        fit_many([X, X], 6, **params).centers[1],
        sweep(X, [5, 6], return_models=True, **params)["model"][1].cluster_centers_,
        KMeans(6, **params).fit(scan(tmp_path / "x.npy")).cluster_centers_,
        briskmeans.dask.KMeans(6, **params).fit(X).cluster_centers_,
    ):
        assert_array_equal(centers, expected.cluster_centers_)


@pytest.mark.parametrize("estimator", [KMeans, BalancedKMeans])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_clusters": 2}, "There are 3 fixed_centers, but n_clusters=2"),
        ({"fixed_centers": DEPOTS[:, :2]}, r"fixed_centers \(3, 2\) does not match the number of features"),
        ({"fixed_centers": [[0, 1, np.nan]]}, "fixed_centers contains NaN"),
        ({"fixed_centers": pd.DataFrame(DEPOTS, columns=list("bac"))}, "match those of the fixed_centers"),
        ({"fixed_centers": [[1e200, 0, 0]]}, "too large"),
        ({"init": X[:5]}, "must begin with the fixed_centers"),
        ({"init": X[:4]}, "clusters 5, or the 2 that are not fixed"),
        ({"init": "optimal"}, "cannot be combined with fixed_centers"),
    ],
)
def test_what_is_wrong_is_named(estimator, params, message):
    with pytest.raises(ValueError, match=message):
        estimator(**{"n_clusters": 5, "fixed_centers": DEPOTS} | params).fit(
            pd.DataFrame(X, columns=list("abc"))
        )


@pytest.mark.parametrize("model", [KMeans(2), BalancedKMeans(2, init=X[:1])])
def test_weights_times_the_costs_of_a_very_far_centre_do_not_overflow(model):
    with pytest.raises(ValueError, match="too large"):
        model.set_params(fixed_centers=[[1e30, 0, 0]]).fit(X, sample_weight=np.arange(600))
