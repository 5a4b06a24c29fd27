"""Help in choosing the number of clusters."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._bridge.data import Data
from ._bridge.progress import Progress
from ._bridge.random import as_generator, distinct_draws
from ._checks import threads_of
from ._clustering import totals
from ._input.lazy import loaded_together
from ._input.table import as_table
from ._kmeans import KMeans
from ._parameters import Parameters, check_parameters
from ._types import Labels, MatrixLike, Seed
from .metrics import silhouette_score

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
    X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
    plain = KMeans(1, random_state=random_state, **params)
    table = as_table(X, "X", threads_of(plain))
    models = [KMeans(k, random_state=random_state, **params) for k in _checked(ks, table.matrix.shape[0])]
    options = [model._options() for model in models]
    data = Data(table, sample_weight, options[0].metric, plain.n_threads)
    for option in options:
        data.native.check_fit(option)
    rows = data.active_rows()
    sample = np.sort(rows[distinct_draws(as_generator(random_state), len(rows), int(sample_size))])
    del rows
    sampled, found = data.matrix[sample], []
    with Progress(bool(models[0].verbose)) as progress:
        for index, (model, option) in enumerate(zip(models, options, strict=True)):
            with progress.part(f"k = {option.n_clusters}", index, len(models)):
                model._fit_data(data, option, progress)
            found.append(_figures(model, data, _silhouette(sampled, model.labels_[sample], model)))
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


def _checked(ks: Iterable[int], n_samples: int) -> list[int]:
    """The values of `ks`, which is read no further than its first that is too large."""

    def check(k: int) -> int:
        check_parameters("sweep", {"n_clusters": k})
        if k > n_samples:
            raise ValueError(f"n_samples={n_samples} should be >= n_clusters={k}, which is among ks.")
        return k

    if isinstance(ks, range) and ks:
        check(ks[-1])
    if not (values := list(map(check, ks))):
        raise ValueError("ks is empty.")
    return values


def _silhouette(rows: MatrixLike, labels: Labels, model: KMeans) -> float:
    if not 1 < len(np.unique(labels)) < len(labels):
        return np.nan
    metric = "euclidean" if model.metric == "sqeuclidean" else model.metric
    return silhouette_score(rows, labels, metric=metric, n_threads=model.n_threads)
