"""The streaming estimator."""

from __future__ import annotations

import warnings
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._base import CenterModel
from ._data import Data
from ._hooks import Hooks, Progress, StartRows, next_start
from ._names import names_attribute
from ._options import Options, constraints_of
from ._random import as_generator
from ._sampling import Sampler
from ._slices import slices
from ._stream import Patience, Stream
from ._types import Auto, Floats, Init, Labels, MatrixLike, Metric, Seed

if TYPE_CHECKING:
    from typing_extensions import Self


class MiniBatchKMeans(CenterModel):
    """Mini-batch k-means. It replaces scikit-learn's `MiniBatchKMeans`.

    Each step labels a batch exactly, and moves each centre to the mean of all rows that it has ever had.
    A seed fixes the result on any number of threads, and a model pickled between two calls of `partial_fit`
    goes on to the same bits.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, n_threads
        As for `KMeans`.
    max_iter : int
        The most passes' worth of rows that `fit` draws.
    batch_size : int
        The rows that `fit` draws, by weight, for a step.
    compute_labels : bool
        Whether to label all rows at the end. If not, `inertia_` is an estimate from the last batches.
    tol : float
        `fit` ends when a step's squared moves add up to at most `tol` times the mean column variance.
        0 turns that off.
    max_no_improvement : int or None
        `fit` ends after so many steps in which the smoothed cost did not fall.
    init_size : int or None
        The rows that a start is picked from. None is three batches, or if that is too few, three a centre.
    n_init : int or "auto"
        The starts that `fit` tries. Only the best is run. "auto" is 3 for "random" or a callable, and else 1.
    reassignment_ratio : float
        A centre that has had less than this share of the busiest centre's weight moves to a random row.
        Higher values find better clusters more slowly.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As for `KMeans`. After `partial_fit`, labels and inertia are those of the last batch.
    n_steps_ : int
        The batches taken in.
    n_iter_ : int
        The passes' worth of rows that `fit` drew, rounded up.
    """

    n_steps_: int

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

    _parameter_constraints = constraints_of(__init__)

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres from random batches of `X`. If some end with no row, it warns."""
        self._check_parameters()
        data = Data(X, sample_weight, self._metric(), self.n_threads)
        sampler, size = Sampler(data, as_generator(self.random_state)), self._init_rows(data)
        validation = sampler.sample(size)
        starts = (self._start(sampler, size) for _ in range(self._run_count(random_runs=3)))
        start = min(starts, key=lambda start: validation.labels_and_inertia(start)[1])
        stream = Stream(start, np.zeros(len(start)), sampler.random, self.reassignment_ratio)
        batch_size = min(int(self.batch_size), data.n_samples)
        n_steps, cost = self._run_steps(sampler, stream, batch_size)
        weight = data.n_samples if data.weights is None else float(data.weights.sum())
        # The steps counted rows. A later `partial_fit` counts weight.
        stream.counts *= weight / data.n_samples
        n_iter = -(-n_steps * batch_size // data.n_samples)
        attributes: dict[str, Any] = {"n_steps_": n_steps, "n_iter_": n_iter, "inertia_": cost * weight}
        attributes |= self._labelled(data, stream) | names_attribute(data.names)
        n_used = _count_used(data, validation, stream.centers, attributes.get("labels_"))
        self._warn_if_unused(n_used, "duplicate points in X, or to a late reassignment", stacklevel=2)
        self._keep(stream, attributes)
        return self

    def partial_fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take in `X` as one batch. The first call picks the start from it."""
        self._check_parameters()
        if hasattr(self, "cluster_centers_"):
            data, stream = self._fitted_data(X, sample_weight), self._resume()
            kept = {name: vars(self)[name] for name in ("feature_names_in_", "n_iter_") if name in vars(self)}
        else:
            data = Data(X, sample_weight, self._metric(), self.n_threads)
            kept, random = names_attribute(data.names), as_generator(self.random_state)
            self._run_count(random_runs=1)  # for its warning
            start = self._start(Sampler(data, random), self._init_rows(data))
            stream = Stream(start, np.zeros(len(start)), random, self.reassignment_ratio)
        stream.step(data)
        self._keep(
            stream, {"n_steps_": getattr(self, "n_steps_", 0) + 1, **kept, **self._labelled(data, stream)}
        )
        return self

    def _init_rows(self, data: Data) -> int:
        n_clusters = int(self.n_clusters)
        data.native.check_start(n_clusters)
        size = (
            3 * min(int(self.batch_size), data.n_samples) if self.init_size is None else int(self.init_size)
        )
        if self.init_size is not None and size < n_clusters:
            problem = f"init_size={size} should be larger than n_clusters={n_clusters}."
            warnings.warn(
                f"{problem} Setting it to min(3*n_clusters, n_samples)", RuntimeWarning, stacklevel=3
            )
        return min(size if size >= n_clusters else 3 * n_clusters, data.n_samples)

    def _start(self, sampler: Sampler, size: int) -> Floats:
        data, random, n_clusters = sampler.data, sampler.random, int(self.n_clusters)
        sample = sampler.sample(size) if size < data.n_samples else data
        start = partial(
            next_start,
            self._init(),
            StartRows(sample.matrix, data.n_features, data.names),
            n_clusters,
            random,
        )
        return sample.native.start(Options(n_clusters, data.metric), Hooks(random.random_sample, start))

    def _run_steps(self, sampler: Sampler, stream: Stream, batch_size: int) -> tuple[int, float]:
        """The steps taken, and the smoothed mean cost of a row."""
        data = sampler.data
        most_steps = int(self.max_iter) * data.n_samples // batch_size
        threshold = float(self.tol) * data.native.variance() if self.tol > 0 else None
        patience = Patience(min(1, 2 * batch_size / (data.n_samples + 1)), self.max_no_improvement)
        with closing(Progress(bool(self.verbose))) as progress:
            for step in range(1, most_steps + 1):
                before = stream.centers
                cost = stream.step(data, sampler.batch(batch_size)) / batch_size
                progress.show("Steps", step, most_steps, cost=cost)
                # The first cost is that of the start.
                if step > 1 and (
                    patience.runs_out(cost) or _moved_at_most(threshold, before, stream.centers)
                ):
                    break
        return step, cost if patience.cost is None else patience.cost

    def _labelled(self, data: Data, stream: Stream) -> dict[str, Any]:
        if not self.compute_labels:
            return {}
        labels, inertia = data.labels_and_inertia(stream.centers)
        return {"labels_": labels, "inertia_": inertia}

    def _keep(self, stream: Stream, attributes: dict[str, Any]) -> None:
        state = {
            "counts": stream.counts,
            "random": stream.random.get_state(legacy=False),
            "rows_since_reassignment": stream.rows_since_reassignment,
        }
        self._set_fitted(stream.centers, _stream_=state, **attributes)

    def _resume(self) -> Stream:
        """A copy of the stream, so that a step that fails changes nothing."""
        centers, state = self._centers(), getattr(self, "_stream_", None)
        if state is None:
            return Stream(
                centers,
                np.zeros(len(centers)),
                as_generator(self.random_state),
                self.reassignment_ratio,
            )
        random = np.random.RandomState(getattr(np.random, state["random"]["bit_generator"])(0))
        random.set_state(state["random"])
        return Stream(
            centers,
            np.array(state["counts"]),
            random,
            self.reassignment_ratio,
            state["rows_since_reassignment"],
        )


def _count_used(data: Data, sample: Data, centers: Floats, labels: Labels | None) -> int:
    """The clusters that have a row with pull. Without `labels`, a sample mostly shows that all have."""
    if labels is None and len(np.unique(sample.labels(centers))) == len(centers):
        return len(centers)
    labels, used = data.labels(centers) if labels is None else labels, np.zeros(len(centers), bool)
    for rows in slices(len(labels)):
        used[labels[rows][data.pulling[rows]]] = True
        if used.all():
            break
    return int(used.sum())


def _moved_at_most(threshold: float | None, before: Floats, after: Floats) -> bool:
    moves = (np.subtract(after[rows], before[rows], dtype=np.float64) for rows in slices(*after.shape))
    return threshold is not None and sum(np.square(move).sum() for move in moves) <= threshold
