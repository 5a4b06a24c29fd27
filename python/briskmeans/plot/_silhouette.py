"""`plot.silhouette`: how clearly each row belongs to its cluster."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .._analysis.clustering import Fitted, clustering_of
from .._files.scan import refuse_files
from .._parameters import check_parameters
from .._types import MatrixLike
from ._common import axes_for, colors_of, tick_step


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
    clustering = clustering_of(model, X, labels=labels)
    shown, k = clustering.sample(int(sample_size)), clustering.n_clusters
    members = clustering.labels[shown]
    if not 1 < len(np.unique(members)) < len(members):
        raise ValueError("A silhouette needs rows of two clusters or more, and two rows of some cluster.")
    values = clustering.silhouettes(shown)
    ax = axes_for(ax, (6.4, float(np.clip(0.1 * k, 4.8, 10))))
    # The gap leaves room for each cluster's tick label, however few rows the cluster has.
    sizes, gap = np.bincount(members, minlength=k), 0.3 * len(members) / max(k, 10)
    tops = np.cumsum(sizes + gap) - sizes - gap
    for cluster, color in enumerate(colors_of(np.arange(k), k)):
        if sizes[cluster]:
            descending = np.sort(values[members == cluster])[::-1]
            edges = tops[cluster] + np.arange(len(descending) + 1)
            ax.stairs(descending, edges, orientation="horizontal", fill=True, color=color, linewidth=0)
    ax.axvline(mean := values.mean(), color="black", linestyle="--", linewidth=1)
    step = tick_step(k)
    ax.set_yticks((tops + sizes / 2)[::step], map(str, range(0, k, step)))
    ax.set(
        xlabel="silhouette",
        ylabel="cluster",
        ylim=(tops[-1] + sizes[-1] + gap, -gap),
        title=f"mean {mean:.3f}",
    )
    return ax
