"""What `scan` takes, in which order, and what it refuses."""

import os
import pickle
import sys
from decimal import Decimal
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from briskmeans import KMeans, scan
from briskmeans._input.table import as_table
from folders import CUTS, WRITERS, X, link_folder, table, vectors, write, write_stream
from interpreters import run_script


def rows_of(files):
    batches = list(files.batches())
    assert [rows.start for rows, _ in batches] == [0, *(rows.stop for rows, _ in batches[:-1])]
    return np.concatenate([batch for _, batch in batches])


@pytest.mark.parametrize("form", WRITERS)
def test_each_form_gives_its_rows(tmp_path, form):
    paths, columns = write(tmp_path, form)
    files = pickle.loads(pickle.dumps(scan(tmp_path, columns)))
    assert_array_equal(rows_of(files), X, strict=True)
    assert (files.shape, len(files), files.dtype) == (X.shape, len(X), X.dtype)
    assert files.paths == tuple(map(str, paths))
    assert files.ranges == tuple(map(range, CUTS, CUTS[1:]))


def test_a_list_keeps_its_order_and_may_mix_kinds(tmp_path):
    (parquet, *_), _ = write(tmp_path / "a")
    (_, npy, *_), _ = write(tmp_path / "b", "c.npy")
    files = scan([X[:3], str(npy), parquet, np.load(npy, mmap_mode="r")], "vector")
    assert_array_equal(rows_of(files), np.concatenate([X[:3], X[700:701], X[:700], X[700:701]]))
    assert files.paths == (None, str(npy), str(parquet), str(npy) if sys.platform == "linux" else None)


@pytest.mark.parametrize(
    "source", ["data[1]", "data[1]/", "data*", "*/**/*.parquet", "data[[]1]/*/*", "~/data[1]"]
)
def test_a_folder_or_a_glob_is_sorted_and_skips_what_writers_hide(tmp_path, monkeypatch, source):
    root = tmp_path / "data[1]"
    write(root / "lang=fr", x=X[700:], cuts=[0, 300, 800])
    write(root / "lang=en", x=X[:700], cuts=[0, 100, 700])
    write(root / "_temporary")
    for name in ["README.md", "lang=en/_SUCCESS", "lang=en/.part-0.parquet.crc", "lang=fr/._part-0.parquet"]:
        (root / name).write_text("")
    monkeypatch.chdir(tmp_path)
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    files = scan(source, "vector")
    monkeypatch.chdir(root)
    assert_array_equal(rows_of(files), X)


def test_links_are_followed_once(tmp_path):
    write(tmp_path / "real")
    (tmp_path / "view").mkdir()
    link_folder(tmp_path / "view" / "link", tmp_path / "real")
    link_folder(tmp_path / "real" / "back", tmp_path / "view")
    assert scan(tmp_path / "view", "vector").shape == X.shape


COLUMNS = {
    "float32": {"a": np.float32([1, 2, 3]), "b": np.float32([4, 5, 6])},
    "mixed": {"a": np.float32([1, 2, 3]), "b": [2**53, 5, 6], "c": [True, False, True]},
    "bytes": {"a": np.uint8([1, 2, 3]), "b": np.uint8([4, 5, 6])},
    "one": {"a.b": [0.1, 0.2, 0.3]},
    "decimals": {"a": [Decimal("0.1"), Decimal("2.5"), Decimal("7.3")], "b": [1, 2, 3]},
    "dictionary": {"a": pa.array([7, 8, 7]).dictionary_encode(), "b": [1.0, 2.0, 3.0]},
    "struct": {"point": [{"x": 1.0, "y": 2.0}, {"x": 3.0, "y": 4.0}, {"x": 5.0, "y": 6.0}]},
    "float16": {"v": pa.FixedSizeListArray.from_arrays(np.arange(6, dtype=np.float16), 2)},
    "int8": {"v": vectors(np.int8([[1, -2], [3, 4], [5, 6]]))},
    "int64": {"v": [[1, -2], [3, 4], [5, 6]]},
}


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_are_read_as_the_table_in_memory_is(tmp_path, kind, suffix):
    frame, path = pa.table(COLUMNS[kind]), tmp_path / f"rows.{suffix}"
    (pq.write_table if suffix == "parquet" else pa.feather.write_feather)(frame, path)
    assert_array_equal(rows_of(scan(path)), as_table(frame).matrix, strict=True)
    names = [getattr(KMeans(1).fit(x), "feature_names_in_", None) for x in (scan(path), frame)]
    assert_array_equal(*names)


def test_columns_go_by_name_and_leave_out_weights_and_a_pandas_index(tmp_path):
    frame = pd.DataFrame(X[:6, :3], columns=list("abw"), index=list("uvwxyz"))
    frame[:3].to_parquet(tmp_path / "0.parquet")
    frame[3:][list("wba")].to_parquet(tmp_path / "1.parquet")
    assert_array_equal(rows_of(scan(tmp_path, weights="w")), X[:6, :2])
    assert_array_equal(rows_of(scan(tmp_path, ["w", "a"])), X[:6, [2, 0]])


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
@pytest.mark.parametrize(
    "dtypes",
    [
        ("f4", "f8"),
        ("f2", "f4"),
        ("u1", "i1"),
        ("i2", "f4"),
        ("?", "f4"),
        ("?", "u1"),
        ("f2", "i2"),
        ("i8", "i8"),
    ],
)
def test_files_of_different_types_are_read_as_their_concatenation_is(tmp_path, dtypes, suffix):
    parts = [(X[:50, :2] * 9).clip(0).astype(dtype) for dtype in dtypes]
    for number, part in enumerate(parts):
        path = tmp_path / f"{number}.{suffix}"
        np.save(path, part) if suffix == "npy" else pq.write_table(
            pa.table(list(part.T.copy()), ["a", "b"]), path
        )
    assert_array_equal(rows_of(scan(tmp_path)), as_table(np.concatenate(parts)).matrix, strict=True)


def test_a_folder_takes_the_names_that_writers_give_and_no_caches_or_backups(tmp_path):
    taken = ["000000_0", "a.PARQUET", "b.parquet.gzip", "c.snappy.parquet"]
    for name in [*taken, "a.parquet.bak", "cache-1f.arrow"]:
        pq.write_table(table(X[:3]), tmp_path / name)
    write_stream(table(X[:3]), tmp_path / "stream")
    taken.append("stream")
    for name in ["LICENSE", "dataset_info.json"]:
        (tmp_path / name).write_text("{}")
    assert scan(tmp_path, "vector").paths == tuple(str(tmp_path / name) for name in taken)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[7:90], np.s_[::-3, 2:9]])
def test_a_map_gives_its_own_values_whatever_its_file_has_now(tmp_path, part):
    np.save(path := tmp_path / "rows.npy", X)
    mapped, edited = np.load(path, mmap_mode="r"), np.load(path, mmap_mode="c")
    edited += 1
    assert_array_equal(rows_of(scan([mapped[part], edited[part]])), np.concatenate([X[part], X[part] + 1]))
    if os.name == "posix":
        path.unlink()
        np.save(path, X * 0)
        assert_array_equal(rows_of(scan(mapped[part])), X[part])


def test_a_bad_row_of_a_filtered_dataset_is_named_with_its_file(tmp_path):
    x = X.copy()
    x[1001, 5] = np.nan
    dataset = ds.dataset(write(tmp_path, x=x)[0]).filter(ds.field("id") != 1000)
    with pytest.raises(ValueError, match=r"what the filter leaves of .*part-3\.parquet: .* NaN at row 299,"):
        KMeans(2).fit(scan(dataset, "vector"))


def test_files_without_rows_need_no_columns(tmp_path):
    write(tmp_path)
    pd.DataFrame().to_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "z.npy", np.array([]))
    files = scan(tmp_path, "vector", weights="weight")
    assert (files.shape, files.ranges[0], files.ranges[-1]) == (X.shape, range(0), range(len(X), len(X)))


def hive(folder, **options):
    rows = table(X).append_column("half", pa.array(np.arange(len(X)) // 750))
    ds.write_dataset(
        rows, folder, partitioning=["half"], partitioning_flavor="hive", use_threads=False, **options
    )
    return ds.dataset(folder, partitioning="hive", format=options["format"])


def with_some_row_groups(folder):
    whole = ds.dataset(write(folder)[0])
    fragments = [fragment.subset(ds.field("id") > 300) for fragment in whole.get_fragments()]
    return ds.FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)


def on_another_file_system(folder):
    write(folder / "bucket")
    return ds.dataset("bucket", filesystem=pa.fs.SubTreeFileSystem(str(folder), pa.fs.LocalFileSystem()))


def not_local(folder):
    filesystem = fsspec.filesystem("memory")
    pq.write_table(table(X), f"/{folder.name}/rows.parquet", filesystem=filesystem)
    return ds.dataset(f"/{folder.name}", filesystem=filesystem)


def from_a_metadata_file(folder):
    collected = []
    pq.write_to_dataset(table(X), folder, metadata_collector=collected, row_group_size=400)
    pq.write_metadata(table(X).schema, folder / "_metadata", collected)
    return ds.parquet_dataset(folder / "_metadata")


def of_text(folder):
    pa.csv.write_csv(table(X).drop_columns("vector"), folder / "rows.csv")
    return ds.dataset(folder, format="csv")


DATASETS = {
    "list": (lambda folder: ds.dataset(write(folder)[0][::-1]), ["vector"]),
    "ipc": (lambda folder: ds.dataset(write(folder, "compressed.feather")[0], format="ipc"), ["vector"]),
    "partition": (lambda folder: hive(folder, format="parquet"), ["half", "weight"]),
    "only_partition": (lambda folder: hive(folder, format="parquet"), ["half"]),
    "ipc_partition": (lambda folder: hive(folder, format="ipc"), ["half", "weight"]),
    "filter": (lambda folder: hive(folder, format="parquet").filter(ds.field("weight") > 1), ["vector"]),
    "cast": (lambda folder: ds.dataset(write(folder)[0], pa.schema({"weight": pa.float32()})), ["weight"]),
    "row_groups": (with_some_row_groups, ["vector"]),
    "file_system": (on_another_file_system, ["vector"]),
    "metadata_file": (from_a_metadata_file, ["vector"]),
    "remote": (not_local, ["vector"]),
    "memory": (lambda _: ds.dataset(table(X)), ["vector"]),
    "csv": (of_text, ["weight", "id"]),
}


@pytest.mark.parametrize("kind", DATASETS)
def test_a_dataset_gives_the_rows_of_its_table(tmp_path, kind):
    make, columns = DATASETS[kind]
    dataset = make(tmp_path)
    assert_array_equal(
        rows_of(scan(dataset, columns)), as_table(dataset.to_table(columns)).matrix, strict=True
    )


def truncate(path, share=0.6):
    os.truncate(path, int(path.stat().st_size * share))


@pytest.mark.parametrize("share", [0, 0.001, 0.6])
@pytest.mark.parametrize("form", ["lists.parquet", "compressed.feather", "stream.arrow", "c.npy"])
def test_a_truncated_file_is_named(tmp_path, form, share):
    paths, columns = write(tmp_path, form)
    truncate(paths[3], share)
    with pytest.raises(ValueError, match=paths[3].name):
        scan(tmp_path, columns)


def test_a_damaged_page_is_named(tmp_path):
    paths, _ = write(tmp_path)
    pq.write_table(table(X[701:1100]), paths[3], write_page_checksum=True)
    with paths[3].open("r+b") as file:
        file.seek(20_000)
        file.write(b"\1" * 8)
    with pytest.raises(ValueError, match=paths[3].name):
        KMeans(2).fit(scan(tmp_path, "vector"))


LATER_FILES = {
    "no column 'vector'. It has 'embedding'": {"embedding": vectors(X[:3])},
    "row 0 has 5 values, but the first row has 24": {"vector": vectors(X[:3, :5])},
    "A row has 5 values, but in .*part-0.parquet 24": {"vector": vectors(X[:3, :5], pa.large_list)},
    "row 300 has 2 values": {"vector": pa.array([*X[:300], X[0, :2]], pa.list_(pa.float32()))},
    "row 300 is missing": {"vector": pa.array([*X[:300], None], pa.list_(pa.float32()))},
    "NaN at row 300, column 1": {
        "vector": pa.array([*X[:300].tolist(), [0, None] * 12], pa.list_(pa.float32()))
    },
    "holds text": {"vector": ["[1, 2]"]},
}


@pytest.mark.parametrize("problem", LATER_FILES)
def test_a_later_file_that_differs_is_named(tmp_path, problem):
    paths, _ = write(tmp_path)
    pq.write_table(pa.table(LATER_FILES[problem]), paths[3])
    with pytest.raises(ValueError, match=f"part-3.parquet: .*{problem}"):
        KMeans(2).fit(scan(tmp_path, "vector"))


def test_a_missing_byte_does_not_become_a_number(tmp_path):
    column = pa.array([1] * 9000 + [None], pa.uint8())
    pq.write_table(pa.table({"a": pa.array([2] * 9001, pa.uint8()), "b": column}), tmp_path / "bytes.parquet")
    with pytest.raises(ValueError, match=r"bytes\.parquet: .*NaN at row 9000, column 1"):
        KMeans(1).fit(scan(tmp_path))


def test_without_columns_a_later_file_may_have_no_more(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": [1], "b": [2]}), tmp_path / "1.parquet")
    with pytest.raises(ValueError, match=r"1\.parquet: It has the column 'b'"):
        scan(tmp_path)


REFUSALS = [
    (lambda: scan("*.nothing"), FileNotFoundError, r"No file matches \*.nothing"),
    (lambda: scan("empty"), FileNotFoundError, "No file ends in .parquet.* in empty"),
    (lambda: scan(["npy", "gone.npy"]), FileNotFoundError, "gone.npy"),
    (lambda: scan([]), ValueError, "list of files is empty"),
    (lambda: scan("npy/part-2.npy"), ValueError, "no rows in .*part-2.npy"),
    (lambda: scan("notes.txt"), ValueError, "notes.txt: It is not a Parquet"),
    (lambda: scan("s3://bucket/key"), ValueError, "pyarrow.dataset"),
    (lambda: scan({"npy"}), TypeError, "not a set"),
    (lambda: scan([[1.0, 2.0]]), TypeError, "Item 0"),
    (lambda: scan([X, X[0]]), ValueError, "array 1: .*two dimensions"),
    (lambda: scan([X, X[:, :3]]), ValueError, "array 1: A row has 3 values"),
    (lambda: scan([X.astype(complex)]), ValueError, "real numbers"),
    (lambda: scan([np.ma.masked_less(X, 0)]), ValueError, "masked"),
    (lambda: scan("objects.npy"), ValueError, "objects.npy: .*no plain array"),
    (lambda: scan("npy", "vector"), ValueError, "no named columns"),
    (lambda: scan("npy", weights="weight"), ValueError, "sample_weight"),
    (lambda: scan("parquet"), ValueError, "holds vectors.*columns='vector'"),
    (lambda: scan("lang=en", "lang"), ValueError, "partitioning='hive'"),
    (lambda: scan("parquet", [0, 1]), ValueError, "name of a column"),
    (lambda: scan("parquet", ["id", "id"]), ValueError, "twice"),
    (lambda: scan("parquet", "vector", weights="mass"), ValueError, "no column 'mass'"),
    (lambda: scan("parquet", "vector", weights=X[:, 0]), TypeError, "sample_weight"),
    (lambda: scan("parquet", "vector", scratch="nowhere"), NotADirectoryError, "nowhere"),
    (lambda: scan([np.broadcast_to(0.0, (2**30, 1))] * 2), ValueError, "the limit is"),
]


@pytest.mark.parametrize(("call", "error", "cause"), REFUSALS, ids=[cause for *_, cause in REFUSALS])
def test_a_refusal_names_its_cause(tmp_path, monkeypatch, call, error, cause):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "npy", "c.npy")
    write(tmp_path / "parquet")
    write(tmp_path / "lang=en")
    Path("empty").mkdir()
    Path("notes.txt").write_text("1,2")
    np.save("objects.npy", np.array([[None]]))
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize(
    "x", ["rows.parquet", Path("rows"), ["a.npy", "b.npy"], [X, X], ds.dataset(table(X))]
)
def test_files_in_place_of_rows_point_to_scan(x):
    for call in (KMeans(2).fit, KMeans.from_centers(X[:2]).predict):
        with pytest.raises((TypeError, ValueError), match=r"briskmeans\.scan\(X\)"):
            call(x)


def test_npy_files_need_no_pyarrow(tmp_path):
    write(tmp_path / "npy", "fortran.npy")
    write(tmp_path / "parquet")
    script = """
import sys
sys.modules["pyarrow"] = None
import briskmeans, pytest
print(briskmeans.KMeans(2).fit(briskmeans.scan("npy")).labels_.shape)
with pytest.raises(ImportError, match=r'needs pyarrow.*pip install "briskmeans\\[files]"'):
    briskmeans.scan("parquet")
"""
    assert run_script(script, folder=tmp_path).strip() == f"({len(X)},)"
