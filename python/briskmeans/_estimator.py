"""What every estimator shares: its fitted state, the checks of a query, and the pickle format."""

from __future__ import annotations

from collections.abc import Set
from functools import partial
from typing import Any, ClassVar, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ._bridge.threads import Threads, threads
from ._fitted import FittedArray
from ._input.lazy import refuse_open_order
from ._input.names import check_fitted_names, feature_names
from ._input.table import Table, as_table
from ._parameters import check_parameters
from ._types import MatrixLike

#: Raised whenever a pickle's contents change. `_migrate` brings every earlier version up to date.
FORMAT_VERSION = 6

#: These would go stale if a later fit did not remove them.
_SET_BY_SOME_FITS = {"feature_names_in_", "labels_", "inertia_", "n_iter_"}

_ALL_THREADS = partial(threads, None)

#: The key of the `FittedArray` in a model's dict. Under the public name, `vars` would hand it out.
_FITTED = "_fitted_array_"

Copied = TypeVar("Copied", bound="Estimator")


class Estimator(BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, list[Any]]]
    #: The public name of its fitted array, which a subclass declares as a property.
    _array_name: ClassVar[str]

    n_threads: int | None
    n_features_in_: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A subclass may declare its attributes as None, which would hide the property.
        if vars(cls).get(getattr(cls, "_array_name", ""), ...) is None:
            delattr(cls, cls._array_name)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_array() is not None or hasattr(self, self._array_name)

    def __getstate__(self) -> dict[str, Any]:
        fitted = self._fitted_array()
        state = {name: value for name, value in super().__getstate__().items() if name != _FITTED}
        stored = {} if fitted is None else {self._array_name: fitted.stored()}
        return {**state, **stored, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        # A subclass's own `__getstate__` may give no version. Migrations from 2 only add what is missing.
        version = state.pop("_format_version", 2)
        if version > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later briskmeans. Upgrade to load it.")
        self._migrate(state, version)
        if self._array_name in state or _FITTED in state:
            array = state.pop(self._array_name, state.get(_FITTED))
            state[_FITTED] = array if isinstance(array, FittedArray) else FittedArray.restored(array)
        super().__setstate__(state)

    def __copy__(self: Copied) -> Copied:
        copied = type(self).__new__(type(self))
        # A subclass may override both of these. Only the fitted array is shared behind their backs.
        copied.__setstate__(self.__getstate__())
        if (fitted := self._fitted_array()) is not None:
            copied.__dict__[_FITTED] = fitted
            copied.__dict__.pop(self._array_name, None)
        return copied

    def _migrate(self, state: dict[str, Any], version: int) -> None:
        """Changes the `state` of an earlier format to that of the current one."""

    def _check_parameters(self) -> None:
        check_parameters(type(self).__name__, vars(self), type(self))

    def _fitted_array(self) -> FittedArray | None:
        attributes = self.__dict__
        fitted = attributes.get(self._array_name, attributes.get(_FITTED))
        if fitted is None or isinstance(fitted, FittedArray):
            return fitted
        # A subclass's own `__setstate__` has put a plain array into the dict. That is an assignment.
        return self._assign_array(fitted)

    def _hand_out_array(self) -> Any:
        if (fitted := self._fitted_array()) is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {self._array_name!r}")
        return fitted.hand_out()

    def _assign_array(self, array: Any) -> FittedArray:
        self.__dict__[_FITTED] = fitted = FittedArray(array, is_shared=True)
        self.__dict__.pop(self._array_name, None)
        return fitted

    def _delete_array(self) -> None:
        self._hand_out_array()
        del self.__dict__[_FITTED]

    def _read_array(self) -> Any:
        """The fitted array for our own use, which neither writes to it nor hands it out."""
        fitted = self._fitted_array()
        return getattr(self, self._array_name) if fitted is None else fitted.array

    def _fitted(self, settings: object = None) -> Any:
        """The prepared form of the fitted array."""
        if (fitted := self._fitted_array()) is not None:
            return fitted.prepared(self._prepare, settings)
        check_is_fitted(self)
        # A subclass computes the array.
        return self._prepare(getattr(self, self._array_name), None)

    def _prepare(self, array: Any, earlier: Any) -> Any:
        """`earlier`, if it still holds the values of `array`, and else a new prepared form."""
        raise NotImplementedError

    def _fitted_length(self) -> int:
        return len(self._read_array())

    def _threads(self) -> Threads:
        if self.n_threads is None:
            return _ALL_THREADS
        check_parameters(type(self).__name__, {"n_threads": self.n_threads})
        return partial(threads, self.n_threads)

    def _query(self, X: MatrixLike, expected: int) -> tuple[Table, Threads]:
        """Rows that must have the fit's names and `expected` features, and the threads for them."""
        refuse_open_order(X)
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
        """Replace all fitted attributes."""
        self._update(attributes, without=_SET_BY_SOME_FITS)

    def _update(self, attributes: dict[str, Any], without: Set[str] = frozenset()) -> None:
        """Set attributes in one step, which an interrupt cannot split. The fitted array among them is new."""
        updated = {name: value for name, value in vars(self).items() if name not in without} | attributes
        updated[_FITTED] = FittedArray(updated.pop(self._array_name), is_shared=False)
        self.__dict__ = updated
