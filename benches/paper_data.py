"""The data sets of the Accelerated K-means paper (MECS, 2016), and the figures that it gives for them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_wine

from briskmeans import KMeans

NAMES = ["Iris", "Wine", "Ionosphere"]
#: For each row of the paper's tables: our parameters, and its SSE on each data set.
SSE = {
    "P-Kmeans": ({"interval_width": 0.1}, [106.673, 4_896_800, 2923.80]),
    "Accelerated K-means": ({}, [79.4454, 2_700_700, 2435.10]),
    "Squared Euclidean": ({"metric": "sqeuclidean"}, [91.7853, 2_524_100, 2453.00]),
    "Manhattan": ({"metric": "manhattan"}, [102.2185, 2_862_400, 2558.30]),
    "Chebyshev": ({"metric": "chebyshev"}, [81.9262, 3_069_700, 2637.40]),
    "Canberra": ({"metric": "canberra"}, [585.4163, 16_982_000, 3243.10]),
}
MILLISECONDS = {"P-Kmeans": [4.225, 18.526, 8.776], "Accelerated K-means": [3.644, 16.908, 7.463]}
ACCURACY_AND_F1 = [(0.906, 0.915), (0.955, 0.950), (0.934, 0.933)]


def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows and their classes."""
    if name == "Wine":
        return load_wine(return_X_y=True)
    cells = np.loadtxt(Path(__file__).parent / "data" / f"{name.lower()}.csv", str, delimiter=",", skiprows=1)
    return cells[:, :-1].astype(float), cells[:, -1]


def best_fit(x: np.ndarray, classes: np.ndarray, **params: Any) -> KMeans:
    """The run of the lowest cost among 300 random starts, with a cluster for each class."""
    model = KMeans(
        len(set(classes)), init="random", n_init=300, tol=0, random_state=0, algorithm="pkmeans", **params
    )
    return model.fit(x)
