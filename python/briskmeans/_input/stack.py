"""Several arrays that the core reads as one matrix, without a copy."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: "memory" allows reads in any order. "mapped" rows are best read in order, and those on "disk" are also
#: known not to fit the page cache.
Location: TypeAlias = Literal["memory", "mapped", "disk"]


class Stack:
    """The `parts` have the same width and type, and none is empty."""

    def __init__(self, parts: list[NDArray[Any]], location: Location) -> None:
        #: The core keeps this very list, so emptying it frees the arrays even if a traceback has the stack.
        self.parts = parts
        self.location = location
        self._starts = list(accumulate(map(len, parts), initial=0))
        self.shape = self._starts[-1], parts[0].shape[1]
        self.size = self.shape[0] * self.shape[1]
        self.dtype = parts[0].dtype

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        """A copy of at least one consecutive row."""
        start, stop, _ = rows.indices(self.shape[0])
        overlapping = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        pairs = ((self.parts[index], self._starts[index]) for index in overlapping)
        return np.concatenate([part[max(start - first, 0) : stop - first] for part, first in pairs])
