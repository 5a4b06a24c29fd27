"""Help in choosing the number of clusters."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import silhouette_score

from . import _native
from ._bridge.codebook import Codebook
from ._bridge.data import Data
from ._bridge.random import as_generator, distinct_draws
from ._bridge.threads import threads
from ._input.slices import slices
from ._input.table import Table
from ._kmeans import KMeans
from ._parameters import Parameters, check_parameters
from ._types import Floats, Labels, MatrixLike, Seed

if TYPE_CHECKING:
    from typing_extensions import Unpack


def sweep(
    X: MatrixLike,
    ks: Iterable[int],
    *,
    sample_weight: ArrayLike | None = None,
    sample_size: int = 2000,
    random_state: Seed = None,
    **params: Unpack[Parameters],
) -> dict[str, NDArray[Any]]:
    """Fit `KMeans(k, random_state=random_state, **params)` for each of `ks`. The fits share their caches.

    Returns the arrays `k`, `inertia` and `silhouette`, in a dict that `pandas.DataFrame` takes. Every
    silhouette is of the same `sample_size` rows, drawn evenly from those that count towards a centre. It is
    NaN where it has no meaning, as for one cluster.
    """
    check_parameters("sweep", {"sample_size": sample_size})
    models = [KMeans(k, random_state=random_state, **params) for k in ks]
    if not models:
        raise ValueError("ks is empty.")
    options = [model._options() for model in models]
    data = Data(X, sample_weight, options[0].metric, models[0].n_threads)
    for option in options:
        data.native.check_fit(option)
    rows = data.active_rows()
    sample = np.sort(rows[distinct_draws(as_generator(random_state), len(rows), int(sample_size))])
    del rows
    distances, silhouettes = _distances(data, sample), []
    for model, option in zip(models, options, strict=True):
        model._fit_data(data, option)
        silhouettes.append(_silhouette(distances, model.labels_[sample]))
        del model.labels_
    return {
        "k": np.array([option.n_clusters for option in options]),
        "inertia": np.array([model.inertia_ for model in models]),
        "silhouette": np.array(silhouettes),
    }


def _distances(data: Data, sample: NDArray[np.uint32]) -> Floats:
    """The distances between the rows of a sample, which take turns as dense centres."""
    rows = data.matrix[sample].astype(np.float64)
    if scipy.sparse.issparse(rows):
        rows = rows[:, np.union1d(rows.indices, [0])]
    points = Data(rows, None, "euclidean" if data.metric == "sqeuclidean" else data.metric, data.n_threads)
    distances = np.empty((len(sample), len(sample)))
    for turn in slices(len(sample), points.n_features):
        codebook = Codebook(_native.normalized_centers(points.dense_rows(turn), points.metric), points.metric)
        distances[:, turn] = codebook.distances(Table(points.matrix), partial(threads, data.n_threads))
    np.fill_diagonal(distances, 0)
    return distances


def _silhouette(distances: Floats, labels: Labels) -> float:
    if not 1 < len(np.unique(labels)) < len(labels):
        return np.nan
    return float(silhouette_score(distances, labels, metric="precomputed"))
