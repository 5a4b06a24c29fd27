"""Limits on weight: against the reference, against SciPy's linear programming, and the promise itself."""

import re
from math import fsum

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.optimize import linprog

import reference
from briskmeans import BalancedKMeans
from cases import KINDS, METRICS, SEEDS, assert_same_fit, blobs, cost_table, draw_case

pytestmark = [
    pytest.mark.usefixtures("audit"),
    pytest.mark.filterwarnings("ignore:Number of distinct clusters", "ignore:The centers entered"),
]

WEIGHTS = {
    "even": lambda rng, n: rng.uniform(0.5, 1.5, n),
    "whole": lambda rng, n: rng.integers(1, 6, n).astype(float),
    "zeros": lambda rng, n: np.r_[1, rng.lognormal(size=n - 1) * (rng.random(n - 1) < 0.5)],
    "unequal": lambda rng, n: rng.lognormal(0, 3, n),
    "extreme": lambda rng, n: rng.random(n) * rng.choice([1e-200, 1e-30, 1], n),
}


def by_weight(*args, **params):
    return BalancedKMeans(*args, balance="weight", **params)


def loads_of(labels, weights, k):
    return np.array([fsum(weights[labels == cluster]) for cluster in range(k)])


def divisible_optimum(table, weights, least, most):
    """The least total cost of divisible rows and its flows, by linear programming."""
    (n, k), unit = table.shape, weights.mean()
    of_rows = scipy.sparse.kron(scipy.sparse.eye(n), np.ones((1, k)))
    of_clusters = scipy.sparse.kron(np.ones((1, n)), scipy.sparse.eye(k))
    limits = np.r_[np.broadcast_to(most, k), -np.broadcast_to(least, k)] / unit
    sides = scipy.sparse.vstack([of_clusters, -of_clusters])
    result = linprog(table.ravel(), sides, limits, of_rows, weights / unit)
    return unit * result.fun, unit * result.x.reshape(n, k)


@pytest.mark.parametrize("seed", range(30 * len(SEEDS)))
def test_the_labels_are_the_references(seed):
    rng = np.random.default_rng(seed)
    metric, k = rng.choice(["euclidean", "manhattan", "chebyshev"]), int(rng.integers(2, 7))
    x, centers = (rng.integers(rng.choice([3, 100]), size=(n, 2)).astype(float) for n in (30, k))
    weights = np.r_[1, rng.integers(0, 5, 29)]
    mean, room = weights.sum() // k, rng.integers(4, 7, size=(2, k))
    limits = [None, (np.maximum(mean - room[0], 0), mean + room[1]), (np.zeros(k, int), mean + room[1])][
        seed % 3
    ]
    expected, flows, (low, high) = reference.assign_by_weight(x, centers, weights, metric, limits)
    model = by_weight(k, *limits or (), init=centers, metric=metric, max_iter=0).fit(x, sample_weight=weights)
    assert_array_equal(model.labels_, np.where(weights > 0, expected, model.predict(x)))
    assert_array_equal(model.assign(x, *limits or (), sample_weight=weights), model.labels_)
    table = cost_table(model, x)
    assert (flows * table).sum() == pytest.approx(divisible_optimum(table, weights, low, high)[0])


@pytest.mark.shortened
@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
@pytest.mark.parametrize("weighting", ["even", "zeros", "unequal"])
def test_the_labels_are_scipys_optimum_after_rounding(weighting, seed):
    """Continuous rows have one optimum."""
    rng = np.random.default_rng([seed, len(weighting)])
    n, k = 300, int(rng.choice([3, 8, 20]))
    x, weights = (
        rng.lognormal(size=(n, 3)),
        np.minimum(WEIGHTS[weighting](rng, n), 1e3) + (weighting == "unequal") / 1e3,
    )
    least = most = weights.sum() / k
    model = by_weight(k, max_iter=2, random_state=seed)
    table = cost_table(model.fit(x, sample_weight=weights), x)
    flows = divisible_optimum(table, weights, least * (1 - 1e-12), most * (1 + 1e-12))[1]
    expected = reference.whole_rows(np.where(flows > 1e-7, flows, 0))
    assert_array_equal(model.labels_[weights > 0], expected[weights > 0])
    assert_array_equal(model.predict(x), model.labels_)


@pytest.mark.shortened
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("kind", ["blobs", "ties", "duplicates", "heavy_tails"])
def test_without_limits_each_load_is_within_the_heaviest_weight_of_the_mean(kind, weighting, seed):
    rng = np.random.default_rng([seed, len(kind), len(weighting)])
    n, k = 400, int(rng.choice([3, 8, 20]))
    x, weights = KINDS[kind](rng, n, 3).astype(float), WEIGHTS[weighting](rng, n)
    model = by_weight(k, metric=rng.choice(METRICS), max_iter=2, random_state=seed).fit(
        x, sample_weight=weights
    )
    table, mean = cost_table(model, x), weights.sum() / k
    assert np.abs(loads_of(model.labels_, weights, k) - mean).max() <= weights.max()
    values = table + model.prices_
    assert (values[np.arange(n), model.labels_] <= values.min(axis=1) + 1e-9 * table.max()).all()


@pytest.mark.shortened
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sides", ["both", "least", "most"])
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("kind", ["blobs", "ties", "duplicates", "noise"])
def test_limits_with_room_for_the_heaviest_row_are_met(kind, weighting, sides, seed):
    rng = np.random.default_rng([seed, len(kind), len(weighting), len(sides)])
    n, k = 400, int(rng.choice([2, 5, 12]))
    x, weights = KINDS[kind](rng, n, 2).astype(float), WEIGHTS[weighting](rng, n)
    wanted, room = weights.sum() * rng.dirichlet(np.full(k, 8)), weights.max() * (1 + 1e-9)
    least = np.maximum(wanted - room, 0) * (sides != "most")
    most = wanted + room + weights.sum() * (sides == "least")
    model = by_weight(k, least, most, max_iter=3, random_state=seed).fit(x, sample_weight=weights)
    loads, table = loads_of(model.labels_, weights, k), cost_table(model, x)
    assert ((least <= loads) & (loads <= most)).all()
    assert model.inertia_ >= divisible_optimum(table, weights, least, most)[0] * (1 - 1e-6)
    rounding = (k - 1) * weights.max() * table.max()
    assert model.inertia_ <= divisible_optimum(table, weights, 0, wanted * (1 + 1e-9))[0] + rounding


@pytest.mark.parametrize("seed", range(40 * len(SEEDS)))
def test_tighter_limits_are_met_or_refused_with_limits_that_work(seed):
    rng = np.random.default_rng(seed)
    n, k = int(rng.choice([8, 30, 200])), int(rng.integers(2, 8))
    x, weights = rng.normal(size=(n, 2)), rng.lognormal(0, 1.5, n) * 10.0 ** rng.integers(-9, 9)
    mean, share = weights.sum() / k, rng.choice([1e-4, 0.01, 0.1])
    limits = {"size_min": mean * (1 - share), "size_max": mean * (1 + share)}
    try:
        model = by_weight(k, **limits, random_state=0).fit(x, sample_weight=weights)
    except ValueError as error:
        limits = {name: float(value) for name, value in re.findall(r"(size_m..)=(\S+)", str(error))}
        model = by_weight(k, **limits, random_state=0).fit(x, sample_weight=weights)
    loads = loads_of(model.labels_, weights, k)
    assert limits["size_min"] <= loads.min() <= loads.max() <= limits["size_max"]


@pytest.mark.parametrize("seed", range(5))
def test_moves_and_swaps_meet_limits_far_tighter_than_the_heaviest_row(seed):
    rng = np.random.default_rng(seed)
    x, weights = blobs(rng, 1000, 2), rng.lognormal(size=1000)
    least, most = weights.sum() / 8 + np.array([-0.01, 0.01])
    loads = loads_of(
        by_weight(8, least, most, random_state=0).fit(x, sample_weight=weights).labels_, weights, 8
    )
    assert least <= loads.min() <= loads.max() <= most


@pytest.mark.parametrize(
    ("weights", "limits", "message"),
    [
        (
            [3, 3, 3],
            (None, 5),
            r"cluster \d has a weight of 6, above its size_max of 5\..* size_max=7.51 would work",
        ),
        ([3, 3, 3], (4, None), r"a weight of 3, below its size_min of 4\..* size_min=1.49 would work"),
        ([3, 3, 3], (None, [5, 4.5]), "raising each size_max that is not 0 by 3.01 would work"),
        ([1, 1, 7], (None, 5), "row 2 is above every size_max. Split .* weighs 7"),
        (
            [1, 2, 2],
            (None, 2.25),
            "at most 2.25 in weight hold 4.5, but the weights add up to 5.* size_max=4.51",
        ),
    ],
)
def test_a_refusal_names_what_is_off(weights, limits, message):
    with pytest.raises(ValueError, match=message):
        by_weight(2, *limits).fit([[0.0], [1.0], [2.0]], sample_weight=weights)


@pytest.mark.shortened
@pytest.mark.parametrize("limits", [(None, None), (20, 45), (None, 40)])
@pytest.mark.parametrize("kind", ["blobs", "ties", "duplicates", "mostly_zero"])
@pytest.mark.parametrize("metric", METRICS)
def test_unit_weights_give_the_result_of_rows(metric, kind, limits):
    case = draw_case(0, kind, metric, n=200, k=6)
    expected = case.model(BalancedKMeans, size_min=limits[0], size_max=limits[1]).fit(case.x)
    for weights in None, np.ones(200):
        model = BalancedKMeans(**expected.get_params() | {"balance": "weight"}).fit(
            case.x, sample_weight=weights
        )
        assert_same_fit(model, expected)
        assert_array_equal(model.prices_, expected.prices_)


@pytest.mark.shortened("blobs-2-even", "ties-12-zeros", "duplicates-40-unequal")
@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("d", [2, 12, 40])
@pytest.mark.parametrize("kind", ["blobs", "ties", "duplicates", "heavy_tails"])
def test_the_result_is_the_same_on_every_path(kind, d, weighting, each_level, monkeypatch):
    """The clusters are large enough for samples, Newton steps and a sort."""
    rng = np.random.default_rng(d)
    x, weights = KINDS[kind](rng, 6000, d), WEIGHTS[weighting](rng, 6000)
    most = weights.sum() / 8 + weights.max() * 1.01

    def fit(n_threads):
        model = by_weight(8, None, most, max_iter=8, tol=0, random_state=0, n_threads=n_threads)
        return model.fit(x, sample_weight=weights)

    expected = fit(1)
    monkeypatch.delenv("BRISKMEANS_CHECK")
    for n_threads, _ in enumerate(each_level, 2):
        assert_same_fit(model := fit(n_threads), expected)
        assert_array_equal(model.prices_, expected.prices_)
    monkeypatch.setenv("BRISKMEANS_CHECK", "referee")
    assert_array_equal(expected.assign(x, None, most, sample_weight=weights), expected.labels_)


def test_predict_ignores_weights():
    rng = np.random.default_rng(0)
    x, weights = rng.lognormal(size=(2000, 2)), rng.lognormal(size=2000)
    model = by_weight(10, random_state=0).fit(x, sample_weight=weights)
    assert model.mean_weight_ is None
    assert_array_equal(model.predict(x, sample_weight=weights[::-1]), model.predict(x))
    assert (model.predict(x) != model.labels_).sum() == 0 < (model.nearest(x)[0] != model.labels_).sum()


def test_assign_closes_a_cluster_and_counts_weight():
    model = BalancedKMeans.from_centers([[0.0], [5.0], [10.0]], balance="weight")
    labels = model.assign([[0.0], [1], [2], [9]], size_max=[0, 3.5, 9], sample_weight=[2.5, 0.5, 4, 1])
    assert labels.tolist() == [1, 1, 2, 2]


def test_a_tiny_share_is_not_the_bottleneck_of_endless_paths():
    """Limits that differ by a rounding error leave shares of about 2^-50 of a row."""
    test_tighter_limits_are_met_or_refused_with_limits_that_work(82)


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_that_needs_repairs_converges_and_keeps_balanced_borders(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(700, 2)), rng.pareto(1.2, 700).clip(0.1, 60)
    mean = weights.sum() / 12
    model = by_weight(12, mean * 0.999, mean * 1.001, tol=0, random_state=0).fit(x, sample_weight=weights)
    assert model.stop_reason_ == "converged"
    assert np.abs(loads_of(model.predict(x), weights, 12) - mean).max() <= weights.max() + mean * 0.001


@pytest.mark.parametrize(
    ("balance", "weights", "missing"), [("rows", [9, 9, 9], "balance"), ("weight", None, "sample_weight")]
)
def test_a_limit_on_weight_that_would_count_rows_gets_a_warning(balance, weights, missing):
    model, x = BalancedKMeans(2, size_max=20, balance=balance), [[0.0], [1.0], [2.0]]
    with pytest.warns(UserWarning, match=f"Without {missing}.* size_max counts rows"):
        model.fit(x, sample_weight=weights)
    with pytest.warns(UserWarning, match=f"Without {missing}"):
        model.assign(x, size_max=20, sample_weight=weights)
