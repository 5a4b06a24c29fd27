"""What Dask promises about the place of a row.

Each collection is optimised on its own, and a shuffle's order depends on that and on timing. So two
collections from one shuffled frame need not agree on any row's place, unless they are one expression.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask.base import is_dask_collection
from dask.dataframe.dask_expr._expr import are_co_aligned
from dask.utils import key_split

#: The tasks that deal out a frame's rows in each of Dask's shuffles and joins. A persisted result has none.
_DEALERS = re.compile(
    r"shuffle-partition|split-\w+shuffle|shuffle-transfer|hash-join-transfer|inter-broadcastjoin"
)

REMEDY = "Call .persist() on the frame before you take X from it, or write it to Parquet and read it back."


def is_frame(X: Any) -> bool:
    """Whether this is a Dask data frame or series."""
    return is_dask_collection(X) and hasattr(X, "npartitions") and hasattr(X, "divisions")


def shuffles(X: Any) -> set[Any]:
    """What leaves the order of `X` open. Collections that are computed at once agree if these are equal."""
    if not is_dask_collection(X):
        return set()
    names = {key[0] if isinstance(key, tuple) else key for key in X.__dask_graph__()}
    found = {name for name in names if _DEALERS.search(str(name))}
    # A sample is drawn within each partition, and the optimiser may fuse those.
    if is_frame(X) and X.optimize().npartitions != X.npartitions:
        found |= {name for name in names if key_split(name) in ("sample", "pd_split")}
    return found


def is_one_expression(a: Any, b: Any) -> bool:
    """Whether two frames or series come from one frame, partition by partition."""
    return (
        is_frame(a)
        and is_frame(b)
        and a.npartitions == b.npartitions
        and are_co_aligned(a.expr, b.expr)
        and not _sources(a).isdisjoint(_sources(b))
    )


def pair_up(function: Callable[[Any, Any], Any], a: Any, b: Any, meta: Any) -> Any:
    """`function` of each partition of `a` and that of `b`, as they are. The two must be one expression."""
    options = {"enforce_metadata": False, "transform_divisions": False, "align_dataframes": False}
    return dd.map_partitions(function, a, b, meta=meta, **options)


def _sources(frame: Any) -> set[str]:
    return {step._name for step in frame.expr.walk() if not step.dependencies()}


class Column(da.Array):
    """A lazy array with one value for each row of a frame, which `frame.assign` puts on the right rows.

    Dask joins a plain array by position, to partitions that its optimiser may have moved or fused. But it
    calls a callable, and this one gives the same values as a series of the frame's own expression.
    """

    series: Any

    @classmethod
    def of(cls, array: da.Array, series: Any) -> Column:
        column = cls(array.dask, array.name, array.chunks, array.dtype)
        column.series = series
        return column

    def __call__(self, frame: Any) -> Any:
        if is_one_expression(frame, self.series):
            return pair_up(_on_index, frame.index, self.series, meta=self.series._meta)
        if is_frame(frame):
            return dd.from_dask_array(self, index=frame.index)
        if not hasattr(frame, "iloc"):
            raise TypeError("This is an array, and can be called only by a data frame's `assign`.")
        return np.asarray(self)


def _on_index(index: Any, series: Any) -> Any:
    """A partition's values on its frame's index, since X may have been given another."""
    if index.equals(series.index):
        return series
    if len(index) != len(series) or (index.isin(series.index).all() and series.index.isin(index).all()):
        raise ValueError(
            "X does not have the rows of this frame in their order. Filter or sort the frame first, and then "
            "take X from it."
        )
    return series.set_axis(index)
