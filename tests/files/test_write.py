"""`Scan.write`."""

import sys

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from briskmeans import scan
from briskmeans._files import writing
from folders import CUTS, X, table, write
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
    [list, pa.array, pl.Series, da.from_array, lambda x: pd.Series(x, x[::-1]), lambda x: np.c_[x, x][:, 0]],
)
def test_a_new_column_goes_by_position_however_it_is_held(tmp_path, hold):
    scan(write(tmp_path / "in", "c.npy")[0]).write(tmp_path / "out", label=hold(LABELS))
    assert_array_equal(pq.read_table(tmp_path / "out")["label"], LABELS)


def test_names_keep_their_folders_or_are_numbered_if_they_cannot(tmp_path):
    (first, *_), (second, *_) = (write(tmp_path / "in" / name)[0] for name in ("lang=en", "lang=fr"))

    def names(sources):
        paths = scan(sources, "vector").write(tmp_path / "out", label=np.zeros(1400))
        return [path.relative_to(tmp_path / "out").as_posix() for path in paths]

    assert names([second, first]) == ["lang=fr/part-0.parquet", "lang=en/part-0.parquet"]
    assert names([first, first]) == names([first, X[:700]]) == ["part-00000.parquet", "part-00001.parquet"]


def test_it_replaces_its_own_results_and_nothing_else(tmp_path):
    files = scan(*write(tmp_path / "in"))
    files.write(tmp_path / "out", keep="vector", label=LABELS * 0)
    files.write(tmp_path / "out", keep="vector", label=LABELS)
    assert_array_equal(pq.read_table(tmp_path / "out")["label"], LABELS)
    write(tmp_path / "others")
    (tmp_path / "link").symlink_to(tmp_path / "out")
    before = contents(tmp_path)
    for source, folder, cause in [
        ("in", "in", "an input"),
        ("out", "link", "an input"),
        ("in", "others", "no result"),
    ]:
        with pytest.raises(FileExistsError, match=f"part-0.parquet .*is {cause}"):
            scan(tmp_path / source, "vector").write(tmp_path / folder, label=LABELS)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "nothing to write"),
        ({"keep": "name"}, "part-0.parquet: It has no column 'name'"),
        ({"keep": "id", "id": LABELS}, "twice"),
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
