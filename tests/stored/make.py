"""Writes the sample of the current pickle format. Run it once for each new format, and keep the old files.

Use the oldest dependencies, since NumPy 1 cannot open the arrays of NumPy 2.
"""

import pickle
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

import briskmeans.dask
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer, TableKMeans
from briskmeans._estimator import FORMAT_VERSION

rng = np.random.default_rng(0)
x = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "c"])
models = {
    "means": KMeans(4, algorithm="pkmeans", random_state=0).fit(x),
    "medians": KMeans(3, metric="l1", center="median", random_state=0).fit(x.astype(np.float32)),
    "codebook": KMeans.from_centers(x[:5], metric="cosine"),
    "stream": MiniBatchKMeans(4, reassignment_ratio=0.9, random_state=0).partial_fit(x),
    "dask": briskmeans.dask.KMeans(4, random_state=0).fit(x),
    "sampled": KMeans(7, init="hierarchical", max_samples=40, max_iter=1, random_state=0).fit(x),
    "searched": KMeans(9, local_search=40, random_state=0).fit(x),
    "tree": BisectingKMeans(9, random_state=0).fit(x),
    "balanced": BalancedKMeans(3, 15, [20, 25, 18], random_state=0).fit(x),
    "depots": KMeans(4, fixed_centers=x[:2].to_numpy(), random_state=0).fit(x),
    "territories": BalancedKMeans(
        3, None, 19.5, balance="weight", fixed_centers=[[1, 0, 0]], random_state=0
    ).fit(x, sample_weight=x["a"].abs()),
    "quantizer": ProductQuantizer(3, 4, random_state=0).fit(x),
}
sample = {
    "x": x.to_numpy(),
    "models": {name: pickle.dumps(model, 4) for name, model in models.items()},
    "parameters": {name: model.get_params() for name, model in models.items()},
    "attributes": {
        name: {
            key: value for key, value in model.__getstate__().items() if key.endswith("_") and key[0] != "_"
        }
        for name, model in models.items()
    },
    "labels": {
        name: np.asarray(getattr(model, "predict", model.transform)(x)) for name, model in models.items()
    },
}
rows = {
    "size": [1.5, None, 2.0, 8.0, 9.5, 7.0],
    "kind": ["a", "a", None, "ö", "ö", "a"],
    "code": [10, 10, 20, 30, 30, 30],
    "day": [datetime(2020, 1, day) for day in (1, 2, 3, 20, 22, 27)],
}
table = TableKMeans(2, categorical=["code"], column_weights={"size": 2}, random_state=0).fit(
    pd.DataFrame(rows)
)
centers = {
    name: [getattr(cell, "to_pydatetime", lambda cell=cell: cell)() for cell in cells]
    for name, cells in table.centers_.items()
}
sample["table"] = {
    "rows": rows,
    "model": pickle.dumps(table, 4),
    "distances": table.transform(pd.DataFrame(rows)),
    "centers": centers,
}
with (Path(__file__).parent / f"format-{FORMAT_VERSION}.pickle").open("xb") as file:
    pickle.dump(sample, file, 4)
