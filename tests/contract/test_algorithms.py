"""What each algorithm, metric and stop rule promises beyond the reference's bits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import reference
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans
from cases import ALGORITHMS, assert_same_fit, blobs

CYCLES = {
    "canberra": ([(1, 1), (4, 4), (1, 6), (7, 6), (8, 1)], "01010"),
    "manhattan": ([(15, 0, 12), (9, 9, 7), (0, 4, 12), (3, 0, 0), (20, 6, 1)], "01010"),
    "chebyshev": (
        [(0, 1, 5, 0), (9, 0, 8, 9), (2, 6, 6, 5), (4, 0, 4, 5), (2, 4, 0, 5), (6, 1, 6, 3)],
        "001001",
    ),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_more_bounds_compute_fewer_distances(rng):
    x = blobs(rng, 5000, 64, k=64, spread=1.5)
    counts = {
        name: KMeans(64, init=x[:64], algorithm=name, tol=0).fit(x).history_["distances"].sum()
        for name in ("lloyd", "hamerly", "elkan", "drake")
    }
    assert max(counts["elkan"], counts["drake"]) < counts["hamerly"] < counts["lloyd"]


def test_safe_intervals_are_not_visited(rng):
    x = rng.random((20_000, 2)) * [1, 50]
    coarse, fine = (
        KMeans(4, init=x[:4], algorithm="pkmeans", interval_width=width, tol=0).fit(x)
        for width in (20, "auto")
    )
    assert fine.interval_width_ == 0.1 * np.ptp(x[:, 0])
    assert fine.history_["rows_visited"][-1] < len(x) / 20 < coarse.history_["rows_visited"][-1]


def test_history(rng):
    x = rng.random((500, 3))
    model = KMeans(5, init=x[:5], algorithm="lloyd", tol=0).fit(x)
    history = pd.DataFrame(model.history_)
    assert list(history) == ["rows_visited", "distances", "labels_changed", "center_shift", "seconds"]
    assert (len(history), model.stop_reason_, model.algorithm_) == (model.n_iter_, "converged", "lloyd")
    assert (history.rows_visited == 500).all()
    assert (history.distances >= 2500).all()
    first = reference.kmeans(x, x[:5], max_iter=1)
    changed = (first.labels != reference.assign(x, x[:5], "euclidean")[0]).sum()
    assert list(history.labels_changed[[0, 1, len(history) - 1]]) == [500, changed, 0]
    assert history.center_shift[0] == pytest.approx(((first.centers - x[:5]) ** 2).sum(), 1e-12)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("metric", CYCLES)
def test_a_cycle_ends_the_fit(metric, algorithm):
    x, labels = np.array(CYCLES[metric][0], float), np.array(list(CYCLES[metric][1]), int)
    model = KMeans(
        2, init=[x[labels == 0].mean(0), x[labels == 1].mean(0)], metric=metric, algorithm=algorithm
    )
    with pytest.warns(ConvergenceWarning, match="cycle.*center='median'"):
        assert model.fit(x).stop_reason_ == "cycle"


@pytest.mark.parametrize(
    ("name", "scipy_name"),
    [("l1", "cityblock"), ("manhattan", "cityblock"), ("l2", "euclidean")]
    + [(name, name) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "canberra", "cosine")],
)
def test_transform_gives_scipys_distances(name, scipy_name, rng):
    x = blobs(rng, 100, 5)
    model = KMeans(4, metric=name, random_state=0)
    assert_allclose(model.fit_transform(x), cdist(x, model.cluster_centers_, scipy_name), rtol=1e-9)


@pytest.mark.parametrize("rules", [{}, {"metric": "manhattan", "center": "median"}, {"metric": "cosine"}])
def test_weights_equal_repeats(rules, rng):
    x, weights = blobs(rng, 200, 3), rng.integers(1, 5, 200)
    weighted = KMeans(6, init=x[:6], **rules).fit(x, sample_weight=weights)
    repeated = KMeans(6, init=x[:6], **rules).fit(x.repeat(weights, axis=0))
    assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.n_iter_ == repeated.n_iter_


def test_the_cost_of_medians_never_rises(rng):
    x = rng.standard_cauchy((400, 4))
    rules = {"init": x[:9], "metric": "manhattan", "center": "median", "tol": 0}
    costs = [KMeans(9, max_iter=passes, **rules).fit(x).inertia_ for passes in range(1, 15)]
    assert costs == sorted(costs, reverse=True)
    assert costs[-1] < costs[0]


def test_cosine_zero_rows(rng):
    x = np.vstack([np.zeros((3, 4)), np.full((1, 4), -0.0), blobs(rng, 60, 4)])
    with_zeros, without = (KMeans(3, init=x[4:7], metric="cosine").fit(rows) for rows in (x, x[4:]))
    assert_array_equal(with_zeros.cluster_centers_, without.cluster_centers_)
    assert list(with_zeros.labels_[:4]) == [0] * 4
    assert with_zeros.inertia_ == pytest.approx(without.inertia_ + 4)


def test_the_first_best_run_wins(rng):
    x, random = rng.random((300, 2)), np.random.RandomState(4)
    runs = [KMeans(7, n_init=1, random_state=random).fit(x) for _ in range(6)]
    assert_same_fit(KMeans(7, n_init=6, random_state=4).fit(x), min(runs, key=lambda run: run.inertia_))


def test_the_same_partition_never_replaces_an_earlier_one():
    x, starts = [[0.0], [1], [10], [11]], iter([[[0], [10]], [[10], [0]], [[11], [1]]])
    assert list(KMeans(2, init=lambda *_, **__: next(starts), n_init=3).fit(x).labels_) == [0, 0, 1, 1]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_scalable_seeding_finds_separate_blobs(metric, rng):
    x = blobs(rng, 4000, 20, k=12, spread=30)
    one, three = (
        KMeans(12, init="k-means||", metric=metric, random_state=0, n_threads=n).fit(x) for n in (1, 3)
    )
    assert_same_fit(one, three)
    assert one.inertia_ <= 1.001 * KMeans(12, metric=metric, n_init=5, random_state=0).fit(x).inertia_


def test_wide_noise_gets_tiles_once_its_row_bounds_have_saved_nothing(level):
    x = np.random.default_rng(0).standard_normal((12_000, 256), np.float32)
    model = KMeans(128, init=x[:128], max_iter=7, tol=0).fit(x)
    assert model.algorithm_ == "tiles"
    assert_same_fit(model, clone(model).set_params(algorithm="elkan8").fit(x))


@pytest.mark.parametrize(
    ("n_features", "model"),
    [
        (3, KMeans(40)),
        (20, KMeans(30, max_iter=5, local_search=2)),
        (20, KMeans(300, init="hierarchical", max_iter=2)),
        (20, KMeans(20, init="k-means||", metric="manhattan", center="median", max_iter=3)),
        (200, KMeans(130, init="random", n_init=1, max_iter=4)),
        (3000, KMeans(20, max_iter=3, algorithm="elkan8")),
        (20, BisectingKMeans(9)),
        (20, BalancedKMeans(9, max_iter=2)),
        (20, MiniBatchKMeans(30, batch_size=8000, max_iter=1)),
    ],
)
def test_tasks_that_are_sized_for_many_cores_change_nothing(n_features, model, rng, monkeypatch):
    """Only the model of many cores has more threads than the machine has cores."""
    x = blobs(rng, 600_000 // n_features, n_features, k=12, spread=1).round()
    expected = clone(model).set_params(random_state=0, n_threads=1).fit(x)
    monkeypatch.setenv("BRISKMEANS_CHECK", "simulate")
    for n_threads in (3, 64):
        found = clone(expected).set_params(n_threads=n_threads).fit(x)
        for name in ("cluster_centers_", "labels_", "inertia_"):
            assert_array_equal(getattr(found, name), getattr(expected, name))
        assert_array_equal(found.predict(x), expected.predict(x))
