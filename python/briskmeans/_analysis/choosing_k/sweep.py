"""`sweep`, which fits several values of k on one prepared copy of X and scores each, to help choose k."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from ..._base import Clusterer
from ..._bridge.progress import Progress
from ..._bridge.random import as_generator, as_integer
from ..._files.scan import refuse_files
from ..._input.lazy import loaded_together
from ..._kmeans import KMeans
from ..._parameters import Parameters, check_parameters
from ..._tables.rows import copy_rows
from ..._types import MatrixLike, Seed
from .resampling import Resampling
from .result import Sweep, columns_of, suggestions
from .rows import Fits, rows_for, with_parameters

if TYPE_CHECKING:
    from typing_extensions import Unpack


def sweep(
    X: MatrixLike,
    ks: Iterable[int],
    *,
    estimator: Clusterer | Pipeline | None = None,
    n_resamples: int | None = None,
    sample_weight: ArrayLike | None = None,
    sample_size: int = 2000,
    random_state: Seed = None,
    return_models: bool = False,
    **params: Unpack[Parameters],
) -> Sweep:
    """Fit a model for each number of clusters in `ks`, and score each fit.

    Each fit equals one of the estimator with that `n_clusters`, but X is read and checked only once.

    Parameters
    ----------
    X : whatever the estimator takes
    ks : iterable of int
        The numbers of clusters to try.
    estimator : a briskmeans clusterer such as `TableKMeans()`, or a Pipeline that ends in one
        The default is `KMeans()`. It is not changed. A Pipeline's other steps are fitted once, without
        weights, and all scores are of the rows that they give.
    n_resamples : int, optional
        At least 2, and 10 is enough for a first look. It adds the scores `gap` and `stability`, and the
        result's `bands`. Each resample takes four more fits for each k.
    sample_weight : array of shape (n_samples,), optional
    sample_size : int
        The number of rows on which the silhouette and the stability are computed.
    random_state : int, RandomState, Generator or None
        Seeds the fits, the sample and the resamples. The default is the estimator's own.
    return_models : bool
        Whether to return the fitted models too.
    **params
        Other parameters of the clusterer. `verbose=1` shows one progress bar for all the fits.

    Returns
    -------
    dict of arrays of length `len(ks)`
        It prints as a table, and can be passed to `pandas.DataFrame` or `plot.sweep`. Its attribute
        `suggested` maps each score's name to the k that it suggests. A score is NaN where it is undefined, as
        for one cluster. The keys are:

        - `k` and `inertia`.
        - `silhouette`: higher is better. Every k uses the same sample, drawn uniformly from the rows that
          count towards a centre.
        - `calinski_harabasz` (higher is better) and `davies_bouldin` (lower is better). They use all rows
          and their weights, and Euclidean distances under every metric. Under cosine, rows are normalised,
          and a `TableKMeans` uses its own cost. The degrees of freedom count the rows that have weight.
        - `smallest_size`: the number of rows in the smallest cluster, or the sum of their weights.
        - `gap`, `gap_error`: how far the log of the inertia is below that of data without clusters, and the
          standard error of that. This is the only score that can suggest k = 1.
        - `stability`: the mean adjusted Rand index between fits of bootstrap resamples. 1 is full agreement.
        - `model`: the fitted models or Pipelines, only with `return_models=True`.

    Notes
    -----
    The inertia suggests the k that lies farthest below the line between the ends of its curve. Of equally
    stable k, the largest without an empty cluster is suggested. A score with no value to go by suggests
    `None`. The silhouette ignores the sizes of the weights, and takes "sqeuclidean" as "euclidean". Clusters
    of equal rows have an infinite `calinski_harabasz`, where scikit-learn gives 1.

    Each resample also scores a *reference*, which is data like `X` without clusters. For a `TableKMeans` it
    has each column's values shuffled, with the missing cells in place. Otherwise it is a uniform box along
    the principal axes of the rows, with their variance along each. Under the Manhattan, Chebyshev and
    Canberra metrics it is a cube along the features, stretched to the same covariance.

    The result's `bands` maps each score to its range for such data, as a pair of arrays. That is Student's
    99.8% prediction interval, but at most 12 standard deviations to either side. For `stability` it is the
    middle 80%.

    The gap suggests 1 if no gap lies above its band, even if `ks` lacks 1. Otherwise it starts at the first k
    whose gap does, and follows Tibshirani, Walther and Hastie (2001): it takes the first k whose gap is at
    least that of the next, less the next one's `gap_error`. That rule alone often finds clusters in noise,
    and stops at 1 for clusters that two centres cannot part.
    """
    refuse_files(X, "sweep")
    check_parameters(
        "sweep", {"sample_size": sample_size, "return_models": return_models, "n_resamples": n_resamples}
    )
    X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
    estimator = KMeans() if estimator is None else estimator
    clusterer = _clusterer_of(estimator)
    # The copy keeps the estimator's own generator as it is.
    seed = deepcopy(clusterer.random_state) if random_state is None else random_state
    # This model checks the names in `params`, before any step is fitted or `ks` is read.
    template = with_parameters(clusterer, n_clusters=1, random_state=seed, **params)
    X, wrap = _transformed(estimator, X)
    rows = rows_for(template, X, sample_weight)
    ks = _checked_ks(ks, rows.n_samples)
    models = [with_parameters(template, n_clusters=k) for k in ks]
    rows.check(models)
    random = as_generator(template.random_state)
    rows.draw_sample(random, int(sample_size))
    resampling = Resampling(rows, template, ks, int(n_resamples)) if n_resamples else None
    with Progress(bool(template.verbose)) as progress:
        fits, found = Fits(progress, len(ks) + (resampling.n_fits if resampling else 0)), []
        for model in models:
            found.append(rows.scores(fits.make(rows, model)))
            if not return_models:
                del model.labels_
        result = Sweep(columns_of(found))
        result.suggested, result.bands = suggestions(result), {}
        if resampling:
            resampling.add_to(result, fits, np.random.default_rng(as_integer(random)))
    if return_models:
        result["model"] = np.fromiter(map(wrap, models), object)
    return result


def _clusterer_of(estimator: Any) -> Clusterer:
    if isinstance(estimator, Pipeline):
        return _clusterer_of(estimator.steps[-1][1])
    if not isinstance(estimator, Clusterer):
        kind = estimator if isinstance(estimator, type) else type(estimator)
        found = f"{'the class' if kind is estimator else 'a'} {kind.__name__}"
        raise TypeError(
            "estimator must be a briskmeans clusterer, such as TableKMeans(), or a Pipeline that ends in "
            f"one, but it is or ends in {found} of {kind.__module__.partition('.')[0]}."
        )
    return estimator


def _transformed(estimator: Any, X: MatrixLike) -> tuple[MatrixLike, Callable[[Any], Any]]:
    """The rows that the clusterer gets, and a function that puts the fitted steps in front of a model."""
    if not isinstance(estimator, Pipeline):
        return X, lambda model: model
    (name, last), steps = estimator.steps[-1], []
    if len(estimator.steps) > 1:
        head = clone(estimator[:-1])
        # A step may write to its input.
        X, steps = head.fit_transform(copy_rows(X)), head.steps
    X, wrap = _transformed(last, X)
    return X, lambda model: type(estimator)([*steps, (name, wrap(model))])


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
