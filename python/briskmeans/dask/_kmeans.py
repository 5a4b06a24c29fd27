"""The estimator."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from math import fsum
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.base import compute, is_dask_collection
from dask.delayed import delayed
from sklearn.utils.validation import check_is_fitted

from .. import _kmeans, _native
from .._base import feature_names
from .._data import Data
from .._threads import thread_count
from .._types import Callback, Floats, Init, MatrixLike, Seed
from ._blocks import Blocks, split_weights
from ._partitions import Partitions, Terms

if TYPE_CHECKING:
    from typing_extensions import Self


class KMeans(_kmeans.KMeans):
    """`briskmeans.KMeans` for Dask arrays and data frames. From the same start it gives the same bits.

    It has the same parameters and attributes, but for these:

    - `init` is "k-means||" by default. "k-means++" and `center="median"` cannot be distributed.
    - `n_threads` is the threads of one task. None is 1, since Dask runs a task on each thread that it has.
    - `max_memory` is the budget of one partition.
    - `labels_`, `predict`, `nearest` and `transform` give lazy Dask arrays. A pickle leaves `labels_` out.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        metric: str = "euclidean",
        center: str = "mean",
        n_threads: int | None = None,
        interval_width: float | str = "auto",
        max_memory: int | None = None,
        callback: Callback | None = None,
    ) -> None:
        super().__init__(
            **{name: value for name, value in locals().items() if name not in ("self", "__class__")}
        )

    def fit(self, X: MatrixLike, y: object = None, sample_weight: Any = None) -> Self:
        """Find the centres. Dask holds the partitions, in memory or spilled, until the fit ends."""
        options = self._options()
        if self.center == "median":
            raise ValueError("center='median' cannot be distributed: the medians of partitions do not merge.")
        if isinstance(self.init, str) and self.init == "k-means++":
            raise ValueError("init='k-means++' cannot be distributed. Use init='k-means||'.")
        blocks = Blocks.of(X)
        names = feature_names(blocks.header)
        with closing(Partitions()) as partitions, self._hooks(blocks.whole) as hooks:
            survey = partitions.load(blocks, sample_weight, Terms(options, self._task_threads()))
            report = _native.fit_remote(survey, options, hooks, partitions.ask, partial(thread_count, None))
        labels = _joined(blocks, self._for_each_part(blocks, report["centers"], "labels"), np.int32)
        self._take_report(report, labels_=labels, **names)
        return self

    def predict(self, X: MatrixLike) -> Any:
        """The number of each row's nearest centre, lazily."""
        blocks = self._fitted_blocks(X)
        return _joined(blocks, self._for_each_part(blocks, self._centers(), "labels"), np.int32)

    def nearest(self, X: MatrixLike) -> tuple[Any, Any]:
        """Each row's label and its distance to that centre, lazily."""
        blocks = self._fitted_blocks(X)
        pairs, dtype = self._for_each_part(blocks, self._centers(), "nearest"), self._distance_dtype(blocks)
        labels, distances = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return _joined(blocks, labels, np.int32), _joined(blocks, distances, dtype)

    def transform(self, X: MatrixLike) -> Any:
        """The distance from each row to each centre, lazily."""
        blocks, centers = self._fitted_blocks(X), self._centers()
        tables = self._for_each_part(blocks, centers, "distances")
        return _joined(blocks, tables, self._distance_dtype(blocks), len(centers))

    def fit_transform(self, X: MatrixLike, y: object = None, sample_weight: Any = None) -> Any:
        """Fit, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: MatrixLike, y: object = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        blocks, weights = self._fitted_blocks(X), None
        if sample_weight is not None:
            weights = split_weights(sample_weight, compute(*(part.shape[0] for part in blocks.parts)))
        pairs = self._for_each_part(blocks, self._centers(), "labels_and_inertia", weights)
        return -fsum(compute(*(pair[1] for pair in pairs)))

    def to_local(self) -> _kmeans.KMeans:
        """An ordinary fitted `KMeans`, which needs no Dask to load. It has every attribute but `labels_`."""
        check_is_fitted(self)
        local = _kmeans.KMeans()
        local.__setstate__(self.__getstate__())
        return local

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "labels_"}
        return {**state, "init": np.asarray(self.init)} if is_dask_collection(self.init) else state

    def _task_threads(self) -> int:
        return thread_count(self.n_threads or 1)

    def _distance_dtype(self, blocks: Blocks) -> np.dtype[Any]:
        return np.promote_types(blocks.dtype, self._centers().dtype)

    def _fitted_blocks(self, X: MatrixLike) -> Blocks:
        check_is_fitted(self)
        blocks = Blocks.of(X)
        self._check_features(blocks.header, blocks.n_features)
        return blocks

    def _for_each_part(
        self, blocks: Blocks, centers: Floats, method: str, weights: list[Any] | None = None
    ) -> list[Any]:
        """The lazy results of a method of `Data`."""
        query = delayed(partial(_query, method, centers.copy(), self._metric(), self._task_threads()))
        parts = zip(blocks.parts, weights or [None] * len(blocks.parts), strict=True)
        return [delayed(_apply)(query, number, *part) for number, part in enumerate(parts)]


def _apply(query: Any, number: int, block: Any, weights: Any) -> Any:
    try:
        return query(block, weights)
    except ValueError as error:
        raise ValueError(f"In partition {number}: {error}") from None


def _query(method: str, centers: Floats, metric: str, n_threads: int, block: Any, weights: Any) -> Any:
    if block.shape[0] > 0:
        return getattr(Data(block, weights, metric, n_threads), method)(centers)
    labels = np.empty(0, np.int32)
    nothing = np.empty((0, len(centers)), centers.dtype)
    empties = {"labels": labels, "nearest": (labels, nothing[:, 0]), "distances": nothing}
    return empties.get(method, (labels, 0.0))


def _joined(blocks: Blocks, results: list[Any], dtype: Any, *width: int) -> Any:
    parts = zip(results, blocks.sizes, strict=True)
    return da.concatenate([da.from_delayed(result, (size, *width), dtype) for result, size in parts])
