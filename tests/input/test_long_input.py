"""Input that is converted in slices, or on another thread, gives what short input does."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from briskmeans import KMeans, metrics
from briskmeans._bridge.random import distinct_draws
from briskmeans._input import frames, slices
from cases import assert_same_fit

X = np.random.default_rng(0).integers(0, 9, (301, 3)).astype(np.float64)


@pytest.fixture(autouse=True)
def everything_is_long(monkeypatch):
    monkeypatch.setattr(slices, "_CELLS", 200)
    monkeypatch.setattr(frames, "_MOST_ROWS_AT_ONCE", 10)


def fit(x):
    return KMeans(4, random_state=0).fit(x)


FORMS = {
    "lists": lambda x: x.tolist(),
    "integers_then_floats": lambda x: x[:100].astype(int).tolist() + x[100:].tolist(),
    "objects": lambda x: x.astype(object),
    "object_frame": lambda x: pd.DataFrame(x.astype(object)),
    "nullable_frame": lambda x: pd.DataFrame(x).astype("Float64"),
    "polars_frame": lambda x: pl.DataFrame(x, orient="row"),
    "pandas_vectors": lambda x: pd.Series(list(x)),
    "polars_vectors": pl.Series,
    "polars_lists": lambda x: pl.Series(x.tolist()),
    "polars_decimals": lambda x: pl.DataFrame(x, orient="row").cast(pl.Decimal(9, 2)),
    "polars_decimal_vectors": lambda x: pl.Series(x).cast(pl.Array(pl.Decimal(9, 2), 3)),
    "polars_decimal_lists": lambda x: pl.Series(x.tolist()).cast(pl.List(pl.Decimal(9, 2))),
    "arrow_lists": lambda x: pa.array(x.tolist()),
    "arrow_chunks": lambda x: pa.chunked_array([x[:7].tolist(), x[7:].tolist()], pa.list_(pa.float64(), 3)),
    "csc": scipy.sparse.csc_array,
    "dok": scipy.sparse.dok_array,
    "lil": scipy.sparse.lil_array,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_fit_of_its_array(form):
    x = np.vstack([X, [0.5, 0, 0.25]])
    assert_same_fit(fit(FORMS[form](x)), fit(x))


@pytest.mark.parametrize("form", [list, pl.Series, pa.array])
@pytest.mark.parametrize(
    ("last_row", "message"),
    [([1.0], "Row 304 of X has 1"), (None, "Row 304 of X is missing"), ([1.0, None, 1.0], "NaN at row 304")],
)
def test_a_fault_in_the_last_slice_is_named(form, last_row, message):
    is_ragged_list = form is list and message.startswith("Row")
    with pytest.raises(ValueError, match="inhomogeneous" if is_ragged_list else message):
        fit(form([[1.0, 2.0, 3.0]] * 304 + [last_row]))


@pytest.mark.parametrize(
    ("given", "dtype", "expected"),
    [
        ("csr_matrix", float, "csr_matrix"),
        ("dok_matrix", float, "csr_matrix"),
        ("lil_matrix", float, "csr_matrix"),
        ("lil_array", float, "csr_array"),
        ("coo_matrix", float, "csr_array"),
        ("csr_matrix", int, "csr_array"),
    ],
)
def test_the_class_that_a_callable_start_gets(given, dtype, expected):
    def start(x, n_clusters, random_state):
        seen.append(type(x).__name__)
        return X[:n_clusters]

    seen = []
    KMeans(1, init=start, n_init=1).fit(getattr(scipy.sparse, given)(X.astype(dtype)))
    assert seen == [expected]


def test_an_error_on_the_other_thread_reaches_the_caller():
    matrix = scipy.sparse.csr_array(X)
    matrix.indices[-1] = 3
    with pytest.raises(ValueError, match="malformed"):
        fit(matrix)


def test_labels_that_first_appear_in_a_late_slice():
    truth = np.array(["b"] * 50 + ["c"] * 30 + ["a"] * 20, object)
    assert metrics.accuracy(truth, [0] * 60 + [1] * 20 + [2] * 20) == 0.9


@pytest.mark.parametrize(("n", "size"), [(1, 1), (2, 1), (5, 9), (201, 1), (1000, 999), (5000, 300)])
def test_distinct_draws_are_the_start_of_numpys_permutation(n, size):
    for seed in range(5):
        ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
        np.testing.assert_array_equal(distinct_draws(ours, n, size), theirs.permutation(n)[:size])
        assert ours.random_sample() == theirs.random_sample()
