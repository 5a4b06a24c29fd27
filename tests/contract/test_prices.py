"""The prices of a balanced model, and the labels that they give."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.optimize import linprog

from briskmeans import BalancedKMeans, KMeans
from cases import KINDS, METRICS, cost_table, draw_case

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters", "ignore:The centers entered")

#: For 600 rows and k clusters.
LIMITS = {
    "equal": lambda k: (600 // k, -(-600 // k)),
    "least": lambda k: (int(0.9 * 600 / k), 600),
    "most": lambda k: (0, int(1.1 * 600 / k) + 1),
    "both": lambda k: (int(0.85 * 600 / k), int(1.15 * 600 / k) + 1),
}


def slacks(model, x, weights=1.0):
    """Each row's slack for each cluster, and infinity for its own."""
    values = np.reshape(weights, (-1, 1)) * cost_table(model, x) + model.prices_
    own = np.arange(len(x)), model.labels_
    values -= values[own][:, None]
    values[own] = np.inf
    return values


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize(("d", "k"), [(2, 7), (2, 130), (20, 45)])
@pytest.mark.parametrize("metric", ["euclidean", "canberra", "cosine"])
def test_continuous_rows_keep_their_labels(metric, d, k, limits):
    rng = np.random.default_rng([d, k])
    x, weights = rng.lognormal(size=(600, d)), rng.lognormal(size=600) if k == 45 else None
    x *= rng.choice([-1, 1], x.shape)
    if metric == "canberra":
        # Values of unlike signs all cost 1, and so would tie.
        x = np.abs(x)
    model = BalancedKMeans(k, *LIMITS[limits](k), metric=metric, max_iter=3, random_state=0)
    model.fit(x, sample_weight=weights)
    assert model.prices_.any()
    assert_array_equal(model.predict(x, sample_weight=weights), model.labels_)


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("k", [2, 7, 45])
def test_the_prices_are_duals_with_the_most_slack(k, limits):
    x = np.random.default_rng(k).lognormal(size=(600, 2))
    least, most = LIMITS[limits](k)
    model = BalancedKMeans(k, least, most, random_state=0).fit(x)
    sizes, table, bounds = np.bincount(model.labels_), cost_table(model, x), [(None, None)] * k
    if least < most:
        bounds = [(None if size == least else 0, None if size == most else 0) for size in sizes]
        assert (model.prices_[sizes < most] <= 0).all()
        assert (model.prices_[sizes > least] >= 0).all()
    pairs = [(a, b) for a in range(k) for b in range(k) if a != b]
    gaps = [(table[:, b] - table[:, a])[model.labels_ == a].min() for a, b in pairs]
    rows = [np.r_[np.eye(k)[a] - np.eye(k)[b], 1] for a, b in pairs]
    best = -linprog(-np.eye(k + 1)[k], rows, gaps, bounds=[*bounds, (0, None)]).fun
    assert slacks(model, x).min() == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_only_duplicates_that_a_limit_splits_change_their_label(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.lognormal(size=(500, 3)), rng.lognormal(size=(2, 3)).repeat(50, axis=0)]
    model = BalancedKMeans(20, random_state=0).fit(x)
    assert len(set(model.labels_[500:550])) > 1
    assert_array_equal(model.predict(x)[:500], model.labels_[:500])
    assert set(model.predict(x)[500:]) <= set(model.labels_[500:])


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("fill", [1e6, 1e9, 1e13, 1e20, -3.4e38, 1e150])
def test_a_fill_value_leaves_the_other_rows_their_labels(fill, limits):
    x = np.random.default_rng(0).random((600, 2))
    x[0] = fill
    model = BalancedKMeans(5, *LIMITS[limits](5), random_state=0).fit(x)
    assert_array_equal(model.predict(x), model.labels_)


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_prices_and_labels_are_the_same_on_every_path(kind, metric, each_level, monkeypatch):
    case = draw_case(0, kind, metric, n=150, k=int(len(kind) % 2 * 33 + 4), max_iter=2)

    def fit(x, **params):
        return case.model(BalancedKMeans, **params).fit(x, sample_weight=case.weights)

    monkeypatch.setenv("BRISKMEANS_CHECK", "referee")
    expected = fit(case.x, n_threads=1)
    monkeypatch.delenv("BRISKMEANS_CHECK")
    others = case.x[::-1] / 2
    table = cost_table(expected, others)
    for _ in each_level:
        for form in np.asarray, scipy.sparse.csr_array:
            model = fit(form(case.x), n_threads=3)
            assert_array_equal(model.prices_, expected.prices_)
            for weights in None, np.arange(150) % 4 * model.mean_weight_:
                values = np.reshape(model.mean_weight_ if weights is None else weights, (-1, 1)) * table
                labels = np.lexsort((table, values + model.prices_))[:, 0]
                assert_array_equal(model.predict(form(others), sample_weight=weights), labels)


def test_limits_that_do_not_bind_have_no_price():
    x = np.random.default_rng(0).random((300, 2)) + 9 * (np.arange(300) % 3)[:, None]
    model = BalancedKMeans(3, random_state=0).fit(x)
    assert model.prices_.tolist() == [0, 0, 0]
    assert_array_equal(model.predict(x + 4), KMeans.from_centers(model.cluster_centers_).predict(x + 4))


@pytest.mark.parametrize("factor", [2.0**-600, 2.0**600])
def test_only_the_ratios_of_weights_count(factor):
    rng = np.random.default_rng(0)
    x, weights = rng.lognormal(size=(300, 2)), rng.lognormal(size=300)
    plain, scaled = (BalancedKMeans(4, random_state=0).fit(x, sample_weight=weights * f) for f in (1, factor))
    assert_array_equal(scaled.prices_, plain.prices_ * factor)
    assert plain.mean_weight_ == pytest.approx(weights.mean())
    assert_array_equal(scaled.predict(x), plain.predict(x, sample_weight=plain.mean_weight_))


def test_prices_that_a_user_sets():
    model, rows = BalancedKMeans.from_centers([[0.0], [2.0]]), [[0.9], [1.1], [1.3]]
    assert not hasattr(model, "prices_")
    assert model.predict(rows).tolist() == [0, 1, 1]
    model.prices_ = [0, 1]
    assert model.predict(rows).tolist() == [0, 0, 1]
    assert model.predict(rows, sample_weight=[1, 3, 0.5]).tolist() == [0, 1, 0]
    for prices, message in [([0, 0, 0], "3 prices"), ([0, np.nan], "must be finite")]:
        model.prices_ = prices
        with pytest.raises(ValueError, match=message):
            model.predict(rows)


@pytest.mark.parametrize("seed", range(4))
def test_a_fill_value_beside_a_single_other_cluster(seed):
    x = np.random.default_rng(seed).lognormal(size=(300, 3))
    x[0] = 1e100
    for start in (x[:2], x[1::-1]):
        model = BalancedKMeans(2, size_max=180, init=start).fit(x)
        assert_array_equal(model.predict(x), model.labels_)


def test_other_centers_do_not_keep_the_prices():
    x = np.random.default_rng(0).lognormal(size=(200, 2))
    model = BalancedKMeans(3, random_state=0).fit(x)
    model.cluster_centers_ *= 1
    assert_array_equal(model.predict(x), model.labels_)
    model.cluster_centers_ = model.cluster_centers_ / 10
    assert_array_equal(model.predict(x / 10), model.nearest(x / 10)[0])
