"""`sweep`, which fits several values of k on one prepared copy of X and scores each, to help choose k."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._bridge.data import Data
from .._bridge.progress import Progress
from .._bridge.random import as_generator, distinct_draws
from .._checks import threads_of
from .._files.scan import refuse_files
from .._input.lazy import loaded_together
from .._input.table import as_table
from .._kmeans import KMeans
from .._parameters import Parameters, check_parameters
from .._types import Labels, MatrixLike, Seed
from ..metrics import silhouette_score
from .clustering import cluster_totals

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
    """Fit `KMeans` for each number of clusters in `ks`, and score each fit.

    Each fit equals `KMeans(k, random_state=random_state, **params).fit(X)`, but X is checked and encoded
    only once.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
    ks : iterable of int
        The numbers of clusters to try.
    sample_weight : array of shape (n_samples,), optional
    sample_size : int
        The number of rows on which the silhouette is computed.
    random_state : int, RandomState, Generator or None
        Seeds the fits and the silhouette's sample.
    return_models : bool
        Whether to return the fitted models too.
    **params
        Other parameters of `KMeans`. `verbose=1` shows one progress bar for all the fits.

    Returns
    -------
    dict of arrays of length `len(ks)`
        It can be passed to `pandas.DataFrame` or `plot.sweep`. A score is NaN where it is undefined, as for
        one cluster. The keys are:

        - `k` and `inertia`.
        - `silhouette`: higher is better. Every k uses the same sample, drawn uniformly from the rows that
          have positive weight and, under cosine, are not zero.
        - `calinski_harabasz` (higher is better) and `davies_bouldin` (lower is better). They use all rows
          and their weights, and Euclidean distances under every metric. Under cosine, rows are normalised.
        - `smallest_size`: the number of rows in the smallest cluster, or the sum of their weights.
        - `model`: the fitted models, only with `return_models=True`.
    """
    refuse_files(X, "sweep")
    check_parameters("sweep", {"sample_size": sample_size, "return_models": return_models})
    X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
    # This model only checks the names in `params` and gives the threads, before `ks` is read.
    template = KMeans(1, random_state=random_state, **params)
    table = as_table(X, "X", threads_of(template))
    models = [KMeans(k, random_state=random_state, **params) for k in _checked_ks(ks, table.matrix.shape[0])]
    options = [model._options() for model in models]
    data = Data(table, sample_weight, options[0].metric, template.n_threads)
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
            found.append(_scores(model, data, _silhouette(sampled, model.labels_[sample], model)))
            if not return_models:
                del model.labels_
    result = {name: np.array([scores[name] for scores in found]) for name in found[0]}
    return result | {"model": np.fromiter(models, object)} if return_models else result


def _scores(model: KMeans, data: Data, silhouette: float) -> dict[str, float]:
    k = int(model.n_clusters)
    calinski_harabasz, davies_bouldin = _native.group_scores(data.native, model.labels_, k)
    return {
        "k": k,
        "inertia": model.inertia_,
        "silhouette": silhouette,
        "calinski_harabasz": calinski_harabasz,
        "davies_bouldin": davies_bouldin,
        "smallest_size": cluster_totals(model.labels_, data.weights, k).min(),
    }


def _checked_ks(ks: Iterable[int], n_samples: int) -> list[int]:
    """`ks` as a list. It may be endless or huge, so reading stops at the first k that is too large."""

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
