"""`plot.clusters`: a scatter plot of the rows, coloured by cluster."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike, NDArray

from .._analysis.clustering import Fitted, TableClustering, clustering_of
from .._files.scan import refuse_files
from .._types import Floats, MatrixLike
from ._common import PLAIN_TEXT, axes_for, colors_of, readable, tick_step
from ._coordinates import Coordinate, inlier_range, of_columns, of_matrix, of_table

_MAX_POINTS = 20_000
#: With more clusters, their numbers would hide the points and each other.
_MAX_NUMBERED_CLUSTERS = 200
#: Outliers are drawn beyond the other rows by this share of their range.
_EDGE = 0.06
_DAY = 86_400


def clusters(
    model: Fitted,
    X: MatrixLike,
    ax: Axes | None = None,
    *,
    labels: ArrayLike | None = None,
    columns: Sequence[Hashable] | None = None,
) -> Axes:
    """Plot the rows of `X`, coloured by cluster, and the centres with their numbers.

    `columns` names two columns of `X` to draw, in their own units, or for an array gives their positions.
    They may hold dates or categories, and rows that lack either are left out. Without it, more than two
    features are projected on two principal components.

    Far outliers are drawn as triangles at the edge, so that they do not squeeze the other rows together. At
    most 20,000 rows are drawn, and at most 200 clusters are numbered.
    """
    refuse_files(X, "plot.clusters")
    clustering = clustering_of(model, X, labels=labels)
    shown, k = clustering.sample(_MAX_POINTS), clustering.n_clusters
    members = clustering.labels[shown]
    if columns is not None:
        coordinates = of_columns(clustering, shown, columns)
    else:
        coordinates = (
            of_table(clustering, shown)
            if isinstance(clustering, TableClustering)
            else of_matrix(clustering, shown)
        )
    ax = axes_for(ax)
    if len(coordinates) == 1:
        numbers = [str(cluster) * (cluster % tick_step(k) == 0) for cluster in range(k)]
        coordinates.append(
            Coordinate("cluster", members.astype(float), np.arange(k, dtype=float), levels=numbers)
        )
    is_drawn = ~np.isnan(coordinates[0].rows) & ~np.isnan(coordinates[1].rows)
    if not is_drawn.any():
        raise ValueError(f"No row has a value in both {coordinates[0].name!r} and {coordinates[1].name!r}.")
    placed = [
        _placed(axis, coordinate, is_drawn)
        for axis, coordinate in zip((ax.xaxis, ax.yaxis), coordinates, strict=True)
    ]
    points, markers, is_moved = (np.column_stack(arrays) for arrays in zip(*placed, strict=True))
    is_outlier, colors = is_moved.any(axis=1), colors_of(members[is_drawn], k)
    size = float(np.clip(20_000 / len(points), 2, 24))
    ax.scatter(
        points[~is_outlier][:, 0], points[~is_outlier][:, 1], s=size, c=colors[~is_outlier], linewidths=0
    )
    ax.scatter(markers[:, 0], markers[:, 1], s=20, c="black", marker="X", edgecolors="white", linewidths=0.3)
    if is_outlier.any():
        ax.scatter(
            points[is_outlier][:, 0],
            points[is_outlier][:, 1],
            s=max(size, 16),
            c=colors[is_outlier],
            marker="^",
            linewidths=0,
        )
    if k <= _MAX_NUMBERED_CLUSTERS:
        _draw_numbers(ax, markers)
    counts = {
        "beyond the edge (triangles)": is_outlier.sum(),
        "with a missing value left out": (~is_drawn).sum(),
    }
    if note := "; ".join(
        f"{count:,} {'row' if count == 1 else 'rows'} {what}" for what, count in counts.items() if count
    ):
        ax.set_title(note, loc="right", size=8, color="0.35")
    names = readable(coordinate.name for coordinate in coordinates)
    ax.set_xlabel(names[0], **PLAIN_TEXT)
    ax.set_ylabel(names[1], **PLAIN_TEXT)
    return ax


def _placed(
    axis: Axis, coordinate: Coordinate, is_drawn: NDArray[np.bool_]
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Set up an axis. Return the places of the drawn rows and of the centres, and which rows are outliers."""
    rows, centers, unit = coordinate.rows[is_drawn], coordinate.centers, coordinate.unit
    if coordinate.levels is not None:
        axis.set_ticks(range(len(coordinate.levels)), names := readable(coordinate.levels), **PLAIN_TEXT)
        if axis is axis.axes.xaxis and sum(map(len, names)) > 50:
            axis.set_tick_params(labelrotation=90)
        return rows, centers, np.zeros(len(rows), bool)
    low, high = inlier_range(rows)
    is_outlier = (rows < low) | (rows > high)
    if is_outlier.any():
        edge = _EDGE * (high - low)
        rows, centers = (np.clip(values, low - edge, high + edge) for values in (rows, centers))
    if unit.kind == "date":
        epoch = date2num(np.datetime64(0, "s"))  # type: ignore[no-untyped-call]
        rows, centers = rows / _DAY + epoch, centers / _DAY + epoch
        locator = AutoDateLocator(unit.zone, maxticks=8)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator, unit.zone))  # type: ignore[no-untyped-call]
    elif unit.kind != "number":
        axis.set_major_locator(MaxNLocator(5))
        axis.set_major_formatter(FuncFormatter(lambda value, _: unit.format(value, (high - low) / 20)))
    return rows, centers, is_outlier


def _draw_numbers(ax: Axes, centers: Floats) -> None:
    """Put each cluster's number on its centre, or beside it where numbers would overlap."""
    colors = colors_of(np.arange(len(centers)), len(centers))
    numbers = np.flatnonzero(~np.isnan(centers).any(axis=1))
    centers = centers[numbers]
    size = 10 if len(centers) <= 20 else 6
    spans = np.array([np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())])
    # In this unit a number's circle is 1 wide.
    unit = spans / (np.array([ax.bbox.width, ax.bbox.height]) * 72 / ax.figure.dpi) * 1.8 * size
    places = (centers - centers[0]) / unit + 1e-3 * np.random.default_rng(0).normal(size=centers.shape)
    # Overlapping circles push each other apart. The noise above separates equal centres.
    for _ in range(30):
        gaps = places[:, None] - places
        lengths = np.linalg.norm(gaps, axis=2, keepdims=True) + 1e-12
        places += (0.3 * np.maximum(1 - lengths, 0) * gaps / lengths).sum(axis=1)
    for number, (x, y) in zip(numbers.tolist(), centers[0] + places * unit, strict=True):
        circle = {"boxstyle": "circle,pad=0.2", "facecolor": (1, 1, 1, 0.85), "edgecolor": colors[number]}
        ax.text(x, y, str(number), ha="center", va="center", size=size, bbox=circle)
