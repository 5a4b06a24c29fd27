"""An encoded column gives the bits of the plain one, and a missing cell in it never becomes a value."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal

import briskmeans.dask
from briskmeans import BalancedKMeans, KMeans, fit_many, metrics

pytestmark = pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
VALUES = np.array([3, 3, 1, 2, 2, 2, 5, 4])
#: The position of the missing cell: row 5 of a column, and row 2, column 1 of vectors of two.
GAP = 5
IS_GAP = np.arange(len(VALUES)) == GAP


def null_in_the_dictionary(array):
    return array.dictionary_encode(null_encoding="encode")


def run_ends_over_a_dictionary(array):
    runs = pc.run_end_encode(array)
    return pa.RunEndEncodedArray.from_arrays(runs.run_ends, runs.values.dictionary_encode())


ENCODINGS = {
    "plain": lambda array: array,
    "dictionary": pa.Array.dictionary_encode,
    "null_in_the_dictionary": null_in_the_dictionary,
    "run_ends": pc.run_end_encode,
    "run_ends_over_a_dictionary": run_ends_over_a_dictionary,
}


def arrow(values, gaps, encoding):
    """A slice, so that its offset matters. The value under a null is an ordinary one."""
    return ENCODINGS[encoding](pa.array(np.r_[values[:3], values], mask=np.r_[gaps[:3], gaps]))[3:]


def in_chunks(array):
    return pa.chunked_array([array[:2], array[2:2], array[2:]])


def in_pandas(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def with_gaps(values, gaps):
    return np.where(gaps, np.nan, values).astype(values.dtype if values.dtype.kind == "f" else float)


def sparse(values, gaps, fill):
    if fill is pd.NA or np.isnan(fill):
        return pd.Series(
            pd.arrays.SparseArray(with_gaps(values, gaps)).astype(pd.SparseDtype(values.dtype, fill))
        )
    return pd.Series(
        pd.arrays.SparseArray(with_gaps(values, gaps) if gaps.any() else values, fill_value=fill)
    )


def nullable(values, gaps):
    kind = pd.arrays.FloatingArray if values.dtype.kind == "f" else pd.arrays.IntegerArray
    return pd.Series(kind(values, gaps))


def categorical(values, gaps, dtype=None):
    categories, codes = np.unique(values, return_inverse=True)
    return pd.Series(pd.Categorical.from_codes(np.where(gaps, -1, codes), pd.Index(categories, dtype)))


HOLDERS = {"array": lambda array: array, "chunks": in_chunks, "pandas": in_pandas}
COLUMNS = {
    **{
        f"{encoding}-{name}": lambda values, gaps, hold=hold, encoding=encoding: hold(
            arrow(values, gaps, encoding)
        )
        for encoding in ENCODINGS
        for name, hold in HOLDERS.items()
    },
    **{
        f"sparse-{fill}": lambda values, gaps, fill=fill: sparse(values, gaps, fill)
        for fill in (0, 2, np.nan, pd.NA)
    },
    "nullable": nullable,
    "categorical": categorical,
    "nullable_categories": lambda values, gaps: categorical(values, gaps, nullable(values, gaps).dtype),
    "polars": lambda values, gaps: pl.Series(arrow(values, gaps, "plain")),
}
each_column = pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.int64])


class Stream:
    """A frame of a library that offers only Arrow's stream interface."""

    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


def frames_of(first, second):
    """Each kind of frame that can hold these two columns."""
    columns = {"a": first, "b": second}
    if isinstance(first, pl.Series):
        return [pl.DataFrame(columns), pl.DataFrame(columns).to_struct()]
    if isinstance(first, pd.Series):
        return [pd.DataFrame(columns)]
    if isinstance(first, pa.ChunkedArray):
        return [pa.table(columns), Stream(pa.table(columns))]
    structs = pa.StructArray.from_arrays([first, second], list(columns))
    return [pa.record_batch(columns), structs, in_chunks(structs), in_pandas(structs)]


def assert_read_as(given, plain):
    for read in (
        lambda x: KMeans(2, random_state=0).fit(x).cluster_centers_,
        lambda x: KMeans.from_centers(x).cluster_centers_,
    ):
        assert_array_equal(read(given), read(plain), strict=True)


def assert_refused(given, message, n_rows):
    plain = np.arange(2.0 * n_rows).reshape(-1, 2)
    for call in (
        lambda: KMeans(2).fit(given),
        lambda: KMeans.from_centers(plain).predict(given),
        lambda: KMeans(n_rows, init=lambda *_, **__: given, n_init=1).fit(plain),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@each_dtype
@each_column
def test_columns_of_a_frame(column, dtype):
    values, no_gap = VALUES.astype(dtype), np.zeros_like(IS_GAP)
    first = column(values[::-1].copy(), no_gap)
    for frame in frames_of(first, column(values, no_gap)):
        assert_read_as(frame, np.c_[values[::-1], values])
    for frame in frames_of(first, column(values, IS_GAP)):
        assert_refused(frame, r"NaN.* at row 5, column 1 \('b'\)", len(values))


@each_dtype
@each_column
def test_weights_labels_classes_and_size_limits(column, dtype):
    values, x = VALUES.astype(dtype), np.arange(20.0)[:, None] ** 2
    calls = [
        (lambda given: KMeans(1).fit(x[:8], sample_weight=given).inertia_, "row 5 has the weight NaN"),
        (lambda given: fit_many([x[:8]], 1, sample_weight=[given]).inertia, "row 5 has the weight NaN"),
        (lambda given: metrics.sse(x[:8], given), "labels .*missing value.* row 5"),
        (lambda given: metrics.accuracy(given, VALUES // 2), "truth .*missing value.* row 5"),
        (lambda given: BalancedKMeans(8, size_max=given, random_state=0).fit(x).labels_, "size_max .* nan"),
    ]
    whole, broken = column(values, np.zeros_like(IS_GAP)), column(values, IS_GAP)
    # pandas also hands out a series' values as an array of its own. A nullable one counts as masked.
    pairs = [(whole, broken)]
    if isinstance(whole, pd.Series) and column is not nullable:
        pairs.append((whole.array, broken.array))
    for whole, broken in pairs:
        for call, message in calls:
            assert_array_equal(call(whole), call(values))
            with pytest.raises(ValueError, match=message):
                call(broken)


@each_column
def test_the_weights_of_many_problems_as_a_frame_and_rows_as_a_list(column):
    no_gap, x = np.zeros_like(IS_GAP), np.arange(16.0).reshape(8, 2, 1) ** 2
    whole, broken = column(VALUES, no_gap), column(VALUES, IS_GAP)
    assert_array_equal(
        fit_many(x, 1, sample_weight=frames_of(whole, whole)[0]).inertia,
        fit_many(x, 1, sample_weight=np.c_[VALUES, VALUES]).inertia,
    )
    with pytest.raises(ValueError, match=r"problem 5.*row 1 has the weight NaN"):
        fit_many(x, 1, sample_weight=frames_of(whole, broken)[0])
    assert_array_equal(KMeans(1).fit([whole, whole]).cluster_centers_, [VALUES])
    with pytest.raises(ValueError, match="NaN at row 1, column 5"):
        KMeans(1).fit([whole, broken])


def offsets(cells):
    return np.arange(0, len(cells) + 1, 2, dtype=np.int32)


ROWS = {
    "list": lambda cells, mask: pa.ListArray.from_arrays(offsets(cells), cells, mask=mask),
    "large_list": lambda cells, mask: pa.LargeListArray.from_arrays(offsets(cells), cells, mask=mask),
    "list_view": lambda cells, mask: pa.ListViewArray.from_arrays(
        offsets(cells)[:-1], np.diff(offsets(cells)), cells, mask=mask
    ),
    "fixed_size_list": lambda cells, mask: pa.FixedSizeListArray.from_arrays(cells, 2, mask=mask),
}


def holders_of(whole, encoding):
    """All rows but the first, in each kind of column."""
    rows = whole[1:]
    found = [rows, in_chunks(rows), pa.table({"vector": rows}), in_pandas(rows), in_pandas(rows).to_frame()]
    if encoding == "plain" and not pa.types.is_list_view(rows.type):
        found += [pl.Series(whole)[1:], pl.DataFrame({"vector": whole})[1:]]
    return found


@pytest.mark.shortened
@each_dtype
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", ROWS)
def test_columns_of_vectors(kind, encoding, dtype):
    def vectors(gaps, missing_row=None):
        cells = arrow(np.r_[values[:2], values], np.r_[False, False, gaps], encoding)
        mask = None if missing_row is None else pa.array(np.arange(5) == missing_row + 1)
        return holders_of(ROWS[kind](cells, mask), encoding)

    values, no_gap = VALUES.astype(dtype), np.zeros_like(IS_GAP)
    for given in vectors(no_gap):
        assert_read_as(given, values.reshape(-1, 2))
    for given in vectors(IS_GAP):
        assert_refused(given, "NaN.* at row 2, column 1", 4)
    for given in vectors(no_gap, missing_row=2):
        assert_refused(given, "Row 2 of .* is missing|NaN.* at row 2, column 0", 4)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_null_struct_hides_its_fields(encoding):
    field = arrow(VALUES, np.zeros_like(IS_GAP), encoding)
    structs = pa.StructArray.from_arrays([field, field], ["a", "b"], mask=pa.array(IS_GAP))
    for given in holders_of(structs, encoding):
        assert_refused(given, "NaN.* at row 4, column 0", 7)


@pytest.mark.parametrize("kind", ROWS)
def test_a_dictionary_of_vectors(kind):
    rows = ROWS[kind](pa.array(VALUES), None)
    assert_read_as(pa.DictionaryArray.from_arrays([3, 0, 2], rows), VALUES.reshape(-1, 2)[[3, 0, 2]])
    assert_refused(pa.DictionaryArray.from_arrays([3, None, 2], rows), "Row 1 of .* is missing", 3)


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda cells: np.array(cells, object),
        lambda cells: pd.Series(cells, dtype="category"),
        lambda cells: pd.Series(cells, dtype="string"),
        lambda cells: pd.CategoricalIndex(cells),
        lambda cells: pd.Series(cells, dtype=pd.SparseDtype(object, None)),
        lambda cells: pl.Series(cells, dtype=pl.Categorical),
        lambda cells: pl.Series(cells, dtype=pl.Enum(["a", "b"])),
        *(
            lambda cells, code=code: in_chunks(code(pa.array(cells, pa.string())))
            for code in ENCODINGS.values()
        ),
        lambda cells: in_pandas(pa.array(cells, pa.string()).dictionary_encode()),
    ],
)
def test_classes_that_are_text(form):
    assert metrics.accuracy(form(["a", "b", "b", "a"]), [0, 1, 1, 1]) == 0.75
    with pytest.raises(ValueError, match=r"truth .*missing value.* row 2"):
        metrics.accuracy(form(["a", "b", None, "a"]), [0, 1, 1, 1])
    with pytest.raises(ValueError, match=r"truth .*missing value.* row 0"):
        metrics.accuracy(form([None]), [0])


def test_booleans_and_objects_with_pandas_na():
    flags = pd.Series([True, None, True], dtype="boolean")
    with pytest.raises(ValueError, match="row 1 has the weight NaN"):
        KMeans(1).fit(np.eye(3), sample_weight=flags)
    for given in (pd.DataFrame({"a": 1.0, "b": flags}).to_numpy(), pd.Series([[1, 1], [1, pd.NA], [1, 1]])):
        assert_refused(given, "NaN.* at row 1, column 1", 3)


@pytest.mark.parametrize("other", [bool, np.int8, np.float16, object])
def test_sparse_columns_of_several_types(other):
    plain = pd.DataFrame({"a": np.float32([0, 1, 0, 9]), "b": np.array([0, 0, 1, 1]).astype(other)})
    zeros = {name: pd.SparseDtype(column.dtype, column.iloc[0]) for name, column in plain.items()}
    assert_read_as(plain.astype(zeros), plain)


@pytest.mark.parametrize("estimator", [KMeans, briskmeans.dask.KMeans])
@pytest.mark.parametrize("name", ["dictionary-pandas", "sparse-<NA>", "categorical", "nullable"])
def test_dask_frames(name, estimator):
    def lazy(gaps):
        columns = {"a": np.float32(VALUES), "b": COLUMNS[name](np.float32(VALUES), gaps)}
        frame = dd.from_pandas(pd.DataFrame(columns), npartitions=2)
        return frame.assign(b=frame.b.cat.as_unknown()) if name == "categorical" else frame

    plain, whole, broken = np.float32([VALUES, VALUES]).T, lazy(np.zeros_like(IS_GAP)), lazy(IS_GAP)
    model, expected = estimator(1).fit(whole, sample_weight=whole.b), KMeans(1).fit(plain, None, VALUES)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert model.transform(whole).dtype == np.float32
    with pytest.raises(ValueError, match=r"NaN at row 5, column 1 \('b'\)"):
        estimator(1).fit(broken)
    with pytest.raises(ValueError, match="row 5 has the weight NaN"):
        estimator(1).fit(broken[["a"]], sample_weight=broken.b)
