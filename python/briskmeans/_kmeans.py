"""`KMeans`: Lloyd's method, with the parameters of scikit-learn's estimator."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base import CenterModel
from ._bridge.callbacks import StartRows
from ._bridge.data import Data
from ._bridge.options import Options
from ._bridge.progress import Progress
from ._bridge.threads import thread_count
from ._files.budget import Budget, caches_and_threads, warn_of_rereading
from ._files.reading import Reading
from ._files.scan import Scan
from ._files.staging import Streamed, has_room_for_all
from ._fitting import (
    checked_files,
    checked_input,
    count_runs,
    data_of_files,
    fit_callbacks,
    report_attributes,
)
from ._input.names import names_attribute
from ._parameters import check_estimator_parameters, constraints_of, memory_bytes
from ._types import Algorithm, Auto, Callback, Center, Init, MatrixLike, Memory, Metric, Seed, StopReason

if TYPE_CHECKING:
    from typing_extensions import Self


class KMeans(CenterModel):
    """k-means clustering. A drop-in replacement for scikit-learn's `KMeans`.

    The result equals that of textbook Lloyd's method, bit for bit, for every `algorithm` and `n_threads`.

    Parameters
    ----------
    n_clusters : int
        The number of clusters. It cannot exceed the number of rows.
    init : str, array of shape (n_clusters, n_features) or callable
        How to choose the initial centres:

        - "k-means++" reads the data once for each centre.
        - "k-means||" reads the data a fixed number of times.
        - "random" draws rows at random.
        - "hierarchical" suits many clusters, since its cost grows with the square root of their number.
        - "optimal" finds the lowest possible inertia of the fitted rows. It needs one feature and a
          Euclidean metric.
        - An array gives the centres. If it and `X` both have column names, they must be the same.
        - A callable is called as `init(X, n_clusters, random_state=...)`.
    n_init : int or "auto"
        The number of runs, each from new initial centres. The first with the lowest inertia is kept.
        "auto" is 10 for "random" or a callable, and otherwise 1.
    max_iter : int
        The maximum number of passes in a run. 0 keeps the start's centres, and labels the rows once.
    tol : float
        A run stops when the centres' squared shifts add up to at most `tol` times the mean column variance.
    verbose : int
        1 shows a progress bar.
    random_state : int, RandomState, Generator or None
        Seeds the initial centres. Random numbers are consumed in the same order as in scikit-learn.
    copy_x : bool
        Has no effect: `X` is never written to.
    algorithm : str
        "auto", "tiles", "lloyd", "hamerly", "pkmeans", "elkan", "elkan8", "drake", "yinyang", "verlet"
        or "kdtree".
        It affects time and memory, but never the result. "auto" chooses by the data's shape and by trials.
    metric : "euclidean", "sqeuclidean", "manhattan", "chebyshev", "canberra" or "cosine"
        The aliases "l2", "l1" and "cityblock" work too. Cosine gives spherical k-means.
    center : "mean" or "median"
        "median" gives k-medians, and needs the Manhattan metric.
    n_threads : int or None
        The number of threads. None or -1 uses as many as CPU affinity, container quotas, `OMP_NUM_THREADS`
        and threadpoolctl allow.
    interval_width : float or "auto"
        The width of the margin intervals of "pkmeans". Narrow ones skip more rows, and take more memory.
        "auto" is a tenth of the smallest positive range of a column.
    max_memory : int, str or None
        The memory budget for the caches that speed up the passes, in bytes or as a size such as "2GB".
        A smaller one makes a fit slower, but does not change its result. None is the larger of 256 MiB and
        the size of `X`, plus 64 bytes a row. For a `Scan` it covers the whole fit, apart from 64 MiB and
        a few bytes for each row.
    callback : callable or None
        Called after each pass with a `Record`: a dict of `run`, `iteration` (both from 1) and the keys of
        `history_`, whose attribute `centers` has the current centres.
        After each move of a local search it gets those of the move's last pass, with `move` (from 1) and
        `inertia` (the lowest so far). A true return value stops the fit, which keeps its best result.
    max_samples : int or None
        Fit on a random sample of at most `max_samples` rows. `labels_` and `inertia_` still cover all rows,
        while `history_` describes the sample.
    local_search : int
        After the best run, keep relocating centres until `local_search` consecutive moves have each lowered
        the inertia by no more than `tol` times its value. 0 turns the search off, 10 is quick, and 2000
        with `tol=0` is thorough.
    fixed_centers : array or data frame of shape (n_fixed, n_features), optional
        The first of the `n_clusters` centres. They never move, even if they get no row, and `init` places the
        others around them. An array as `init` has only the others, or begins with these.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        Float32 for float32 data, and otherwise float64.
    labels_ : ndarray of int32
        Always equal to `predict(X)`.
    inertia_ : float
        The weighted sum of the rows' costs: squared distances under "euclidean", and otherwise distances.
    n_iter_ : int
        The number of passes in the best run, before any local search.
    stop_reason_ : "converged", "tol", "cycle", "max_iter", "callback" or "local_search"
    history_ : dict of arrays of length `n_iter_`
        For each pass: `labels_changed`, and `center_shift`, which is the sum of the centres' squared moves.
        Three more are diagnostics, which may change in any release: `rows_visited`, for which any distance
        was computed, the number of those `distances`, and `seconds`.
    algorithm_ : str
        The algorithm that ran. This is a diagnostic too.
    interval_width_ : float or None
        The width that "pkmeans" used.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Defined only if `X` had column names that are all strings.

    Notes
    -----
    From about a million features on, a fit computes its distances in float64 and is much slower. So it does
    above 65,536 features if `max_memory` has no room for the faster arithmetic's working space. "yinyang",
    "elkan8" and "verlet" then run as "hamerly". On sparse rows and above 65,536 features, "tiles" runs as
    "yinyang".

    Float32 data rounds `fixed_centers` to float32, and cosine scales them to unit length. They cannot be
    combined with `init="optimal"`.

    Examples
    --------
    >>> KMeans(2, random_state=0).fit([[0.0], [1.0], [8.0], [9.0]]).inertia_
    1.0
    """

    stop_reason_: StopReason
    history_: dict[str, NDArray[Any]]
    algorithm_: Algorithm
    interval_width_: float | None

    #: Defaults for a user's subclass whose constructor predates these parameters.
    max_samples: int | None = None
    local_search: int = 0

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means++",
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
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.center = center
        self.n_threads = n_threads
        self.interval_width = interval_width
        self.max_memory = max_memory
        self.callback = callback
        self.max_samples = max_samples
        self.local_search = local_search
        self.fixed_centers = fixed_centers

    _parameter_constraints = constraints_of(__init__)

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres. A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X : array, data frame, sparse matrix or `Scan` of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Not negative, and not all zero.
        """
        options = self._options()
        if isinstance(X, Scan):
            self._fit_files(X, sample_weight, options)
            return self
        data = Data(*checked_input(self, X, sample_weight), options.metric, self.n_threads, for_fit=options)
        self._fit_data(data, options)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 3 added `max_samples`, format 5 `local_search`, and format 9 `fixed_centers`.
        super().__setstate__({"max_samples": None, "local_search": 0, "fixed_centers": None} | state)

    def _fit_data(self, data: Data, options: Options, progress: Progress | None = None) -> None:
        labels = np.empty(data.n_samples, np.int32)
        rows = StartRows(data.matrix, data.n_features, data.names)
        with fit_callbacks(self, rows, options, self.callback, progress) as callbacks:
            report = data.native.fit(options, callbacks, labels)
        self._take_report(report, options, labels_=labels, **names_attribute(data.names))

    def _fit_files(self, files: Scan, sample_weight: ArrayLike | None, options: Options) -> None:
        rows, n_threads, max_memory = (
            checked_files(self, files),
            thread_count(self.n_threads),
            options.max_memory,
        )
        n_fitted = min(options.max_samples or len(files), len(files))
        budget = Budget(max_memory)
        if max_memory is None:
            cache_bytes = budget.cache_bytes(n_fitted * files._rows.row_bytes)
        else:
            cache_bytes, n_threads = caches_and_threads(options, self.init, files.shape[1], n_threads)
        options = options._replace(max_memory=cache_bytes)
        warn_of_rereading(options, self.init, n_fitted * files.shape[1])
        labels = np.empty(len(files), np.int32)
        report: _native.Report | None = None
        with (
            Reading(files, n_threads, self.verbose, budget) as reading,
            fit_callbacks(self, rows, options, self.callback, reading.progress) as callbacks,
        ):
            # Copying only the sample takes one or two more reads, so it is for rows that have no room.
            if n_fitted < len(files) and not callable(self.init) and not has_room_for_all(reading):
                streamed = Streamed(reading, reading.weights(sample_weight), n_fitted)
                report = _native.fit_streamed(streamed, options, callbacks, labels)
            if report is None:
                data = data_of_files(self, reading, sample_weight, rows, options)
                report = data.native.fit(options, callbacks, labels)
        self._take_report(report, options, labels_=labels, **names_attribute(rows.names))

    def _options(self) -> Options:
        check_estimator_parameters(self)
        algorithm = self.algorithm
        if algorithm == "elkan" and self.n_clusters == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            algorithm = "lloyd"
        options = Options(
            n_clusters=int(self.n_clusters),
            metric=self._metric(),
            center=self.center,
            algorithm=algorithm,
            n_init=count_runs(self, random_runs=10),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            interval_width=None if self.interval_width == "auto" else float(self.interval_width),
            max_memory=memory_bytes(self.max_memory),
            max_samples=None if self.max_samples is None else int(self.max_samples),
            local_search=int(self.local_search),
            n_fixed=self._count_fixed(),
        )
        # Options that contradict each other are refused before X is read.
        _native.check_options(options)
        return options

    def _take_report(self, report: _native.Report, options: Options, **attributes: Any) -> None:
        attributes |= {"algorithm_": report["algorithm"], "interval_width_": report["interval_width"]}
        self._set_fitted(report["centers"], **report_attributes(report, options, stacklevel=4), **attributes)
