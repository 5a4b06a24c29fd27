"""Which columns a Pipeline reads, and the Pipelines that cannot be described."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from summary_helpers import feature_means, fitted, listed_features

from briskmeans import KMeans, align, plot, summarize


class Step(TransformerMixin, BaseEstimator):
    """A user's own transformer, which counts the rows and the calls that it gets."""

    def __init__(self, function=lambda rows: rows):
        self.function = function

    def fit(self, X, y=None):
        self.sizes_ = []
        return self

    def transform(self, X):
        self.sizes_.append(X.shape[0] if hasattr(X, "shape") else len(X))
        return self.function(X)


def people(n=300):
    rng, group = np.random.default_rng(0), np.arange(n) % 3
    return pd.DataFrame(
        {
            "id": np.arange(n) + 10 * n * group,
            "age": 25 + 20 * group + rng.normal(size=n),
            "region": np.array([10, 30, 20])[group],
            "spend": 100.0 * group,
        }
    )


REGIONS = {"region=10", "region=20", "region=30"}
READERS = {
    "second column transformer": lambda: (
        [
            ColumnTransformer(
                [("fill", SimpleImputer(), ["age"])], remainder="passthrough", verbose_feature_names_out=False
            ).set_output(transform="pandas"),
            make_column_transformer((StandardScaler(), ["age"]), (OneHotEncoder(), ["region"])),
        ],
        {"age", *REGIONS},
    ),
    "own picker": lambda: ([Step(lambda rows: rows[["age"]]), StandardScaler()], {"age"}),
    "array picker": lambda: ([StandardScaler(), Step(lambda rows: rows[:, 1:2])], {"age"}),
    "zero weight": lambda: (
        [
            ColumnTransformer(
                [("a", "passthrough", ["age"]), ("b", "passthrough", ["id"])], transformer_weights={"b": 0}
            )
        ],
        {"age"},
    ),
    "name kept and values replaced": lambda: (
        [
            FunctionTransformer(lambda rows: rows.assign(id=rows.age), feature_names_out="one-to-one"),
            make_column_transformer(("passthrough", ["id"])),
        ],
        {"age"},
    ),
    "renamed": lambda: ([lambda rows: rows[["age"]].rename(columns=str.upper)], {"AGE"}),
    "replaced": lambda: (
        [lambda rows: pd.DataFrame({"ratio": rows.spend / rows.age})],
        {"ratio", "spend", "age"},
    ),
    "named by a function": lambda: (
        [np.asarray, lambda rows: pd.DataFrame(rows[:, 1:2], columns=["years"])],
        {"years"},
    ),
    "tiny beside huge": lambda: (
        [Step(lambda rows: np.c_[rows.age * 1e12, rows.spend * 1e-12])],
        {"age", "spend"},
    ),
    "mean of the batch": lambda: ([Step(lambda rows: rows[["age"]] - rows.age.mean())], {"age"}),
    "mean of a group": lambda: (
        [Step(lambda rows: rows.groupby("region")[["age"]].transform("mean"))],
        {"age", "region"},
    ),
    "slight noise": lambda: (
        [Step(lambda rows: rows[["age"]] + np.random.default_rng().normal(0, 1e-4, (len(rows), 1)))],
        {"age"},
    ),
    "rounding of a product": lambda: (
        [Step(lambda rows: (rows[["age", "spend"]] + 500).astype("f4")), PCA(2)],
        {"age", "spend"},
    ),
    "codes that are renumbered": lambda: (
        [make_column_transformer((make_pipeline(OrdinalEncoder(), OneHotEncoder()), ["region"]))],
        REGIONS,
    ),
    "codes as text": lambda: ([Step(lambda rows: rows[["region"]].astype(str)), OneHotEncoder()], REGIONS),
    "an amount that agrees with the codes": lambda: (
        [make_column_transformer((OneHotEncoder(), ["region"]), (StandardScaler(), ["spend"]))],
        {"spend", *REGIONS},
    ),
}


@pytest.mark.shortened
@pytest.mark.parametrize("n", [12, 3000])
@pytest.mark.parametrize("name", READERS)
def test_the_features_are_the_columns_that_change_the_output(name, n):
    table, (steps, expected) = people(n), READERS[name]()
    assert listed_features(fitted(table, *steps, k=3), table) == expected


RARE = {
    "number": (lambda n: np.r_[1.0, 3, 2, np.arange(n - 3) % 2 * 2 + 1], lambda cells: cells == 2),
    "level": (lambda n: ["a", "b", "c", *["a"] * (n - 3)], lambda cells: cells == "c"),
    "gap": (lambda n: ["a", "b", None, *map(str, range(n - 3))], pd.isna),
    "threshold": (lambda n: np.r_[0, 1, 5, np.linspace(0, 1, n - 3)], lambda cells: cells > 2),
    "date": (
        lambda n: pd.to_datetime(np.r_[1, 2, 0, 3:n], unit="h"),
        lambda cells: cells == cells.dt.floor("999D"),
    ),
}


@pytest.mark.parametrize("name", RARE)
def test_a_column_that_matters_in_one_row_is_found(name):
    (make, matters), table = RARE[name], people(20_000)
    table["rare"] = np.roll(make(len(table)), 15_000)
    # The effect is too slight to put that row among the output's extremes.
    model = fitted(table, Step(lambda rows: np.c_[rows.age + 0.01 * matters(rows.rare)]), k=3)
    assert {name.partition("=")[0] for name in listed_features(model, table)} == {"age", "rare"}


@pytest.mark.parametrize("row", range(15_000, 15_006))
def test_a_column_that_matters_only_with_a_rare_value_of_another_is_found(row):
    table = people(20_000).assign(
        flag=np.arange(20_000) == row, plan=lambda rows: np.where(rows.spend > 0, "a", "b")
    )
    model = fitted(
        table,
        Step(lambda rows: np.c_[rows.age + 1e-4 * rows.flag * ((rows.spend > 0) + 2 * (rows.plan == "a"))]),
        k=3,
    )
    assert listed_features(model, table) == {"age", "flag", "spend", "plan=a", "plan=b"}


def test_a_step_that_rejects_shuffled_rows():
    def checked(rows):
        if (rows.end < rows.start).any() or not rows.id.is_unique:
            raise RuntimeError("An end is before its start, or an id is repeated.")
        return np.c_[
            [
                {(10, 0): 0, (30, 100): 1, (20, 200): 5}[key]
                for key in zip(rows.region, rows.spend, strict=True)
            ]
        ]

    table = people().assign(start=np.arange(300), end=np.arange(300) + 9)
    assert listed_features(fitted(table, Step(checked), k=3), table) == {"region", "spend"}


def test_a_step_that_needs_every_level():
    table = people(3000).assign(plan=["pro"] + ["free"] * 2999)
    model = fitted(table, Step(lambda rows: pd.get_dummies(rows[["age", "plan"]])), StandardScaler())
    assert listed_features(model, table) == {"age", "plan=free", "plan=pro"}


@pytest.mark.parametrize(
    "form", [np.array, pd.DataFrame, scipy.sparse.csr_matrix, scipy.sparse.coo_matrix, np.ndarray.tolist]
)
def test_steps_that_work_in_place_leave_the_data_alone(form):
    def doubled(rows):
        for row in rows if isinstance(rows, list) else []:
            row[0] *= 2
        return rows

    x = people()[["age", "spend"]].to_numpy()
    model = fitted(form(x.copy()), doubled, StandardScaler(with_mean=False, copy=False), k=3)
    given, labels = form(x.copy()), model.predict(form(x.copy()))
    before = pickle.dumps(given)
    found = summarize(model, given, feature_names=["x0", "x1"])
    align(model, to=model, X=given)
    assert pickle.dumps(given) == before
    assert_allclose(
        found["overall_means"][0], x.mean(axis=0)[[int(name[1]) for name in found["features"][0]]]
    )
    assert_array_equal(found["size"], np.bincount(labels))


def test_the_pipeline_is_left_alone():
    table = people().assign(note=["yacht golf", "bus", "tram"] * 100)
    numbers = make_pipeline(SimpleImputer(), FunctionTransformer(np.abs), OneHotEncoder())
    model = fitted(table, make_column_transformer((numbers, ["region"]), (TfidfVectorizer(), "note")), k=3)
    before = pickle.dumps(model[0])
    assert listed_features(model, table) == {"yacht", "golf", "bus", "tram", *REGIONS}
    assert pickle.dumps(model[0]) == before


BREAKERS = {
    "sorts": (lambda rows: rows.sort_values("age"), "reorders the rows"),
    "sorts and renumbers": (lambda rows: rows.sort_values("id", ignore_index=True), "reorders the rows"),
    "moves one row": (
        lambda rows: rows.sort_values("id", key=lambda ids: ids == 0, kind="stable"),
        "reorders",
    ),
    "reverses": (lambda rows: rows[::-1], "reorders the rows"),
    "sums up": (pd.DataFrame.cumsum, "reorders the rows, or its output depends on their order"),
    "draws": (lambda rows: rows * np.random.default_rng().random(rows.shape), "reorders .* on chance"),
    "drops": (lambda rows: rows[rows.id > 0], "drops or adds rows: it turns 3000 into 2999"),
    "adds": (lambda rows: pd.concat([rows, rows]), "drops or adds rows"),
}


@pytest.mark.parametrize("name", BREAKERS)
def test_a_step_that_loses_track_of_the_rows_is_refused_by_name(name):
    table, (function, fault) = people(3000), BREAKERS[name]
    model, plain = (
        fitted(table, lambda rows: rows, Step(function), StandardScaler()),
        fitted(table, StandardScaler()),
    )
    for call in (summarize, plot.clusters, plot.profile, plot.silhouette):
        with pytest.raises(ValueError, match=rf"Step \(number 2\) {fault}"):
            call(model, table)
    for new, old in [(model, plain), (plain, model)]:
        with pytest.raises(ValueError, match=rf"Step \(number 2\) {fault}"):
            align(new, to=old, X=table)


def test_a_step_that_sorts_texts_is_named():
    texts = ["cat dog", "bank loan", "dog pet", "loan tax"] * 5
    with pytest.raises(ValueError, match=r"Step \(number 1\) reorders"):
        summarize(fitted(texts, Step(sorted), TfidfVectorizer()), texts)


def test_a_sampler_acts_only_in_a_fit():
    class Sampler(BaseEstimator):
        def fit_resample(self, X, y=None):
            return X[::2], y

    model = Pipeline([("thin", Sampler()), ("model", KMeans.from_centers([[0], [9]]))])
    assert list(summarize(model, [[0], [1], [9]])["size"]) == [2, 1]


def test_all_rows_are_transformed_once():
    table = people(40_000).assign(note=["yacht golf", "bus"] * 20_000)
    model = fitted(
        table, Step(), make_column_transformer((OneHotEncoder(), ["region"]), (CountVectorizer(), "note"))
    )
    model[0].sizes_.clear()
    summarize(model, table)
    assert sum(model[0].sizes_) < 1.5 * len(table)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("kept", [slice(None), slice(3), slice(None, None, 2)])
def test_a_wide_table_takes_few_probes(form, kept):
    rng, group = np.random.default_rng(0), np.arange(60) % 2
    x = rng.normal(size=(60, 600)) + np.outer(group, np.linspace(3, 30, 600))

    def picked(rows):
        return rows[:, kept] if scipy.sparse.issparse(rows) else np.asarray(rows)[:, kept]

    model = fitted(form(x), Step(picked), TruncatedSVD(2, random_state=0))
    found = summarize(model, form(x), feature_names=range(600))
    gaps = np.abs(x[group == 0].mean(axis=0) - x.mean(axis=0)) / x.std(axis=0)
    assert found["features"][0] == [str(j) for j in np.arange(600)[kept][np.argsort(-gaps[kept])[:5]]]
    assert len(model[0].sizes_) < 80


def test_terms_that_a_selector_drops_are_no_features():
    texts = [f"{'cat cat cat' if i % 2 else 'tax tax tax'} odd{i % 2} word{i % 500}" for i in range(1000)]
    model = fitted(texts, CountVectorizer(), VarianceThreshold(1), Step())
    assert listed_features(model, texts) == {"cat", "tax"}
    assert len(model[2].sizes_) < 20


def test_hashed_terms_and_identifiers_need_no_table_of_clusters_by_features():
    table = pd.DataFrame(
        {"id": [f"c{i}" for i in range(20_000)], "note": [f"w{i % 50}" for i in range(20_000)]}
    )
    lengths = Step(lambda rows: np.c_[rows.id.str.len() / 99])
    prepare = make_union(lengths, make_column_transformer((HashingVectorizer(n_features=2**15), "note")))
    model = fitted(table, prepare, k=50)
    tracemalloc.start()
    summarize(model, table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * model[-1].cluster_centers_.nbytes


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_the_global_output_setting_changes_nothing(output):
    if output == "polars":
        pytest.importorskip("sklearn", "1.10", reason="the oldest cannot read the newest Polars")
    table = people().assign(age=lambda rows: rows.age.mask(rows.id % 7 == 0, -999))
    numbers = make_pipeline(SimpleImputer(missing_values=-999), StandardScaler())
    prepare = make_column_transformer((numbers, ["age"]), (OneHotEncoder(sparse_output=False), ["region"]))
    expected = summarize(fitted(table, prepare, k=3), table)
    with sklearn.config_context(transform_output=output):
        found = summarize(fitted(table, prepare, k=3), table)
    assert list(found["description"]) == list(expected["description"])
    assert min(mean for mean in feature_means(found, "age") if mean) > 20


def test_feature_names_name_the_models_features_where_x_has_no_columns():
    texts = ["a", "b", "a long text", "the longest text"]
    model = fitted(texts, Step(lambda rows: np.c_[list(map(len, rows))]))
    assert listed_features(model, texts, feature_names=["length"]) == {"length"}
    records = {"length": [1, 1, 11, 16]}
    model = fitted(records, Step(lambda columns: np.c_[columns["length"]]))
    assert listed_features(model, records, feature_names=["length"]) == {"length"}
    frame = pd.DataFrame({"same": 0, "too": 1}, index=[1, 2, 8, 9])
    model = fitted(frame, Step(lambda rows: np.c_[rows.index]))
    assert listed_features(model, frame, feature_names=["position"]) == {"position"}
    with pytest.raises(ValueError, match="1 names"):
        summarize(model, frame, feature_names=["a", "b", "c"])


RELABELLED = {
    "prefix removed": lambda: [
        make_column_transformer((StandardScaler(), ["age"])).set_output(transform="pandas"),
        lambda rows: rows.rename(columns=lambda name: name.split("__")[1]),
    ],
    "names put back": lambda: [StandardScaler(), lambda rows: pd.DataFrame(rows, columns=["age"])],
    "other names put on": lambda: [StandardScaler(), lambda rows: pd.DataFrame(rows, columns=["years"])],
    "series made a frame": lambda: [
        make_column_transformer((FunctionTransformer(lambda column: np.log(column).to_frame()), "age"))
    ],
    "renamed after a fill": lambda: [
        SimpleImputer(missing_values=999, strategy="constant", fill_value=0).set_output(transform="pandas"),
        lambda rows: rows.rename(columns=str.title),
    ],
}


@pytest.mark.parametrize("name", RELABELLED)
def test_transformed_values_never_pass_for_those_of_x(name):
    table = people()[["age"]]
    ages = table.age.mask((table.index == 299) & (name == "renamed after a fill"))
    model = fitted(table := ages.fillna(999).to_frame(), *RELABELLED[name]())
    assert listed_features(model, table) <= {"age", "age=missing"}
    assert feature_means(summarize(model, table), "age") == pytest.approx(
        ages.groupby(model.predict(table)).mean().tolist()
    )


def test_a_column_that_a_function_computes_again_is_described():
    table = pd.DataFrame({"time": pd.date_range("2020", periods=300, freq="h")})
    table["hour"] = table.time.dt.hour
    picker = make_column_transformer(("passthrough", ["hour"]))
    model = fitted(table, lambda rows: rows.assign(hour=rows.time.dt.hour), picker)
    assert [features[0] for features in summarize(model, table)["features"]] == ["hour"] * 2
    model = fitted(table, lambda rows: rows, picker)
    assert list(summarize(model, table)["features"]) == [["hour"]] * 2


def test_numbers_in_an_arrow_dictionary_are_amounts():
    table = pa.table({"age": pa.array(people().age).dictionary_encode()})
    assert listed_features(fitted(table, Step(lambda rows: np.c_[rows["age"].to_pylist()])), table) == {"age"}
