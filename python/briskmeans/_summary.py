"""A table that says what each cluster is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._clustering import Clustering, Fitted, totals
from ._input.slices import OBJECT_CELLS, slices
from ._input.table import Table
from ._parameters import check_parameters
from ._profile import Profile
from ._types import MatrixLike


def summarize(
    model: Fitted,
    X: MatrixLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
    n_top_features: int = 5,
    n_central_rows: int = 3,
) -> dict[str, NDArray[Any]]:
    """Describe the clusters that a fitted model, or a Pipeline that ends in one, makes of `X`.

    For a Pipeline, `X` is what its first step takes. The features are then the columns that it reads, as
    they are before any scaling, the levels of its categories, the terms of its texts, and the shares of
    missing values. A Pipeline with a step that drops or reorders rows is refused.

    Parameters
    ----------
    model : a fitted model or Pipeline
    X : array, data frame, sparse matrix, or whatever the Pipeline takes
    labels : array of shape (n_samples,), optional
        Each row's cluster, such as a balanced fit's `labels_`. By default it is that of `predict(X)`.
    sample_weight : array of shape (n_samples,), optional
        They weight the sizes and the means, and never change a row's cluster.
    feature_names : list of str, optional
        Those of the columns of `X`, such as a vectoriser's `get_feature_names_out()`. By default they are
        a frame's, or x0, x1, ...
    n_top_features, n_central_rows : int
        The most that are listed for a cluster.

    Returns
    -------
    dict of arrays with an item for each cluster, which `pandas.DataFrame` takes
        `size`: its rows, or the sum of their weights. `share`: that as a share of all.
        `spread`: the mean distance from its rows to its centre.
        `nearest`, `nearest_distance`: the nearest other centre. Distances are those of `transform`.
        `central_rows`: the positions in `X` of its rows that are nearest to its centre.
        `features`: the names of those that most set it apart, by their distance from the overall mean in
        standard deviations. For text these are the terms whose weight most exceeds their overall mean.
        `means`, `overall_means`: of those features, in the cluster and in all of `X`. Dates, durations
        and times are in seconds, and dates count from 1970 in UTC.
        `description`: the same in words.

    Examples
    --------
    >>> from briskmeans import KMeans
    >>> X = [[20, 1], [22, 1], [60, 1], [64, 1]]
    >>> model = KMeans(2, init=X[1:3]).fit(X)
    >>> summarize(model, X, feature_names=["age", "cars"])["description"].tolist()
    ['age 21 (overall 41.5)', 'age 62 (overall 41.5)']
    """
    check_parameters("summarize", {"n_top_features": n_top_features, "n_central_rows": n_central_rows})
    clustering = Clustering(model, X, sample_weight, labels, for_profile=True)
    profile = Profile.of(clustering, feature_names, int(n_top_features))
    sizes, distances = clustering.sizes, clustering.data.distances_to(clustering.codebook, clustering.labels)
    tops = [profile.ranked(cluster, int(n_top_features)) for cluster in range(len(sizes))]
    nearest, gaps = _nearest_others(clustering)
    return {
        "size": sizes,
        "share": sizes / sizes.sum(),
        "spread": _spreads(clustering, distances),
        "nearest": nearest,
        "nearest_distance": gaps,
        "central_rows": _objects(
            _central_rows(clustering, distances, int(n_central_rows) * clustering.has_positions)
        ),
        "features": _objects(profile.names[top].tolist() for top in tops),
        "means": _objects(means[top].tolist() for means, top in zip(profile.means, tops, strict=True)),
        "overall_means": _objects(profile.overall_means[top].tolist() for top in tops),
        "description": _objects(_described(profile, cluster, top) for cluster, top in enumerate(tops)),
    }


def _objects(items: Iterable[Any]) -> NDArray[np.object_]:
    return np.fromiter(items, object)


def _spreads(clustering: Clustering, distances: NDArray[np.float64]) -> NDArray[np.float64]:
    labels, weights, k = clustering.labels, clustering.relative_weights, len(clustering.sizes)
    sums = sum(
        totals(labels[rows], distances[rows] * (1 if weights is None else weights[rows]), k)
        for rows in slices(len(labels))
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / totals(labels, weights, k), np.float64)


def _nearest_others(clustering: Clustering) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    centers = clustering.model._centers().astype(np.float64)
    if len(centers) == 1:
        return np.array([-1], np.int32), np.array([np.nan])
    labels, distances = clustering.codebook.nearest(Table(centers), clustering.threads, 2)
    # Of equal centres the lowest comes first, so a centre need not be its own nearest.
    own = np.arange(len(centers))
    other = (labels[:, 0] == own).astype(np.intp)
    return labels[own, other], distances[own, other].astype(np.float64)


def _central_rows(clustering: Clustering, distances: NDArray[np.float64], count: int) -> list[list[int]]:
    """Of each cluster's rows that have weight, the nearest, and of equally near ones the first."""
    labels, weights, k = clustering.labels, clustering.data.weights, len(clustering.sizes)
    kept, limits = np.empty(0, np.intp), np.full(k, np.inf if count else 0)
    for rows in slices(len(labels), OBJECT_CELLS):
        nearer = distances[rows] < limits[labels[rows]]
        kept = np.r_[
            kept, rows.start + np.flatnonzero(nearer if weights is None else nearer & (weights[rows] > 0))
        ]
        kept = kept[np.lexsort((distances[kept], labels[kept]))]
        ranks = np.arange(len(kept)) - np.searchsorted(labels[kept], labels[kept])
        last = kept[ranks == count - 1]
        limits[labels[last]] = distances[last]
        kept = kept[ranks < count]
    return [rows.tolist() for rows in np.split(kept, np.searchsorted(labels[kept], np.arange(1, k)))]


def _described(profile: Profile, cluster: int, features: NDArray[np.intp]) -> str:
    def phrase(feature: int) -> str:
        name = str(profile.names[feature])
        if profile.kinds[feature] == "terms":
            return name
        own, overall = profile.means[cluster, feature], profile.overall_means[feature]
        return f"{name} {profile.spelled(feature, own)} (overall {profile.spelled(feature, overall)})"

    return ", ".join(map(phrase, features.tolist()))
