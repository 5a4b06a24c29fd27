"""What every estimator shares: the methods of fitted centres, feature names, and the pickle format."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import partial
from inspect import signature
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._bridge.callbacks import StartRows, Starts, next_start
from ._bridge.data import Data
from ._bridge.threads import threads
from ._input.names import check_fitted_names, feature_names, names_attribute
from ._input.table import Table, as_centers, as_table
from ._parameters import check_parameters, metric_name
from ._types import Auto, Floats, Init, Labels, MatrixLike, Metric

#: Raised whenever a pickle's contents change. `__setstate__` migrates every earlier version.
FORMAT_VERSION = 2

#: These would go stale if a later fit did not remove them.
_SET_BY_SOME_FITS = {"feature_names_in_", "labels_", "inertia_", "n_iter_"}

Model = TypeVar("Model", bound="CenterModel")


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Centres under a metric."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]]

    n_clusters: int
    init: Init
    n_init: int | Auto
    metric: Metric
    n_threads: int | None

    cluster_centers_: Floats
    labels_: Labels
    inertia_: float
    n_iter_: int
    n_features_in_: int

    #: The `init` that `from_centers` made of a frame, and that frame's names. `init` itself is a plain array.
    _named_init: tuple[Any, NDArray[np.object_]] | None = None

    @classmethod
    def from_centers(
        cls: type[Model], centers: MatrixLike, *, metric: Metric | None = None, **params: Any
    ) -> Model:
        """A fitted model from stored centres, such as a codebook.

        Parameters
        ----------
        centers : array or data frame of shape (n_clusters, n_features)
            They are copied. Under cosine, any that is not of unit length is scaled to it.
        metric, **params
            The estimator's parameters. A later `fit` starts from `centers`, and minds their names.
        """
        table = as_centers(centers, "centers")
        given, names = table.matrix, feature_names(table.labels)
        implied = {"n_clusters": len(given), "init": given.copy()}
        # A subclass's constructor may take neither of them.
        taken = signature(cls).parameters
        passed = {name: value for name, value in implied.items() if name in taken}
        model = cls(**{**passed, **params, **({} if metric is None else {"metric": metric})})
        for name in implied.keys() - taken - params.keys():
            setattr(model, name, implied[name])
        if names is not None and model.init is implied["init"]:
            model._named_init = model.init, names
        model._check_parameters()
        if model.n_clusters != len(given):
            raise ValueError(f"There are {len(given)} centers, but n_clusters={model.n_clusters}.")
        model._set_fitted(_native.codebook(given, model._metric()), **names_attribute(names))
        return model

    def predict(self, X: MatrixLike) -> Labels:
        """The number of each row's nearest centre. A tie goes to the lowest."""
        return self._fitted_data(X).labels(self._centers())

    def nearest(self, X: MatrixLike) -> tuple[Labels, Floats]:
        """Each row's label, and its distance to that centre, without a table of all distances."""
        return self._fitted_data(X).nearest(self._centers())

    def transform(self, X: MatrixLike) -> Floats:
        """The metric's distance from each row to each centre, of shape (n_samples, n_clusters)."""
        return self._fitted_data(X).distances(self._centers())

    def score(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of `X`: the weighted sum of its rows' costs to their nearest centres."""
        return -self._fitted_data(X, sample_weight).labels_and_inertia(self._centers())[1]

    def fit_predict(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Labels:
        """Fit, and return the labels of `X`."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(
        self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the distance from each row of `X` to each centre."""
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            # A table too large to allocate is refused now, and not after the fit. That checks all else.
            np.empty((X.shape[0], min(X.shape[0], self.n_clusters)), np.float32)
        self.fit(X, sample_weight=sample_weight)
        return self._fitted_data(X).distances(self._centers())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_clone__(self: Model) -> Model:
        clone: Model = super().__sklearn_clone__()
        if self._named_init is not None:
            clone._named_init = self._named_init
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later briskmeans. Upgrade to load it.")
        # Format 1 kept the names of `from_centers` only as long as nothing had been fitted.
        if version == 1 and "feature_names_in_" in state and not state.keys() & {"n_iter_", "n_steps_"}:
            state["_named_init"] = state["init"], state["feature_names_in_"]
        super().__setstate__(state)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _check_parameters(self) -> None:
        check_parameters(type(self).__name__, vars(self), type(self))

    def _metric(self) -> str:
        return metric_name(self.metric, type(self).__name__)

    def _centers(self) -> Floats:
        centers = self.cluster_centers_
        plain = (
            type(centers) is np.ndarray
            and centers.dtype in (np.float64, np.float32)
            and centers.flags.aligned
        )
        return centers if plain else as_centers(centers, "cluster_centers_").matrix

    def _init(self) -> Init | Table:
        """`init`, with the names that `from_centers` was given for it."""
        if self._named_init is None or not isinstance(self.init, np.ndarray):
            return self.init
        centers, names = self._named_init
        named = np.array_equal(self.init, centers)
        return Table(as_centers(self.init, "init").matrix, list(names)) if named else self.init

    def _starts(self, rows: StartRows, random: np.random.RandomState) -> Starts:
        return lambda sample: next_start(self._init(), rows, int(self.n_clusters), random, sample)

    def _warn_if_unused(self, n_used: int, cause: str, stacklevel: int) -> None:
        if n_used < self.n_clusters:
            found = f"({n_used}) found smaller than n_clusters ({self.n_clusters})"
            message = f"Number of distinct clusters {found}. Possibly due to {cause}."
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)

    def _run_count(self, random_runs: int) -> int:
        """`n_init`, with scikit-learn's rule for "auto" and its warning."""
        given = not isinstance(self.init, str) and not callable(self.init)
        if self.n_init == "auto":
            return random_runs if not given and (callable(self.init) or self.init == "random") else 1
        if given and self.n_init != 1:
            message = f"performing only one init in {type(self).__name__} instead of n_init={self.n_init}."
            warnings.warn(f"Explicit initial center position passed: {message}", RuntimeWarning, stacklevel=4)
        return 1 if given else int(self.n_init)

    def _check_features(self, labels: list[Any] | None, n_features: int) -> None:
        check_fitted_names(
            getattr(self, "feature_names_in_", None), feature_names(labels), type(self).__name__
        )
        expected = self._centers().shape[1]
        if n_features != expected:
            wish = f"{type(self).__name__} is expecting {expected} features as input"
            raise ValueError(f"X has {n_features} features, but {wish}.")

    def _fitted_data(self, X: MatrixLike, sample_weight: ArrayLike | None = None) -> Data:
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        check_parameters(type(self).__name__, {"n_threads": self.n_threads})
        table = as_table(X, threads=partial(threads, self.n_threads))
        self._check_features(table.labels, table.matrix.shape[1])
        return Data(table, sample_weight, self._metric(), self.n_threads)

    def _set_fitted(self, centers: Floats, **attributes: Any) -> None:
        """Replace all fitted attributes in one step, which an interrupt cannot split."""
        kept = {name: value for name, value in vars(self).items() if name not in _SET_BY_SOME_FITS}
        self.__dict__ = {
            **kept,
            "cluster_centers_": centers,
            "n_features_in_": centers.shape[1],
            **attributes,
        }
