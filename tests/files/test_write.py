"""`Scan.write`."""

import shutil
import sys

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from briskmeans import scan
from briskmeans._files import writing
from folders import CUTS, X, link_folder, table, write
from interpreters import run_script

LABELS = (np.arange(len(X)) * 7 % 11).astype(np.int32)


@pytest.fixture(autouse=True)
def small_row_groups(monkeypatch):
    monkeypatch.setattr(writing, "_ROW_GROUP_BYTES", 1000)
    monkeypatch.setattr(writing, "_BATCH_ROWS", 64)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("form", ["lists.parquet", "compressed.feather", "stream.arrow"])
def test_each_input_gets_a_file_with_the_kept_and_the_new_columns(tmp_path, form):
    files = scan(*write(tmp_path / "in", form))
    paths = files.write(tmp_path / "out", keep=["weight", "id"], label=LABELS, folder=X[:, :2])
    assert (
        sorted((tmp_path / "out").iterdir())
        == paths
        == [tmp_path / "out" / f"part-{n}.parquet" for n in range(5)]
    )
    assert [pq.read_metadata(path).num_rows for path in paths] == np.diff(CUTS).tolist()
    found = pq.read_table(tmp_path / "out")
    assert found.column_names == ["weight", "id", "label", "folder"]
    assert found.select(["weight", "id"]) == table(X).select(["weight", "id"])
    assert_array_equal(found["label"].to_numpy(), LABELS, strict=True)
    assert_array_equal(np.stack(found["folder"].to_numpy()), X[:, :2], strict=True)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        pa.array,
        pl.Series,
        da.from_array,
        lambda x: pd.Series(x, x[::-1]),
        lambda x: np.c_[x, x].astype(">i4")[:, 0],
    ],
)
def test_a_new_column_goes_by_position_however_it_is_held(tmp_path, hold):
    scan(write(tmp_path / "in", "c.npy")[0]).write(tmp_path / "out", label=hold(LABELS))
    assert_array_equal(pq.read_table(tmp_path / "out")["label"], LABELS)


def test_names_keep_their_folders_or_are_numbered_if_they_cannot(tmp_path):
    (first, *_), (second, *_) = (write(tmp_path / "in" / name)[0] for name in ("lang=en", "lang=fr"))
    folders = (tmp_path / str(number) for number in range(9))

    def names(sources, column="label"):
        paths = scan(sources, "vector").write(folder := next(folders), **{column: np.zeros(1400)})
        assert len(pq.read_table(folder)) == 1400
        return [path.relative_to(folder).as_posix() for path in paths]

    assert names([second, first]) == ["lang=fr/part-0.parquet", "lang=en/part-0.parquet"]
    numbered = ["part-00000.parquet", "part-00001.parquet"]
    assert names([first, first]) == names([first, X[:700]]) == names([first, second], "lang") == numbered


def test_it_replaces_its_own_results_and_nothing_else(tmp_path):
    files = scan(*write(tmp_path / "in"))
    files.write(tmp_path / "out", keep="vector", label=LABELS * 0)
    files.write(tmp_path / "out", keep="vector", label=LABELS)
    assert_array_equal(pq.read_table(tmp_path / "out")["label"], LABELS)
    write(tmp_path / "others")
    link_folder(tmp_path / "link", tmp_path / "out")
    before = contents(tmp_path)
    for source, folder, cause in [
        ("in", "in", "an input"),
        ("out", "link", "an input"),
        ("in", "others", "no result"),
        ("others", "out", "no result"),
    ]:
        with pytest.raises(FileExistsError, match=f"part-0.parquet .*is {cause}"):
            scan(tmp_path / source, "vector").write(tmp_path / folder, label=LABELS)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "nothing to write"),
        ({"keep": "name"}, "part-0.parquet: It has no column 'name'"),
        ({"keep": "id", "id": LABELS}, "'id' is given twice"),
        ({"label": [1, "a"] * 750}, "In the column 'label'"),
        ({"label": LABELS[1:]}, "1,499 items"),
        ({"label": 3}, "one item or one list for each row"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        scan(*write(tmp_path / "in")).write(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_full_disk_names_the_file_and_leaves_the_earlier_results(tmp_path):
    write(tmp_path / "in", cuts=[0, 10, len(X)])
    scan(tmp_path / "in", "vector").write(tmp_path / "out", label=LABELS)
    before = contents(tmp_path)
    script = """
import resource, pytest, briskmeans
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
with pytest.raises(OSError, match="out/part-1.parquet"):
    briskmeans.scan("in", "vector").write("out", keep="vector")
"""
    run_script(script, folder=tmp_path)
    assert contents(tmp_path) == before


def test_a_result_that_is_an_input_or_has_been_edited_is_not_replaced(tmp_path):
    files = scan([X])
    (path,) = files.write(tmp_path, vector=X, label=LABELS)
    with pytest.raises(FileExistsError, match="is an input"):
        scan(ds.dataset(tmp_path).filter(ds.field("label") >= 0), "vector").write(tmp_path, label=LABELS)
    pq.write_table(pq.read_table(path).append_column("notes", pa.array(LABELS)), path)
    with pytest.raises(FileExistsError, match="no result"):
        files.write(tmp_path, label=LABELS)


def test_files_may_be_labelled_in_turn_but_no_outdated_result_is_left(tmp_path):
    paths, _ = write(tmp_path / "in")
    for part in (paths[:2], paths[2:]):
        scan(part, "vector").write(tmp_path / "out", keep="id")
    assert_array_equal(pq.read_table(tmp_path / "out")["id"], range(len(X)))
    paths[1].unlink()
    with pytest.raises(FileExistsError, match=r"part-1\.parquet is an earlier result"):
        scan(tmp_path / "in", "vector").write(tmp_path / "out", keep="id")
    scan([X, X]).write(tmp_path / "arrays", label=range(2 * len(X)))
    with pytest.raises(FileExistsError, match=r"part-00001\.parquet is an earlier result"):
        scan([X]).write(tmp_path / "arrays", label=LABELS)


def test_results_beside_their_inputs_are_not_scanned_with_them(tmp_path):
    write(tmp_path)
    scan(tmp_path, "vector").write(tmp_path / "labels", keep="vector", label=LABELS)
    assert scan(tmp_path, "vector").shape == scan(tmp_path / "labels", "vector").shape == X.shape


def test_the_text_and_the_categories_of_polars(tmp_path):
    text = ["a", None, "longer than a view holds"]
    frame = pl.DataFrame({"x": [1, 2, 3], "text": text, "kind": pl.Series(text, dtype=pl.Categorical)})
    frame.write_ipc(tmp_path / "rows.arrow")
    (path,) = scan(tmp_path, "x").write(tmp_path / "out", keep=["text", "kind"], again=frame["kind"])
    assert pq.read_table(path).to_pydict() == dict.fromkeys(["text", "kind", "again"], text)


def test_a_uri_is_no_folder():
    with pytest.raises(ValueError, match="not a local path"):
        scan([X]).write("file:///labels", label=LABELS)


def test_a_result_that_was_moved_over_its_input_is_scanned(tmp_path):
    paths, _ = write(tmp_path / "in")
    scan(paths, "vector").write(tmp_path / "out", keep="vector", label=LABELS)[0].replace(paths[0])
    assert scan(tmp_path / "in", "vector").shape == X.shape


@pytest.mark.parametrize("kind", ["array", "map", "filter"])
def test_the_result_of_other_rows_of_the_same_file_is_not_replaced(tmp_path, kind):
    (parquet,), (npy,) = (
        write(tmp_path / form, form, cuts=[0, len(X)])[0] for form in ("lists.parquet", "c.npy")
    )
    if kind == "filter":
        halves = [
            scan(ds.dataset(parquet).filter(is_in), "vector")
            for is_in in (ds.field("id") < 750, ds.field("id") >= 750)
        ]
    else:
        halves = [scan(half) for half in np.split(X if kind == "array" else np.load(npy, mmap_mode="r"), 2)]
    for _ in range(2):
        halves[0].write(tmp_path / "out", label=LABELS[:750])
    with pytest.raises(FileExistsError, match="no result"):
        halves[1].write(tmp_path / "out", label=LABELS[750:])


def test_the_results_of_a_folder_that_is_gone_are_outdated(tmp_path):
    for name in "abc":
        write(tmp_path / "in" / name)
    link_folder(tmp_path / "link", tmp_path / "in")
    for name in ("in", "link"):
        scan(tmp_path / name, "vector").write(tmp_path / "out", keep="id")
    shutil.rmtree(tmp_path / "in" / "b")
    with pytest.raises(FileExistsError, match=r"b.part-\d\.parquet is an earlier result"):
        scan(tmp_path / "in", "vector").write(tmp_path / "out", keep="id")


def test_a_large_dictionary_is_not_repeated_in_each_row_group(tmp_path):
    names = pa.array([None, *(f"name {number}" for number in range(1, len(X)))]).dictionary_encode()
    pq.write_table(table(X).append_column("name", names), tmp_path / "rows.parquet")
    (path,) = scan(tmp_path, "vector").write(tmp_path / "out", keep="name", again=names)
    assert pq.read_table(path).to_pydict() == dict.fromkeys(["name", "again"], names.to_pylist())
    assert path.stat().st_size < 3 * names.nbytes
