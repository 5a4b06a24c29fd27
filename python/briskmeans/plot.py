"""Pictures of a fit. Each function draws on `ax`, or on a new figure, and returns the Axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("briskmeans.plot needs matplotlib: install the extra 'plot'.") from error

from ._bridge.data import Data
from ._input.table import as_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._base import CenterModel
    from ._kmeans import KMeans
    from ._types import Floats, MatrixLike

__all__ = ["clusters", "sweep", "work"]

_MOST_POINTS = 20_000


def clusters(model: CenterModel, X: MatrixLike, ax: Axes | None = None) -> Axes:
    """The rows of `X`, coloured by label, and the centres.

    More than two features are projected on two principal components. At most 20,000 rows are drawn.
    """
    codebook = model._codebook()
    table, threads = model._query(X, codebook.n_features)
    data = Data(table, None, codebook.metric, model.n_threads)
    shown = np.random.default_rng(0).choice(data.n_samples, min(data.n_samples, _MOST_POINTS), replace=False)
    table = as_table(data.matrix[np.sort(shown)])
    rows, centers, labels = table.matrix.astype(np.float64), model._centers(), codebook.labels(table, threads)
    if data.metric == "cosine":
        rows = normalize(rows)
    names = [str(name) for name in getattr(model, "feature_names_in_", ("feature 0", "feature 1"))]
    if data.n_features > 2:
        points, marks = _project(rows, centers)
        names = ["first principal component", "second principal component"]
    else:
        points, marks = rows.toarray() if scipy.sparse.issparse(rows) else rows, centers
    if data.n_features == 1:
        points, marks = np.column_stack([points, labels]), np.column_stack([marks, np.arange(len(marks))])
        names = [names[0], "cluster"]
    ax, palette = _axes(ax), colormaps["tab10" if len(centers) <= 10 else "tab20"]
    size = float(np.clip(8000 / len(points), 2, 24))
    ax.scatter(points[:, 0], points[:, 1], s=size, c=palette(labels % palette.N), linewidths=0)
    size = float(np.clip(2000 / len(marks), 12, 110))
    ax.scatter(marks[:, 0], marks[:, 1], s=size, c="black", marker="X", edgecolors="white", label="centres")
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(loc="best")
    return ax


def work(model: KMeans, ax: Axes | None = None) -> Axes:
    """Each pass's rows visited, distances computed and labels changed, as shares of the most possible."""
    check_is_fitted(model)
    if not hasattr(model, "history_"):
        raise ValueError("This model has no history_. Only KMeans.fit records one.")
    # The first pass labels every row.
    history, n_samples = model.history_, model.history_["labels_changed"][0]
    wholes = {
        "rows_visited": n_samples,
        "distances": n_samples * int(model.n_clusters),
        "labels_changed": n_samples,
    }
    ax = _axes(ax)
    passes = np.arange(1, model.n_iter_ + 1)
    # The first two often coincide, so the second is dashed.
    for (name, whole), style in zip(wholes.items(), ("o-", ".--", ".-"), strict=True):
        ax.plot(passes, history[name] / whole, style, markersize=5, label=name.replace("_", " "))
    ax.set(xlabel="pass", ylabel="share of all rows or distances", ylim=(0, None), title=model.algorithm_)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax


def sweep(result: Mapping[str, NDArray[Any]], ax: Axes | None = None) -> Axes:
    """The inertia and the silhouette of a `briskmeans.sweep`, against k."""
    ax, order = _axes(ax), np.argsort(np.asarray(result["k"]))
    for axes, name, color in ((ax, "inertia", "C0"), (ax.twinx(), "silhouette", "C1")):
        axes.plot(np.asarray(result["k"])[order], np.asarray(result[name])[order], marker="o", color=color)
        axes.set_ylabel(name, color=color)
    ax.set_xlabel("k")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _project(rows: Any, centers: Floats) -> tuple[Floats, Floats]:
    # With the centres among them, even one row gives enough points for two components.
    stack = scipy.sparse.vstack if scipy.sparse.issparse(rows) else np.vstack
    points = stack([rows, centers, centers])
    # Equal points have no principal components.
    varies = abs(points.max(axis=0) - points.min(axis=0)).max() > 0
    both = PCA(2, random_state=0).fit_transform(points) if varies else np.zeros((points.shape[0], 2))
    return both[: rows.shape[0]], both[-len(centers) :]
