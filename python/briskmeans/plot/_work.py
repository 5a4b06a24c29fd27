"""`plot.work`: how much each pass of a fit had to do."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .._analysis.clustering import Fitted
from .._analysis.pipeline import Steps
from ._common import axes_for


def work(model: Fitted, ax: Axes | None = None) -> Axes:
    """Plot each pass's rows visited, distances computed and labels changed, as shares of their maxima."""
    fitted = Steps.of_ours(model).model
    if not hasattr(fitted, "history_"):
        raise ValueError(
            "This model has no history_. Only a fit of KMeans, TableKMeans or BalancedKMeans records one."
        )
    if not len(fitted.history_["labels_changed"]):
        raise ValueError("This model made no pass, since its max_iter is 0.")
    # The first pass labels every row.
    history, n_samples = fitted.history_, fitted.history_["labels_changed"][0]
    maxima = {
        "rows_visited": n_samples,
        "distances": n_samples * fitted._n_features_out,
        "labels_changed": n_samples,
    }
    ax = axes_for(ax)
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
