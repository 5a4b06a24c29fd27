"""Maps labels or classes of any type to the integers from 0, which the core's metrics need."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._types import Labels
from .cells import missing_cells
from .slices import OBJECT_CELLS, joined, slices
from .table import as_vector


def numbered(values: ArrayLike, name: str) -> tuple[Labels, int]:
    """Each value's rank among the distinct values, and the number of those."""
    array = as_vector(values, name, exact=True)
    if array.dtype.kind in "SU" and isinstance(values, Sequence):
        # NumPy would turn a NaN among strings into the string "nan".
        array = np.asarray(values, dtype=object)
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(f"{name} must be one-dimensional and not empty, but its shape is {array.shape}.")
    _native.check_limits(len(array), 1)
    parts = [array[rows] for rows in slices(len(array), OBJECT_CELLS)]
    if array.dtype.kind in "iu" and array.min() >= 0 and (highest := int(array.max())) < len(array):
        # Small non-negative integers, such as a model's labels, are ranked without a sort.
        used = np.zeros(highest + 1, bool)
        for part in parts:
            used[part] = True
        ranks = np.cumsum(used, dtype=np.int32) - 1
        return joined([ranks.take(part.astype(np.intp)) for part in parts]), int(ranks[-1]) + 1
    for rows in slices(len(array), OBJECT_CELLS):
        if (missing := missing_cells(array[rows])).any():
            raise ValueError(
                f"{name} holds missing values, the first at row {rows.start + missing.argmax()}."
            )
    try:
        distinct = np.unique(joined([np.unique(part) for part in parts]))
    except TypeError:
        raise ValueError(f"{name} holds values of several types.") from None
    return joined([distinct.searchsorted(part).astype(np.int32) for part in parts]), len(distinct)
