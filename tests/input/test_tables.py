"""What `TableKMeans` makes of tables as people hold and save them."""

import datetime as dt
import io
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from briskmeans import KMeans, TableKMeans
from table_cases import LIBRARIES, assert_same_clusters, customers, features_of

# With NumPy 1, pandas warns of its own cast when it writes NaN to a CSV file.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore::RuntimeWarning:pandas"
)

FRAME = customers()
MODEL = TableKMeans(3, random_state=0).fit(FRAME)
library = pytest.mark.parametrize("form", LIBRARIES.values(), ids=LIBRARIES)


def fit(X, k=3, **params):
    return TableKMeans(k, random_state=0, **params).fit(X)


def in_chunks(table):
    """Each chunk of text gets a dictionary of its own."""
    parts = [table[start : start + 70] for start in range(0, len(table), 70)]
    return pa.concat_tables(part.set_column(1, "plan", part["plan"].dictionary_encode()) for part in parts)


class Stream:
    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(FRAME).__arrow_c_stream__(requested_schema)


FORMS = {
    **LIBRARIES,
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow_backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda frame: frame.astype(
        {"plan": pd.CategoricalDtype(["team", "unused", "free", "pro"])}
    ),
    "all_categories_used": lambda frame: frame.astype({"plan": "category", "mobile": "category"}),
    "sparse": lambda frame: frame.astype({"age": pd.SparseDtype(float)}),
    "seconds": lambda frame: frame.astype({"joined": "datetime64[s]", "age": np.float32}),
    "blank_text": lambda frame: frame.fillna({"plan": " "}),
    "polars_types": lambda frame: pl.from_pandas(frame).cast(
        {"plan": pl.Categorical, "joined": pl.Date, "age": pl.Decimal(9, 2)}
    ),
    "polars_enum": lambda frame: pl.from_pandas(frame).cast(
        {"plan": pl.Enum(["x", "pro", "team", "free"]), "age": pl.Int128}
    ),
    "arrow_chunks": lambda frame: in_chunks(pa.table(frame)),
    "arrow_with_index": lambda frame: pa.Table.from_pandas(frame.set_axis(frame.index**2)),
    "blank_numbers": lambda frame: frame.astype(object).fillna({"age": ""}),
    "arrow_batch": pa.RecordBatch.from_pandas,
    "arrow_stream": lambda _: Stream(),
    "pandas_csv": lambda frame: pd.read_csv(io.StringIO(frame.to_csv(index=False)), parse_dates=["joined"]),
    "polars_csv": lambda frame: pl.read_csv(frame.to_csv(index=False).encode(), try_parse_dates=True),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits(form):
    table = FORMS[form](FRAME)
    assert_same_clusters(model := fit(table), MODEL)
    assert_array_equal(features_of(model), features_of(MODEL))
    assert_array_equal(MODEL.predict(table), MODEL.labels_)


@library
def test_long_columns_are_read_on_threads(form):
    frame = customers(60_000)
    frame.loc[59_000:, "plan"] = "late"
    assert_same_clusters(fit(form(frame), n_init=1), fit(frame, n_init=1, n_threads=1))


def test_a_moment_has_one_value_at_every_resolution():
    moments = np.datetime64("2024-05-01") + np.random.default_rng(0).integers(10**9, size=500).astype(
        "m8[us]"
    )
    fine, coarse = (fit(pd.DataFrame({"at": moments.astype(f"M8[{unit}]")})) for unit in ("ns", "us"))
    assert_same_clusters(fine, coarse)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.ma.masked_invalid, np.ndarray.tolist])
def test_an_array_with_gaps(form):
    frame = FRAME[["age", "spend"]].assign(region=np.arange(300) % 3 * 10.0)
    model, expected = fit(form(frame.to_numpy()), categorical=[2]), fit(frame, categorical="region")
    assert_same_clusters(model, expected)
    assert_array_equal(model.centers_, expected.centers_.to_numpy(), strict=True)
    assert list(model.shares_[2]) == [0, 10, 20]


@library
def test_centres_are_in_the_tables_own_terms(form):
    frame = pd.DataFrame(
        {
            "n": [1, 2, 11, 12],
            "at": pd.to_datetime(["2020-01-01", "2020-01-02", None, "2024-07-01"]).tz_localize("Europe/Oslo"),
            "wait": pd.to_timedelta([1, 2, 30, 31], "min"),
            "clock": [dt.time(8), dt.time(9), dt.time(20), dt.time(21)],
            "price": [Decimal("0.5"), Decimal("1.5"), None, None],
            "kind": ["b", "a", "c", "c"],
            "flag": [True, True, False, False],
        }
    )
    model = fit(table := form(frame), 2)
    assert type(model.centers_) is type(table)
    first, second = (pa.table(model.centers_).to_pylist()[label] for label in model.labels_[[0, 3]])
    noon = pd.Timestamp("2020-01-01 12:00", tz="Europe/Oslo")
    assert list(first.values()) == [1.5, noon, dt.timedelta(seconds=90), dt.time(8, 30), 1, "a", True]
    assert (list(first), first["at"].hour) == (list(frame), 12)
    # The second cluster has no price, and so takes the overall mean.
    assert (second["at"], second["price"], second["kind"]) == (frame["at"][3], 1, "c")
    assert {level: shares[model.labels_[0]] for level, shares in model.shares_["kind"].items()} == {
        "a": 0.5,
        "b": 0.5,
        "c": 0,
    }
    assert_array_equal(model.predict(model.centers_), [0, 1])


@library
def test_queries_match_columns_by_name(form):
    assert_array_equal(MODEL.predict(form(FRAME.iloc[:, ::-1].assign(note="anything"))), MODEL.labels_)
    with pytest.raises(ValueError, match="lacks these columns of the fit: 'plan'"):
        MODEL.predict(form(FRAME.drop(columns="plan")))


@library
def test_an_unseen_level_is_missing(form):
    unseen, absent = (MODEL.transform(form(FRAME.assign(plan=plan))) for plan in ("gold", None))
    assert_array_equal(unseen, absent)
    assert not np.array_equal(unseen, MODEL.transform(FRAME))


def test_a_row_with_no_observed_cell_has_no_cluster_and_no_distance():
    row = pd.DataFrame([dict.fromkeys(FRAME) | {"plan": "gold"}])
    labels, distances = MODEL.nearest(row, 2)
    assert (MODEL.predict(row).tolist(), labels.tolist(), MODEL.score(row)) == ([-1], [[-1, -1]], 0)
    assert np.isnan(np.hstack([distances, MODEL.transform(row)])).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"age": ["31", "n/a"] * 150}, "'age' of X had numbers in the fit, but now has values such as 'n/a'"),
        ({"joined": "2021-01-01"}, "'joined' of X had dates .* such as '2021-01-01'"),
        ({"joined": 5}, "had dates in the fit, but now has numbers"),
        ({"joined": FRAME.joined.dt.tz_localize("UTC")}, "now has dates with a time zone"),
        ({"plan": 3}, "'plan' of X holds the int 3, but its levels in the fit were like the str 'free'"),
        ({"mobile": "yes"}, "'mobile' of X holds the str 'yes'"),
        ({"spend": np.inf}, "'spend' of X contains infinity at row 0"),
        ({"spend": 1e290}, "too large"),
    ],
)
def test_a_query_of_another_type_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        MODEL.predict(FRAME.assign(**changes))


def numbers_as(style):
    return [style.format(value) for value in np.linspace(1000, 9000, 300)]


DAYS = pd.date_range("2021-03-01 09:30", periods=30, freq="49h").repeat(10)
NO_CATEGORIES = {
    "one_error": ([*numbers_as("{:.2f}")[1:], "#DIV/0!"], "numbers such as .*, mixed with '#DIV/0!'"),
    "decimal_commas": (
        [text.replace(".", ",") for text in numbers_as("{:.2f}")],
        "numbers such as '1000,00' as text",
    ),
    "thousands": (numbers_as("{:,.1f}"), "numbers such as '1,000.0'"),
    "french": (
        [text.replace(",", "\u202f").replace(".", ",") for text in numbers_as("{:,.1f} €")],
        "numbers",
    ),
    "dollars": (numbers_as("(${:,.0f})"), "numbers"),
    "percent": (numbers_as("{:.0f}%"), "numbers"),
    **{
        unit: ([unit.format(n % 50 / 2) for n in range(300)], "numbers such as")
        for unit in ("{} kg", "{}°C", "${}K", "Rs. {}", '="{}"')
    },
    "few_values": (["1", "2", "3", "3", "?"] * 60, r"numbers such as '1', mixed with '\?'"),
    "mostly_unknown": (["1", "2", "3", *["unknown"] * 7] * 30, "numbers .* mixed with 'unknown'"),
    **{
        style: (list(DAYS.strftime(style)), "dates such as")
        for style in [
            *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%Y", "%d-%b-%y"),
            *(
                "%B %d, %Y",
                "%a, %d %b %Y %H:%M:%S GMT",
                "%d-%b",
                "%c",
                "%Y-%b-%d",
                "%b %d, %Y at %I:%M %p",
                "%d.%m.%Y %H.%M",
                "%H:%M",
                "%Y-%m-%d %H:%M:%S.%f+02:00",
            ),
        ]
    },
    "ids": ([f"C-{n}" for n in range(300)], "300 distinct values among 300, such as 'C-0'"),
    "free_text": ([f"call {n % 290} " + "again " * 99 for n in range(300)], "identifiers or free text"),
}


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
@pytest.mark.parametrize("case", NO_CATEGORIES)
def test_text_that_is_no_category_is_refused_unless_declared(case, read):
    cells, message = NO_CATEGORIES[case]
    text = pd.DataFrame({"age": FRAME.age, "odd": cells}).to_csv(index=False)
    table = read(io.BytesIO(text.encode()), **({"infer_schema_length": None} if read is pl.read_csv else {}))
    with pytest.raises(
        ValueError, match=rf"Column 'odd' of X .*{message}.* categorical=\['odd'\]"
    ) as refusal:
        fit(table)
    assert len(str(refusal.value)) < 600
    declared = fit(table, categorical=["odd"], n_init=1)
    assert set(declared.shares_["odd"]) == set(cells)
    assert_same_clusters(
        fit(pd.DataFrame({"age": FRAME.age, "odd": pd.Categorical(cells)}), n_init=1), declared
    )
    assert_same_clusters(fit(table, column_weights={"odd": 0}), fit(FRAME[["age"]]))


@pytest.mark.parametrize(
    "levels",
    [
        ["10-19", "20-29", "60+"],
        ["1st", "2nd", "3rd"],
        ["May", "June"],
        ["Marketing 24", "Decor 12"],
        [f"store {n}" for n in range(50)],
        [f"{n}{seat}" for n in range(30) for seat in "ACF"],
        [f"{n}th" for n in range(4, 21)],
        ["2024-05-01"],
        ["A1", "B2", "7"],
        ["36 months", "60 months"],
        ["NA", "EU"],
    ],
)
def test_levels_with_digits_are_a_category(levels):
    assert set(fit(FRAME.assign(plan=np.resize(levels, 300))).shares_["plan"]) == set(levels)


def test_a_short_table_may_have_a_level_for_each_row():
    names = [f"name {n}" for n in range(101)]
    assert len(fit(FRAME[:100].assign(name=names[:100])).shares_["name"]) == 100
    with pytest.raises(ValueError, match="identifiers"):
        fit(FRAME[:101].assign(name=names))


def test_a_spreadsheets_error_among_real_numbers_is_refused():
    with pytest.raises(ValueError, match=r"'spend' of X holds numbers .* mixed with '#N/A'"):
        fit(FRAME.assign(spend=[*np.arange(299) / 7, "#N/A"]))


def test_all_refused_columns_are_named_at_once():
    with pytest.raises(ValueError, match=r"(?s)'id' of X.*\nColumn 'price' of X"):
        fit(FRAME.assign(id=NO_CATEGORIES["ids"][0], price=NO_CATEGORIES["dollars"][0]))


@library
def test_levels_that_differ_in_case_or_spaces_are_named(form):
    table = form(FRAME.assign(plan=["Pro", "pro", "pro ", "free", "team"] * 60))
    with pytest.warns(UserWarning, match="'plan' of X .* different: 'Pro', 'pro', 'pro '") as caught:
        assert len(fit(table).shares_["plan"]) == 5
    with pytest.warns(UserWarning, match="count as missing: 'pro', ") as in_query:
        MODEL.predict(table)
    assert caught[0].filename == in_query[0].filename == __file__


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.assign(plan=["é", "e\u0301", "x"] * 100), "differ only in letter case"),
        (FRAME.assign(plan=["pro", "pro.", "x"] * 100), "'pro', 'pro.'"),
        (FRAME.assign(**{"Unnamed: 0": range(300)}), "saved row index"),
        (
            pd.concat([FRAME, FRAME[["spend"]].sum().to_frame().T])
            .reset_index(drop=True)
            .reindex(range(303)),
            "'spend' .* row 300",
        ),
    ],
)
def test_a_suspect_table_gets_a_warning(table, message):
    with pytest.warns(UserWarning, match=message):
        fit(table)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"plan": FRAME.plan.str[0]}, "'plan' of X mostly has levels that the fit did not see"),
        ({"joined": FRAME.joined + pd.Timedelta(days=1500)}, "'joined' of X lies mostly outside the period"),
    ],
)
def test_a_suspect_query_gets_a_warning(changes, message):
    with pytest.warns(UserWarning, match=message):
        MODEL.predict(FRAME.assign(**changes))


@library
def test_the_last_date_of_the_calendar(form):
    table = form(pd.DataFrame({"until": np.array(["9999-12-31T23:59:59", "2020", "2021"], "M8[us]")}))
    assert max(pa.table(fit(table, 2).centers_)["until"].to_pylist()).year == 9999


def test_codes_match_whether_they_are_read_as_integers_or_floats():
    codes = pd.DataFrame({"zip": [1010, 8020, 6020] * 9})
    model = fit(codes, categorical=["zip"])
    assert_array_equal(
        model.predict(pl.DataFrame({"zip": [8020.0, None, 9999.0]})), [model.labels_[1], -1, -1]
    )


def test_levels_of_other_types_become_text():
    model = fit(FRAME.assign(age=pd.cut(FRAME.age, [0, 35, 99]), joined=FRAME.joined.dt.to_period("Y")))
    assert list(model.shares_["age"]) == ["(0, 35]", "(35, 99]"]
    assert model.centers_.joined.dtype.kind == "M"


def test_a_column_of_weight_zero_is_described_and_not_needed():
    model, expected = fit(FRAME, column_weights={"spend": 0}), fit(FRAME.drop(columns="spend"))
    assert_same_clusters(model, expected)
    assert_allclose(model.centers_.spend, FRAME.spend.groupby(model.labels_).mean())
    assert_array_equal(model.predict(FRAME.drop(columns="spend")), model.labels_)


@pytest.mark.parametrize(
    ("X", "params", "message"),
    [
        (FRAME, {"categorical": ["zip"]}, "categorical names 'zip', but the columns of X are 'age'"),
        (np.eye(3), {"categorical": [True, False, False]}, "categorical names True"),
        (FRAME, {"column_weights": {"Age": 2}}, "column_weights names 'Age'"),
        (FRAME, {"column_weights": {"age": -1}}, "'age' has -1"),
        (FRAME, {"column_weights": [1, 2]}, "'column_weights' parameter"),
        (FRAME[["age", "age"]], {}, "several columns named 'age'"),
        (FRAME.assign(spend=1e308), {}, "'spend' of X contains 1e.308, which is too large"),
        (FRAME.assign(tags=[["a"]] * 300), {}, "'tags' of X holds lists or records"),
        (pl.DataFrame({"point": [{"x": 1}] * 9}), {}, "'point' of X holds lists or records"),
        (
            pd.DataFrame({"at": [dt.datetime(2020, 1, 1, tzinfo=z) for z in (None, dt.timezone.utc)] * 2}),
            {},
            "zone",
        ),
        (pd.DataFrame({"a": [1] * 9, "b": None}), {}, "nothing to cluster"),
        (pd.DataFrame({"a": [None] * 9}), {}, "nothing to cluster"),
        (pd.DataFrame({"a": [1, 2, None, None]}), {}, "n_samples=2 should be >= n_clusters=3"),
        (pd.DataFrame({"age;plan": ["1;a", "2;b", "3;c"]}), {}, "another separator than ';'"),
        ([{"a": 1}], {}, "list of mappings"),
        (FRAME[:0], {}, "0 sample"),
        (FRAME.age, {}, "Series|1D"),
        (pl.from_pandas(FRAME).lazy(), {}, "Collect it first"),
        (scipy.sparse.eye(9), {}, "no sparse matrix"),
        ("customers.csv", {}, "Read the file"),
    ],
)
def test_refusals_name_their_cause(X, params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(X, **params)


@pytest.mark.parametrize("columns", [["age", "spend"], ["plan"], ["joined"]])
def test_kmeans_points_to_it(columns):
    with pytest.raises(ValueError, match="TableKMeans takes"):
        KMeans(2).fit(FRAME[columns])


def test_the_table_is_not_changed():
    frame = FRAME.astype({"plan": "category"})
    before = frame.copy()
    fit(frame).transform(frame)
    pd.testing.assert_frame_equal(frame, before)
