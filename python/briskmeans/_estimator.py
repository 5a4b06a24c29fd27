"""How an estimator stores, pickles and copies its fitted state.

`ProductQuantizer` needs this as the clusterers do, but has none of their methods. That is the only reason why
`Estimator` is separate from `Clusterer`.
"""

from __future__ import annotations

import os
from typing import Any, ClassVar, TypeVar

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ._fitted import FittedArray
from ._types import Floats, MatrixLike

#: Increase this whenever a pickle's contents change. `__setstate__` must open every earlier version.
FORMAT_VERSION = 9

#: Not every fit sets these, so each fit first removes the values of the previous one.
_OPTIONAL_ATTRIBUTES = {"feature_names_in_", "labels_", "inertia_", "n_iter_"}

#: The key of the `FittedArray` in a model's dict. Under the public name, `vars(model)` would expose it.
_FITTED = "_fitted_array_"

Copied = TypeVar("Copied", bound="Estimator")


class FittedAttribute:
    """The fitted array. Once it has been read or assigned, each query checks whether it was written to."""

    def __init__(self, *invalidates: str) -> None:
        #: The attributes that are removed when another array is assigned.
        self._invalidates = invalidates

    def __get__(self, model: Estimator | None, owner: object = None) -> Floats:
        if model is None:
            return self  # type: ignore[return-value]
        if (fitted := model._fitted_array()) is None:
            raise AttributeError(f"{type(model).__name__!r} object has no attribute {model._array_name!r}")
        fitted.is_shared = True
        return fitted.array  # type: ignore[no-any-return]

    def __set__(self, model: Estimator, array: MatrixLike) -> None:
        if (fitted := model._fitted_array()) is not None and fitted.array is not array:
            for name in self._invalidates:
                model.__dict__.pop(name, None)
        model._adopt(FittedArray(array, is_shared=True))

    def __delete__(self, model: Estimator) -> None:
        self.__get__(model)  # Raises AttributeError if there is no array.
        del model.__dict__[_FITTED]


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    #: The name of the subclass's `FittedAttribute`.
    _array_name: ClassVar[str]

    n_threads: int | None
    n_features_in_: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A user's subclass may declare `cluster_centers_ = None`, which would hide the `FittedAttribute`.
        if vars(cls).get(getattr(cls, "_array_name", ""), ...) is None:
            delattr(cls, cls._array_name)

    def save(self, path: str | os.PathLike[str], *, labels: bool = False) -> None:
        """Write the fitted model to a safetensors file, which `briskmeans.load` and the Rust crate open.

        The write is atomic, and equal fits give equal bytes. Functions, diagnostics and `n_threads` are left
        out, and so is `labels_` unless `labels` is true.

        Notes
        -----
        After `load`, the model has no `history_`, `algorithm_` or `interval_width_`. `callback`, a callable
        `init`, `n_threads` and the choice of `set_output` have their defaults. A Dask model or a subclass
        comes back as the ordinary estimator, and a `Generator` as a `RandomState` that draws the same
        numbers. The file has no checksum, so altered values go unnoticed if they are finite.
        """
        # That module imports the subclasses.
        from ._model_file import save

        save(self, path, labels=labels)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_array() is not None or hasattr(self, self._array_name)

    def __getstate__(self) -> dict[str, Any]:
        fitted = self._fitted_array()
        state = {name: value for name, value in super().__getstate__().items() if name != _FITTED}
        stored = {} if fitted is None else {self._array_name: fitted.stored()}
        return {**state, **stored, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        # A subclass's own `__getstate__` may leave the version out.
        if (version := state.pop("_format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later briskmeans. Upgrade to load it.")
        if self._array_name in state or _FITTED in state:
            array = state.pop(self._array_name, state.get(_FITTED))
            state[_FITTED] = array if isinstance(array, FittedArray) else FittedArray.restored(array)
        super().__setstate__(state)

    def __copy__(self: Copied) -> Copied:
        # A subclass may override both methods, so they must run. They copy the array, which a shallow copy
        # has to share, so the original's is put in afterwards.
        copied = type(self).__new__(type(self))
        copied.__setstate__(self.__getstate__())
        if (fitted := self._fitted_array()) is not None:
            copied._adopt(fitted)
        return copied

    @property
    def _n_features_out(self) -> int:
        """The length of the fitted array. scikit-learn's `get_feature_names_out` reads this."""
        return len(self._read_array())

    def _fitted_array(self) -> FittedArray | None:
        attributes = self.__dict__
        fitted = attributes.get(self._array_name, attributes.get(_FITTED))
        if fitted is None or isinstance(fitted, FittedArray):
            return fitted
        # A subclass's own `__setstate__` has put a plain array into the dict. That counts as an assignment.
        return self._adopt(FittedArray(fitted, is_shared=True))

    def _adopt(self, fitted: FittedArray) -> FittedArray:
        self.__dict__[_FITTED] = fitted
        self.__dict__.pop(self._array_name, None)
        return fitted

    def _read_array(self) -> Any:
        """The fitted array, without marking it as shared. The caller must not write to it or expose it."""
        fitted = self._fitted_array()
        return getattr(self, self._array_name) if fitted is None else fitted.array

    def _prepared(self, settings: object = None) -> Any:
        """The prepared form of the fitted array, as in `FittedArray.prepared`."""
        if (fitted := self._fitted_array()) is not None:
            return fitted.prepared(self._prepare, settings)
        check_is_fitted(self)
        # A user's subclass computes the array in a property of its own, so nothing can be cached.
        return self._prepare(getattr(self, self._array_name), None)

    def _prepare(self, array: Any, cached: Any) -> Any:
        """Return `cached` if it still has the values of `array`, and else a new prepared form."""
        raise NotImplementedError

    def _replace_fit(self, **attributes: Any) -> None:
        """Replace the fitted attributes, in one assignment that Ctrl-C cannot split.

        The fitted array must be among them, and nothing else may refer to it.
        """
        state = {name: value for name, value in vars(self).items() if name not in _OPTIONAL_ATTRIBUTES}
        state |= attributes
        state[_FITTED] = FittedArray(state.pop(self._array_name), is_shared=False)
        self.__dict__ = state
