"""`init="optimal"` against brute force and dynamic programming, both in exact arithmetic."""

from fractions import Fraction
from functools import cache
from itertools import accumulate, combinations, pairwise

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from briskmeans import KMeans, fit_many
from cases import assert_same_fit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
VALUES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "grid": lambda _, n: np.arange(n, dtype=float),
    "few": lambda rng, n: rng.integers(-4, 5, n).astype(float),
    "far": lambda rng, n: 1e9 + rng.normal(size=n),
    "far_groups": lambda rng, n: rng.choice([-1e11, 0, 1e9], n) + rng.normal(size=n),
    "outliers": lambda rng, n: np.r_[-1e100, 1e40, rng.normal(size=n - 2) * 1e-20],
    "heavy_tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "doubling": lambda _, n: 2.0 ** np.arange(n),
}
WEIGHTS = {
    "none": lambda rng, n: np.ones(n),
    "counts": lambda rng, n: np.r_[1, rng.integers(0, 4, n - 1)].astype(float),
    "wild": lambda rng, n: 10.0 ** rng.integers(-25, 25, n),
}


def segment_costs(x, weights):
    """The exact cost of the values from `start` up to `end`, once they are sorted."""
    points = sorted((Fraction(value), Fraction(weight)) for value, weight in zip(x, weights, strict=True))
    sums = [[0, *accumulate(weight * value**power for value, weight in points)] for power in range(3)]

    @cache
    def cost(start, end):
        weight, total, squares = (column[end] - column[start] for column in sums)
        return squares - total**2 / weight if weight else 0

    return cost


def exact_sse(x, weights, labels):
    return sum(
        segment_costs(x[own], weights[own])(0, own.sum()) for own in labels == np.unique(labels)[:, None]
    )


def assert_optimal(x, weights, k, least):
    given = None if (weights == 1).all() else weights
    model = KMeans(k, init="optimal").fit(x[:, None], sample_weight=given)
    assert exact_sse(x, weights, model.labels_) <= least * (1 + Fraction(1, 10**12))
    assert (np.diff(model.cluster_centers_[:, 0]) >= 0).all()


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("kind", VALUES)
def test_against_brute_force(kind, weighting):
    rng = np.random.default_rng(0)
    for n in (3, 7, 10, 10):
        x, weights = VALUES[kind](rng, n), WEIGHTS[weighting](rng, n)
        cost = segment_costs(x, weights)
        for k in range(1, n + 1):
            every = ((0, *cuts, n) for cuts in combinations(range(1, n), k - 1))
            assert_optimal(x, weights, k, min(sum(cost(*ends) for ends in pairwise(cuts)) for cuts in every))


@pytest.mark.shortened("normal", "far_groups", "outliers")
@pytest.mark.parametrize("kind", VALUES)
def test_against_dynamic_programming(kind):
    rng, n = np.random.default_rng(1), 100
    x, weights = VALUES[kind](rng, n), list(WEIGHTS.values())[len(kind) % 3](rng, n)
    cost = segment_costs(x, weights)
    least = [cost(0, end) for end in range(n + 1)]
    for k in range(2, 8):
        least = [min(least[start] + cost(start, end) for start in range(end + 1)) for end in range(n + 1)]
        assert_optimal(x, weights, k, least[n])


@pytest.mark.parametrize("k", [2, 37, 600, 999])
def test_an_even_grid_where_many_partitions_tie(k):
    small, n_large = divmod(1000, k)
    least = sum(size * (size**2 - 1) / 12 for size in [small + 1] * n_large + [small] * (k - n_large))
    assert KMeans(k, init="optimal").fit(np.arange(1000.0)[:, None]).inertia_ == least


@pytest.mark.parametrize("kind", ["normal", "heavy_tails"])
def test_the_best_single_cut_of_many_values(kind):
    x = np.sort(VALUES[kind](np.random.default_rng(0), 600_000).round(4))
    left, counts = np.cumsum(x - x.mean())[:-1], np.arange(1.0, len(x))
    cut = 1 + np.argmax(left**2 / (counts * (len(x) - counts)))
    model = KMeans(2, init="optimal", max_iter=1).fit(np.random.default_rng(0).permutation(x)[:, None])
    assert_allclose(model.cluster_centers_[:, 0], [x[:cut].mean(), x[cut:].mean()], rtol=1e-9)


def test_one_result_on_any_threads_in_any_form(each_level):
    rng = np.random.default_rng(0)
    x, weights = rng.lognormal(size=(300_000, 1)).round(3), rng.random(300_000)
    expected = KMeans(9, init="optimal", n_threads=1).fit(x, sample_weight=weights)
    assert expected.inertia_ < KMeans(9, random_state=0).fit(x, sample_weight=weights).inertia_
    for _ in each_level:
        model = KMeans(9, init="optimal", n_init=5, n_threads=3)
        assert_same_fit(model.fit(scipy.sparse.csr_array(x), sample_weight=weights), expected)
    fits = fit_many([x[:50], x], 9, init="optimal", sample_weight=[None, weights])
    assert_array_equal(fits.centers[1], expected.cluster_centers_)


def test_refusals():
    with pytest.raises(ValueError, match="init='optimal' takes one feature, but X has 2"):
        KMeans(2, init="optimal").fit(np.eye(2))
    with pytest.raises(ValueError, match="needs metric='euclidean'"):
        KMeans(2, init="optimal", metric="manhattan").fit([[1], [2]])
