"""Checks a base install, which has no extra. `tests/run-install` runs this outside the checkout."""

import importlib
import importlib.util
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import briskmeans

assert Path(briskmeans.__file__).is_relative_to(sys.prefix)
assert not any(map(importlib.util.find_spec, ["dask", "matplotlib", "pandas", "pyarrow"]))


def missing_extra(call):
    try:
        call()
    except ModuleNotFoundError as error:
        return re.search(r'pip install "briskmeans\[(\w+)]"$', str(error))[1]


with tempfile.TemporaryDirectory() as name:
    folder, X = Path(name), np.arange(12.0).reshape(6, 2)
    np.save(folder / "rows.npy", X)
    (folder / "rows.parquet").write_bytes(b"PAR1")
    files = briskmeans.scan(folder / "rows.npy")

    model = briskmeans.KMeans(2, init=X[[0, 5]]).fit(files)
    model.save(folder / "model")
    assert briskmeans.load(folder / "model").predict(X).tolist() == [0, 0, 0, 1, 1, 1]
    assert briskmeans.summarize(model, X)["size"].tolist() == [3, 3]
    assert len(briskmeans.sweep(X, [2, 3], estimator=briskmeans.TableKMeans())["k"]) == 2

    assert missing_extra(lambda: briskmeans.plot) == "plot"
    assert missing_extra(lambda: importlib.import_module("briskmeans.dask")) == "dask"
    assert missing_extra(lambda: briskmeans.scan(folder / "rows.parquet")) == "files"
    assert missing_extra(lambda: files.write(folder / "labels", label=model.labels_)) == "files"
