"""Plots of a fit. Each function draws on `ax`, or on a new figure, and returns the Axes.

Where a function takes a model and `X`, it also takes a Pipeline that ends in a model, and its input.
The clusters are those of `labels` if it is given, and otherwise those of `predict(X)`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from ._analysis.probing.sampling import random_rows
from ._input.sparse import dense

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("briskmeans.plot needs matplotlib: install the extra 'plot'.") from error

from ._analysis.clustering import Clustering
from ._analysis.pipeline import Steps
from ._analysis.profile import Profile
from ._files.scan import refuse_files
from ._parameters import check_parameters
from .metrics import silhouette_samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._analysis.clustering import Fitted
    from ._types import Floats, MatrixLike

__all__ = ["clusters", "profile", "silhouette", "sweep", "work"]

_MAX_POINTS = 20_000
#: With more clusters, their numbers would hide the points and each other.
_MAX_NUMBERED_CLUSTERS = 200
_MAX_ANNOTATED_CLUSTERS = 20
_MAX_NAME_LENGTH = 40
#: A column name with `$` or `_` must not be parsed as TeX, whatever matplotlib's settings.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
#: The scores of a sweep, with 1 if higher is better and -1 if lower is.
_SCORES = {"silhouette": 1, "calinski_harabasz": 1, "davies_bouldin": -1}


def clusters(
    model: Fitted, X: MatrixLike, ax: Axes | None = None, *, labels: ArrayLike | None = None
) -> Axes:
    """Plot the rows of `X`, coloured by cluster, and the centres with their numbers.

    More than two features are projected on two principal components. At most 20,000 rows are drawn, and
    at most 200 clusters are numbered.
    """
    refuse_files(X, "plot.clusters")
    clustering = Clustering(model, X, labels=labels)
    data, centers = clustering.data, clustering.model._centers()
    shown = np.sort(random_rows(data.n_samples, _MAX_POINTS))
    rows, members = data.matrix[shown].astype(np.float64), clustering.labels[shown]
    if data.metric == "cosine":
        rows = _unit_rows(rows)
    known = clustering.steps.feature_names()
    names = ["feature 0", "feature 1"] if known is None else _readable(known[:2])
    if clustering.steps.transformers:
        names = [f"{name} (transformed)" for name in names]
    if data.n_features > 2:
        points, markers = _project(rows, centers)
        names = ["first principal component", "second principal component"]
    else:
        points, markers = dense(rows), centers
    ax, k = _axes(ax), len(markers)
    if data.n_features == 1:
        points, markers = np.column_stack([points, members]), np.column_stack([markers, np.arange(k)])
        names = [names[0], "cluster"]
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    size = float(np.clip(20_000 / len(points), 2, 24))
    ax.scatter(points[:, 0], points[:, 1], s=size, c=_colors(members, k), linewidths=0)
    ax.scatter(markers[:, 0], markers[:, 1], s=20, c="black", marker="X", edgecolors="white", linewidths=0.3)
    if k <= _MAX_NUMBERED_CLUSTERS:
        _draw_numbers(ax, markers)
    ax.set_xlabel(names[0], **_PLAIN_TEXT)
    ax.set_ylabel(names[1], **_PLAIN_TEXT)
    return ax


def profile(
    model: Fitted,
    X: MatrixLike,
    ax: Axes | None = None,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
    max_features: int = 20,
) -> Axes:
    """Plot a heat map of clusters by features. The features and the arguments are those of `summarize`.

    The colour is how far a cluster's mean is from the overall one. With up to 20 clusters, a cell also shows
    the mean. If there are more than `max_features` features, it shows those that most set some cluster apart.
    """
    check_parameters("profile", {"max_features": max_features})
    refuse_files(X, "plot.profile")
    clustering = Clustering(model, X, sample_weight, labels, for_profile=True)
    found = Profile.of(clustering, feature_names, int(max_features))
    shown, k = found.leading(int(max_features)), len(found.means)
    names = _readable(found.names[shown])
    cells = {
        (row, cluster): found.format(feature, mean)
        for row, feature in enumerate(shown.tolist() if k <= _MAX_ANNOTATED_CLUSTERS else [])
        for cluster, mean in enumerate(found.means[:, feature].tolist())
        if not np.isnan(mean)
    }
    cell_width = max(0.6, 0.075 * max(map(len, cells.values()))) if cells else min(0.6, 12 / k)
    width = 2.2 + 0.085 * max(map(len, names)) + cell_width * k
    ax = _axes(ax, (max(width, 5), max(0.9 + 0.3 * len(shown), 2.6)))
    z_scores = found.z_scores[:, shown].T
    # The colour scale is capped, or one small cluster of outliers would leave all others pale.
    limit = min(np.abs(z_scores).max(), 3) or 1
    image = ax.imshow(z_scores, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="standard deviations\nfrom the overall mean", pad=0.02)
    ax.set_yticks(range(len(shown)), names, **_PLAIN_TEXT)
    ax.set(xlabel="cluster", xticks=range(0, k, _tick_step(k)))
    for (row, cluster), text in cells.items():
        color = "white" if abs(z_scores[row, cluster]) > 0.6 * limit else "black"
        ax.text(cluster, row, text, ha="center", va="center", size=8, color=color, **_PLAIN_TEXT)
    return ax


def silhouette(
    model: Fitted,
    X: MatrixLike,
    ax: Axes | None = None,
    *,
    labels: ArrayLike | None = None,
    sample_size: int = 10_000,
) -> Axes:
    """Plot each cluster's sorted silhouette coefficients, under the model's metric, and their overall mean.

    It draws a random sample of at most `sample_size` rows.
    """
    check_parameters("silhouette", {"sample_size": sample_size})
    refuse_files(X, "plot.silhouette")
    clustering = Clustering(model, X, labels=labels)
    data, k = clustering.data, clustering.codebook.n_clusters
    shown = np.sort(random_rows(data.n_samples, int(sample_size)))
    members = clustering.labels[shown]
    if not 1 < len(np.unique(members)) < len(members):
        raise ValueError("A silhouette needs rows of two clusters or more, and two rows of some cluster.")
    metric, n_threads = clustering.model.metric, data.n_threads
    values = silhouette_samples(data.matrix[shown], members, metric=metric, n_threads=n_threads)
    ax = _axes(ax, (6.4, float(np.clip(0.1 * k, 4.8, 10))))
    # The gap leaves room for each cluster's tick label, however few rows the cluster has.
    sizes, gap = np.bincount(members, minlength=k), 0.3 * len(members) / max(k, 10)
    tops = np.cumsum(sizes + gap) - sizes - gap
    for cluster, color in enumerate(_colors(np.arange(k), k)):
        if sizes[cluster]:
            descending = np.sort(values[members == cluster])[::-1]
            edges = tops[cluster] + np.arange(len(descending) + 1)
            ax.stairs(descending, edges, orientation="horizontal", fill=True, color=color, linewidth=0)
    ax.axvline(mean := values.mean(), color="black", linestyle="--", linewidth=1)
    step = _tick_step(k)
    ax.set_yticks((tops + sizes / 2)[::step], map(str, range(0, k, step)))
    ax.set(
        xlabel="silhouette",
        ylabel="cluster",
        ylim=(tops[-1] + sizes[-1] + gap, -gap),
        title=f"mean {mean:.3f}",
    )
    return ax


def work(model: Fitted, ax: Axes | None = None) -> Axes:
    """Plot each pass's rows visited, distances computed and labels changed, as shares of their maxima."""
    fitted = Steps.of_ours(model).model
    if not hasattr(fitted, "history_"):
        raise ValueError("This model has no history_. Only a fit of KMeans or BalancedKMeans records one.")
    if not len(fitted.history_["labels_changed"]):
        raise ValueError("This model made no pass, since its max_iter is 0.")
    # The first pass labels every row.
    history, n_samples = fitted.history_, fitted.history_["labels_changed"][0]
    maxima = {
        "rows_visited": n_samples,
        "distances": n_samples * fitted._n_features_out,
        "labels_changed": n_samples,
    }
    ax = _axes(ax)
    passes = np.arange(1, len(history["labels_changed"]) + 1)
    # The first two often coincide, so the second is dashed.
    for (name, maximum), style in zip(maxima.items(), ("o-", ".--", ".-"), strict=True):
        ax.plot(passes, history[name] / maximum, style, markersize=5, label=name.replace("_", " "))
    title = getattr(fitted, "algorithm_", type(fitted).__name__)
    ax.set(xlabel="pass", ylabel="share of all rows or distances", ylim=(0, None), title=title)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax


def sweep(result: Mapping[str, NDArray[Any]], ax: Axes | None = None) -> Axes:
    """Plot the inertia and the scores from `briskmeans.sweep` against k, and star the k that each suggests.

    Each score is scaled from its worst value to its best. It suggests the best, which the legend gives.
    The inertia suggests its elbow: the point farthest below the straight line between the curve's ends.
    """
    ax, order = _axes(ax), np.argsort(np.asarray(result["k"]))
    ks, inertia = (np.asarray(result[name])[order] for name in ("k", "inertia"))
    below = np.interp(ks, ks[[0, -1]], inertia[[0, -1]]) - inertia
    lines = [_curve(ax, ks, inertia, np.where(below > 0, below, np.nan), "inertia", "C0")]
    scores = ax.twinx()
    for color, (name, sign) in enumerate(_SCORES.items(), 1):
        if name in result:
            values = sign * np.asarray(result[name], float)[order]
            lines.append(line := _curve(scores, ks, _scaled(values), values, name, f"C{color}"))
            if not np.isnan(values).all():
                line.set_label(f"{line.get_label()} ({sign * np.nanmax(values):.4g})")
    ax.set_xlabel("k")
    ax.set_ylabel("inertia", color="C0")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    scores.set_yticks([0, 1], ["worst", "best"])
    scores.set_ylabel("scores")
    scores.legend(
        handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9
    )
    return ax


def _draw_numbers(ax: Axes, centers: Floats) -> None:
    """Put each cluster's number on its centre, or beside it where numbers would overlap."""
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
    colors = _colors(np.arange(len(centers)), len(centers))
    for number, ((x, y), color) in enumerate(zip(centers[0] + places * unit, colors, strict=True)):
        circle = {"boxstyle": "circle,pad=0.2", "facecolor": (1, 1, 1, 0.85), "edgecolor": color}
        ax.text(x, y, str(number), ha="center", va="center", size=size, bbox=circle)


def _scaled(values: Floats) -> Floats:
    """Scale the values so that the lowest is 0 and the highest is 1."""
    finite = values[np.isfinite(values)]
    if len(finite) == 0 or np.ptp(finite) == 0:
        return np.where(np.isnan(values), np.nan, 1)
    scaled: Floats = np.minimum((values - finite.min()) / np.ptp(finite), 1)
    return scaled


def _curve(ax: Axes, ks: NDArray[Any], values: Floats, merits: Floats, name: str, color: str) -> Any:
    """Draw a line, with a star where `merits` is highest, unless all are NaN."""
    (line,) = ax.plot(ks, values, marker=".", color=color, label=name)
    if not np.isnan(merits).all():
        best = np.nanargmax(merits)
        # Each star is smaller than the last, so that all stay visible if they coincide.
        size = 22 - 2.5 * len(ax.lines)
        ax.plot(ks[best], values[best], marker="*", markersize=size, color=color, zorder=3, clip_on=False)
        line.set_label(f"{name}: k = {ks[best]}")
    return line


def _axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return pyplot.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def _colors(labels: NDArray[Any], n_clusters: int) -> Any:
    palette = colormaps["tab10" if n_clusters <= 10 else "tab20"]
    return palette(labels % palette.N)


def _tick_step(n_clusters: int) -> int:
    return 1 if n_clusters <= 25 else 5 * -(-n_clusters // 125)


def _readable(names: Iterable[Any]) -> list[str]:
    """Fit each name on one short line. Names that would then look alike keep the part where they differ."""
    lines = [" ".join(_CONTROL.sub(" ", str(name)).split()) for name in names]
    groups: dict[str, set[str]] = {}
    for line in lines:
        groups.setdefault(_shortened(line), set()).add(line)
    return [_shortened(line, groups[_shortened(line)] - {line}) for line in lines]


def _shortened(name: str, similar: Collection[str] = ()) -> str:
    """A long name keeps its start, and either its end or the part where it differs from `similar` names."""
    half = _MAX_NAME_LENGTH // 2
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    shared = max((_shared_length(name, other) for other in similar), default=len(name))
    start = min(max(shared - half // 2, half), len(name) - half)
    rest = name[start:] if start + half == len(name) else f"{name[start : start + half - 1]}…"
    return f"{name[: half - 1]}…{rest}" if shared >= half else f"{name[: _MAX_NAME_LENGTH - 1]}…"


def _shared_length(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(name), len(other)))


def _unit_rows(rows: Any) -> Any:
    """scikit-learn's `normalize` alone would leave very short rows as they are, and zero very long ones."""
    if not scipy.sparse.issparse(rows):
        return normalize(np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1]))
    exponents = np.frexp(abs(rows).max(axis=1).toarray().ravel())[1]
    rows.data = np.ldexp(rows.data, -exponents.repeat(np.diff(rows.indptr)))
    return normalize(rows)


def _project(rows: Any, centers: Floats) -> tuple[Floats, Floats]:
    # With the centres among them, even one row gives enough points for two components.
    stack = scipy.sparse.vstack if scipy.sparse.issparse(rows) else np.vstack
    points = stack([rows, centers, centers])
    # Equal points have no principal components.
    varies = abs(points.max(axis=0) - points.min(axis=0)).max() > 0
    pca = PCA(2, random_state=0).set_output(transform="default")
    both = pca.fit_transform(points) if varies else np.zeros((points.shape[0], 2))
    return both[: rows.shape[0]], both[-len(centers) :]
