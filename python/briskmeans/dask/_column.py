"""Keeps lazy labels on the right rows when the user assigns them to a frame, which Dask alone does not."""

from __future__ import annotations

from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np

from .._input.pairing import REMEDY, is_frame, is_one_expression, map_together, shuffles


class Column(da.Array):
    """A lazy array with one value for each row of X, which `frame.assign` puts on the right rows or refuses.

    Dask joins a plain array by position, to partitions that its optimiser may have moved or fused. But if
    the argument of `assign` is callable, Dask calls it with the frame. So this array is callable, and
    returns its values as a series that is part of the frame's own expression.
    """

    #: The same values as a Dask series, if X is a frame.
    series: Any

    @classmethod
    def of(cls, array: da.Array, series: Any) -> Column:
        column = cls(array.dask, array.name, array.chunks, array.dtype)
        column.series = series
        return column

    def __call__(self, frame: Any) -> Any:
        meta = (None, self.dtype)
        if is_one_expression(frame, self.series):
            return map_together(_on_index, frame.index, self.series, meta=meta)
        if is_frame(frame):
            if shuffles(frame) or not frame.optimize().npartitions == frame.npartitions == self.npartitions:
                raise ValueError(
                    "Dask cannot promise that this frame has the rows of X in their order: it was shuffled, "
                    f"merged or sampled, or its partitions are not those of X. {REMEDY}"
                )
            # While a step needs the whole frame, the optimiser does not fuse its partitions.
            return map_together(_by_position, frame, dd.from_dask_array(self).clear_divisions(), meta=meta)
        if not hasattr(frame, "iloc"):
            raise TypeError("This is an array, and can be called only by a data frame's `assign`.")
        return np.asarray(self)


_OTHER_ROWS = (
    "X does not have the rows of this frame in their order. Filter or sort the frame first, and then take X "
    "from it."
)


def _on_index(index: Any, series: Any) -> Any:
    """One partition's values with the frame's index, since X may have been given a different one."""
    if index.equals(series.index):
        return series
    if len(index) != len(series) or (index.isin(series.index).all() and series.index.isin(index).all()):
        raise ValueError(_OTHER_ROWS)
    return series.set_axis(index)


def _by_position(partition: Any, series: Any) -> Any:
    if len(partition) != len(series):
        raise ValueError(_OTHER_ROWS)
    return series.set_axis(partition.index)
