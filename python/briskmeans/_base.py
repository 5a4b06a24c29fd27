"""What every estimator shares: the methods of fitted centres, feature names, and the pickle format."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from . import _native
from ._data import Data
from ._input import as_centers, as_matrix
from ._options import CONSTRAINTS, check_parameters, metric_name
from ._types import Floats, Init, Labels, MatrixLike

#: Raised whenever a pickle's contents change. `__setstate__` migrates every earlier version.
FORMAT_VERSION = 1

#: These would go stale if a later fit did not remove them.
_SET_BY_SOME_FITS = {"feature_names_in_", "labels_", "inertia_", "n_iter_"}

Model = TypeVar("Model", bound="CenterModel")


class _Unfitted(BaseEstimator):
    """Takes the attributes that `validate_data` sets, so that a fit that then fails has changed nothing."""


def feature_names(X: MatrixLike) -> dict[str, Any]:
    """The attribute `feature_names_in_`, if `X` has names."""
    if type(X) is np.ndarray or not hasattr(X, "columns"):
        return {}
    probe = _Unfitted()
    validate_data(probe, X, skip_check_array=True)
    return {name: value for name, value in vars(probe).items() if name == "feature_names_in_"}


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Centres under a metric."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = CONSTRAINTS

    n_clusters: int
    init: Init
    n_init: int | str
    metric: str
    n_threads: int | None

    cluster_centers_: Floats
    labels_: Labels
    inertia_: float
    n_iter_: int
    n_features_in_: int

    @classmethod
    def from_centers(cls: type[Model], centers: MatrixLike, **params: Any) -> Model:
        """A fitted model from stored centres, such as a codebook.

        Parameters
        ----------
        centers : array or data frame of shape (n_clusters, n_features)
            They are copied. Under cosine, any that is not of unit length is scaled to it.
        **params
            The estimator's parameters, such as `metric`. A later `fit` starts from `centers`.
        """
        given = as_centers(centers, "centers")
        model = cls(**{"n_clusters": len(given), "init": given.copy(), **params})
        model._check_parameters()
        if model.n_clusters != len(given):
            raise ValueError(f"There are {len(given)} centers, but n_clusters={model.n_clusters}.")
        model._set_fitted(_native.codebook(given, model._metric()), **feature_names(centers))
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
        self.fit(X, sample_weight=sample_weight)
        return self._fitted_data(X).distances(self._centers())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later briskmeans. Upgrade to load it.")
        super().__setstate__(state)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _check_parameters(self) -> None:
        check_parameters(type(self).__name__, vars(self))

    def _metric(self) -> str:
        return metric_name(self.metric, type(self).__name__)

    def _centers(self) -> Floats:
        centers = self.cluster_centers_
        plain = (
            type(centers) is np.ndarray
            and centers.dtype in (np.float64, np.float32)
            and centers.flags.aligned
        )
        return centers if plain else as_centers(centers, "cluster_centers_")

    def _run_count(self, random_runs: int) -> int:
        """`n_init`, with scikit-learn's rule for "auto" and its warning."""
        given = not isinstance(self.init, str) and not callable(self.init)
        if self.n_init == "auto":
            return random_runs if not given and (callable(self.init) or self.init == "random") else 1
        if given and self.n_init != 1:
            message = f"performing only one init in {type(self).__name__} instead of n_init={self.n_init}."
            warnings.warn(f"Explicit initial center position passed: {message}", RuntimeWarning, stacklevel=4)
        return 1 if given else int(self.n_init)

    def _check_features(self, X: MatrixLike, n_features: int) -> None:
        if hasattr(X, "columns") or hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
        expected = self._centers().shape[1]
        if n_features != expected:
            wish = f"{type(self).__name__} is expecting {expected} features as input"
            raise ValueError(f"X has {n_features} features, but {wish}.")

    def _fitted_data(self, X: MatrixLike, sample_weight: ArrayLike | None = None) -> Data:
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        check_parameters(type(self).__name__, {"n_threads": self.n_threads})
        matrix = as_matrix(X)
        self._check_features(X, matrix.shape[1])
        return Data(matrix, sample_weight, self._metric(), self.n_threads)

    def _set_fitted(self, centers: Floats, **attributes: Any) -> None:
        """Replace all fitted attributes in one step, which an interrupt cannot split."""
        kept = {name: value for name, value in vars(self).items() if name not in _SET_BY_SOME_FITS}
        self.__dict__ = {
            **kept,
            "cluster_centers_": centers,
            "n_features_in_": centers.shape[1],
            **attributes,
        }
