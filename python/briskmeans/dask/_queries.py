"""Labels and distances for given centres, as lazy arrays."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import dask.array as da
import numpy as np
import pandas as pd

from .._bridge.data import Data
from .._types import Floats
from ._blocks import Blocks, in_partition, lazily
from ._order import REMEDY, Column, is_frame, shuffles

_UNPLACED = (
    "Dask cannot promise these results in the order of X's rows, which were shuffled, merged or sampled. "
    f"Labels can still join the frame that X came from: frame.assign(label=labels). Or: {REMEDY}"
)


@dataclass(frozen=True)
class _Model:
    """What a worker needs to answer for a block."""

    centers: Floats
    metric: str
    n_threads: int

    def call(self, method: str, block: Any) -> Any:
        """The result of a method of `Data`."""
        if block.shape[0] == 0:
            labels, table = np.empty(0, np.int32), np.empty((0, len(self.centers)), self.centers.dtype)
            empties = {"labels": labels, "nearest": (labels, table[:, 0]), "distances": table}
            return empties.get(method, (labels, 0.0))
        return getattr(Data(block, None, self.metric, self.n_threads), method)(self.centers)


class Queries:
    def __init__(self, blocks: Blocks, centers: Floats, metric: str, n_threads: int) -> None:
        self._blocks = blocks
        self._model = _Model(centers.copy(), metric, n_threads)
        self._dtype = np.promote_types(blocks.dtype, centers.dtype)
        self._parts, self._sizes = blocks.own_parts()

    def labels(self) -> Any:
        return self._column(self._results("labels"), np.int32, "labels", None)

    def nearest(self) -> tuple[Any, Any]:
        pairs = self._results("nearest")
        labels, distances = ([lazily(_item, pair, index) for pair in pairs] for index in (0, 1))
        return self._column(labels, np.int32, "labels", None), self._column(
            distances, self._dtype, "nearest", 1
        )

    def distances(self) -> Any:
        if self._unplaced:
            raise ValueError(_UNPLACED)
        return self._array(self._results("distances"), self._dtype, len(self._model.centers))

    def inertia(self) -> list[Any]:
        """The inertia of each block."""
        return [lazily(_item, pair, 1) for pair in self._results("labels_and_inertia")]

    @cached_property
    def _unplaced(self) -> bool:
        return bool(shuffles(self._blocks.whole))

    def _results(self, method: str) -> list[Any]:
        # One task holds the centres, so that the graph does not repeat them.
        model = lazily(_Model, self._model.centers, self._model.metric, self._model.n_threads)
        return [
            lazily(in_partition, number, _Model.call, model, method, part)
            for number, part in enumerate(self._parts)
        ]

    def _array(self, results: list[Any], dtype: Any, *width: int) -> Any:
        parts = zip(results, self._sizes, strict=True)
        return da.concatenate([da.from_delayed(result, (size, *width), dtype) for result, size in parts])

    def _column(self, results: list[Any], dtype: Any, method: str, index: int | None) -> Any:
        """One value for each row. Where their order is open, they can only be joined to the rows' frame."""
        array = self._array([lazily(_refuse) for _ in results] if self._unplaced else results, dtype)
        frame = self._blocks.whole
        if not is_frame(frame):
            return array
        task = partial(_series, self._model, method, index, dtype)
        return Column.of(array, frame.map_partitions(task, meta=(None, dtype), enforce_metadata=False))


def _item(pair: tuple[Any, Any], index: int) -> Any:
    return pair[index]


def _series(model: _Model, method: str, index: int | None, dtype: Any, block: Any) -> Any:
    result = in_partition(None, model.call, method, block)
    return pd.Series(result if index is None else result[index], block.index, dtype)


def _refuse() -> NoReturn:
    raise ValueError(_UNPLACED)
