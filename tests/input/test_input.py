"""Data as users hold it gives the result of clean input, in place where that is promised."""

import mmap
import sys
import tracemalloc
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray
from numpy.testing import assert_array_equal

from briskmeans import KMeans, MiniBatchKMeans
from briskmeans._input.mapped import is_mapped
from briskmeans._input.table import as_table
from briskmeans.metrics import accuracy
from cases import METRICS, assert_same_fit, blobs
from interpreters import run_script

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="Only Linux lists and caps a process's memory so."
)


def peak_bytes(call):
    """Of Python's and NumPy's allocations."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def in_records(x):
    records = np.zeros(len(x), [("values", x.dtype, x.shape[1]), ("flag", "u1")])
    records["values"] = x
    return records["values"]


def unsorted_and_repeated(x):
    """A CSR matrix that holds each value as two halves, with falling columns."""
    columns = np.tile(np.arange(x.shape[1])[::-1], 2 * len(x))
    halves = np.hstack([x[:, ::-1] / 2] * 2).ravel()
    return scipy.sparse.csr_matrix((halves, columns, np.arange(len(x) + 1) * 2 * x.shape[1]), shape=x.shape)


def with_indices(convert):
    def form(x):
        matrix = scipy.sparse.csr_array(x)
        matrix.data, matrix.indices, matrix.indptr = (
            unaligned(matrix.data),
            convert(matrix.indices),
            convert(matrix.indptr),
        )
        return matrix

    return form


def arrow_vectors(x):
    return pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])


def arrow_columns(x):
    return {
        f"c{index}": pa.array(column).cast(["int8", "float32", "float64"][index % 3])
        for index, column in enumerate(x.T)
    }


VECTORS = {
    "pandas_arrays": lambda x: pd.Series(list(x)),
    "pandas_arrow_lists": lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(list(x)))),
    "pandas_one_column": lambda x: pd.DataFrame({"vector": list(x)}),
    "polars_array": pl.Series,
    "polars_list": lambda x: pl.Series(x).arr.to_list(),
    "polars_one_column": lambda x: pl.DataFrame({"vector": x}),
    "arrow_fixed": lambda x: arrow_vectors(np.vstack([x[:1], x]))[1:],
    "arrow_list": lambda x: pa.array(list(x)),
    "arrow_chunks": lambda x: pa.chunked_array([arrow_vectors(x[:9]), arrow_vectors(x[9:])]),
    "arrow_one_column": lambda x: pa.table({"vector": arrow_vectors(x)}),
}
FORMS = {
    **VECTORS,
    "pandas_sparse_rows": lambda x: pd.Series(list(scipy.sparse.csr_matrix(x))),
    "pandas_bfloat16": lambda x: pd.DataFrame(x.astype(ml_dtypes.bfloat16)),
    "polars_int128": lambda x: pl.DataFrame(x, orient="row").cast(pl.Int128),
    "polars_int128_structs": lambda x: pl.DataFrame(x, orient="row").cast(pl.Int128).to_struct(),
    "polars_int128_lists": lambda x: pl.Series(x.tolist()).cast(pl.List(pl.Int128)),
    "polars_int128_vectors": lambda x: pl.Series(x).cast(pl.Array(pl.Int128, x.shape[1])),
    "arrow_structs": lambda x: pa.RecordBatch.from_pydict(arrow_columns(x)).to_struct_array(),
    "pandas_lists": lambda x: pd.Series(x.tolist()),
    "arrow_table": lambda x: pa.table(arrow_columns(x)),
    "arrow_batch": lambda x: pa.RecordBatch.from_pydict(arrow_columns(x)),
    "xarray": xarray.DataArray,
    "xarray_chunked": lambda x: xarray.DataArray(x).chunk(50),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
    "bfloat16_fortran": lambda x: x.astype(ml_dtypes.bfloat16, order="F"),
    "unaligned_indices": with_indices(unaligned),
    "unsigned_indices": with_indices(lambda indices: indices.astype(np.uint16)),
    "lists": np.ndarray.tolist,
    "objects": lambda x: x.astype(object),
    "decimals": lambda x: [[Decimal(value) for value in row] for row in x],
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "masked": np.ma.masked_invalid,
    "pandas": pd.DataFrame,
    "pandas_nullable": lambda x: pd.DataFrame(x).convert_dtypes(),
    "pandas_arrow": lambda x: pd.DataFrame(x).convert_dtypes(dtype_backend="pyarrow"),
    "pandas_mixed": lambda x: pd.DataFrame(x).astype({0: "int16", 1: "Float32", 2: object}),
    "pandas_sparse": lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float, 0)),
    "pandas_partly_sparse": lambda x: pd.DataFrame(x).astype({0: pd.SparseDtype(float, 0)}),
    "polars": lambda x: pl.DataFrame(x, orient="row").cast(
        {"column_0": pl.Int8, "column_1": pl.Decimal(9, 2)}
    ),
    **{form.__name__: form for form in (read_only, unaligned, in_records, unsorted_and_repeated)},
    **{name: getattr(scipy.sparse, f"{name}_array") for name in ("csr", "csc", "coo", "lil", "dok", "bsr")},
    **{
        code: lambda x, code=code: x.astype(code)
        for code in ("u1", "i1", "f2", ">f2", "i4", "u8", ">f8", "g")
    },
}


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "u1"])
@pytest.mark.parametrize("steps", [(1, 1), (-1, 2), (3, -1)])
@pytest.mark.parametrize("order", "CF")
def test_a_copy_to_c_order_spans_many_blocks(dtype, steps, order):
    x = (
        np.random.default_rng(0)
        .integers(200, size=(1700, 1100))
        .astype(dtype, order=order)[:: steps[0], :: steps[1]]
    )
    copy = as_table(x).matrix
    assert copy.flags.c_contiguous
    np.testing.assert_array_equal(copy, x, strict=True)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("n_features", [3, 40])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits(form, n_features):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, (120, n_features)) * (rng.random((120, n_features)) < 3 / (n_features + 1)) * 1.0
    given = FORMS[form](x)
    for estimator in (KMeans, MiniBatchKMeans):
        clean, model = (estimator(5, random_state=0).fit(rows) for rows in (x, given))
        assert_same_fit(model, clean)
        assert_array_equal(model.predict(given), clean.labels_)
        assert_array_equal(model.transform(given), clean.transform(x), strict=True)


@pytest.mark.parametrize(
    "form", [lambda x: x.astype(">f4"), pd.DataFrame, pl.DataFrame, scipy.sparse.csc_array, *VECTORS.values()]
)
def test_float32_stays_float32(form):
    x = blobs(np.random.default_rng(0), 50, 3).astype(np.float32)
    assert_same_fit(KMeans(3, random_state=0).fit(form(x)), KMeans(3, random_state=0).fit(x))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_narrow_types_under_every_metric(dtype, metric):
    x = np.abs(blobs(np.random.default_rng(1), 700, 30) * 5).astype(dtype)
    narrow, wide = (
        KMeans(9, metric=metric, random_state=0, max_iter=5).fit(rows) for rows in (x, x.astype(float))
    )
    assert_same_fit(narrow, wide)


def test_a_sparse_matrix_is_left_as_it_was():
    x = unsorted_and_repeated(np.arange(12.0).reshape(4, 3))
    before = x.data.copy(), x.indices.copy()
    KMeans(2).fit(x)
    assert_array_equal(x.data, before[0])
    assert_array_equal(x.indices, before[1])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_data_is_never_made_dense(metric):
    """Dense, this would take 800 GB."""
    rng = np.random.default_rng(0)
    rows, columns = np.arange(200_000).repeat(3), rng.zipf(1.3, 600_000) % 500_000
    x = scipy.sparse.coo_array((rng.random(600_000), (rows, columns)), shape=(200_000, 500_000))
    model = KMeans(4, metric=metric, max_iter=3, random_state=0).fit(x)
    assert_array_equal(model.transform(x).argmin(axis=1), model.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "u1", "i1", "bfloat16"])
def test_contiguous_arrays_are_borrowed(dtype, metric):
    x = np.random.default_rng(0).integers(0, 100, (20_000, 200)).astype(dtype)
    assert peak_bytes(lambda: KMeans(3, max_iter=2, metric=metric).fit(x).predict(x)) < x.size / 4


def by_mmap(path):
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "open_map",
    [
        by_mmap,
        lambda path: np.memmap(path, mode="r"),
        pytest.param(lambda path: pa.memory_map(str(path)).read_buffer(), marks=linux_only),
    ],
)
def test_any_mapped_file_is_read_in_place(open_map, order, tmp_path):
    np.random.default_rng(0).random(20_000 * 129, np.float32).tofile(tmp_path / "x")
    x = np.frombuffer(open_map(tmp_path / "x"), np.float32).reshape(-1, 129, order=order)[:, 1:]
    model = KMeans(3, max_iter=2, random_state=0)
    for form in (x, pd.DataFrame(x, copy=False)):
        assert peak_bytes(lambda form=form: model.fit(form).predict(form)) < x.size / 2
        assert_same_fit(model, KMeans(3, max_iter=2, random_state=0).fit(x.copy()))


def test_memory_of_another_library_is_not_taken_for_a_file():
    assert not is_mapped(np.frombuffer(pa.allocate_buffer(2**23), np.uint8))


def test_only_the_columns_that_need_it_are_converted():
    frame = pd.DataFrame(np.random.default_rng(0).random((20_000, 30)))
    frame[0], frame[1] = frame[0].astype(object), (frame[1] > 0.5).astype(int).astype("category")
    assert peak_bytes(lambda: KMeans(2, max_iter=1).fit(frame)) < 1.5 * 8 * frame.size


@pytest.mark.parametrize(
    "weights",
    [
        2,
        [2] * 6,
        pd.Series([2] * 6, dtype="Int64"),
        np.full(12, 2, ">f4")[::2],
        np.full(6, 2, ml_dtypes.bfloat16),
        pl.Series([2] * 6),
        pl.Series([2] * 6, dtype=pl.Int128),
        pl.Series([2] * 6).cast(pl.Decimal(9, 2)),
        pa.array([2] * 6),
        xarray.DataArray([2] * 6).chunk(4),
    ],
)
def test_forms_of_weights(weights):
    assert KMeans(1).fit(np.arange(6.0)[:, None], sample_weight=weights).inertia_ == 35


DECIMAL_FORMS = {
    "arrow": lambda column: pa.table({"price": column}),
    "pandas": lambda column: pd.DataFrame({"price": pd.arrays.ArrowExtensionArray(column)}),
    "polars": lambda column: pl.DataFrame({"price": column}),
    "arrow_lists": lambda column: pa.ListArray.from_arrays(range(len(column) + 1), column),
    "pandas_lists": lambda column: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.FixedSizeListArray.from_arrays(column, 1))
    ),
    "polars_vectors": lambda column: pl.Series(column).reshape((-1, 1)),
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("form", DECIMAL_FORMS)
def test_a_decimal_becomes_the_nearest_float(form):
    decimals = [
        Decimal(int(units)).scaleb(-3) for units in np.random.default_rng(0).integers(2**60, size=300)
    ]
    model = KMeans.from_centers([[0.0]], metric="manhattan")
    distances = model.transform(DECIMAL_FORMS[form](pa.array(decimals, pa.decimal128(30, 3))))
    assert distances.ravel().tolist() == [float(decimal) for decimal in decimals]


@pytest.mark.parametrize(
    "call",
    [
        lambda column: KMeans(1).fit(column.to_frame()),
        lambda column: KMeans(1).fit(column.reshape((-1, 1))),
        lambda column: KMeans(1).fit(column.reshape((-1, 1)).arr.to_list()),
        lambda column: KMeans(1).fit(np.ones((len(column), 1)), sample_weight=column),
        lambda column: accuracy(column, column),
    ],
    ids=["column", "vectors", "lists", "weights", "labels"],
)
def test_polars_is_never_asked_for_decimal_objects(call, monkeypatch):
    """It makes each with a call into Python, and panics if Ctrl-C arrives in one."""
    column, converted, to_numpy = pl.Series(range(1, 9)).cast(pl.Decimal(9, 2)), [], pl.Series.to_numpy

    def spy(series, **options):
        converted.append(str(series.dtype))
        return to_numpy(series, **options)

    monkeypatch.setattr(pl.Series, "to_numpy", spy)
    call(column)
    assert converted
    assert not any("Decimal" in dtype for dtype in converted)


CAPPED_FIT = """
import resource, sys, numpy as np, briskmeans
x = np.load(sys.argv[1], mmap_mode="r")
briskmeans.KMeans(2, n_threads=2).fit(np.array(x[:5000]))
used = next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used + x.nbytes // 5,) * 2)
model = briskmeans.KMeans(20, max_iter=4, random_state=0, n_threads=2, max_memory=x.nbytes // 20).fit(x)
np.savez(sys.argv[2], centers=model.cluster_centers_, labels=model.labels_)
"""


@linux_only
def test_a_map_five_times_the_memory_that_the_fit_may_take(tmp_path):
    x = np.random.default_rng(0).random((200_000, 400), np.float32)
    np.save(tmp_path / "x.npy", x)
    run_script(CAPPED_FIT, tmp_path / "x.npy", tmp_path / "fit.npz")
    mapped, expected = np.load(tmp_path / "fit.npz"), KMeans(20, max_iter=4, random_state=0).fit(x)
    assert_array_equal(mapped["centers"], expected.cluster_centers_)
    assert_array_equal(mapped["labels"], expected.labels_)


def test_a_callable_start_cannot_change_sparse_data():
    def init(x, n_clusters, random_state):
        x *= 0
        return np.eye(n_clusters, x.shape[1])

    x = scipy.sparse.csr_array(np.arange(12.0).reshape(4, 3))
    KMeans(2, init=init, n_init=1).fit(x)
    assert x.sum() == 66


@pytest.mark.parametrize(
    ("other", "dtype"), [(bool, np.float32), ("Int8", np.float32), (int, float), ("category", float)]
)
def test_mixed_columns_take_their_common_type(other, dtype):
    frame = pd.DataFrame({"a": np.float32([0, 1, 8, 9]), "b": pd.Series([0, 0, 1, 1]).astype(other)})
    centers = KMeans(2, init=[[0, 0], [9, 1]]).fit(frame).cluster_centers_
    np.testing.assert_array_equal(centers, np.array([[0.5, 0], [8.5, 1]], dtype), strict=True)
