"""`BisectingKMeans`, which builds a binary tree of clusters by splitting one cluster at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base import CenterModel
from ._bridge.callbacks import PartListener, StartRows, next_start
from ._bridge.codebook import Codebook
from ._bridge.data import Data
from ._bridge.options import Options
from ._bridge.progress import Progress
from ._bridge.random import as_generator
from ._bridge.threads import Threads
from ._files.scan import refuse_files
from ._fitting import checked_input, count_runs, warn_if_empty
from ._input.names import names_attribute
from ._input.table import Table, plain_centers
from ._parameters import NAMED_INIT, POSITIVE, check_estimator_parameters, constraints_of
from ._types import Algorithm, BisectingStrategy, Callback, Floats, InitName, Labels, MatrixLike, Metric, Seed

if TYPE_CHECKING:
    from typing_extensions import Self


class BisectingKMeans(CenterModel):
    """Bisecting k-means clustering. A drop-in replacement for scikit-learn's `BisectingKMeans`.

    It splits one cluster in two, by exact k-means, until there are `n_clusters`. `labels_` and `predict`
    follow the tree of splits, and so need not name the nearest centre. `nearest`, `transform` and `score`
    ignore the tree.

    Parameters
    ----------
    n_clusters, random_state, verbose, copy_x, algorithm, metric, n_threads
        As for `KMeans`.
    init : str or callable
        How to initialise each split, as for `KMeans`. A callable gets the cluster's rows and `n_clusters=2`.
    n_init : int
        The number of runs for each split. The first with the lowest inertia is kept.
    max_iter : int
        The maximum number of passes in a run.
    tol : float
        A run stops when its centres' squared shifts add up to at most `tol`. As in scikit-learn, that is in
        the data's own units, and not relative to the variance.
    bisecting_strategy : "biggest_inertia" or "largest_cluster"
        Which cluster is split next: the one with the largest inertia, or the one with the most rows.
    callback : callable or None
        As for `KMeans`, but a record also has `split` (from 1), and its centres are the two of that split.
        After a true return value it is not called again, and each remaining split gets one pass.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres of the leaves, from left to right.
    labels_ : ndarray of int32
        Always equal to `predict(X)`.
    inertia_ : float
        The weighted sum of the rows' costs to the centres of their labels.
    n_features_in_, feature_names_in_
        As for `KMeans`.
    """

    #: For both sides of each split: "sides" has the centre, and "children" the index of the next split, or
    #: `-1 - label` for a leaf.
    _tree_: dict[str, NDArray[Any]]

    #: The default for a user's subclass whose constructor predates this parameter.
    callback: Callback | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: InitName | Callable[..., Any] = "random",
        n_init: int = 1,
        random_state: Seed = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: Algorithm = "auto",
        bisecting_strategy: BisectingStrategy = "biggest_inertia",
        metric: Metric = "euclidean",
        n_threads: int | None = None,
        callback: Callback | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.metric = metric
        self.n_threads = n_threads
        self.callback = callback

    _parameter_constraints = constraints_of(__init__, init=[NAMED_INIT, callable], n_init=[POSITIVE])

    @classmethod
    def from_centers(cls, centers: MatrixLike, **params: Any) -> NoReturn:
        """Raise `TypeError`, because centres alone do not determine the tree."""
        raise TypeError("Centres alone do not give the tree of splits. Use KMeans.from_centers.")

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the splits. A fit that fails or is interrupted leaves the estimator as it was."""
        refuse_files(X, "BisectingKMeans.fit")
        check_estimator_parameters(self)
        options = Options(
            n_clusters=int(self.n_clusters),
            metric=self._metric(),
            algorithm=self.algorithm,
            n_init=count_runs(self, random_runs=1),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
        )
        data = Data(*checked_input(self, X, sample_weight), options.metric, self.n_threads)
        rows, random = StartRows(data.matrix, data.n_features, data.names), as_generator(self.random_state)
        starts = partial(next_start, self.init, rows, 2, random)
        labels = np.empty(data.n_samples, np.int32)
        with Progress(bool(self.verbose)) as progress:
            callbacks = PartListener(progress, self.callback, "split").callbacks(random, starts)
            report = _native.bisecting_fit(data.native, options, self.bisecting_strategy, callbacks, labels)
        warn_if_empty(report["occupied"], options.n_clusters, "duplicate points in X", stacklevel=2)
        self._set_fitted(
            report["centers"],
            _tree_={"sides": report["sides"], "children": report["children"]},
            labels_=labels,
            inertia_=report["inertia"],
            **names_attribute(data.names),
        )
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 7 added `callback`.
        super().__setstate__({"callback": None} | state)

    def _renumbered(self, order: NDArray[np.intp]) -> dict[str, Any]:
        children = np.array(self._tree_["children"])
        leaves = children < 0
        children[leaves] = -1 - np.argsort(order)[-1 - children[leaves]]
        return super()._renumbered(order) | {"_tree_": self._tree_ | {"children": children}}

    def _new_codebook(self, centers: Floats) -> Codebook:
        return _TreeCodebook(centers, self._metric(), **self._tree_)


class _TreeCodebook(Codebook):
    """The leaves' centres. `labels` descends the tree, and the other queries ignore it."""

    def __init__(self, centers: Floats, metric: str, sides: Floats, children: Labels) -> None:
        super().__init__(centers, metric)
        self._sides, self._children = sides, children

    @cached_property
    def _tree(self) -> _native.Tree:
        return _native.Tree(
            plain_centers(self._sides, "the tree"), np.array(self._children, np.int32), self.metric
        )

    def labels(self, table: Table, threads: Threads) -> Labels:
        if len(self._children) == 0:
            return super().labels(table, threads)
        return table.passed_to(self._tree.labels, threads)
