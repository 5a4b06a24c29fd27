import tracemalloc
from functools import partial
from zlib import crc32

import dask
import dask.array as da
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder, StandardScaler

import briskmeans.dask
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, TableKMeans, summarize
from cases import METRICS, blobs

X = blobs(np.random.default_rng(0), 400, 4) * [1, 2, 3, 4]
TOPICS = [["cat", "dog", "pet"], ["tax", "bank", "loan"], ["goal", "ball", "team"]]
TEXTS = [
    " ".join(["the", *np.random.default_rng(i).choice(TOPICS[i % 3], 4), f"w{i % 20}"]) for i in range(90)
]


def customers():
    rng, rich = np.random.default_rng(0), np.arange(200) % 2 == 1
    table = pd.DataFrame(
        {
            "id": [f"c{number}" for number in range(200)],
            "income": np.where(rich, 90_000, 30_000) + rng.normal(0, 9000, 200).round(),
            "age": rng.integers(20, 70, 200),
            "plan": np.where(rich, "pro", "free"),
            "zip": np.where(rich & (rng.random(200) < 0.6), 10001, 20002),
            "joined": pd.date_range("2020", periods=200),
            "note": np.where(rich, "yacht golf", "bus"),
        }
    )
    table.loc[::7, "income"] = np.nan
    table.loc[0, "plan"] = None
    return table, rich


def assert_same_summary(found, expected):
    assert found.keys() == expected.keys()
    for name in found:
        if name in ("central_rows", "features", "description"):
            assert list(found[name]) == list(expected[name]), name
        else:
            assert_allclose(np.hstack(found[name]), np.hstack(expected[name]), 1e-9, err_msg=name)


@pytest.mark.filterwarnings("ignore:The centers entered a cycle")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans, BisectingKMeans, BalancedKMeans])
def test_each_column(estimator, metric):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = estimator(6, metric=metric, random_state=0).fit(frame)
    labels = model.labels_ if estimator is BalancedKMeans else None
    summary = pd.DataFrame(summarize(model, frame, labels=labels, n_top_features=2))
    distances, gaps = (
        model.transform(frame),
        model.transform(pd.DataFrame(model.cluster_centers_, None, list("abcd"))),
    )
    np.fill_diagonal(gaps, np.inf)
    assert len(summary) == 6
    for cluster, row in summary.iterrows():
        members = np.flatnonzero(model.labels_ == cluster)
        assert (row["size"], row.share) == (len(members), len(members) / 400)
        assert row.spread == pytest.approx(distances[members, cluster].mean())
        assert (row.nearest, row.nearest_distance) == (
            gaps[cluster].argmin(),
            pytest.approx(gaps[cluster].min()),
        )
        assert row.central_rows == list(members[distances[members, cluster].argsort()[:3]])
        means = frame.iloc[members].mean()
        assert row.features == list((abs(means - frame.mean()) / frame.std()).nlargest(2).index)
        assert_allclose([row.means, row.overall_means], [means[row.features], frame.mean()[row.features]])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_weights_are_repeats(form):
    weights, model = np.arange(400) % 3, KMeans(5, random_state=0).fit(X)
    found = summarize(model, form(X), sample_weight=weights, n_central_rows=1)
    expected = summarize(model, X.repeat(weights, axis=0), n_central_rows=1)
    expected["central_rows"] = [
        list(np.arange(400).repeat(weights)[rows]) for rows in expected["central_rows"]
    ]
    assert_same_summary(found, expected)


def test_central_rows_of_a_long_table():
    x = np.random.default_rng(0).integers(2000, size=(150_000, 1)).astype(float)
    found = summarize(KMeans.from_centers([[500.0], [1500.0]]), x, n_central_rows=100)["central_rows"]
    assert found[1] == list(abs(x[:, 0] - 1500).argsort(kind="stable")[:100])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pd.DataFrame.convert_dtypes])
def test_a_messy_table_is_described_in_its_own_units(form):
    if form is pl.from_pandas:
        pytest.importorskip("sklearn", "1.10", reason="the oldest cannot read the newest Polars")
    table, rich = customers()
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["income"]),
        (OneHotEncoder(sparse_output=False), ["zip"]),
        (TfidfVectorizer(), "note"),
    )
    model = make_pipeline(prepare, PCA(2), KMeans(2, n_init=5, random_state=0)).fit(form(table))
    row = pd.DataFrame(summarize(model, form(table))).iloc[model[-1].labels_[1]]
    assert set(row.features) == {"income", "zip=10001", "yacht", "golf"}
    assert row.means[row.features.index("income")] == pytest.approx(table.income[rich].mean())
    assert f"income {table.income[rich].mean():,.0f} (overall {table.income.mean():,.0f})" in row.description
    assert f"zip=10001 {(table.zip[rich] == 10001).mean():.0%} (overall" in row.description


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.to_numpy])
def test_every_column_counts_where_the_first_step_takes_them_all(form):
    table, rich = customers()

    class Picker(BaseEstimator):
        def transform(self, rows):
            cells = rows if isinstance(rows, np.ndarray) else nw.from_native(rows).rows()
            return np.array([[(row[2] == "pro") + crc32(repr(list(row)).encode()) / 1e11] for row in cells])

    model = Pipeline([("pick", Picker()), ("skip", "passthrough"), ("fit", KMeans.from_centers([[0], [1]]))])
    found = summarize(model, form(table.drop(columns=["id", "note"])), n_top_features=2)
    names = ["x2=pro", "x0"] if form is pd.DataFrame.to_numpy else ["plan=pro", "income"]
    assert found["features"][1] == names
    assert found["means"][0] == pytest.approx([0.99, table.income[~rich].mean()])


@pytest.mark.parametrize(
    "steps", [[TfidfVectorizer()], [CountVectorizer(), TfidfTransformer(), TruncatedSVD(4, random_state=0)]]
)
@pytest.mark.parametrize("form", [list, iter, pd.Series, lambda texts: dict(enumerate(texts)).values()])
def test_the_top_terms_of_texts(steps, form):
    model = make_pipeline(*steps, KMeans(3, metric="cosine", local_search=5, random_state=0)).fit(TEXTS)
    found = summarize(model, form(TEXTS), n_top_features=3)
    assert sorted(map(sorted, found["features"])) == sorted(map(sorted, TOPICS))
    assert found["description"][0] == ", ".join(found["features"][0])


def scaled(*columns):
    return make_column_transformer((StandardScaler(), list(columns)))


def lowered(texts):
    return [text.lower() for text in texts]


READERS = {
    "imputed": (
        [SimpleImputer(strategy="most_frequent").set_output(transform="pandas"), scaled("age")],
        {"age"},
    ),
    "union": (
        [make_union(make_column_transformer((TfidfVectorizer(), "note")), scaled("age"), scaled("age"))],
        {"age", "bus", "golf", "yacht"},
    ),
    "picked": ([FunctionTransformer(lambda table: table[["zip", "age"]]), PCA(1)], {"zip", "age"}),
    "derived": (
        [FunctionTransformer(lambda table: table.assign(months=12 * table.age)), scaled("months")],
        {"months"},
    ),
    "selected": (
        [FunctionTransformer(lambda table: table[["age", "zip"]]), VarianceThreshold(1000)],
        {"zip"},
    ),
    "cleaned": (
        [FunctionTransformer(lambda table: table["note"]), FunctionTransformer(lowered), TfidfVectorizer()],
        {"bus", "golf", "yacht"},
    ),
    "binned": (
        [make_column_transformer((make_pipeline(Binarizer(threshold=40), OneHotEncoder()), ["age"]))],
        {"age"},
    ),
    "remainder": (
        [make_column_transformer(("drop", ["id", "income", "plan", "note"]), remainder="passthrough")],
        {"age", "zip"},
    ),
    "records": (
        [FunctionTransformer(lambda table: table[["age", "note"]].to_dict("records")), DictVectorizer()],
        {"age", "note=bus", "note=yacht golf"},
    ),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("frozen", [False, True])
def test_the_features_are_those_that_reach_the_model(name, frozen):
    table, (steps, expected) = customers()[0].drop(columns="joined"), READERS[name]
    prepare = clone(make_pipeline(*steps)).fit(table)
    model = make_pipeline(FrozenEstimator(prepare) if frozen else prepare, KMeans(2, random_state=0)).fit(
        table
    )
    found = summarize(model, table, n_top_features=99)
    assert sorted(set(np.hstack(found["features"]))) == sorted(expected)
    assert all(len(names) == len(set(names)) for names in found["features"])
    if "age" in expected:
        assert found["overall_means"][0][found["features"][0].index("age")] == pytest.approx(table.age.mean())


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
def test_the_columns_of_an_array_keep_their_names(form):
    x = np.array([[20, 7, 1, 900], [22, 7, 1, 900], [60, 8, np.nan, 100], [64, 8, np.nan, 100]])
    prepare = make_column_transformer((StandardScaler(), [3, 0]), (OneHotEncoder(), [2]))
    model = make_pipeline(prepare, KMeans(2, random_state=0)).fit(x)
    found = summarize(model, form(x), feature_names=["age", "unused", "cars", "rent"])["description"]
    assert (
        found[model[-1].labels_[0]]
        == "rent 900 (overall 500), cars=1 100% (overall 50%), age 21 (overall 41.5)"
    )


def test_columns_are_found_by_their_names_in_the_fit():
    table = customers()[0][["age", "zip"]]
    model = make_pipeline(scaled(0), KMeans(2, random_state=0)).fit(table)
    assert_same_summary(summarize(model, table[["zip", "age"]]), summarize(model, table))


def test_a_narrow_table_with_many_zeros_holds_no_terms():
    x = np.repeat([[5000, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]], 5, axis=0)
    model = make_pipeline(StandardScaler(), KMeans(3, random_state=0)).fit(x)
    for fitted in (model, KMeans.from_centers(x[[0, 5, 10]])):
        assert "x1 1 (overall 0.25), x0 0 (overall 1,250)" in summarize(fitted, x)["description"]


def test_a_description_has_the_digits_that_differ():
    x = [[48.851, 2020.1], [48.853, 2020.1], [48.871, 2020.5], [48.873, 2020.5]]
    found = summarize(KMeans(2, init=x[1:3]).fit(x), x, feature_names=["north", "year"])["description"][0]
    assert found == "year 2,020.1 (overall 2,020.3), north 48.852 (overall 48.862)"


def test_the_clusters_are_those_of_predict_whatever_the_weights():
    weights = np.arange(400) % 5 + 1
    model = BalancedKMeans(4, random_state=0).fit(X, sample_weight=weights)
    for given, labels in [(None, model.predict(X)), (model.labels_, model.labels_)]:
        found = summarize(model, X, labels=given, sample_weight=weights)
        assert_array_equal(found["size"], np.bincount(labels, weights))


def test_other_rows_with_the_same_inertia_do_not_get_the_labels_of_the_fit():
    x, other = np.random.default_rng(0).random((2, 400, 2))
    x[0] = other[0] = 1e9
    model = BalancedKMeans(4, random_state=0).fit(x)
    assert_array_equal(summarize(model, other)["size"], np.bincount(model.predict(other), minlength=4))


@pytest.mark.parametrize(
    "form", [list, np.float32, pl.Series, pa.array, da.from_array, partial(pd.Series, dtype="category")]
)
def test_given_labels_decide_the_clusters(form):
    found = summarize(
        KMeans.from_centers([[0], [9]]), [[0], [1], [2], [9]], labels=form(np.array([0, 0, 1, 1]))
    )
    assert (list(found["size"]), list(found["means"])) == ([2, 2], [[0.5], [5.5]])
    assert (list(found["spread"]), list(found["central_rows"])) == ([0.5, 3.5], [[0, 1], [3, 2]])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "each of the 3 rows"),
        (0, "each of the 3 rows"),
        ([0, 1, 2], "from 0 to 1, but row 2 has 2"),
        ([0, -1, 1], "row 1 has -1"),
        ([0, 1, 2**32], "row 2 has 4294967296"),
        ([0.5, 1, 1], "row 0 has 0.5"),
        (["0", "1", "1"], "text"),
        ([0, None, 1], "row 1 has a missing value"),
        (pd.Series([0, pd.NA, 1], dtype=object), "row 1 has a missing value"),
        (pd.Series([0, None, 1], dtype="Int64"), "row 1 has a missing value"),
        (pl.Series([0, None, 1]), "row 1 has a missing value"),
        (np.ma.array([0, 1, 1], mask=[0, 1, 0]), "masked"),
    ],
)
def test_wrong_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        summarize(KMeans.from_centers([[0], [9]]), [[0], [1], [9]], labels=labels)


def test_lazy_arguments_are_computed_together_and_once():
    calls = []

    def shuffled():
        calls.append(None)
        return np.c_[X, np.arange(400) % 3, np.arange(400) % 7][
            np.random.default_rng(len(calls)).permutation(400)
        ]

    lazy = da.from_delayed(dask.delayed(shuffled)(), (400, 6), float)
    model = make_pipeline(StandardScaler(), KMeans(3, random_state=0)).fit(X)
    with dask.config.set(scheduler="synchronous"):
        found = summarize(model, lazy[:, :4], labels=lazy[:, 4], sample_weight=lazy[:, 5])
    expected = summarize(model, X, labels=np.arange(400) % 3, sample_weight=np.arange(400) % 7)
    assert len(calls) == 1
    assert_allclose(np.hstack(found["means"]), np.hstack(expected["means"]))


def test_a_share_is_not_rounded_to_none_or_all():
    table = pd.DataFrame({"plan": ["free"] * 999 + ["pro"], "age": np.r_[0, [9] * 999]})
    prepare = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
    model = make_pipeline(prepare, KMeans(2, init=[[1, 0, 0], [1, 0, 9]])).fit(table)
    first, second = summarize(model, table)["description"]
    assert "plan=free 100% (overall >99%)" in first
    assert "plan=pro <1% (overall <1%)" in second


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_feature_of_any_size_is_ranked(scale):
    x = np.array([[1.0], [2], [8], [9]]) * scale
    model = make_pipeline(FunctionTransformer(np.log), KMeans(2, random_state=0)).fit(x)
    assert list(summarize(model, x)["features"]) == [["x0"], ["x0"]]


def test_sparse_and_dense_terms_agree():
    x = (vectorizer := TfidfVectorizer()).fit_transform(TEXTS)
    model, names = KMeans(3, random_state=0).fit(x), vectorizer.get_feature_names_out()
    found = summarize(model, x, feature_names=names, n_top_features=3, n_central_rows=0)
    assert sorted(map(sorted, found["features"])) == sorted(map(sorted, TOPICS))
    assert_same_summary(
        summarize(model, x.toarray(), feature_names=names, n_top_features=3, n_central_rows=0), found
    )


def test_sparse_rows_stay_sparse():
    x = scipy.sparse.csr_array((np.ones(20_000), np.arange(20_000) % 2 * 9999, np.arange(20_001)))
    model = KMeans(2, init=x[:2]).fit(x)
    tracemalloc.start()
    found = summarize(model, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(found["features"]) == [["x0"], ["x9999"]]
    assert peak < 10**7


@pytest.mark.filterwarnings("error")
def test_empty_clusters_equal_centres_and_constants():
    x = np.c_[(np.arange(1000) % 10 > 0) * 10.0, np.full(1000, 7.3)]
    found = summarize(KMeans.from_centers([[0, 7.3], [0, 7.3], [10, 7.3]]), x)
    assert (list(found["size"]), list(found["nearest"])) == ([100, 0, 900], [1, 0, 0])
    assert list(found["features"]) == [["x0"], [], ["x0"]]
    assert_array_equal(found["spread"], [0, np.nan, 0])
    alone = summarize(KMeans(1).fit(X), X)
    assert (list(alone["nearest"]), list(alone["features"])) == ([-1], [[]])


def test_a_dask_model():
    model = briskmeans.dask.KMeans(3, random_state=0).fit(X)
    assert_same_summary(summarize(model, X), summarize(model.to_local(), X))


def test_refusals():
    model = KMeans(2).fit(frame := pd.DataFrame(X, columns=list("abcd")))
    for error, message, arguments, params in [
        (NotFittedError, "not fitted", (KMeans(), X), {}),
        (TypeError, "ends in a PCA", (make_pipeline(PCA()), X), {}),
        (TypeError, "from_centers", (sklearn.cluster.KMeans(2).fit(X), X), {}),
        (ValueError, "feature names", (model, frame[list("dcba")]), {}),
        (ValueError, "4 names", (model, frame), {"feature_names": ["a"]}),
        (ValueError, "weight", (model, frame), {"sample_weight": 0}),
        (ValueError, "weight", (model, frame), {"sample_weight": -1}),
        (ValueError, "n_top_features", (model, frame), {"n_top_features": -1}),
    ]:
        with pytest.raises(error, match=message):
            summarize(*arguments, **params)


def test_a_mean_that_is_zero_but_for_rounding_reads_as_zero():
    table = pd.DataFrame({"change": [0.1, 0.2, -0.3]})
    descriptions = summarize(KMeans(2, init=[[0.1], [-0.3]]).fit(table), table)["description"]
    assert descriptions[0] == "change 0.15 (overall 0)"


def test_a_mean_of_very_few_values_does_not_lead_a_description():
    table = pd.DataFrame({"seats": np.r_[np.arange(500), 1000 + np.arange(500)], "speed": np.nan})
    table.loc[[0, 1], "speed"], table.loc[500:519, "speed"] = 100, 400
    model = TableKMeans(2, random_state=0).fit(table)
    assert [features[0] for features in summarize(model, table)["features"]] == ["seats", "seats"]
