"""The base classes of the clusterers: everything that a model can do once it has centres.

A subclass adds its parameters and `fit`, whose shared steps are in `_fitting.py`.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from inspect import signature
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClusterMixin

from . import _native
from ._bridge.codebook import Codebook
from ._bridge.data import Data
from ._bridge.options import Options
from ._checks import answers_by_row, reading_to_query, rows_to_query, threads_of
from ._estimator import Estimator, FittedAttribute
from ._files.scan import Scan
from ._files.staging import Streamed
from ._input.lazy import loaded_in_stable_order, loaded_together, require_stable_order
from ._input.names import feature_names, names_attribute
from ._input.slices import joined, slices
from ._input.table import Table, as_centers, plain_centers
from ._parameters import check_estimator_parameters, check_parameters, metric_name
from ._types import Auto, Floats, Init, Labels, MatrixLike, Metric, Seed

Model = TypeVar("Model", bound="CenterModel")


class Clusterer(ClusterMixin, Estimator):
    """What does not depend on whether the rows are a matrix or a table."""

    n_clusters: int
    random_state: Seed
    verbose: int

    labels_: Labels
    inertia_: float
    n_iter_: int

    def fit_predict(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Labels:
        """Fit, and return the labels of `X`."""
        require_stable_order(X)
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(
        self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the distance from each row of `X` to each centre."""
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            # If the result cannot be allocated, raise MemoryError before the fit. `fit` reports other errors.
            np.empty((X.shape[0], min(X.shape[0], self.n_clusters)), np.float32)
        X, sample_weight = loaded_in_stable_order(X, sample_weight=sample_weight)
        self.fit(X, sample_weight=sample_weight)
        return self._distances(X)

    def _count_nearest(self, n_nearest: int | None) -> int | None:
        if n_nearest is None:
            return None
        check_parameters(type(self).__name__, {"n_nearest": n_nearest})
        if n_nearest > self._n_features_out:
            raise ValueError(f"n_nearest={n_nearest} should be from 1 to n_clusters={self._n_features_out}.")
        return int(n_nearest)

    def _distances(self, X: MatrixLike) -> Floats:
        """`transform`, without the wrapper that `set_output` puts around it."""
        raise NotImplementedError

    def _count_fixed(self) -> int:
        """The number of centres at the front that a fit does not move."""
        return 0

    def _renumbered(self, order: NDArray[np.intp]) -> dict[str, Any]:
        """For `align`: the attributes that change when cluster `order[j]` becomes cluster `j`."""
        raise NotImplementedError

    def _renumbered_labels(self, numbers: Labels) -> Any:
        return joined([numbers[self.labels_[rows]] for rows in slices(len(self.labels_))])


class CenterModel(Clusterer):
    """A model whose centres are points among the rows of a matrix."""

    _array_name = "cluster_centers_"
    cluster_centers_ = FittedAttribute()

    init: Init
    n_init: int | Auto
    metric: Metric
    #: The default for the estimators whose constructor lacks this parameter.
    fixed_centers: MatrixLike | None = None

    #: If `from_centers` got a frame: the array that it stored as `init`, and the frame's column names.
    #: A later `fit` checks X against those names, as long as `init` still has those values.
    _named_init: tuple[Any, NDArray[np.object_]] | None = None
    #: The same for `fixed_centers`, if `align` or `load` has made an array of a frame.
    _named_fixed_centers: tuple[Any, NDArray[np.object_]] | None = None

    @classmethod
    def from_centers(
        cls: type[Model], centers: MatrixLike, *, metric: Metric | None = None, **params: Any
    ) -> Model:
        """Make a fitted model from existing centres, such as a stored codebook.

        Parameters
        ----------
        centers : array or data frame of shape (n_clusters, n_features)
            They are copied. Under cosine, they are scaled to unit length.
        metric, **params
            The estimator's parameters. A later `fit` starts from `centers`, and requires X to have their
            column names.
        """
        table = as_centers(centers, "centers")
        given, names = table.matrix, feature_names(table.labels)
        implied = {"n_clusters": len(given), "init": given.copy()}
        # A subclass's constructor may not accept these two. They are then set as attributes.
        accepted = signature(cls).parameters
        passed = {name: value for name, value in implied.items() if name in accepted}
        model = cls(**{**passed, **params, **({} if metric is None else {"metric": metric})})
        for name in implied.keys() - accepted - params.keys():
            setattr(model, name, implied[name])
        if names is not None and model.init is implied["init"]:
            model._named_init = model.init, names
        check_estimator_parameters(model)
        if model.n_clusters != len(given):
            raise ValueError(f"There are {len(given)} centers, but n_clusters={model.n_clusters}.")
        model._set_fitted(_native.normalized_centers(given, model._metric()), **names_attribute(names))
        return model

    def predict(self, X: MatrixLike) -> Labels:
        """Return the index of each row's nearest centre. Ties go to the lowest index.

        `BisectingKMeans` follows its tree of splits instead.
        """
        codebook = self._codebook()
        return answers_by_row(self, X, codebook.n_features, codebook.labels)

    def nearest(self, X: MatrixLike, n_nearest: int | None = None) -> tuple[Labels, Floats]:
        """Return each row's label and its distance to that centre, without a table of all distances.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_samples, n_features)
        n_nearest : int, optional
            Return this number of centres for each row, nearest first. Ties go to the lowest index.

        Returns
        -------
        labels, distances : ndarray of shape (n_samples,), or (n_samples, n_nearest) with `n_nearest`
        """
        codebook = self._codebook()
        query = partial(codebook.nearest, n_nearest=self._count_nearest(n_nearest))
        return answers_by_row(self, X, codebook.n_features, query)

    def transform(self, X: MatrixLike) -> Floats:
        """Return the distance from each row to each centre, of shape (n_samples, n_clusters)."""
        return self._distances(X)

    def score(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of `X`, with each row assigned to its nearest centre."""
        codebook = self._codebook()
        if isinstance(X, Scan):
            with reading_to_query(self, X, codebook.n_features) as reading:
                streamed = Streamed(reading, reading.weights(sample_weight))
                options = Options(codebook.n_clusters, codebook.metric)
                return -_native.streamed_inertia(streamed, options, codebook.native)
        X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
        table, _ = rows_to_query(self, X, codebook.n_features)
        return -Data(table, sample_weight, codebook.metric, self.n_threads).labels_and_inertia(codebook)[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_clone__(self: Model) -> Model:
        clone: Model = super().__sklearn_clone__()
        for name in vars(self).keys() & {"_named_init", "_named_fixed_centers"}:
            setattr(clone, name, getattr(self, name))
        return clone

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Format 1 had no `_named_init`. A model with names but no fit came from `from_centers`.
        was_fitted = "n_iter_" in state or "n_steps_" in state
        if state.get("_format_version") == 1 and "feature_names_in_" in state and not was_fitted:
            state = state | {"_named_init": (state["init"], state["feature_names_in_"])}
        super().__setstate__(state)

    def _distances(self, X: MatrixLike) -> Floats:
        codebook = self._codebook()
        return answers_by_row(self, X, codebook.n_features, codebook.distances)

    def _labels_of(self, table: Table) -> Labels:
        """`predict`, for a table that `rows_to_query` has already checked."""
        return self._codebook().labels(table, threads_of(self))

    def _renumbered(self, order: NDArray[np.intp]) -> dict[str, Any]:
        changed: dict[str, Any] = {"cluster_centers_": self._centers()[order]}
        if hasattr(self, "labels_"):
            changed["labels_"] = self._renumbered_labels(np.argsort(order).astype(np.int32))
        if self._has_explicit_init():
            start = as_centers(self._init_with_names(), "init")
            # A start may leave out the fixed centres, which `align` keeps in front.
            n_left_out = len(order) - len(start.matrix)
            changed["init"] = start.matrix[order[n_left_out:] - n_left_out]
            if (names := feature_names(start.labels)) is not None:
                changed["_named_init"] = changed["init"], names
        if (fixed := self._fixed_table()) is not None:
            changed["fixed_centers"] = fixed.matrix[order[: len(fixed.matrix)]]
            if (names := feature_names(fixed.labels)) is not None:
                changed["_named_fixed_centers"] = changed["fixed_centers"], names
        return changed

    def _codebook(self) -> Codebook:
        codebook: Codebook = self._prepared(self.metric)
        return codebook

    def _prepare(self, array: Any, cached: Codebook | None) -> Codebook:
        centers = plain_centers(array, "cluster_centers_")
        return cached if cached and cached.holds(centers) else self._new_codebook(centers)

    def _new_codebook(self, centers: Floats) -> Codebook:
        return Codebook(centers, self._metric())

    def _metric(self) -> str:
        return metric_name(self.metric, type(self).__name__)

    def _centers(self) -> Floats:
        return plain_centers(self._read_array(), "cluster_centers_")

    def _init_with_names(self) -> Init | Table:
        """`init`, as a `Table` with column names if it came from a frame given to `from_centers`."""
        init: Init | Table = _with_names(self.init, self._named_init, "init")
        return init

    def _fixed_table(self) -> Table | None:
        """`fixed_centers`, or `None` if there are none. An empty selection of depots counts as none."""
        given = self.fixed_centers
        shape = (len(given),) if isinstance(given, list | tuple) else getattr(given, "shape", ())
        if given is None or shape[:1] == (0,):
            return None
        return as_centers(_with_names(given, self._named_fixed_centers, "fixed_centers"), "fixed_centers")

    def _count_fixed(self) -> int:
        return 0 if (fixed := self._fixed_table()) is None else len(fixed.matrix)

    def _has_explicit_init(self) -> bool:
        return not isinstance(self.init, str) and not callable(self.init)

    def _set_fitted(self, centers: Floats, **attributes: Any) -> None:
        self._replace_fit(cluster_centers_=centers, n_features_in_=centers.shape[1], **attributes)


def _with_names(given: Any, named: tuple[Any, NDArray[np.object_]] | None, parameter: str) -> Any:
    """A parameter as a `Table` with column names, if it is still the array that they were kept for."""
    if named is None or not isinstance(given, np.ndarray) or not np.array_equal(given, named[0]):
        return given
    return Table(as_centers(given, parameter).matrix, list(named[1]))
