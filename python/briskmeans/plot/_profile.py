"""`plot.profile`: a heat map of clusters by features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from .._analysis.clustering import Fitted, clustering_of
from .._analysis.profile import Profile
from .._files.scan import refuse_files
from .._parameters import check_parameters
from .._types import MatrixLike
from ._common import PLAIN_TEXT, axes_for, readable, tick_step

_MAX_ANNOTATED_CLUSTERS = 20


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

    The colour is how far a cluster's mean is from the overall one, and is paler where values are missing.
    With up to 20 clusters, a cell also shows the mean, and each cluster its size. The last column is for all
    rows.
    If there are more than `max_features` features, it shows those that most set some cluster apart.
    """
    check_parameters("profile", {"max_features": max_features})
    refuse_files(X, "plot.profile")
    clustering = clustering_of(model, X, sample_weight, labels, for_profile=True)
    found = Profile.of(clustering, feature_names, int(max_features))
    shown, k = found.leading(int(max_features)), len(found.means)
    names = readable(found.names[shown])
    is_annotated = k <= _MAX_ANNOTATED_CLUSTERS
    # Column k is that of all rows.
    means = np.vstack([found.means[:, shown], found.overall_means[shown]])
    cells = {
        (row, column): found.format(feature, means[column, row])
        for row, feature in enumerate(shown.tolist())
        for column in range(0 if is_annotated else k, k + 1)
        if not np.isnan(means[column, row])
    }
    sizes = [_size_text(size) for size in np.append(clustering.sizes, clustering.sizes.sum())]
    text_width = max(0.6, 0.075 * max(map(len, [*cells.values(), *sizes])))
    cell_width = text_width if is_annotated else min(0.6, 12 / k)
    width = 2.2 + 0.085 * max(map(len, names)) + cell_width * k + text_width
    ax = axes_for(ax, (max(width, 5), max(1.5 + 0.3 * len(shown), 3)))
    z_scores = found.z_scores[:, shown].T
    # The colour scale is capped, or one small cluster of outliers would leave all others pale.
    limit = min(np.abs(z_scores).max(), 3) or 1
    image = ax.imshow(z_scores, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="standard deviations\nfrom the overall mean", pad=0.02)
    ax.set_yticks(range(len(shown)), names, **PLAIN_TEXT)
    # The overall column is wide enough for its text, however narrow those of the clusters are.
    overall_width = text_width / cell_width
    places = np.append(np.arange(k), k - 0.5 + overall_width / 2)
    ticks = [*range(0, k, tick_step(k)), k]
    ax.set_xticks(places[ticks], [*map(str, ticks[:-1]), "overall"])
    ax.set(xlabel="cluster", xlim=(-0.5, k - 0.5 + overall_width))
    ax.axvline(k - 0.5, color="black", linewidth=0.8)
    is_new_column = (np.diff(found.columns[shown]) != 0) | (np.diff(found.origins[shown]) != 0)
    if not is_new_column.all():
        ax.hlines(np.flatnonzero(is_new_column) + 0.5, *ax.get_xlim(), color="white", linewidth=2)
    for (row, column), text in cells.items():
        color = "white" if column < k and abs(z_scores[row, column]) > 0.6 * limit else "black"
        ax.text(places[column], row, text, ha="center", va="center", size=8, color=color, **PLAIN_TEXT)
    _draw_sizes(ax, clustering.sizes, places, sizes if is_annotated else [""] * k + sizes[-1:])
    return ax


def _size_text(size: float) -> str:
    return f"{size:,.0f}" if 100 <= size < 1e12 or size == int(size) < 100 else f"{size:.3g}"


def _draw_sizes(ax: Axes, sizes: NDArray[Any], places: NDArray[Any], texts: list[str]) -> None:
    """A bar for each cluster above the map, with `texts` over the bars. The last text is for the total."""
    # The strip is 0.45 inches high, if the Axes has room for that.
    bars = ax.inset_axes((0, 1, 1, min(0.45 * ax.figure.dpi / ax.bbox.height, 0.3)), sharex=ax)
    heights = np.append(sizes / sizes.max(), 0)
    bars.bar(places[:-1], heights[:-1], color="0.75")
    for place, height, text in zip(places, heights, texts, strict=True):
        if text:
            bars.text(place, height + 0.05, text, ha="center", va="bottom", size=8)
    bars.set_ylim(0, 1.6)
    bars.set_yticks([0.6], ["size"])
    bars.tick_params(length=0, labelbottom=False)
    bars.set_frame_on(False)
