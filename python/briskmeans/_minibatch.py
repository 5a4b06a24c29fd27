"""`MiniBatchKMeans`, for data that arrives in batches or is too large for full passes."""

from __future__ import annotations

import sys
import warnings
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base import CenterModel
from ._bridge.callbacks import Callbacks, StartRows, Starts, StepListener, next_start
from ._bridge.codebook import Codebook
from ._bridge.data import Data
from ._bridge.options import MiniBatchOptions
from ._bridge.progress import Progress
from ._bridge.random import as_generator, generator_from_state
from ._checks import rows_to_query
from ._files.reading import Reading
from ._files.scan import Scan, refuse_files
from ._fitting import checked_files, checked_input, count_runs, data_of_files, warn_if_empty
from ._input.lazy import loaded_together
from ._input.names import names_attribute
from ._parameters import POSITIVE, check_estimator_parameters, constraints_of
from ._types import Auto, Callback, Floats, Init, MatrixLike, Metric, Seed

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._native import StreamReport


class StreamState(NamedTuple):
    """The state from which the core resumes in `partial_fit`."""

    centers: Floats
    #: The total weight of the rows that each centre has been given so far.
    counts: NDArray[np.float64]
    rows_since_reassignment: int = 0


class MiniBatchKMeans(CenterModel):
    """Mini-batch k-means clustering. A drop-in replacement for scikit-learn's `MiniBatchKMeans`.

    Each step labels a batch exactly, and moves each centre to the mean of all rows ever assigned to it.
    A seed fixes the result on any number of threads. Pickling a model between two calls of `partial_fit`
    does not change its results.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, n_threads
        As for `KMeans`.
    max_iter : int
        The maximum number of rows that `fit` draws, in multiples of `n_samples`.
    batch_size : int
        The number of rows in each step of `fit`. They are drawn in proportion to their weights.
    compute_labels : bool
        Whether to label all rows at the end. If False, `inertia_` is estimated from the last batches.
    tol : float
        `fit` stops when a step's squared shifts add up to at most `tol` times the mean column variance.
        0 turns this test off.
    max_no_improvement : int or None
        `fit` stops after this number of consecutive steps in which the smoothed cost did not fall.
    init_size : int or None
        The number of rows from which the initial centres are chosen. None is `3 * batch_size`, or
        `3 * n_clusters` if the former is less than `n_clusters`.
    n_init : int or "auto"
        The number of initialisations that `fit` tries. Only the best is run. "auto" is 3 for "random" or a
        callable, and otherwise 1.
    reassignment_ratio : float
        A centre whose total weight is less than this share of the largest total moves to a random row.
        Higher values converge more slowly, but find better clusters.
    callback : callable or None
        Called after each step of `fit` with a `Record` of `step` (from 1) and `cost`, which is the mean cost
        of the batch's rows. A true return value makes that step the last.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As for `KMeans`. After `partial_fit`, the labels and the inertia are those of the last batch.
    n_steps_ : int
        The number of batches processed.
    n_iter_ : int
        The number of rows that `fit` drew, divided by `n_samples` and rounded up.
    """

    n_steps_: int

    #: The default for a user's subclass whose constructor predates this parameter.
    callback: Callback | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | Auto = "auto",
        reassignment_ratio: float = 0.01,
        metric: Metric = "euclidean",
        n_threads: int | None = None,
        callback: Callback | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.n_threads = n_threads
        self.callback = callback

    _parameter_constraints = constraints_of(__init__, max_iter=[POSITIVE])

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres from random batches of `X`. It warns if a cluster ends up empty."""
        check_estimator_parameters(self)
        with ExitStack() as resources:
            if isinstance(X, Scan):
                rows = checked_files(self, X)
                reading = resources.enter_context(Reading(X, self.n_threads, self.verbose))
                data, progress = data_of_files(self, reading, sample_weight, rows, None), reading.progress
            else:
                data = Data(*checked_input(self, X, sample_weight), self._metric(), self.n_threads)
                rows = StartRows(data.matrix, data.n_features, data.names)
                progress = resources.enter_context(Progress(bool(self.verbose)))
            options = self._options(n_init=self._count_starts(data, random_runs=3))
            random = as_generator(self.random_state)
            labels = np.empty(data.n_samples, np.int32) if self.compute_labels else None
            callbacks = StepListener(progress, self.callback).callbacks(random, self._starts(rows, random))
            report = _native.minibatch_fit(data.native, options, callbacks, labels)
        cause = "duplicate points in X, or to a late reassignment"
        warn_if_empty(report["occupied"], options.n_clusters, cause, stacklevel=2)
        attributes = names_attribute(data.names) | ({} if labels is None else {"labels_": labels})
        attributes.update(n_steps_=report["n_steps"], n_iter_=report["n_iter"], inertia_=report["inertia"])
        self._save_state(report, random, **attributes)
        return self

    def partial_fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the centres with `X` as one batch. The first call also initialises them from it."""
        refuse_files(X, "MiniBatchKMeans.partial_fit")
        check_estimator_parameters(self)
        if self.__sklearn_is_fitted__():
            state, random = self._resume()
            X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
            table, _ = rows_to_query(self, X, state.centers.shape[1])
            data = Data(table, sample_weight, self._metric(), self.n_threads)
            kept = {name: vars(self)[name] for name in ("feature_names_in_", "n_iter_") if name in vars(self)}
        else:
            data = Data(X, sample_weight, self._metric(), self.n_threads)
            state, random = None, as_generator(self.random_state)
            kept = names_attribute(data.names)
            self._count_starts(data, random_runs=1)  # Only for its warnings.
        starts = self._starts(StartRows(data.matrix, data.n_features, data.names), random)
        report = _native.minibatch_step(
            data.native, self._options(n_init=1), state, Callbacks(random, starts)
        )
        if self.compute_labels:
            codebook = Codebook(report["centers"], data.metric)
            kept["labels_"], kept["inertia_"] = data.labels_and_inertia(codebook)
        self._save_state(report, random, n_steps_=getattr(self, "n_steps_", 0) + 1, **kept)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 7 added `callback`.
        super().__setstate__({"callback": None} | state)

    def _renumbered(self, order: NDArray[np.intp]) -> dict[str, Any]:
        changed = super()._renumbered(order)
        if (stream := getattr(self, "_stream_", None)) is not None:
            changed["_stream_"] = stream | {"counts": np.asarray(stream["counts"])[order]}
        return changed

    def _count_starts(self, data: Data, random_runs: int) -> int:
        """`n_init`, with scikit-learn's warnings about the start."""
        if self.init_size is not None and self.init_size < self.n_clusters <= data.n_samples:
            problem = f"init_size={self.init_size} should be larger than n_clusters={self.n_clusters}."
            warnings.warn(
                f"{problem} Setting it to min(3*n_clusters, n_samples)", RuntimeWarning, stacklevel=3
            )
        return count_runs(self, random_runs)

    def _options(self, n_init: int) -> MiniBatchOptions:
        patience = self.max_no_improvement
        return MiniBatchOptions(
            n_clusters=int(self.n_clusters),
            n_init=n_init,
            max_iter=int(self.max_iter),
            batch_size=int(self.batch_size),
            tol=float(self.tol),
            max_no_improvement=None if patience is None else min(int(patience), sys.maxsize),
            init_size=None if self.init_size is None else int(self.init_size),
            reassignment_ratio=float(self.reassignment_ratio),
        )

    def _starts(self, rows: StartRows, random: np.random.RandomState) -> Starts:
        return partial(next_start, self._init_with_names(), rows, int(self.n_clusters), random)

    def _save_state(self, report: StreamReport, random: np.random.RandomState, **attributes: Any) -> None:
        stream = {
            "counts": report["counts"],
            "random": random.get_state(legacy=False),
            "rows_since_reassignment": report["rows_since_reassignment"],
        }
        self._set_fitted(report["centers"], _stream_=stream, **attributes)

    def _resume(self) -> tuple[StreamState, np.random.RandomState]:
        """The saved state, and a copy of the saved generator, so that a step that fails changes nothing."""
        centers, stream = self._centers(), getattr(self, "_stream_", None)
        if stream is None:
            return StreamState(centers, np.zeros(len(centers))), as_generator(self.random_state)
        # A stream that Rust has saved has no state of a NumPy generator.
        state = stream["random"]
        random = as_generator(self.random_state) if state is None else generator_from_state(state)
        counts = np.array(stream["counts"], np.float64)
        return StreamState(centers, counts, stream["rows_since_reassignment"]), random
