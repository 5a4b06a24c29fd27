"""`k_means` and `kmeans_plusplus`, with the signatures of scikit-learn's functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._bridge.callbacks import Callbacks
from ._bridge.data import Data
from ._bridge.options import Options
from ._bridge.random import borrowed_generator
from ._checks import rows_to_fit
from ._files.scan import refuse_files
from ._kmeans import KMeans
from ._parameters import OwnParameters, check_parameters, metric_name
from ._types import Algorithm, Auto, Floats, Init, Labels, MatrixLike, Metric, Seed

if TYPE_CHECKING:
    from typing_extensions import Unpack


def k_means(
    X: MatrixLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: Init = "k-means++",
    n_init: int | Auto = "auto",
    max_iter: int = 300,
    verbose: bool = False,
    tol: float = 1e-4,
    random_state: Seed = None,
    copy_x: bool = True,
    algorithm: Algorithm = "auto",
    return_n_iter: bool = False,
    **params: Unpack[OwnParameters],
) -> tuple[Floats, Labels, float] | tuple[Floats, Labels, float, int]:
    """Fit a `KMeans`, and return its results as a tuple.

    The parameters are those of `KMeans` and its `fit`. `params` may hold any others, such as `metric`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    labels : ndarray of shape (n_samples,)
    inertia : float
    n_iter : int
        Only with `return_n_iter=True`.
    """
    check_parameters("k_means", {"return_n_iter": return_n_iter})
    model = KMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        verbose=verbose,
        tol=tol,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
        **params,
    ).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


def kmeans_plusplus(
    X: MatrixLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
) -> tuple[Floats, NDArray[np.intp]]:
    """Choose initial centres by greedy k-means++.

    Each step draws `n_local_trials` rows, by default `2 + int(log(n_clusters))`, and keeps the one that
    lowers the cost most. `x_squared_norms` is checked for length and not used.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        The centres' positions among the rows of `X`.
    """
    check_parameters("kmeans_plusplus", locals())
    refuse_files(X, "kmeans_plusplus")
    table, sample_weight = rows_to_fit(X, sample_weight, n_clusters, n_threads)
    n_samples = table.matrix.shape[0]
    if x_squared_norms is not None and (length := np.size(x_squared_norms)) != n_samples:
        raise ValueError(
            f"The length of x_squared_norms {length} should be equal to the length of n_samples {n_samples}."
        )
    options = Options(int(n_clusters), metric_name(metric, "kmeans_plusplus"))
    data = Data(table, sample_weight, options.metric, n_threads, for_fit=options)
    with borrowed_generator(random_state) as random:
        callbacks = Callbacks(random, lambda _: "k-means++")
        picks = data.native.plus_plus(int(n_clusters), n_local_trials, callbacks)
    indices = picks.astype(np.intp)
    return data.dense_rows(indices), indices
