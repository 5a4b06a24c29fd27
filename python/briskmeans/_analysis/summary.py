"""`summarize`, which describes each cluster in the terms and units of the user's own columns."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import reading_to_query, threads_of
from .._files.scan import Scan, refuse_files
from .._files.staging import mapped_table
from .._input.slices import OBJECT_CELLS, slices
from .._input.table import Table
from .._parameters import check_parameters
from .._printing import ColumnDict
from .._table import TableKMeans
from .._types import MatrixLike
from .clustering import (
    Clustering,
    Fitted,
    MatrixClustering,
    TableClustering,
    center_points,
    cluster_totals,
    clustering_of,
)
from .pipeline import Steps
from .profile import Profile


class Summary(ColumnDict):
    # The description has the same in words.
    _hidden = ("features", "means", "overall_means")


def summarize(
    model: Fitted,
    X: MatrixLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
    n_top_features: int = 5,
    n_central_rows: int = 3,
) -> Summary:
    """Describe the clusters that a fitted model, or a Pipeline that ends in one, makes of `X`.

    For a Pipeline, `X` is the input of its first step. The features are then the columns that the Pipeline
    uses, with their values before any scaling: numbers, the levels of categories, the terms of texts, and
    the shares of missing values. A Pipeline with a step that drops or reorders rows is refused.

    For a `TableKMeans`, the features are the columns that the model gets and that add to its cost. Rows with
    the label -1 are left out.

    Parameters
    ----------
    model : a fitted model or Pipeline
    X : array, data frame, sparse matrix, `Scan`, or whatever the Pipeline takes
    labels : array of shape (n_samples,), optional
        Each row's cluster, such as a balanced fit's `labels_`. The default is `predict(X)`.
    sample_weight : array of shape (n_samples,), optional
        Weights for the sizes and the means. They never change a row's cluster.
    feature_names : list of str, optional
        Names for the columns of `X`, such as a vectoriser's `get_feature_names_out()`. The default is a
        frame's column names, or x0, x1, ...
    n_top_features, n_central_rows : int
        The maximum number of features, and of central rows, to list for each cluster.

    Returns
    -------
    dict of arrays of length `n_clusters`
        It prints as a table, and can be passed to `pandas.DataFrame`. For each cluster, the keys give:

        - `size`: its number of rows, or the sum of their weights. `share`: that as a share of the total.
        - `spread`: the mean distance from its rows to its centre, as `transform` measures it.
        - `nearest`, `nearest_distance`: the nearest other centre, and the distance to it.
        - `central_rows`: the positions in `X` of its rows that are nearest to its centre.
        - `features`: the names of the features whose means differ most from the overall means, in standard
          deviations. For text, these are the terms whose weight most exceeds their overall mean.
        - `means`, `overall_means`: the means of those features in the cluster, and in all of `X`. Dates,
          durations and times are in seconds, and dates count from 1970 in UTC.
        - `description`: those features and means as text.

    Notes
    -----
    Each kind of column gives these features:

    - Numbers, booleans, dates, durations and times give their mean, and vectors that of each element.
    - Categories and other text give the share of each level, as in `plan=pro`. So do numbers that have a
      categorical type, or that reach a `OneHotEncoder` or a `TargetEncoder`.
    - Text for a vectoriser gives the mean weight of each term. A sparse `X` counts as terms if it is at least
      half zeros and nowhere negative. Without a Pipeline, so does a dense one of over 16 columns that is
      three quarters zeros.
    - Missing values give their share, as in `income=missing`, and are left out of the mean, which then
      ranks lower. What an imputer
      takes for missing counts too, as do levels that a `TableKMeans` has not seen. Infinite values are
      counted apart.
    - A column that a `FunctionTransformer` adds under a new name is a feature too. Add one to see a date's
      hour, for example. A frame's index is never a feature.
    - If `X` has no columns, or the model reads none of them, the features are the model's own.

    To learn which columns a Pipeline reads, its transformers run once on a copy of `X`, and several times on
    samples with changed values. The samples hold each column's extreme, rare and missing values, and an `X`
    of up to 1,000 rows is tested whole. A column that matters only in a few ordinary rows can be missed. A
    sampler of imbalanced-learn is skipped.

    Sparse rows are never made dense, but the table of clusters by features is. A shuffled Dask frame gets no
    `central_rows`. For those of a `TableKMeans`, a missing cell costs its column's weight.

    Examples
    --------
    >>> from briskmeans import KMeans
    >>> X = [[20, 1], [22, 1], [60, 1], [64, 1]]
    >>> model = KMeans(2, init=X[1:3]).fit(X)
    >>> summarize(model, X, feature_names=["age", "cars"])["description"].tolist()
    ['age 21 (overall 41.5)', 'age 62 (overall 41.5)']
    """
    check_parameters("summarize", {"n_top_features": n_top_features, "n_central_rows": n_central_rows})
    with ExitStack() as resources:
        if isinstance(X, Scan):
            steps = Steps.of_ours(model)
            if steps.transformers or isinstance(steps.model, TableKMeans):
                refuse_files(X, "summarize of a Pipeline" if steps.transformers else "TableKMeans")
            with warnings.catch_warnings():
                # The names are checked again once the rows are mapped, and would be warned of twice.
                warnings.simplefilter("ignore")
                reading = resources.enter_context(
                    reading_to_query(steps.model, X, steps.model._codebook().n_features)
                )
            sample_weight = reading.weights(sample_weight)
            X = mapped_table(reading)
        clustering = clustering_of(model, X, sample_weight, labels, for_profile=True)
        return _summary(clustering, feature_names, int(n_top_features), int(n_central_rows))


def _summary(
    clustering: MatrixClustering | TableClustering,
    feature_names: Sequence[str] | None,
    n_top_features: int,
    n_central_rows: int,
) -> Summary:
    profile = Profile.of(clustering, feature_names, n_top_features)
    sizes, distances = clustering.sizes, clustering.distances()
    tops = [profile.ranked(cluster, n_top_features) for cluster in range(len(sizes))]
    n_central_rows = n_central_rows if clustering.has_positions else 0
    nearest, nearest_distances = _nearest_others(clustering)
    return Summary(
        {
            "size": sizes,
            "share": sizes / sizes.sum(),
            "spread": _spreads(clustering, distances),
            "nearest": nearest,
            "nearest_distance": nearest_distances,
            "central_rows": _objects(
                _central_rows(clustering, clustering.central_distances(distances), n_central_rows)
            ),
            "features": _objects(profile.names[top].tolist() for top in tops),
            "means": _objects(means[top].tolist() for means, top in zip(profile.means, tops, strict=True)),
            "overall_means": _objects(profile.overall_means[top].tolist() for top in tops),
            "description": _objects(_described(profile, cluster, top) for cluster, top in enumerate(tops)),
        }
    )


def _objects(items: Iterable[Any]) -> NDArray[np.object_]:
    """A 1-D array, even if the items are lists of equal length."""
    return np.fromiter(items, object)


def _spreads(clustering: Clustering, distances: NDArray[np.float64]) -> NDArray[np.float64]:
    labels, weights, k = clustering.labels, clustering.relative_weights, len(clustering.sizes)
    sums = sum(
        cluster_totals(labels[rows], distances[rows] * (1 if weights is None else weights[rows]), k)
        for rows in slices(len(labels))
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / cluster_totals(labels, weights, k), np.float64)


def _nearest_others(clustering: Clustering) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    centers, codebook = center_points(clustering.steps.model)
    if len(centers) == 1:
        return np.array([-1], np.int32), np.array([np.nan])
    labels, distances = codebook.nearest(Table(centers), threads_of(clustering.steps.model), 2)
    # Ties go to the lowest index, so a duplicate of a centre may rank before the centre itself.
    own = np.arange(len(centers))
    other = (labels[:, 0] == own).astype(np.intp)
    return labels[own, other], distances[own, other].astype(np.float64)


def _central_rows(clustering: Clustering, distances: NDArray[np.float64], count: int) -> list[list[int]]:
    """Each cluster's `count` nearest rows of positive weight. Ties go to the earlier row.

    `kept` holds the best rows so far. Once a cluster has `count`, only rows below its threshold can enter.
    """
    labels, weights, k = clustering.labels, clustering.weights, len(clustering.sizes)
    kept, thresholds = np.empty(0, np.intp), np.full(k, np.inf if count else 0)
    for rows in slices(len(labels), OBJECT_CELLS):
        nearer = distances[rows] < thresholds[labels[rows]]
        if weights is not None:
            nearer &= weights[rows] > 0
        kept = np.r_[kept, rows.start + np.flatnonzero(nearer)]
        kept = kept[np.lexsort((distances[kept], labels[kept]))]
        ranks = np.arange(len(kept)) - np.searchsorted(labels[kept], labels[kept])
        last = kept[ranks == count - 1]
        thresholds[labels[last]] = distances[last]
        kept = kept[ranks < count]
    return [rows.tolist() for rows in np.split(kept, np.searchsorted(labels[kept], np.arange(1, k)))]


def _described(profile: Profile, cluster: int, features: NDArray[np.intp]) -> str:
    def phrase(feature: int) -> str:
        name = str(profile.names[feature])
        if profile.kinds[feature] == "terms":
            return name
        own, overall = profile.means[cluster, feature], profile.overall_means[feature]
        return f"{name} {profile.format(feature, own)} (overall {profile.format(feature, overall)})"

    return ", ".join(map(phrase, features.tolist()))
