"""Assignments within size limits: against the reference, against SciPy, and with the prices' certificate."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import reference
from briskmeans import BalancedKMeans, KMeans
from cases import KINDS, METRICS, SEEDS, Case, assert_same_fit, blobs, draw_case

pytestmark = [
    pytest.mark.usefixtures("audit"),
    pytest.mark.filterwarnings("ignore:Number of distinct clusters", "ignore:The centers entered"),
]
LIMITS = ["equal", "fixed", "tight", "least", "most"]


def draw_limits(rng, kind, n, k):
    sizes = 1 + rng.multinomial(n - k, rng.dirichlet(np.full(k, 3)))
    return {
        "equal": (np.full(k, n // k), np.full(k, -(-n // k))),
        "fixed": (sizes, sizes),
        "tight": (np.maximum(sizes - rng.integers(3, size=k), 0), sizes + rng.integers(3, size=k)),
        "least": (np.full(k, int(0.8 * n / k)), np.full(k, n)),
        "most": (np.zeros(k, int), np.full(k, int(1.2 * n / k) + 1)),
    }[kind]


@pytest.mark.shortened
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_equals_the_reference(kind, metric, seed, each_level):
    rng = np.random.default_rng([seed, len(kind), len(metric)])
    n, k = int(rng.choice([12, 40, 70])), int(rng.choice([1, 2, 3, 6]))
    center = "median" if metric == "manhattan" and (seed + len(kind)) % 2 else "mean"
    case = draw_case(seed, kind, metric, n=n, k=k, max_iter=3, center=center)
    least, most = draw_limits(rng, rng.choice(LIMITS), n, k)
    expected = Case(case.x, case.start, case.weights, {**case.rules, "sizes": (least, most)})
    for _ in each_level:
        model = case.model(BalancedKMeans, size_min=least, size_max=most)
        for x in case.x, scipy.sparse.csr_array(case.x):
            expected.compare(model.fit(x, sample_weight=case.weights))
            assert_array_equal(model.assign(x, least, most, sample_weight=case.weights), model.labels_)


@pytest.mark.parametrize("seed", range(20 * len(SEEDS)))
def test_ties_go_to_the_earlier_row(seed):
    rng = np.random.default_rng(seed)
    metric, n, k = rng.choice(["chebyshev", "manhattan", "euclidean"]), 50, int(rng.integers(2, 17))
    x, centers = rng.integers(3, size=(n, 2)).astype(float), rng.integers(3, size=(k, 2)).astype(float)
    weights, limits = rng.choice([0.0, 1, 1, 2], n), draw_limits(rng, LIMITS[seed % 5], n, k)
    found = BalancedKMeans.from_centers(centers, metric=metric).assign(x, *limits, sample_weight=weights)
    assert_array_equal(found, reference.assign_within(x, centers, weights, metric, *limits))


RANGES = {
    **{f"fill {fill:g}": ([fill], [1]) for fill in (1e9, 1e20, -3.4e38, 1e100, 1e150)},
    "fills of three sizes": ([1e20, -1e60, 1e140], [1]),
    **{f"weight {weight:g}": ([], [weight]) for weight in (1e15, 1e40, 1e300, 1e-300)},
    "fills and weights": ([1e30, 1e30], [1e-200, 1e200, 1e50]),
}


@pytest.mark.shortened
@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("name", RANGES)
def test_values_of_any_range_get_the_cheapest_labels(name, limits, each_level):
    rng = np.random.default_rng([len(name), LIMITS.index(limits)])
    (fills, heavy), n, k = RANGES[name], 40, 5
    x, weights = rng.random((n, rng.choice([2, 12]))) * rng.choice([1, 1e-60]), np.ones(n)
    x[: len(fills)], weights[-len(heavy) :] = np.reshape(fills, (-1, 1)), heavy
    least, most = draw_limits(rng, limits, n, k)
    case = Case(x, x[:k], weights, {"metric": rng.choice(["euclidean", "manhattan"]), "max_iter": 2})
    expected = Case(x, x[:k], weights, {**case.rules, "sizes": (least, most)})
    for _ in each_level:
        model = case.model(BalancedKMeans, size_min=least, size_max=most)
        expected.compare(model.fit(x, sample_weight=weights))


@pytest.mark.parametrize("fill", [1e20, 1e150])
def test_a_far_row_leaves_many_others_their_cheapest_labels(fill):
    x = np.random.default_rng(0).random((3000, 2))
    x[0] = fill
    labels = BalancedKMeans.from_centers(x[:11]).assign(x, size_max=[1] + [300] * 10)
    assert_array_equal(labels[1:] - 1, BalancedKMeans.from_centers(x[1:11]).assign(x[1:], size_max=300))


@pytest.mark.parametrize("n", [150, 200, 400])
def test_a_matching_of_wide_rows_is_scipys(n):
    rng = np.random.default_rng(n)
    x, centers = rng.normal(size=(n, 40)), rng.normal(size=(200, 40))
    least, most = np.zeros(200, int), np.full(200, -(-n // 200))
    labels, table = (
        BalancedKMeans.from_centers(centers).assign(x, least, most),
        cdist(x, centers, "sqeuclidean"),
    )
    assert table[np.arange(n), labels].sum() == pytest.approx(least_cost(table, least, most), rel=1e-11)


def least_cost(table, least, most):
    """The least total cost within the limits, by SciPy's matching of rows to the places in the clusters."""
    n, k = table.shape
    n_free = n - least.sum()
    required = table[:, np.repeat(np.arange(k), least)]
    if (most - least >= n_free).all():
        # No upper limit can bind, so each row without a required place goes to its cheapest cluster.
        optional = np.tile(table.min(axis=1, keepdims=True), n_free)
    else:
        optional = table[:, np.repeat(np.arange(k), np.minimum(most - least, n_free))]
    # Spare rows fill the optional places that stay empty, and no others.
    spare = np.r_[np.full(required.shape[1], np.inf), np.zeros(optional.shape[1])]
    square = np.r_[np.c_[required, optional], np.tile(spare, (len(spare) - n, 1))]
    return square[linear_sum_assignment(square)].sum()


@pytest.mark.shortened
@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("kind", ["blobs", "ties", "duplicates", "heavy_tails", "noise"])
def test_the_cost_is_scipys(kind, limits):
    rng = np.random.default_rng([len(kind), LIMITS.index(limits)])
    metric, k = rng.choice(METRICS), int(rng.choice([3, 20, 45]))
    case = draw_case(1, kind, metric, n=600, k=k, max_iter=3)
    least, most = draw_limits(rng, limits, 600, k)
    model = case.model(BalancedKMeans, size_min=least, size_max=most).fit(case.x, sample_weight=case.weights)
    sizes = np.bincount(model.labels_, minlength=k)
    assert ((least <= sizes) & (sizes <= most)).all()
    weights = np.ones(600) if case.weights is None else case.weights
    x = reference.prepare(case.x, weights, metric)[0]
    table = np.stack(
        [weights * reference.costs(x, center, metric) for center in model.cluster_centers_], axis=1
    )
    assert model.inertia_ == pytest.approx(least_cost(table, least, most), rel=1e-11)


@pytest.mark.shortened("2-asarray-10", "3-csr_array-10", "12-asarray-200")
@pytest.mark.parametrize("n_crossing", [10, 200])
@pytest.mark.parametrize(("d", "form"), [(2, np.asarray), (12, np.asarray), (3, scipy.sparse.csr_array)])
def test_many_small_clusters_across_a_gap(d, form, n_crossing):
    """With few crossings, no sample corrects the prices first, so each path search reaches all clusters."""
    rng, n, k = np.random.default_rng(d), 1600, 800
    centers, least, most = rng.random((k, d)), np.full(k, 2), np.full(k, 2)
    centers[:150, 0] += 30
    x = centers.repeat(2, axis=0) + rng.normal(size=(n, d)) / 300
    x[:n_crossing, 0] -= 30
    labels = BalancedKMeans.from_centers(centers).assign(form(x), least, most)
    table = cdist(x, centers, "sqeuclidean")
    assert table[np.arange(n), labels].sum() == pytest.approx(least_cost(table, least, most), rel=1e-11)


def test_a_single_row_that_must_cross_a_gap_finds_its_far_cluster():
    rng = np.random.default_rng(0)
    centers = rng.random((200, 2)) + 30 * (np.arange(200)[:, None] == 0)
    x = centers.repeat(80, axis=0) + rng.normal(size=(16_000, 2)) / 1000
    x[0] -= 30
    labels = BalancedKMeans.from_centers(centers).assign(x)
    assert (labels[1:80] == 0).all()
    assert set(np.bincount(labels)) == {80}


@pytest.mark.parametrize("seed", range(10 * len(SEEDS)))
def test_a_sample_can_meet_very_uneven_limits(seed):
    rng = np.random.default_rng(seed)
    n, k = int(rng.integers(256, 3000)), int(rng.choice([2, 5, 60]))
    x = np.sort(rng.lognormal(size=(n, 2)), axis=0)
    sizes = 1 + rng.multinomial(n - k, rng.dirichlet(np.full(k, 0.2)))
    least, most = [(sizes, sizes), (0, sizes), (sizes, n)][seed % 3]
    model = BalancedKMeans(k, size_min=least, size_max=most, random_state=seed, max_iter=3).fit(x)
    assert_array_equal(np.bincount(model.labels_, minlength=k), sizes)


@pytest.mark.shortened("blobs-2-100", "ties-12-10", "mostly_zero-12-10", "duplicates-40-33")
@pytest.mark.parametrize(("d", "k"), [(2, 100), (12, 10), (40, 33)])
@pytest.mark.parametrize(
    "kind", ["blobs", "ties", "duplicates", "heavy_tails", "dominant_column", "mostly_zero"]
)
def test_rows_enough_for_samples_and_threads(kind, d, k, each_level, monkeypatch):
    case = draw_case(3, kind, n=6000, d=d, k=k, max_iter=3)
    least, most = draw_limits(np.random.default_rng(d), LIMITS[(d + len(kind)) % 5], 6000, k)
    model = case.model(BalancedKMeans, size_min=least, size_max=most)

    def fit(n_threads):
        return BalancedKMeans(**model.get_params() | {"n_threads": n_threads}).fit(
            case.x, sample_weight=case.weights
        )

    expected = fit(1)
    for n_threads, _ in enumerate(each_level, 2):
        assert_same_fit(fit(n_threads), expected)
    # Without a filter, and from no prices at all.
    monkeypatch.setenv("BRISKMEANS_CHECK", "referee")
    assert_array_equal(expected.assign(case.x, least, most, sample_weight=case.weights), expected.labels_)


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["blobs", "ties", "one_ulp_apart", "outliers", "mostly_zero"])
def test_limits_that_never_bind_give_the_bits_of_kmeans(kind, metric):
    case = draw_case(2, kind, metric, n=700, k=5)
    params = {"metric": metric, "random_state": 1, "n_init": 2, "max_iter": 20}
    free = KMeans(5, **params).fit(case.x, sample_weight=case.weights)
    model = BalancedKMeans(5, size_max=700, **params).fit(case.x, sample_weight=case.weights)
    assert_same_fit(model, free)
    assert_array_equal(model.history_["labels_changed"], free.history_["labels_changed"])


BULK = {
    "all rows equal": lambda x: (np.ones_like(x), x[:30], None),
    "equal centres": lambda x: (x, x[:1].repeat(30, axis=0), None),
    "five distinct rows": lambda x: (x[np.arange(len(x)) % 5], x[:30], None),
    "weights mostly zero": lambda x: (x, x[:30], np.arange(len(x)) % 10 == 0),
}


@pytest.mark.shortened("all rows equal", "weights mostly zero")
@pytest.mark.parametrize("name", BULK)
def test_bulk_ties_take_little_work(name):
    x, start, weights = BULK[name](blobs(np.random.default_rng(0), 30_000, 3))
    model = BalancedKMeans(30, init=start, max_iter=2).fit(x, sample_weight=weights)
    assert set(np.bincount(model.labels_)) == {1000}
    assert model.history_["distances"].max() < 20 * 30_000 * 30


@pytest.mark.parametrize("metric", METRICS)
def test_bounds_skip_work_in_later_passes_and_change_no_label(metric):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24_000, 3)) + 6 * rng.uniform(1, 9, size=(12, 3)).repeat(2000, axis=0)
    model = BalancedKMeans(12, 1900, 2100, metric=metric, max_iter=25, tol=0, random_state=0).fit(x[:-500])
    assert model.history_["distances"][-1] < len(model.labels_) * 12
    assert_array_equal(model.assign(x[:-500], 1900, 2100), model.labels_)


def test_rows_deep_inside_a_cluster_are_skipped():
    x = np.random.default_rng(0).lognormal(size=(100_000, 2))
    model = BalancedKMeans(5, 18_000, 22_000, max_iter=30, tol=0, random_state=0).fit(x)
    assert model.history_["rows_visited"][-1] < 0.8 * len(x)


def test_equal_rows_move_together():
    rng = np.random.default_rng(0)
    plain = rng.normal(size=(20_000, 8))
    work = [
        BalancedKMeans(40, max_iter=1, random_state=0).fit(x).history_["distances"][0]
        for x in (plain, plain * (rng.random((20_000, 1)) > 0.9))
    ]
    assert work[1] < work[0]


def test_rows_whose_values_and_weights_are_swapped_are_not_equal():
    x = np.array([[2.0], [4.0], [2.0], [4.0]])
    assert BalancedKMeans.from_centers(x[:2]).assign(x, 0, sample_weight=[4, 2, 4, 2]).tolist() == [
        0,
        1,
        0,
        1,
    ]


@pytest.mark.parametrize("seed", range(12))
def test_ties_among_many_clusters_do_not_depend_on_the_filter(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x, centers = (rng.integers(60, size=(n, 2)).astype(float) for n in (1200, 300))
    model = BalancedKMeans.from_centers(centers * 0.5)
    labels = model.assign(x)
    monkeypatch.setenv("BRISKMEANS_CHECK", "referee")
    assert_array_equal(model.assign(x), labels)


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_row_whose_copies_fill_many_clusters(metric, limits):
    rng = np.random.default_rng(LIMITS.index(limits))
    x = rng.normal(size=(90, 2)).round(1) * (rng.random((90, 1)) > 0.6)
    least, most = draw_limits(rng, limits, 90, 30)
    case = Case(x, rng.normal(size=(30, 2)).round(1), None, {"metric": metric, "max_iter": 2})
    expected = Case(x, case.start, None, {**case.rules, "sizes": (least, most)})
    expected.compare(case.model(BalancedKMeans, size_min=least, size_max=most).fit(x))
