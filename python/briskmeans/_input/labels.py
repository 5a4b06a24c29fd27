"""From labels or classes of any type to the numbers of their groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .cells import missing_cells
from .slices import OBJECT_CELLS, joined, slices
from .table import as_vector


def numbered(values: ArrayLike, name: str) -> NDArray[np.intp]:
    """Each value's rank among the distinct ones."""
    array = as_vector(values, name, exact=True)
    if array.dtype.kind in "SU" and isinstance(values, Sequence):
        # NumPy would spell out a NaN among strings.
        array = np.asarray(values, dtype=object)
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(f"{name} must be one-dimensional and not empty, but its shape is {array.shape}.")
    parts = [array[rows] for rows in slices(len(array), OBJECT_CELLS)]
    if array.dtype.kind in "iu" and array.min() >= 0 and (highest := int(array.max())) < len(array):
        # A model's labels need no sort.
        used = np.zeros(highest + 1, bool)
        for part in parts:
            used[part] = True
        ranks = np.cumsum(used, dtype=np.intp) - 1
        return joined([ranks.take(part.astype(np.intp)) for part in parts])
    for rows in slices(len(array), OBJECT_CELLS):
        if (missing := missing_cells(array[rows])).any():
            raise ValueError(
                f"{name} holds missing values, the first at row {rows.start + missing.argmax()}."
            )
    try:
        distinct = np.unique(joined([np.unique(part) for part in parts]))
    except TypeError:
        raise ValueError(f"{name} holds values of several types.") from None
    return joined([distinct.searchsorted(part) for part in parts])
