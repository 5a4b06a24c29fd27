"""Each type of column that a Pipeline can read, in each kind of table."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zlib import crc32
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from summary_helpers import feature_means, fitted, listed_features

from briskmeans import KMeans, summarize

LABELS = np.arange(12) % 3
TOKYO = ZoneInfo("Asia/Tokyo")


def hashed(rows):
    """Reads the first column of any table."""
    if isinstance(rows, pa.Table):
        cells = rows.column(0).to_pylist()
    elif isinstance(rows, pd.DataFrame | pl.DataFrame):
        cells = rows["x0"].to_list()
    else:
        cells = [row[0] for row in rows]
    return np.c_[[crc32(str(cell).encode()) for cell in cells]]


def descriptions(table):
    model = make_pipeline(FunctionTransformer(hashed), KMeans.from_centers([[0], [1], [2]]))
    return list(summarize(model, table, labels=LABELS, n_top_features=1)["description"])


def framed(column):
    """A table of the column's own library, with a second column that is not read."""
    columns = {"x0": column, "x1": LABELS}
    if isinstance(column, pa.Array):
        return pa.table(columns)
    return (pl if isinstance(column, pl.Series) else pd).DataFrame(columns)


FORMS = {
    "pandas": lambda cells: framed(pd.Series(cells)),
    "pandas objects": lambda cells: framed(pd.Series(cells, dtype=object)),
    "pandas nullable": lambda cells: framed(pd.Series(cells).convert_dtypes()),
    "pandas arrow": lambda cells: framed(pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells)))),
    "polars": lambda cells: framed(pl.Series(cells)),
    "arrow": lambda cells: framed(pa.array(cells)),
    "array": lambda cells: np.array(list(zip(cells, LABELS, strict=True)), object),
    "list": lambda cells: list(zip(cells, LABELS.tolist(), strict=True)),
}
VALUES = {
    "integers": (20, 60, "x0 20 (overall 40)"),
    "booleans": (True, False, "x0 1 (overall 0.5)"),
    "decimals": (Decimal("1.25"), Decimal("3.25"), "x0 1.25 (overall 2.25)"),
    "text": ("pro", "free", "x0=pro 100% (overall 33%)"),
    "the word missing": ("missing", "found", "x0='missing' 100% (overall 33%)"),
    "dates": (date(2015, 1, 1), date(2015, 3, 2), "x0 2015-01-01 (overall 2015-01-31)"),
    "dates as text": ("2015-01-01", "2015-03-02", "x0 2015-01-01 (overall 2015-01-31)"),
    "moments": (
        datetime(2020, 1, 1, 8),
        datetime(2020, 1, 1, 18),
        "x0 2020-01-01 08:00 (overall 2020-01-01 13:00)",
    ),
    "moments in a zone": (
        datetime(2020, 1, 1, 2, tzinfo=TOKYO),
        datetime(2020, 1, 1, 12, tzinfo=TOKYO),
        "x0 2020-01-01 02:00 JST (overall 2020-01-01 07:00 JST)",
    ),
    "durations": (timedelta(hours=6), timedelta(hours=66), "x0 6 hours (overall 1.5 days)"),
    "times": (time(8, 30), time(17, 30), "x0 08:30 (overall 13:00)"),
    "vectors": ([1.0, 5.0], [3.0, 5.0], "x0[0] 1 (overall 2)"),
    "tags": (["a"], ["a", "b"], "x0=('a',) 100% (overall 33%)"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", VALUES)
def test_each_type_and_its_missing_values(kind, form):
    first, second, expected = VALUES[kind]
    found = descriptions(FORMS[form]([first, second, None] * 4))
    assert found[0] == expected
    assert found[2] == f"x0{'[0]' * (kind == 'vectors')}=missing 100% (overall 33%)"


WORDS, NUMBERS = ["pro", "free", None] * 4, [20, 60, None] * 4
LEVEL, AMOUNT = "x0=pro 100% (overall 33%)", "x0 20 (overall 40)"
NULL_IN_DICTIONARY = pa.array(WORDS).dictionary_encode(null_encoding="encode")
ENCODED = {
    "categorical": (pd.Categorical(WORDS, ["unused", "free", "pro"]), LEVEL),
    "categorical numbers": (pd.Categorical(NUMBERS), "x0=20 100% (overall 33%)"),
    "polars categorical": (pl.Series(WORDS, dtype=pl.Categorical), LEVEL),
    "enum": (pl.Series(WORDS, dtype=pl.Enum(["free", "pro"])), LEVEL),
    "wide integers": (pl.Series(NUMBERS, dtype=pl.Int128), AMOUNT),
    "dictionary": (pa.array(WORDS).dictionary_encode(), LEVEL),
    "dictionary of numbers": (pa.array(NUMBERS).dictionary_encode(), AMOUNT),
    "null in a dictionary": (NULL_IN_DICTIONARY, LEVEL),
    "pandas dictionary": (pd.arrays.ArrowExtensionArray(pa.array(WORDS).dictionary_encode()), LEVEL),
    "null in a pandas dictionary": (pd.arrays.ArrowExtensionArray(NULL_IN_DICTIONARY), LEVEL),
    "run ends": (pc.run_end_encode(pa.array(NUMBERS)), AMOUNT),
    "string views": (pa.array(WORDS, pa.string_view()), LEVEL),
    "sparse": (pd.arrays.SparseArray([20, 60, np.nan] * 4), AMOUNT),
    "sparse with a fill value": (pd.arrays.SparseArray([20, 60, np.nan] * 4, fill_value=20), AMOUNT),
    "sparse text": (pd.arrays.SparseArray(WORDS), LEVEL),
    "bands": (pd.cut([20, 60, np.nan] * 4, [0, 35, 99]), "x0=(0, 35] 100% (overall 33%)"),
    "intervals": (
        pd.arrays.IntervalArray.from_tuples([(0.5, 1.5), (1.5, 2.5), None] * 4),
        "x0=(0.5, 1.5] 100% (overall 33%)",
    ),
    "periods": (
        pd.PeriodIndex(["2015-01", "2015-03", None] * 4, freq="M"),
        "x0 2015-01-01 (overall 2015-01-30)",
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ENCODED)
def test_encoded_columns_keep_their_missing_values(name):
    column, expected = ENCODED[name]
    assert descriptions(framed(column))[::2] == [expected, "x0=missing 100% (overall 33%)"]


def test_arrays_of_dates_and_masked_arrays():
    dates = np.array([["2015-01-01"], ["2015-03-02"], ["NaT"]] * 4, "datetime64[ns]")
    masked = np.ma.masked_equal([[20], [60], [-1]] * 4, -1)
    for table, expected in [(dates, VALUES["dates"][2]), (masked, AMOUNT)]:
        assert descriptions(table)[::2] == [expected, "x0=missing 100% (overall 33%)"]


def test_the_mean_of_a_date_is_in_seconds():
    table = pd.DataFrame({"signup": pd.to_datetime(["1970-01-02", "1970-01-04", "2025-01-01", "2025-01-01"])})
    model = fitted(table, lambda rows: rows.apply(lambda column: column.dt.year))
    assert feature_means(summarize(model, table), "signup")[model[-1].labels_[0]] == 2 * 86_400


def test_infinite_values_are_counted_and_not_averaged():
    x = np.array([[1], [3], [np.inf], [np.inf]])
    model = fitted(x, lambda rows: rows.clip(0, 99))
    assert summarize(model, x)["description"][model[-1].labels_[2]] == "x0=inf 100% (overall 50%)"


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize(
    ("marker", "steps"),
    [
        (np.nan, [SimpleImputer()]),
        (-999, [SimpleImputer(missing_values=-999)]),
        (-999, [lambda rows: rows, SimpleImputer(missing_values=-999, add_indicator=True)]),
    ],
)
def test_what_an_imputer_takes_for_missing_is_left_out_of_the_means(form, marker, steps):
    group = np.arange(600) % 2
    ages = np.where(np.arange(600) % 7, 25 + 40 * group + np.random.default_rng(0).normal(size=600), np.nan)
    x = form(np.c_[np.nan_to_num(ages, nan=marker), 100.0 * group])
    summary = summarize(fitted(x, *steps), x, labels=group, feature_names=["age", "spend"])
    assert_allclose(feature_means(summary, "age"), [np.nanmean(ages[group == j]) for j in (0, 1)])
    assert feature_means(summary, "age=missing") == [None, None]
    summary = summarize(fitted(x, *steps), x, labels=np.isnan(ages), feature_names=["age", "spend"])
    assert list(summary["description"])[1].startswith("age=missing 100% (overall 14%)")


def test_a_marker_counts_only_in_the_columns_that_are_imputed():
    table = pd.DataFrame({"insulin": [0, 90, 110, 0, 190, 210], "children": [0, 0, 3, 0, 4, 8]})
    for impute in [
        KNNImputer(missing_values=0),
        make_pipeline(FunctionTransformer(lambda rows: rows.where(rows > 0)), SimpleImputer()),
    ]:
        prepare = make_column_transformer((impute, ["insulin"]), remainder="passthrough")
        summary = summarize(fitted(table, prepare), table, labels=[0, 0, 0, 1, 1, 1])
        assert (feature_means(summary, "insulin"), feature_means(summary, "children")) == ([100, 200], [1, 4])


def test_a_marker_among_levels_is_a_missing_value():
    table = pd.DataFrame({"plan": ["pro", "?", "free", "free"] * 5}, dtype=object)
    model = fitted(table, SimpleImputer(missing_values="?", strategy="constant"), OneHotEncoder(), k=3)
    assert listed_features(model, table) == {"plan=pro", "plan=free", "plan=missing"}


def test_having_no_gaps_sets_a_cluster_apart():
    table = pd.DataFrame({"insulin": [99, 101, np.nan, np.nan]})
    found = summarize(
        fitted(table, SimpleImputer(add_indicator=True), StandardScaler()), table, labels=[0, 0, 1, 1]
    )
    assert list(found["description"]) == [f"insulin=missing {share}% (overall 50%)" for share in (0, 100)]


def test_codes_are_levels_after_an_imputer_that_adds_indicators():
    table = pd.DataFrame({"region": [10, 30, 20, 10, np.nan] * 9})
    model = fitted(table, SimpleImputer(strategy="most_frequent", add_indicator=True), OneHotEncoder(), k=4)
    assert listed_features(model, table) == {"region=10", "region=20", "region=30", "region=missing"}


def test_long_codes_stay_apart():
    table = pd.DataFrame({"account": [2**60 + 1, 2**60 + 2] * 5})
    assert listed_features(fitted(table, OneHotEncoder()), table) == {
        f"account={2**60 + 1}",
        f"account={2**60 + 2}",
    }


@pytest.mark.parametrize("form", [*FORMS.values(), lambda cells: np.array([cells, cells]).T])
def test_digits_are_numbers_only_if_the_pipeline_reads_them_so(form):
    table = form(["10", "-2.5", "n/a", "20", "-3.5", "n/a"] * 2)

    def parsed(rows):
        cells = np.asarray(rows["x0"]) if hasattr(rows, "columns") else [row[0] for row in rows]
        return np.c_[[99 if cell == "n/a" else float(cell) for cell in cells]]

    found = summarize(fitted(table, parsed, k=3), table, labels=LABELS, n_top_features=1)["description"]
    assert list(found) == ["x0 15 (overall 6)", "x0 -3 (overall 6)", "x0=n/a 100% (overall 33%)"]
    assert descriptions(table)[0] == "x0=10 50% (overall 17%)"


@pytest.mark.parametrize(
    ("step", "expected"),
    [(StandardScaler(), {"x0"}), (OrdinalEncoder(), {"x0=1", "x0=9"}), (OneHotEncoder(), {"x0=1", "x0=9"})],
)
def test_digits_for_a_scaler_and_for_an_encoder(step, expected):
    table = np.array([["1"], ["9"]] * 5, object)
    assert listed_features(fitted(table, step), table) == expected


def test_a_rare_level_that_defines_a_cluster_is_named():
    table = pd.DataFrame({"shop": [f"s{i % 1500}" for i in range(4500)] + ["new"] * 2})
    model = fitted(table, lambda rows: np.c_[rows.shop == "new"])
    assert summarize(model, table)["features"][model[-1].labels_[-1]] == ["shop=new"]
