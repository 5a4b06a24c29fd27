"""Where `plot.clusters` puts the rows and the centres: along two columns, or on two principal components."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.metrics import euclidean_distances

from .._analysis.clustering import MatrixClustering, TableClustering, cluster_totals
from .._input.sparse import dense, unit_rows
from .._tables.columns import Columns, is_table
from .._tables.levels import MISSING, Levels
from .._tables.reading import as_columns, declared_names, position_of
from .._tables.rows import Positions
from .._tables.units import Unit
from .._tables.values import Key, Numbers, as_key, level_order, read_column
from .._types import Floats

#: An axis has room for this number of levels. The rarer ones share one more place.
_MAX_LEVELS = 20
#: A value is an outlier if it lies this far beyond the middle 90% of the values, in widths of that middle.
_FENCE = 1.5


class Coordinate(NamedTuple):
    """One axis of the picture. NaN stands for a row or a centre that has no value on it."""

    name: str
    rows: Floats
    centers: Floats
    unit: Unit = Unit()
    #: For a category, the name of the level at each whole number.
    levels: list[str] | None = None


def inlier_range(values: Floats) -> tuple[float, float]:
    """The least and the greatest value that is no outlier."""
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return -np.inf, np.inf
    tail = len(values) // 20
    low, high = values[tail], values[-1 - tail]
    if low < high:
        values = values[(values >= low - _FENCE * (high - low)) & (values <= high + _FENCE * (high - low))]
    return values[0], values[-1]


def of_columns(
    clustering: MatrixClustering | TableClustering, shown: Positions, columns: Any
) -> list[Coordinate]:
    """Two columns of X, in their own units. A cluster is placed at its mean or its commonest level."""
    if isinstance(columns, str) or not hasattr(columns, "__len__") or len(columns) != 2:
        raise ValueError(f"columns must be a pair of column names or positions, and not {columns!r}.")
    X = clustering.X
    if not is_table(X):
        raise ValueError("X has no columns to draw.")
    table = Columns(X) if scipy.sparse.issparse(X) else as_columns(X)
    declared = declared_names(clustering.model.categorical) if isinstance(clustering, TableClustering) else []
    found = []
    for name in columns:
        position = position_of(name, table, "columns")
        as_levels = as_key(name) in declared or table.has_dictionary(position)
        column = read_column(table, position, f"Column {name!r} of X", as_levels=as_levels)
        # Only an ordered categorical type has this attribute.
        order = list(map(as_key, getattr(table.dtype(position), "categories", ())))
        found.append(_of_column(str(name) if table.labels else f"x{name}", column, clustering, shown, order))
    return found


def of_table(clustering: TableClustering, shown: Positions) -> list[Coordinate]:
    """The one or two columns that count, or else the principal components on the model's scale."""
    counting = sorted(clustering.data.counting_columns(), key=lambda pair: pair[0].position)
    if len(counting) > 2:
        return _projected(*_embedded(clustering, shown))
    return [
        _of_column(
            str(column.name),
            Levels(values, column.levels) if column.levels else Numbers(values, column.unit),
            clustering,
            shown,
        )
        for column, values in counting
    ]


def of_matrix(clustering: MatrixClustering, shown: Positions) -> list[Coordinate]:
    """The model's one or two features, or else their principal components."""
    data, centers = clustering.data, clustering.model._centers()
    rows = data.matrix[shown].astype(np.float64)
    if data.metric == "cosine":
        rows = unit_rows(rows)
    if data.n_features > 2:
        return _projected(rows, centers)
    known = clustering.steps.feature_names() or ["feature 0", "feature 1"]
    suffix = " (transformed)" * bool(clustering.steps.transformers)
    return [
        Coordinate(known[feature] + suffix, values, centers[:, feature])
        for feature, values in enumerate(dense(rows).T)
    ]


def _of_column(
    name: str,
    column: Numbers | Levels,
    clustering: MatrixClustering | TableClustering,
    shown: Positions,
    order: Sequence[Key] = (),
) -> Coordinate:
    labels, k = clustering.labels, clustering.n_clusters
    weights = np.ones(len(labels)) if clustering.weights is None else clustering.weights
    if isinstance(column, Numbers):
        weights = weights * ~np.isnan(column.values)
        with np.errstate(invalid="ignore"):
            means = cluster_totals(labels, weights * np.nan_to_num(column.values), k) / cluster_totals(
                labels, weights, k
            )
        return Coordinate(name, column.values[shown], means, column.unit)
    places, levels = _places(column, order)
    is_observed = places != MISSING
    totals = np.zeros((k, len(levels) + 1))
    np.add.at(totals, (labels, places), weights * is_observed)
    # The rare levels together may outnumber the commonest one.
    totals = totals[:, :_MAX_LEVELS]
    # The rows of one level are spread out, or they would hide each other. Each column has its own noise.
    noise = np.random.default_rng(list(name.encode(errors="replace"))).uniform(-0.35, 0.35, len(shown))
    rows = np.where(is_observed[shown], places[shown] + noise, np.nan)
    return Coordinate(name, rows, np.where(totals.any(axis=1), totals.argmax(axis=1), np.nan), levels=levels)


def _places(column: Levels, order: Sequence[Key]) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's place on the axis or `MISSING`, and the name of each place."""
    counts = np.bincount(column.codes + 1, minlength=len(column.values) + 1)[1:]
    keys = {
        code: as_key(column.values[code])
        for code in np.argsort(-counts, kind="stable")[:_MAX_LEVELS].tolist()
    }
    ranks = {key: rank for rank, key in enumerate(order)}
    kept = sorted(keys, key=lambda code: (ranks.get(keys[code], 0), level_order(keys[code])))
    places = np.append(np.full(len(counts), len(kept)), MISSING)
    places[kept] = np.arange(len(kept))
    return places[column.codes], [str(keys[code]) for code in kept] + ["(other)"] * (len(counts) > len(kept))


def _embedded(clustering: TableClustering, shown: Positions) -> tuple[Any, Floats]:
    """The rows and the centres as points on the model's scale. The rows are sparse, and the levels one-hot.

    A point needs a value on every axis. So for the picture alone, a missing cell is placed at the overall
    centre.
    """
    codebook, blocks, centers = clustering.codebook, [], []
    columns = zip(codebook.schema.features(), clustering.data.values, codebook.factors, strict=True)
    for (column, features), values, factor in columns:
        overall, values = codebook.overall[features], values[shown]
        if not column.levels:
            blocks.append(scipy.sparse.csr_array(np.nan_to_num((values[:, None] - overall) * factor)))
            centers.append((codebook.centers[:, features] - overall) * factor)
            continue
        # Only the commonest levels have a say in the first components, and a missing cell needs a value for
        # each.
        common = np.argsort(-overall, kind="stable")[:_MAX_LEVELS]
        points = np.where(values[:, None] == MISSING, overall[common], values[:, None] == common)
        blocks.append(scipy.sparse.csr_array(points * factor))
        centers.append(codebook.centers[:, features][:, common] * factor)
    return scipy.sparse.hstack(blocks, format="csr"), np.hstack(centers)


def _projected(rows: Any, centers: Floats) -> list[Coordinate]:
    # With the centres among them, even one row gives enough points for two components.
    points = (
        scipy.sparse.vstack([rows, centers, centers], format="csr")
        if scipy.sparse.issparse(rows)
        else np.vstack([rows, centers, centers])
    )
    both, is_kept = np.zeros((points.shape[0], 2)), np.ones(points.shape[0], bool)
    # Outliers would take the components for themselves, so those are found again without them.
    for _ in range(3):
        kept = points[np.flatnonzero(is_kept)]
        # Equal points have no principal components.
        if kept.shape[0] < 3 or abs(kept.max(axis=0) - kept.min(axis=0)).max() == 0:
            break
        pca = PCA(2, random_state=0).set_output(transform="default").fit(kept)
        both = pca.transform(points)
        # An outlier may be far off in a direction that the components no longer have, and would then be drawn
        # among the others. So all of its distance that the first component lacks goes to the second.
        if not is_kept.all():
            squares = euclidean_distances(
                points[np.flatnonzero(~is_kept)], np.reshape(pca.mean_, (1, -1)), squared=True
            )
            both[~is_kept, 1] = np.sqrt(np.maximum(squares[:, 0] - both[~is_kept, 0] ** 2, 0))
        low, high = np.transpose([inlier_range(values) for values in both.T])
        if (is_inlier := ((both >= low) & (both <= high)).all(axis=1))[is_kept].all():
            break
        is_kept &= is_inlier
    names = "first principal component", "second principal component"
    return [
        Coordinate(name, values[: rows.shape[0]], values[-len(centers) :])
        for name, values in zip(names, both.T, strict=True)
    ]
