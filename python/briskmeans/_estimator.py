"""What every estimator shares: its fitted state, the checks of a query, and the pickle format."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ._bridge.threads import Threads, threads
from ._input.names import check_fitted_names, feature_names
from ._input.table import Table, as_table
from ._parameters import check_parameters
from ._types import MatrixLike
from ._watched import Watching

#: Raised whenever a pickle's contents change. `_migrate` brings every earlier version up to date.
FORMAT_VERSION = 5

#: These would go stale if a later fit did not remove them.
_SET_BY_SOME_FITS = {"feature_names_in_", "labels_", "inertia_", "n_iter_"}

_ALL_THREADS = partial(threads, None)


class Estimator(Watching, BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, list[Any]]]
    #: The name of its `WatchedArray`.
    _fitted_array: ClassVar[str]

    n_threads: int | None
    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_array in self._attributes or hasattr(self, self._fitted_array)

    def __getstate__(self) -> dict[str, Any]:
        # A shallow copy shares the array.
        self._lend()
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later briskmeans. Upgrade to load it.")
        self._migrate(state, version)
        super().__setstate__(state)

    def _migrate(self, state: dict[str, Any], version: int) -> None:
        """Changes the `state` of an earlier format to that of the current one."""

    def _check_parameters(self) -> None:
        check_parameters(type(self).__name__, self._attributes, type(self))

    def _fitted(self, settings: object = None) -> Any:
        """The prepared form of the fitted array."""
        if self._fitted_array not in self._attributes:
            check_is_fitted(self)
            # A subclass computes it.
            return self._prepare(getattr(self, self._fitted_array), None)
        return self._prepared(self._fitted_array, settings)

    def _fitted_length(self) -> int:
        """The length of the fitted array, without a loan."""
        name = self._fitted_array
        return len(self._attributes[name] if name in self._attributes else getattr(self, name))

    def _threads(self) -> Threads:
        if self.n_threads is None:
            return _ALL_THREADS
        check_parameters(type(self).__name__, {"n_threads": self.n_threads})
        return partial(threads, self.n_threads)

    def _query(self, X: MatrixLike, expected: int) -> tuple[Table, Threads]:
        """Rows that must have the fit's names and `expected` features, and the threads for them."""
        find_threads = self._threads()
        table = as_table(X, "X", find_threads)
        self._check_features(table.labels, table.matrix.shape[1], expected)
        return table, find_threads

    def _check_features(self, labels: list[Any] | None, n_features: int, expected: int) -> None:
        fitted = getattr(self, "feature_names_in_", None)
        if labels is not None or fitted is not None:
            check_fitted_names(fitted, feature_names(labels), type(self).__name__)
        if n_features != expected:
            wish = f"{type(self).__name__} is expecting {expected} features as input"
            raise ValueError(f"X has {n_features} features, but {wish}.")

    def _replace_fit(self, **attributes: Any) -> None:
        """Replace all fitted attributes in one step, which an interrupt cannot split."""
        kept = {name: value for name, value in self._attributes.items() if name not in _SET_BY_SOME_FITS}
        self._replace_attributes({**kept, **attributes})
