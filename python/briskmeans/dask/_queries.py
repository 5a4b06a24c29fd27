"""Builds the lazy arrays of `predict`, `nearest` and `transform`. Each block is answered on its own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from operator import getitem
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from .._bridge.codebook import Codebook
from .._bridge.data import Data
from .._bridge.threads import threads
from .._input.pairing import REMEDY, is_frame, shuffles
from .._input.table import as_table
from .._types import Floats, Labels
from ._blocks import Blocks, in_partition, lazily, stacked
from ._column import Column

_UNORDERED = (
    "Dask cannot promise these results in the order of X's rows, which were shuffled, merged or sampled. "
    f"Labels can still join the frame that X came from: frame.assign(label=labels). Or: {REMEDY}"
)


@dataclass(frozen=True)
class _Model:
    """The centres as they travel to a worker, which prepares them on first use."""

    centers: Floats
    metric: str
    n_threads: int

    @cached_property
    def _codebook(self) -> Codebook:
        return Codebook(self.centers, self.metric)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Model, (self.centers, self.metric, self.n_threads)

    def call(self, method: str, block: Any, n_nearest: int | None = None) -> Any:
        """The block's "labels", "nearest", "distances" or "inertia"."""
        if block.shape[0] == 0:
            shape = (0,) if n_nearest is None else (0, n_nearest)
            labels, table = np.empty(shape, np.int32), np.empty((0, len(self.centers)), self.centers.dtype)
            empties = {"labels": labels, "nearest": (labels, labels.astype(table.dtype)), "distances": table}
            return empties.get(method, 0.0)
        if method == "inertia":
            return Data(block, None, self.metric, self.n_threads).labels_and_inertia(self._codebook)[1]
        find_threads = partial(threads, self.n_threads)
        count = () if n_nearest is None else (n_nearest,)
        return getattr(self._codebook, method)(as_table(block, "X", find_threads), find_threads, *count)


class Queries:
    """The lazy results for some blocks and centres."""

    def __init__(self, blocks: Blocks, centers: Floats, metric: str, n_threads: int) -> None:
        self._blocks = blocks
        self._model = _Model(centers.copy(), metric, n_threads)
        self._dtype = np.promote_types(blocks.dtype, centers.dtype)
        self._parts, self._sizes = blocks.unfused_parts()

    def labels(self) -> Any:
        return self._column(self._results("labels", self._parts), np.int32, "labels", None)

    def nearest(self, n_nearest: int | None) -> tuple[Any, Any]:
        pairs = self._results("nearest", self._parts, n_nearest)
        labels, distances = ([lazily(getitem, pair, index) for pair in pairs] for index in (0, 1))
        if n_nearest is not None:
            return self._table(labels, np.int32, n_nearest), self._table(distances, self._dtype, n_nearest)
        return self._column(labels, np.int32, "labels", None), self._column(
            distances, self._dtype, "nearest", 1
        )

    def distances(self) -> Any:
        return self._table(self._results("distances", self._parts), self._dtype, len(self._model.centers))

    def inertia(self) -> list[Any]:
        """The inertia of each block. A sum has no order to keep, so Dask may optimise the blocks."""
        return self._results("inertia", self._blocks.parts())

    @cached_property
    def _is_unordered(self) -> bool:
        return bool(shuffles(self._blocks.whole))

    def _results(self, method: str, parts: list[Any], n_nearest: int | None = None) -> list[Any]:
        # One task holds the centres, so that the graph does not repeat them.
        model = lazily(_Model, self._model.centers, self._model.metric, self._model.n_threads)
        return [
            lazily(in_partition, number, _Model.call, model, method, part, n_nearest)
            for number, part in enumerate(parts)
        ]

    def _table(self, results: list[Any], dtype: Any, width: int) -> Any:
        if self._is_unordered:
            raise ValueError(_UNORDERED)
        return stacked(results, self._sizes, dtype, width)

    def _column(self, results: list[Any], dtype: Any, method: str, index: int | None) -> Any:
        """One value for each row. After a shuffle they have no order, and can only join X's frame."""
        array = stacked(
            [lazily(_refuse) for _ in results] if self._is_unordered else results, self._sizes, dtype
        )
        frame = self._blocks.whole
        if not is_frame(frame):
            return Column.of(array, None)
        task = partial(_series, self._model, method, index, dtype)
        return Column.of(array, frame.map_partitions(task, meta=(None, dtype), enforce_metadata=False))


def renumbered(labels: Any, numbers: Labels) -> Any:
    """Lazy `labels`, with `numbers[label]` for each."""
    array = labels.map_blocks(numbers.take, dtype=np.int32, meta=numbers[:0])
    if getattr(labels, "series", None) is None:
        return Column.of(array, None)
    series = labels.series.map_partitions(
        _renumbered_series, numbers, meta=(None, np.int32), enforce_metadata=False
    )
    return Column.of(array, series)


def _renumbered_series(labels: Any, numbers: Labels) -> Any:
    return pd.Series(numbers[labels.to_numpy()], labels.index)


def _series(model: _Model, method: str, index: int | None, dtype: Any, block: Any) -> Any:
    result = in_partition(None, model.call, method, block)
    return pd.Series(result if index is None else result[index], block.index, dtype)


def _refuse() -> NoReturn:
    raise ValueError(_UNORDERED)
