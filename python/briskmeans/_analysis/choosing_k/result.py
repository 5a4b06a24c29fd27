"""The result of `sweep`, and the rules by which each score suggests a k."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._printing import ColumnDict

#: The scores, with 1 if a higher value is a sign of clusters, and -1 if a lower one is.
SCORES = {
    "inertia": -1,
    "silhouette": 1,
    "calinski_harabasz": 1,
    "davies_bouldin": -1,
    "gap": 1,
    "stability": 1,
}


class Sweep(ColumnDict):
    """A dict with an array for each score, and an item of each array for each k."""

    _index, _hidden = None, ("model",)

    #: The k that each score suggests, or `None` if it has no value to go by.
    suggested: dict[str, int | None]
    #: With `n_resamples`: for each score, the lower and the upper end of what data without clusters would
    #: give.
    bands: dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]

    _reference_name = "noise"

    def _notes(self) -> list[str]:
        picks = ", ".join(f"{name} {k}" for name, k in self.suggested.items() if k is not None)
        return [f"Suggested k: {picks}"] * bool(picks) + super()._notes()


def columns_of(records: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[Any]]:
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def suggestions(result: Mapping[str, Any]) -> dict[str, int | None]:
    """The k that each score in `result` suggests. `result` may be a data frame."""
    ks, order = np.unique(np.asarray(result["k"]), return_index=True)
    scores = {
        name: np.asarray(result[name], float)[order] for name in [*SCORES, "gap_error"] if name in result
    }
    if "stability" in scores and "smallest_size" in result:
        # With more clusters than distinct rows, all fits agree.
        scores["stability"][np.asarray(result["smallest_size"])[order] == 0] = np.nan
    errors = scores.pop("gap_error", None)
    return {name: _suggestion(name, ks, values, errors) for name, values in scores.items()}


def gap_suggestion(ks: Any, gaps: Any, errors: Any) -> int:
    """Tibshirani's rule: the first k whose gap is at least the next one's, less that one's standard error."""
    with np.errstate(invalid="ignore"):
        return int(ks[np.append(gaps[:-1] < gaps[1:] - errors[1:], False).argmin()])


def _suggestion(
    name: str, ks: NDArray[Any], values: NDArray[np.float64], errors: NDArray[np.float64] | None
) -> int | None:
    merits = SCORES[name] * values
    if name == "gap":
        return None if errors is None or ks[0] != 1 else gap_suggestion(ks, values, errors)
    if name == "inertia":
        # The elbow is the point farthest below the straight line between the curve's ends.
        below = np.interp(ks, ks[[0, -1]], values[[0, -1]]) - values
        merits = np.where(below > 0, below, np.nan)
    if np.isnan(merits).all():
        return None
    # A merger of well separated clusters can be as stable as they are, so that tie goes to the largest k.
    best = np.flatnonzero(merits == np.nanmax(merits))
    return int(ks[best[-1 if name == "stability" else 0]])
