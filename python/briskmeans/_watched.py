"""A fitted array whose prepared form is kept between calls, although users may write to the array.

Comparing the two takes longer than a small query, so it is skipped when no write can have happened: nothing
but the model referred to the array at the last comparison, and the model has not handed it out since.
"""

from __future__ import annotations

import sys
import weakref
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np


class Kept(NamedTuple):
    """A prepared form, and when it was last known to be right."""

    value: Any
    #: What else it was made from.
    settings: object
    array_id: int
    #: The count of loans at that time, or -1 if someone else could have written to the array without one.
    loans: int


class Watch:
    def __init__(self, model: Watching) -> None:
        #: How often the array was handed out or replaced.
        self.loans = 0
        self.kept: Kept | None = None
        self._ending = weakref.ref(model, partial(_WATCHES.pop, id(model)))


#: By the `id` of each model that has had a query. In its dict, a watch would go wherever `vars(model)` does.
_WATCHES: dict[int, Watch] = {}


class WatchedArray:
    """The attribute. Its value lies in the instance's dict, as that of a plain one does."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Watching | None, owner: type | None = None) -> Any:
        if model is None or self._name not in model._attributes:
            kind = owner or type(model)
            raise AttributeError(f"{kind.__name__!r} object has no attribute {self._name!r}")
        return model._lend()[self._name]

    def __set__(self, model: Watching, array: Any) -> None:
        model._attributes[self._name] = array
        model._forget()

    def __delete__(self, model: Watching) -> None:
        self.__get__(model)
        del model._attributes[self._name]
        model._forget()


class _Plain:
    pass


class Watching(_Plain):
    """A model with one `WatchedArray`. The class that declares it also sets `__dict__ = WATCHED_DICT`."""

    #: The instance's dict, without a loan.
    _attributes: dict[str, Any] = vars(_Plain)["__dict__"]

    def _lend(self) -> dict[str, Any]:
        attributes = self._attributes
        if (watch := _WATCHES.get(id(self))) is not None:
            watch.loans += 1
        return attributes

    def _forget(self) -> None:
        """Drops the prepared form of an array that has been replaced."""
        if (watch := _WATCHES.get(id(self))) is not None:
            watch.loans += 1
            watch.kept = None

    def _replace_attributes(self, attributes: dict[str, Any]) -> None:
        self._attributes = attributes
        self._forget()

    def _prepared(self, name: str, settings: object) -> Any:
        """The prepared form of the array `name`. Any number of threads may ask."""
        watch = _WATCHES.get(id(self)) or _WATCHES.setdefault(id(self), Watch(self))
        kept, loans, array_id = watch.kept, watch.loans, id(self._attributes[name])
        if kept is not None and kept.settings is not settings:
            kept = None
        if kept is not None and kept.loans == loans and kept.array_id == array_id:
            return kept.value
        is_private = _is_private(self, name)
        value = self._prepare(self._attributes[name], kept and kept.value)
        # Another thread's comparison refers to the array for a moment, which must not undo a good result.
        if is_private or watch.kept is None or watch.kept.value is not value:
            watch.kept = Kept(value, settings, array_id, loans if is_private else -1)
        return value

    def _prepare(self, array: Any, earlier: Any) -> Any:
        """`earlier`, if it still holds the values of `array`, and else a new prepared form."""
        raise NotImplementedError


#: `vars(model)` hands out the array too. In a base class, any mixin's own `__dict__` would hide this.
WATCHED_DICT: Any = property(Watching._lend, Watching._replace_attributes)


def _references(owner: object, name: str) -> int:
    return sys.getrefcount(owner[name] if isinstance(owner, dict) else getattr(owner, name))


#: What `_references` gives for an object that only its owner refers to. It depends on Python's version.
_SOLE = _references(SimpleNamespace(only=object()), "only")


def _is_private(model: Watching, name: str) -> bool:
    """Whether the only way to the array's memory is through the model. A view refers to its base."""
    if _references(model, "_attributes") > _SOLE:
        return False
    owner: object = model._attributes
    while _references(owner, name) == _SOLE:
        owner = owner[name] if isinstance(owner, dict) else getattr(owner, name)
        if weakref.getweakrefcount(owner):
            return False
        if type(owner) is np.ndarray and owner.base is None:
            return bool(owner.flags.owndata)
        if type(owner) not in (np.ndarray, memoryview):
            # The last is the owner of a Rust vector.
            return type(owner) in (bytes, bytearray) or type(owner).__name__ == "PySliceContainer"
        name = "base" if type(owner) is np.ndarray else "obj"
    return False
