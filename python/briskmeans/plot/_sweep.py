"""`plot.sweep`: each score of a sweep against k, beside what data without clusters would give."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from .._analysis.choosing_k.result import SCORES, suggestions
from ._common import axes_for

#: Each axis shows at least this range, so that a score which hardly changes looks flat.
_RANGES = {"silhouette": (0, 1), "stability": (0, 1), "gap": (0, 0.2)}


def sweep(result: Mapping[str, NDArray[Any]], ax: Axes | None = None) -> Axes:
    """Plot each score from `briskmeans.sweep` against k, in a panel with its own axis.

    After a sweep with `n_resamples`, a grey band shows what data without clusters would give. A star marks
    the k that a score suggests, if the score is better there than the band. Without bands, all stars are
    hollow.

    The panels share the space of `ax`, which becomes the first of them, and is returned.
    """
    names = [name for name in SCORES if name in result]
    if "k" not in result or not names:
        raise ValueError(
            "plot.sweep takes the result of briskmeans.sweep, with its k and at least one score."
        )
    n_columns = len(names) if len(names) < 4 else -(-len(names) // 2)
    n_rows = -(-len(names) // n_columns)
    ax = axes_for(ax, (0.4 + 3.5 * n_columns, 0.5 + 2.5 * n_rows))
    ks = np.asarray(result["k"])
    order = np.argsort(ks)
    # A data frame of the result has neither attribute.
    suggested, bands = getattr(result, "suggested", None) or suggestions(result), getattr(result, "bands", {})
    for name, panel in zip(names, _panels(ax, n_rows, n_columns, len(names)), strict=True):
        values = np.asarray(result[name], float)[order]
        band = tuple(end[order] for end in bands[name]) if name in bands else None
        _draw_score(
            panel,
            name,
            ks[order],
            values,
            band,
            suggested.get(name),
            getattr(result, "_reference_name", "noise"),
        )
        if name == "gap" and "gap_error" in result:
            is_finite = np.isfinite(values) & np.isfinite(
                errors := np.asarray(result["gap_error"], float)[order]
            )
            panel.errorbar(ks[order][is_finite], values[is_finite], errors[is_finite], fmt="none", color="C0")
        low, high = _RANGES.get(name, (0, 0))
        bottom, top = panel.get_ylim()
        # Only the silhouette and the gap can be far below zero. The other bands are cut off there.
        panel.set_ylim(
            min(bottom, low) if name in ("silhouette", "gap") else 0,
            1.05 if high == 1 else max(1.05 * top, high),
        )
    if bands:
        ax.legend(frameon=False, fontsize=8)
    elif "gap" not in result:
        hint = "To compare with noise, sweep with n_resamples=10."
        ax.text(0.5, 0.02, hint, transform=ax.transAxes, ha="center", va="bottom", size=7, color="0.35")
    return ax


def _panels(ax: Axes, n_rows: int, n_columns: int, count: int) -> list[Axes]:
    """Divide the space of `ax`, and move it to the first cell."""
    if (spec := ax.get_subplotspec()) is None:
        left, bottom, right, top = ax.get_position().extents
        spec = ax.figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
    # Without a layout engine, the cells need room for their titles and ticks.
    is_laid_out = ax.figure.figure.get_layout_engine() is not None
    spaces = {} if is_laid_out else {"hspace": 0.6, "wspace": 0.35}
    grid = spec.subgridspec(n_rows, n_columns, **spaces)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[index], sharex=ax) for index in range(1, count))]


def _draw_score(
    ax: Axes,
    name: str,
    ks: NDArray[Any],
    values: NDArray[np.float64],
    band: tuple[NDArray[np.float64], ...] | None,
    k: int | None,
    reference: str,
) -> None:
    ax.plot(ks, values, marker=".", color="C0")
    if band is not None:
        ax.fill_between(ks, band[0], band[1], color="0.82", linewidth=1, label=reference)
    verdict = "" if k is None else f": k = {k}"
    if name == "gap" and k == 1:
        verdict += f", like {reference}" * (band is not None)
    elif k is not None and k in ks:
        place, sign = np.flatnonzero(ks == k)[0], SCORES[name]
        if band is not None and sign * values[place] <= sign * band[sign > 0][place]:
            verdict += f", but like {reference}"
        else:
            verdict += ", the largest tried" * bool(k == ks[-1] > ks[0])
            fill = "none" if band is None else "C1"
            ax.plot(
                k,
                values[place],
                "*",
                markersize=14,
                color="C1",
                markerfacecolor=fill,
                zorder=3,
                clip_on=False,
            )
    ax.set_title(name + verdict, size=9)
    ax.set_xlabel("k")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
