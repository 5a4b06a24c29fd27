"""`BisectingKMeans`, against scikit-learn's and against splits by `KMeans`."""

import warnings

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from briskmeans import BisectingKMeans, KMeans
from cases import KINDS, METRICS, blobs, draw_case

STRATEGIES = ["biggest_inertia", "largest_cluster"]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("init", ["random", "k-means++"])
@pytest.mark.parametrize("seed", range(3))
def test_the_same_seed_gives_scikit_learns_labels(strategy, init, seed):
    rng = np.random.default_rng(seed)
    # At the smaller scales `tol` ends the runs.
    x = blobs(rng, 3000, 2 + 9 * seed) / 10**seed
    weights, others = rng.random(2000) if seed == 1 else None, x[2000:]
    params = {"init": init, "n_init": 1 + seed, "bisecting_strategy": strategy, "random_state": seed}
    ours, theirs = (
        estimator(13, **params).fit(x[:2000], sample_weight=weights)
        for estimator in (BisectingKMeans, sklearn.cluster.BisectingKMeans)
    )
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_array_equal(ours.predict(others), theirs.predict(others))
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose([ours.inertia_, ours.score(others)], [theirs.inertia_, theirs.score(others)])
    assert_allclose(ours.transform(others), theirs.transform(others))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_one_result_on_every_path(kind, each_level, audit):
    seed = list(KINDS).index(kind)
    case = draw_case(seed, kind, METRICS[seed % 6])
    params = {"bisecting_strategy": STRATEGIES[seed % 2], "random_state": 0, **case.rules}
    expected = BisectingKMeans(len(case.start), n_threads=1, algorithm="lloyd", **params)
    expected.fit(case.x, sample_weight=case.weights)
    for _ in each_level:
        for x in (case.x, scipy.sparse.csr_array(case.x)):
            model = BisectingKMeans(len(case.start), n_threads=3, **params).fit(x, sample_weight=case.weights)
            assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
            assert_array_equal([model.labels_, model.predict(x)], [expected.labels_] * 2)
            assert model.inertia_ == expected.inertia_


@pytest.mark.parametrize("metric", METRICS)
def test_a_split_is_a_fit_of_two_clusters(metric):
    x = blobs(np.random.default_rng(0), 2000, 20).astype(np.float32)
    params = {"init": lambda rows, k, random_state: rows[:k], "n_init": 1, "tol": 0, "metric": metric}
    model = BisectingKMeans(3, bisecting_strategy="largest_cluster", **params).fit(x)
    first = KMeans(2, **params).fit(x)
    larger = np.bincount(first.labels_).argmax()
    centers = [*first.cluster_centers_]
    centers[larger : larger + 1] = KMeans(2, **params).fit(x[first.labels_ == larger]).cluster_centers_
    assert_array_equal(model.cluster_centers_, centers)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_equal_rows_are_split_last(strategy):
    x = np.r_[np.zeros(50), 10, 11, 20][:, None]
    assert BisectingKMeans(4, bisecting_strategy=strategy, random_state=0).fit(x).inertia_ == 0
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(4\)"):
        model = BisectingKMeans(53, bisecting_strategy=strategy, random_state=0).fit(x)
    assert_array_equal(model.cluster_centers_[model.predict(x)], x)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_leaf_of_equal_rows_is_not_fitted_again_and_again(metric, strategy):
    """Under cosine, their float32 centre is not quite their direction, and so they have a cost."""
    x, fitted = np.float32([[1, 2]] * 50 + [[3, 1], [5, 1], [9, 1]]), []
    params = {"metric": metric, "bisecting_strategy": strategy}

    def init(rows, *_, **__):
        fitted.append(len(rows))
        return rows[[0, -1]]

    assert len(set(BisectingKMeans(4, init=init, **params).fit(x).labels_)) == 4
    fitted.clear()
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(4\)"):
        BisectingKMeans(40, init=init, **params).fit(x)
    assert len(fitted) <= 4


def test_refusals():
    for params in ({"init": np.eye(2)}, {"n_init": "auto"}, {"bisecting_strategy": "any"}, {"n_clusters": 3}):
        with pytest.raises(ValueError, match=next(iter(params))):
            BisectingKMeans(**{"n_clusters": 2, **params}).fit(np.eye(2))
    with pytest.raises(TypeError, match="tree"):
        BisectingKMeans.from_centers(np.eye(2))
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        BisectingKMeans(2).fit(np.eye(2)).predict([[0, np.nan]])


def test_progress(capsys):
    BisectingKMeans(5, verbose=1).fit(np.eye(9))
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(4))
def test_a_split_that_fails_under_canberra_is_tried_again(seed):
    x = np.random.default_rng(seed).poisson(0.3, size=(400, 100)).astype(float)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        assert len(set(BisectingKMeans(20, metric="canberra", random_state=seed).fit(x).labels_)) > 10
