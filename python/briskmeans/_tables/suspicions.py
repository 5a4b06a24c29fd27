"""Warnings about tables that are valid, but probably not what was meant. An empty message is no warning."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .levels import MISSING, Levels
from .schema import Column
from .text import near_duplicates
from .values import Key

#: Fewer values than this are no evidence of anything.
_MIN_VALUES = 20
#: The names that pandas and Polars give to the index that pandas writes to a CSV file.
_INDEX_NAMES = ("Unnamed: 0", "")
#: Blank rows and notes may follow a row of totals.
_LAST_ROWS = 5
#: No date of a uniformly filled period is more than √3 standard deviations from its mean.
_FAR_DATE = 2.5


def of_fit(column: Column, values: NDArray[Any]) -> str:
    if column.weight == 0 or column.kind == "empty":
        return ""
    if column.levels:
        similar = near_duplicates(column.levels)
        problem = "has levels that differ only in letter case, outer spaces or the like"
        return similar and f"{problem}, which count as different: {similar}."
    if column.kind != "number" or len(values) < _MIN_VALUES:
        return ""
    if column.name in _INDEX_NAMES and (np.diff(values) > 0).all():
        return "looks like a saved row index, but counts as a measurement. Drop it."
    row = len(values) - _LAST_ROWS + int(np.nan_to_num(abs(values[-_LAST_ROWS:])).argmax())
    # The first test is quick, and nearly always fails.
    total = values[row]
    if abs(total) > 3 * np.nan_to_num(abs(values[: _MIN_VALUES - _LAST_ROWS])).max():
        others = values[:row]
        if abs(np.nansum(others) - total) <= 1e-4 * abs(total) and abs(total) > 3 * np.nanmax(abs(others)):
            return f"has the sum of all earlier values in row {row}. If that is a row of totals, drop it."
    return ""


def of_new_levels(column: Column, unseen: set[Key], found: Levels, codes: NDArray[Any]) -> str:
    """`codes` are the fit's codes for the query's cells, of which some have `unseen` levels."""
    if similar := near_duplicates([*column.levels, *unseen], unseen):
        problem = "has levels that differ from the fit's only in letter case, outer spaces or the like"
        return f"{problem}, which count as missing: {similar}."
    n_values, n_known = (np.count_nonzero(own != MISSING) for own in (found.codes, codes))
    if len(unseen) > 1 and n_values >= _MIN_VALUES and n_values > 2 * n_known:
        example = f"such as {min(unseen, key=str)!r}. The fit had levels such as {column.levels[0]!r}."
        return f"mostly has levels that the fit did not see, which count as missing, {example}"
    return ""


def of_new_dates(column: Column, values: NDArray[Any], mean: float, factor: float) -> str:
    """Rows of a later period all lie on one side of the fit's dates, and so all prefer the latest cluster."""
    n_values = np.count_nonzero(values == values)
    n_far = np.count_nonzero(abs(values - mean) * factor > _FAR_DATE * column.weight**0.5)
    if n_values < _MIN_VALUES or 2 * n_far <= n_values:
        return ""
    return (
        "lies mostly outside the period of the fit, and so may decide the clusters alone. "
        "Fit on an age or a time of the year instead, or give this column the weight 0."
    )
