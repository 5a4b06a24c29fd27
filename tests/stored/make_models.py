"""Writes Python's samples of the current format of model files. Run it once for each new format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer
from briskmeans._estimator import FORMAT_VERSION
from briskmeans._native import MODEL_FORMAT

folder = Path(__file__).parent / f"models-{MODEL_FORMAT}"
folder.mkdir()
x = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)).round(2), columns=["width", "höhe"])
models = {
    "means": KMeans(4, metric="cosine", random_state=0).fit(x.astype(np.float32)),
    "balanced": BalancedKMeans(3, size_max=[5, 30, 30], random_state=0).fit(x, sample_weight=x.width**2),
    "stream": MiniBatchKMeans(3, reassignment_ratio=0, random_state=np.random.default_rng(0)).partial_fit(x),
    "tree": BisectingKMeans(9, random_state=0).fit(x),
    "quantizer": ProductQuantizer(2, 3, random_state=0).fit(x),
}
expected = {"x": x.to_numpy().ravel().tolist()}
for name, model in models.items():
    model.save(folder / f"python-{name}.safetensors")
    expected[name] = getattr(model, "predict", model.transform)(x).ravel().tolist()
# The newest pickle has a fitted table, with its rows and its results.
table = pickle.loads((folder.parent / f"format-{FORMAT_VERSION}.pickle").read_bytes())["table"]
pickle.loads(table["model"]).save(folder / "python-table.safetensors")
expected["next_centers"] = models["stream"].partial_fit(x + 1).cluster_centers_.ravel().tolist()
(folder / "python.json").write_text(json.dumps(expected))
