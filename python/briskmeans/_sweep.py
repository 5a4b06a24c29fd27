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
from ._bridge.progress import Progress
from ._bridge.random import as_generator, distinct_draws
from ._bridge.threads import threads
from ._clustering import totals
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
    return_models: bool = False,
    **params: Unpack[Parameters],
) -> dict[str, NDArray[Any]]:
    """Fit `KMeans(k, random_state=random_state, **params)` for each of `ks`. The fits share their caches.

    `verbose=1` shows one progress bar for all of them.

    Returns
    -------
    dict of arrays, which `pandas.DataFrame` and `plot.sweep` take
        `k` and `inertia`.
        `silhouette`: higher is better. Every one is of the same `sample_size` rows, drawn evenly from those
        that count towards a centre.
        `calinski_harabasz` (higher is better) and `davies_bouldin` (lower is better): of all rows, with their
        weights. They are Euclidean under every metric, and under cosine of rows of unit length.
        `smallest_size`: the rows of the smallest cluster, or the sum of their weights.
        `model`: the fitted models, with `return_models`.
        A score is NaN where it has no meaning, as for one cluster.
    """
    check_parameters("sweep", {"sample_size": sample_size, "return_models": return_models})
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
    distances, found = _distances(data, sample), []
    with Progress(bool(models[0].verbose)) as progress:
        for index, (model, option) in enumerate(zip(models, options, strict=True)):
            with progress.part(f"k = {option.n_clusters}", index, len(models)):
                model._fit_data(data, option, progress)
            found.append(_figures(model, data, _silhouette(distances, model.labels_[sample])))
            if not return_models:
                del model.labels_
    result = {name: np.array([figures[name] for figures in found]) for name in found[0]}
    return result | {"model": np.fromiter(models, object)} if return_models else result


def _figures(model: KMeans, data: Data, silhouette: float) -> dict[str, float]:
    k = int(model.n_clusters)
    calinski_harabasz, davies_bouldin = _native.group_scores(data.native, model.labels_, k)
    return {
        "k": k,
        "inertia": model.inertia_,
        "silhouette": silhouette,
        "calinski_harabasz": calinski_harabasz,
        "davies_bouldin": davies_bouldin,
        "smallest_size": totals(model.labels_, data.weights, k).min(),
    }


def _distances(data: Data, sample: NDArray[np.uint32]) -> Floats:
    """One table for every k: the distances between the rows of a sample, which take turns as centres."""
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
    """`metrics.silhouette_score` would compute the distances again for each k, and round in other ways."""
    if not 1 < len(np.unique(labels)) < len(labels):
        return np.nan
    return float(silhouette_score(distances, labels, metric="precomputed"))
