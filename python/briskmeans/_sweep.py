"""Help in choosing the number of clusters."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import pairwise_distances, silhouette_score
from sklearn.utils import check_random_state

from ._data import Data
from ._kmeans import KMeans
from ._options import check_parameters
from ._types import Floats, Labels, MatrixLike, Seed


def sweep(
    X: MatrixLike,
    ks: Iterable[int],
    *,
    sample_weight: ArrayLike | None = None,
    sample_size: int = 2000,
    random_state: Seed = None,
    **params: Any,
) -> dict[str, NDArray[Any]]:
    """Fit `KMeans(k, random_state=random_state, **params)` for each of `ks`. The fits share checks and codes.

    Returns the arrays `k`, `inertia` and `silhouette`, in a dict that `pandas.DataFrame` takes. Every
    silhouette is of the same `sample_size` rows, drawn evenly from those of positive weight. It is NaN
    where it has no meaning, as for one cluster.
    """
    check_parameters("sweep", {"sample_size": sample_size})
    models = [KMeans(k, random_state=random_state, **params) for k in ks]
    if not models:
        raise ValueError("ks is empty.")
    options = [model._options() for model in models]
    data = Data(X, sample_weight, options[0].metric, models[0].n_threads)
    data.native.check_fit(max(option.n_clusters for option in options))
    eligible = np.arange(data.n_samples) if data.weights is None else np.flatnonzero(data.weights)
    sample = np.sort(check_random_state(random_state).permutation(eligible)[:sample_size])
    distances, silhouettes = _distances(data.matrix[sample], data.metric), []
    for model, option in zip(models, options, strict=True):
        model._fit_data(data, option, {})
        silhouettes.append(_silhouette(distances, model.labels_[sample]))
        del model.labels_
    return {
        "k": np.array([option.n_clusters for option in options]),
        "inertia": np.array([model.inertia_ for model in models]),
        "silhouette": np.array(silhouettes),
    }


def _distances(rows: Any, metric: str) -> Floats:
    rows = rows.astype(np.float64)
    if scipy.sparse.issparse(rows):
        rows = rows[:, np.union1d(rows.indices, [0])].toarray()
    if metric in ("euclidean", "sqeuclidean"):
        # scikit-learn expands the square, which a large offset would ruin.
        rows, metric = rows - np.median(rows, axis=0), "euclidean"
    distances: Floats = pairwise_distances(rows, metric=metric)
    return distances


def _silhouette(distances: Floats, labels: Labels) -> float:
    if not 1 < len(np.unique(labels)) < len(labels):
        return np.nan
    return float(silhouette_score(distances, labels, metric="precomputed"))
