"""`TableKMeans` against its reference, bit for bit, and the cost against its formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import table_reference as reference
from briskmeans import KMeans, TableKMeans
from cases import SEEDS
from table_cases import assert_same_clusters, customers, features_of, standardised

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters")


def mixed(rng, n, n_numbers=5, n_categories=4, gaps=0.15):
    group = rng.integers(6, size=n)
    numbers = [
        rng.normal(size=6)[group] * 10.0 ** (j % 7) + rng.normal(size=n) * 10.0 ** (j % 7)
        for j in range(n_numbers)
    ]
    codes = [
        (group * j + (rng.random(n) < 0.3) * rng.integers(9, size=n)) % (2 + 3 * j)
        for j in range(n_categories)
    ]
    return [
        np.where(rng.random(n) < gaps, np.nan if column.dtype == float else -1, column)
        for column in numbers + codes
    ]


def far_apart(rng, n):
    """Columns whose ranges need integer arithmetic in the sums, and whose squares would overflow."""
    return [column * scale for column, scale in zip(mixed(rng, n, 3, 0), [1e-290, 1.0, 1e280], strict=True)]


def near_ties(rng, n):
    """Rows on a grid, moved by less than float32 can show, and an outlier that blunts the filter."""
    columns = [rng.integers(4, size=n) + rng.normal(size=n) * 1e-9 for _ in range(3)]
    columns[0][0] = 1e6
    return [*columns, rng.integers(-1, 2, size=n)]


TABLES = {
    "mixed": mixed,
    "numbers": lambda rng, n: mixed(rng, n, 17, 0),
    "categories": lambda rng, n: mixed(rng, n, 0, 3),
    "complete": lambda rng, n: mixed(rng, n, 8, 2, gaps=0),
    "mostly_missing": lambda rng, n: mixed(rng, n, 2, 2, gaps=0.75),
    "few_distinct": lambda rng, n: [rng.integers(-1, 2, size=n), rng.integers(3, size=n) / 10],
    "constant": lambda rng, n: [*mixed(rng, n, 2, 1, gaps=0.5), np.full(n, 0.1), np.zeros(n, int)],
    "offset": lambda rng, n: [column + 1e15 for column in mixed(rng, n, 3, 0)],
    "far_apart": far_apart,
    "near_ties": near_ties,
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "counts": lambda rng, n: rng.integers(3, size=n),
    "unequal": lambda rng, n: 10 ** rng.uniform(-30, 30, n),
}


def frame_of(columns):
    def column(values):
        return (
            pd.Categorical.from_codes(values, range(values.max() + 1)) if values.dtype.kind == "i" else values
        )

    return pd.DataFrame({f"c{position}": column(values) for position, values in enumerate(columns)})


def assert_follows_reference(columns, k, seed, weights=None, column_weights=None, levels=(None,), **rules):
    table = reference.Table(columns, weights, column_weights)
    expected, frame = reference.kmeans(table, k, np.random.RandomState(seed), **rules), frame_of(columns)
    named = column_weights and dict(zip(frame, column_weights, strict=True))
    for _ in levels:
        model = TableKMeans(k, n_init=1, column_weights=named, random_state=seed, **rules)
        model.fit(frame, sample_weight=weights)
        assert_array_equal(model.labels_, expected.labels)
        assert_array_equal(features_of(model), expected.centers)
        assert (model.inertia_, model.n_iter_, model.stop_reason_) == (
            expected.inertia,
            expected.n_iter,
            expected.stop_reason,
        )
        assert_array_equal(model.predict(frame), model.labels_)
        assert model.score(frame, sample_weight=weights) == -model.inertia_


@pytest.mark.shortened
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("k", [3, 19])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kind", TABLES)
def test_a_fit_equals_the_reference(kind, weights, k, seed, each_level):
    rng = np.random.default_rng(seed)
    assert_follows_reference(
        TABLES[kind](rng, 400), k, seed, WEIGHTS[weights](rng, 400), levels=each_level, tol=0
    )


@pytest.mark.parametrize("rules", [{"tol": 0.01}, {"max_iter": 2}])
def test_column_weights_and_stop_rules(rules):
    columns = mixed(np.random.default_rng(0), 900, 3, 2)
    assert_follows_reference(columns, 5, 0, column_weights=[30.0, 0.0, 1.0, 0.1, 7.0], **rules)


@pytest.mark.parametrize("weights", ["none", "counts"])
def test_a_long_table_is_seeded_from_a_sample(weights):
    rng = np.random.default_rng(0)
    assert_follows_reference(mixed(rng, 30_000, 2, 1), 3, 0, WEIGHTS[weights](rng, 30_000), max_iter=3)


def test_the_sample_keeps_a_small_distant_cluster():
    x = np.random.default_rng(0).normal(size=(300_000, 2))
    x[[7, 200_000]] = 1e4
    assert np.bincount(TableKMeans(2, n_init=1, max_iter=1, random_state=0).fit(x).labels_).min() == 2


def test_an_empty_cluster_takes_the_costliest_row(monkeypatch):
    """The only rows that differ from the first two are too light for the sample, so the start has repeats."""
    moved, relocate = [], reference.relocate

    def watched(labels, *arguments):
        before = labels.copy()
        relocate(labels, *arguments)
        moved.append((labels != before).sum())

    monkeypatch.setattr(reference, "relocate", watched)
    numbers, codes, weights = np.arange(17_000.0) % 2, np.arange(17_000) % 2, np.ones(17_000)
    numbers[5:9], codes[5:9], weights[5:9] = [0.2, np.nan, 0.4, 0.7], [-1, 2, 0, 1], 1e-9
    assert_follows_reference([numbers, codes], 5, 0, weights, tol=0)
    assert sum(moved) > 0


def test_the_inertia_is_the_documented_cost():
    frame, weights = customers().drop(columns="joined"), np.arange(300) % 4
    model = TableKMeans(4, column_weights={"plan": 3}, random_state=0).fit(frame, sample_weight=weights)
    total = 0
    for name, column in frame.items():
        rows = column.notna().to_numpy()
        values, w, labels = column[rows], weights[rows], model.labels_[rows]
        if name in model.shares_:
            shares, overall = (
                pd.DataFrame(model.shares_[name]),
                pd.Series(w).groupby(values.to_numpy()).sum() / w.sum(),
            )
            own = shares.to_numpy()[labels, shares.columns.get_indexer(values.tolist())]
            terms = (1 - 2 * own + (shares**2).sum(axis=1).to_numpy()[labels]) / (1 - (overall**2).sum())
        else:
            terms = (values - model.centers_[name].to_numpy()[labels]) ** 2 / np.cov(
                values, aweights=w, ddof=0
            )
        total += (3 if name == "plan" else 1) * (w * terms).sum()
    assert model.inertia_ == pytest.approx(total, 1e-12)


def test_each_observed_cell_adds_one_to_the_total():
    frame = customers()
    assert TableKMeans(1).fit(frame).inertia_ == pytest.approx(frame.notna().to_numpy().sum(), 1e-12)


def test_a_complete_table_is_k_means_of_its_standardised_matrix():
    frame = customers(gaps=0)
    model, matrix = TableKMeans(7, n_init=3, tol=0, random_state=0).fit(frame), standardised(frame)
    expected = KMeans(7, n_init=3, tol=0, random_state=0).fit(matrix)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.transform(frame), expected.transform(matrix), 1e-9)
    for found, wanted in zip(model.nearest(frame, 3), expected.nearest(matrix, 3), strict=True):
        assert_allclose(found, wanted, 1e-9)


@pytest.mark.parametrize("kind", ["mixed", "categories", "near_ties"])
def test_threads_and_the_order_of_columns_change_nothing(kind, monkeypatch):
    frame = frame_of(TABLES[kind](np.random.default_rng(0), 20_000))
    params = {"n_clusters": 9, "n_init": 2, "local_search": 3, "max_iter": 30, "random_state": 0}
    expected = TableKMeans(n_threads=1, **params).fit(frame)
    assert_same_clusters(
        TableKMeans(**params).fit(frame.iloc[:, ::-1].set_axis(frame.columns, axis=1)), expected
    )
    monkeypatch.setenv("BRISKMEANS_CHECK", "simulate")
    assert_same_clusters(TableKMeans(n_threads=7, **params).fit(frame), expected)


@pytest.mark.parametrize("n", [300, 20_000])
def test_empty_rows_and_idle_columns_change_nothing(n):
    frame, params = customers(n), {"n_clusters": 7, "n_init": 2, "local_search": 3, "random_state": 0}
    expected = TableKMeans(**params).fit(frame)
    spread = frame.set_axis(2 * frame.index + 1).reindex(range(2 * n))
    model = TableKMeans(**params).fit(spread.assign(a=7.3, b="same", c=np.nan, d=None))
    assert (model.labels_[::2] == -1).all()
    assert_array_equal(model.labels_[1::2], expected.labels_)
    assert model.inertia_ == expected.inertia_
    pd.testing.assert_frame_equal(model.centers_[list(frame)], expected.centers_, check_exact=True)
    assert model.centers_.iloc[0, -4:].fillna("none").tolist() == [7.3, "same", "none", "none"]


def test_a_column_that_is_constant_but_for_rounding_changes_nothing():
    frame = customers()
    rounded = frame.assign(total=[0.3, 0.1 + 0.2] * 150)
    assert_same_clusters(*(TableKMeans(4, random_state=0).fit(table) for table in (rounded, frame)))


def test_restarts_and_local_search_lower_the_inertia():
    frame = frame_of(mixed(np.random.default_rng(0), 2000))
    one, ten, searched = (
        TableKMeans(30, random_state=0, **params).fit(frame)
        for params in ({"n_init": 1}, {}, {"local_search": 10})
    )
    assert searched.inertia_ < ten.inertia_ < one.inertia_
    assert_array_equal(searched.predict(frame), searched.labels_)
    assert searched.score(frame) == -searched.inertia_
    assert_allclose(pd.DataFrame(searched.shares_["c8"]).sum(axis=1), 1)
