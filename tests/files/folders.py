"""Rows, and the ways in which users have them in files."""

import os
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from cases import blobs

X = blobs(np.random.default_rng(0), 1500, 24, spread=1).astype(np.float32)
X[::97] = 0
WEIGHTS = np.arange(len(X)) % 5 / 3
#: The first row of each file, and the end. One file has a single row, and one has none.
CUTS = [0, 700, 701, 701, 1100, len(X)]


def vectors(x, kind=pa.list_):
    return pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]).cast(kind(pa.from_numpy_dtype(x.dtype)))


def table(x, first=0, kind=pa.list_):
    rows = np.arange(first, first + len(x))
    return pa.table({"id": rows, "vector": vectors(x, kind), "weight": WEIGHTS[rows]})


def write_stream(rows, path):
    with pa.ipc.new_stream(path, rows.schema) as writer:
        writer.write_table(rows, 150)


def write_tensors(x, path, first):
    kind = pa.fixed_shape_tensor(pa.from_numpy_dtype(x.dtype), [x.shape[1]])
    storage = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    pq.write_table(
        table(x, first).set_column(1, "vector", pa.ExtensionArray.from_storage(kind, storage)), path
    )


#: Each takes the rows, a path and the number of the first row. The name ends in the file's suffix.
WRITERS = {
    "lists.parquet": lambda x, path, first: pq.write_table(table(x, first), path, row_group_size=90),
    "large_lists.parquet": lambda x, path, first: pq.write_table(table(x, first, pa.large_list), path),
    "tensors.parquet": write_tensors,
    "pandas.parquet": lambda x, path, first: pd.DataFrame(table(x, first).to_pandas()).to_parquet(path),
    "polars.parquet": lambda x, path, first: (
        pl.from_arrow(table(x, first)).cast({"vector": pl.Array(pl.Float32, x.shape[1])}).write_parquet(path)
    ),
    "compressed.feather": lambda x, path, first: pa.feather.write_feather(
        table(x, first), path, chunksize=200
    ),
    "polars.arrow": lambda x, path, first: pl.from_arrow(table(x, first)).write_ipc(path),
    "stream.arrow": lambda x, path, first: write_stream(table(x, first), path),
    "c.npy": lambda x, path, _: np.save(path, x),
    "fortran.npy": lambda x, path, _: np.save(path, np.asfortranarray(x)),
    "big_endian.npy": lambda x, path, _: np.save(path, x.astype(x.dtype.newbyteorder(">"))),
}


def write(folder, form="lists.parquet", x=X, cuts=CUTS):
    """The paths of the new files, and the `columns` that `scan` needs for them."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"part-{number}.{form.partition('.')[2]}" for number in range(len(cuts) - 1)]
    for path, (start, end) in zip(paths, pairwise(cuts), strict=True):
        WRITERS[form](x[start:end], path, start)
    return paths, None if form.endswith(".npy") else "vector"


def link_folder(path, target):
    """Windows needs a privilege for this, and Wine reports success without making a link."""
    if os.name == "posix":
        return path.symlink_to(target)
    with suppress(OSError):
        path.symlink_to(target, target_is_directory=True)
    if not path.exists():
        pytest.skip("cannot make a link")
