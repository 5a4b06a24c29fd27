"""The Dask estimator. It has the parameters of `briskmeans.KMeans`, and replaces how rows are read."""

from __future__ import annotations

from functools import partial
from math import fsum
from typing import TYPE_CHECKING, Any

from dask.base import compute, get_scheduler, is_dask_collection
from dask.delayed import Delayed
from sklearn.utils.validation import check_is_fitted

from .. import _kmeans, _native
from .._bridge.callbacks import StartRows
from .._bridge.options import Options
from .._bridge.threads import thread_count, threads
from .._checks import check_features
from .._fitting import fit_callbacks
from .._input.names import feature_names, names_attribute
from .._input.table import as_centers
from .._types import Algorithm, Auto, Callback, Center, Floats, Init, Labels, MatrixLike, Memory, Metric, Seed
from ._blocks import Blocks
from ._partitions import inertia, load
from ._queries import Queries, renumbered
from ._scheduler import Scheduler
from ._workers import Workers

if TYPE_CHECKING:
    from typing_extensions import Self


class KMeans(_kmeans.KMeans):
    """`briskmeans.KMeans` for Dask arrays and data frames. From the same start it gives the same bits.

    It has the same parameters and attributes, except for these:

    - `init` is "k-means||" by default. It also takes "hierarchical" and "random".
    - `center="median"` and `local_search` cannot be distributed.
    - A worker fits on `n_threads` threads for each thread that Dask gave it. None is 1.
    - `max_memory` is the budget of one partition on a cluster, and of the whole fit without one.
    - `labels_`, `predict`, `nearest` and `transform` give lazy Dask arrays. A pickle leaves `labels_` out.
    - `frame.assign(label=model.labels_)` puts the labels on the frame that `X` came from. After a shuffle
      or a merge that is the only use of them, since Dask promises no order of the rows.

    Notes
    -----
    `X` may also be a chunked xarray `DataArray`, or a Dask column of vectors. Within
    `dask.annotate(workers=...)` or `resources=...`, the rows stay on the workers that loaded them. A named
    `algorithm` that does not fit a worker's memory gives way to "auto" there.

    "k-means||", "hierarchical" and `max_samples` draw the rows that one process would draw, while "random"
    draws others. The hierarchical start brings up to 256 rows for each centre to the client, about 64 MB at a
    time. For it and for `max_samples`, the client draws one number for each row.

    The arguments of one call are paired by one rule, here and in the local estimators and metrics. Columns of
    one frame are computed together, so any shuffle is allowed. Other collections are paired by position, and
    must come through the same shuffles. A collection beside data in memory must come through none. A local
    `fit` takes a shuffled frame, but its `labels_` are in the order of that one computation.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means||",
        n_init: int | Auto = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: Algorithm = "auto",
        metric: Metric = "euclidean",
        center: Center = "mean",
        n_threads: int | None = None,
        interval_width: float | Auto = "auto",
        max_memory: Memory = None,
        callback: Callback | None = None,
        max_samples: int | None = None,
        local_search: int = 0,
        fixed_centers: MatrixLike | None = None,
    ) -> None:
        super().__init__(
            **{name: value for name, value in locals().items() if name not in ("self", "__class__")}
        )

    def fit(self, X: MatrixLike, y: object = None, sample_weight: Any = None) -> Self:
        """Find the centres. The workers hold the partitions, in memory or on disk, until the fit ends."""
        options = self._options()
        # These need random access to all rows. The core would refuse them only after X has been loaded.
        if self.center == "median":
            raise ValueError("center='median' cannot be distributed: the medians of partitions do not merge.")
        if isinstance(self.init, str) and self.init in ("k-means++", "optimal"):
            raise ValueError(f"init='{self.init}' cannot be distributed. Use init='k-means||'.")
        if self.local_search:
            raise ValueError("local_search cannot be distributed. Fit briskmeans.KMeans on a sample of X.")
        with _current_scheduler() as scheduler:
            blocks = Blocks.of(X)
            if scheduler.cluster is None and options.max_memory is not None:
                scheduler.keep_within(options, self.init, blocks.n_features)
            report = self._fit_on(scheduler, blocks, sample_weight, options)
            labels = self._queries(blocks, report["centers"]).labels()
        self._take_report(report, options, labels_=labels, **names_attribute(feature_names(blocks.labels)))
        return self

    def predict(self, X: MatrixLike) -> Any:
        """The number of each row's nearest centre, lazily."""
        return self._queries(self._fitted_blocks(X), self._centers()).labels()

    def nearest(self, X: MatrixLike, n_nearest: int | None = None) -> tuple[Any, Any]:
        """Each row's label and its distance to that centre, or its `n_nearest` nearest, lazily."""
        return self._queries(self._fitted_blocks(X), self._centers()).nearest(self._count_nearest(n_nearest))

    def transform(self, X: MatrixLike) -> Any:
        """The distance from each row to each centre, lazily."""
        return self._queries(self._fitted_blocks(X), self._centers()).distances()

    def fit_predict(self, X: MatrixLike, y: object = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: MatrixLike, y: object = None, sample_weight: Any = None) -> Any:
        """Fit, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: MatrixLike, y: object = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        blocks, centers = self._fitted_blocks(X), self._centers()
        if sample_weight is None:
            return -fsum(compute(*self._queries(blocks, centers).inertia(), optimize_graph=False))
        with _current_scheduler() as scheduler:
            loaded = load(scheduler, blocks, sample_weight)
            return -inertia(scheduler, loaded, blocks.labels, centers, self._metric(), self._task_threads())

    def to_local(self) -> _kmeans.KMeans:
        """An ordinary fitted `KMeans`, which needs no Dask to load. It has every attribute but `labels_`."""
        check_is_fitted(self)
        local = _kmeans.KMeans()
        local.__setstate__(self.__getstate__())
        return local

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "labels_"}
        lazy = [name for name in ("init", "fixed_centers") if is_dask_collection(getattr(self, name))]
        return state | {name: as_centers(getattr(self, name), name).matrix for name in lazy}

    def _fit_on(self, scheduler: Scheduler, blocks: Blocks, sample_weight: Any, options: Options) -> Any:
        """The core's report of the fit."""
        rows = StartRows(blocks.whole, blocks.n_features, feature_names(blocks.labels))
        with fit_callbacks(self, rows, options, self.callback) as callbacks:
            init_rows, n_threads = rows if callable(self.init) else None, self._task_threads()
            # No variable refers to the loaded partitions, so Dask frees them once they are in shards.
            workers = Workers(
                scheduler, load(scheduler, blocks, sample_weight), blocks, options, n_threads, init_rows
            )
            return _native.fit_remote(workers, options, callbacks, partial(threads, None))

    def _renumbered_labels(self, numbers: Labels) -> Any:
        return renumbered(self.labels_, numbers)

    def _task_threads(self) -> int:
        return thread_count(self.n_threads or 1)

    def _queries(self, blocks: Blocks, centers: Floats) -> Queries:
        return Queries(blocks, centers, self._metric(), self._task_threads())

    def _fitted_blocks(self, X: MatrixLike) -> Blocks:
        check_is_fitted(self)
        blocks = Blocks.of(X)
        check_features(self, blocks.labels, blocks.n_features, self._centers().shape[1])
        return blocks


def _current_scheduler() -> Scheduler:
    get = get_scheduler(cls=Delayed)
    client = getattr(get, "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return Scheduler(get)
    # The local schedulers need no `distributed`.
    from ._cluster import Cluster

    return Cluster(client)
