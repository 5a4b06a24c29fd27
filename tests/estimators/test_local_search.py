"""Moves of whole centres after Lloyd's method."""

from itertools import pairwise, product

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

import briskmeans.dask
import reference
from briskmeans import KMeans, fit_many
from cases import KINDS, METRICS, assert_same_fit, blobs, draw_case

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = blobs(np.random.default_rng(0), 2000, 3, k=30)
RULES = [*({"metric": metric} for metric in METRICS), {"metric": "manhattan", "center": "median"}]


def moves_of(x=X, k=30, **params):
    records = []
    model = KMeans(k, random_state=0, callback=records.append, **params).fit(x)
    return model, [record for record in records if "move" in record]


@pytest.mark.core
@pytest.mark.shortened("0-blobs", "2-ties", "4-offset", "5-mixed_scales", "9-mostly_zero")
@pytest.mark.parametrize(("number", "kind"), list(enumerate(KINDS)))
def test_nothing_but_the_seed_decides_the_result(number, kind, monkeypatch):
    """The referee keeps no bounds, so a bound that outlived a move would show."""
    for rules in (RULES[0], RULES[1 + number % 6]):
        case = draw_case(0, kind, n=150, k=17, **rules)

        def fit(x=case.x, case=case, **params):
            return case.model(local_search=14, random_state=0, **params).fit(x, sample_weight=case.weights)

        monkeypatch.setenv("BRISKMEANS_CHECK", "referee")
        expected = fit()
        assert expected.inertia_ <= case.model().fit(case.x, sample_weight=case.weights).inertia_
        assert_array_equal(expected.predict(case.x), expected.labels_)
        assert -expected.score(case.x, sample_weight=case.weights) == expected.inertia_
        monkeypatch.setenv("BRISKMEANS_CHECK", "audit")
        for algorithm in case.algorithms():
            assert_same_fit(fit(algorithm=algorithm), expected)
        assert_same_fit(fit(scipy.sparse.csr_array(case.x), max_memory=0), expected)


@pytest.mark.parametrize("shape", [(30_000, 2), (6000, 40)])
def test_threads_and_instruction_sets_change_nothing(shape, each_level):
    x = blobs(np.random.default_rng(1), *shape, k=60).round()
    expected = KMeans(50, local_search=3, random_state=0, n_threads=1).fit(x)
    for _ in each_level:
        assert_same_fit(KMeans(50, local_search=3, random_state=0, n_threads=3).fit(x), expected)


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_it_gains_under_every_metric(rules, form):
    weights = np.arange(len(X)) % 4
    plain, searched = (
        KMeans(30, init=X[:30], local_search=moves, random_state=0, **rules).fit(
            form(X), sample_weight=weights
        )
        for moves in (0, 10)
    )
    assert searched.inertia_ < 0.995 * plain.inertia_
    assert_array_equal(searched.history_["center_shift"], plain.history_["center_shift"])


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_every_cluster_of_a_grid(seed):
    places = np.array(list(product(range(8), repeat=2)), float)
    x, _ = make_blobs(3000, centers=places, cluster_std=0.1, random_state=0)
    params = {"init": "random", "n_init": 1, "tol": 0, "random_state": seed}
    assert KMeans(64, **params, local_search=10).fit(x).inertia_ == KMeans(64, init=places).fit(x).inertia_


def test_a_longer_search_gains_more():
    x = np.random.default_rng(0).random((500, 2))
    quick, thorough = (KMeans(50, local_search=moves, tol=0, random_state=0).fit(x) for moves in (10, 300))
    assert thorough.inertia_ < 0.99 * quick.inertia_


@pytest.mark.parametrize("rules", [RULES[0], *RULES[-2:]], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_it_ends_at_a_fixed_point_of_lloyds_method(rules, seed):
    model = KMeans(12, n_init=2, local_search=12, tol=0, random_state=seed, **rules).fit(X[:200])
    assert model.stop_reason_ == "converged"
    center = reference.median if "center" in rules else reference.mean
    rows, weights = reference.prepare(X[:200], np.ones(200), rules["metric"])
    centers = np.array([center(rows[model.labels_ == j], weights[model.labels_ == j]) for j in range(12)])
    assert_array_equal(
        model.cluster_centers_, reference.unit(centers) if "cosine" in rules.values() else centers
    )


@pytest.mark.parametrize(("patience", "tol"), [(1, 0), (7, 0), (25, 0), (7, 0.01)])
def test_it_stops_once_that_number_of_moves_has_gained_nothing(patience, tol):
    model, moves = moves_of(local_search=patience, tol=tol)
    lowest = [KMeans(30, random_state=0, tol=tol).fit(X).inertia_, *(move["inertia"] for move in moves)]
    gains = "".join("+" if new < old * (1 - tol) else "-" for old, new in pairwise(lowest))
    assert gains.index("-" * patience) == len(gains) - patience
    assert [move["move"] for move in moves] == list(range(1, len(moves) + 1))
    assert model.inertia_ <= lowest[-1] == min(lowest)


@pytest.mark.parametrize("max_samples", [None, 1500])
def test_a_callback_ends_it_with_the_best_so_far(max_samples):
    _, moves = moves_of(local_search=10, max_samples=max_samples)
    params = {"random_state": 0, "local_search": 10, "max_samples": max_samples}
    model = KMeans(30, callback=lambda record: record.get("move") == 4, **params).fit(X)
    assert model.stop_reason_ == "callback"
    assert_array_equal(model.predict(X), model.labels_)
    assert max_samples or model.inertia_ == moves[3]["inertia"]


def test_a_callback_in_the_last_pass_cancels_it():
    plain = KMeans(30, random_state=0).fit(X)
    model = KMeans(
        30, random_state=0, local_search=10, callback=lambda r: r["iteration"] == plain.n_iter_
    ).fit(X)
    assert model.stop_reason_ == "callback"
    assert_same_fit(model, plain)


def test_a_gain_on_a_sample_is_kept_only_if_it_holds_for_all_rows():
    x, gains = np.random.default_rng(0).normal(size=(500, 4)), []
    for seed in range(20):
        plain, model = (KMeans(6, max_samples=20, local_search=n, random_state=seed).fit(x) for n in (0, 10))
        gains.append(plain.inertia_ - model.inertia_)
        assert_array_equal(model.predict(x), model.labels_)
    assert min(gains) == 0 < max(gains)


def test_passes_that_would_raise_the_inertia_are_dropped():
    model, moves = moves_of(metric="chebyshev", local_search=40, tol=0)
    assert (model.stop_reason_, model.inertia_) == ("local_search", moves[-1]["inertia"])


def test_a_move_computes_few_distances():
    x = np.random.default_rng(0).random((20_000, 2))
    _, moves = moves_of(x, 100, local_search=30, algorithm="elkan")
    assert np.median([move["distances"] for move in moves]) < len(x) / 2


@pytest.mark.parametrize(("x", "k"), [(X, 1), (X[:5], 5), (np.ones((9, 2)), 3), (X[:3].repeat(4, axis=0), 6)])
def test_with_nothing_to_gain_it_makes_no_move(x, k):
    model, moves = moves_of(x, k, local_search=2**62)
    assert moves == []
    assert_same_fit(model, KMeans(k, random_state=0).fit(x))


def test_the_unit_of_the_weights_changes_nothing():
    weights = np.random.default_rng(0).random(len(X))
    small, large = (
        KMeans(30, local_search=12, random_state=0).fit(X, sample_weight=weights * 2.0**power)
        for power in (-900, 900)
    )
    assert_array_equal(small.cluster_centers_, large.cluster_centers_)


def test_many_fits_search_too():
    found = fit_many([X[:900], X[900:]], 20, local_search=5, random_state=0)
    assert_array_equal(
        found.centers[1], KMeans(20, local_search=5, random_state=0).fit(X[900:]).cluster_centers_
    )


@pytest.mark.parametrize("moves", [-1, 2.5, None, "auto"])
def test_a_bad_count_is_refused(moves):
    with pytest.raises(ValueError, match="local_search"):
        KMeans(2, local_search=moves).fit(X)


def test_dask_refuses_it():
    with pytest.raises(ValueError, match="local_search cannot be distributed"):
        briskmeans.dask.KMeans(2, local_search=1).fit(X)
