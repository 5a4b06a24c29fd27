"""A model's fitted array, whose prepared form is kept between queries although users may write to the array.

Comparing the two takes longer than a small query. But nobody can have written to an array that the model made
itself and has never handed out, so until then the comparison is skipped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


class FittedArray:
    """Shallow copies of a model share this object, and so they share its flag."""

    __slots__ = ("_prepared", "array", "is_shared")

    def __init__(self, array: Any, *, is_shared: bool) -> None:
        self.array = array
        #: Whether anyone but the model may refer to the array. It is never cleared.
        self.is_shared = is_shared
        self._prepared: tuple[object, Any] = None, None

    @classmethod
    def restored(cls, array: Any) -> FittedArray:
        """For an array from a pickle, which may share its memory with a buffer, a file or another object."""
        if isinstance(array, np.ndarray):
            return cls(array.copy(), is_shared=False)
        return cls(array, is_shared=True)

    def hand_out(self) -> Any:
        self.is_shared = True
        return self.array

    def stored(self) -> Any:
        """The array for a pickle. A copy spares the flag."""
        return self.array if self.is_shared else self.array.copy()

    def prepared(self, prepare: Callable[[Any, Any], Any], settings: object) -> Any:
        """The result of `prepare(array, earlier)`, which returns `earlier` if that still has the same values.

        `settings` is all else that the result depends on. Any number of threads may ask.
        """
        made_for, earlier = self._prepared
        if made_for != settings:
            earlier = None
        if earlier is not None and not self.is_shared:
            return earlier
        prepared = prepare(self.array, earlier)
        self._prepared = settings, prepared
        return prepared

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass's own `__getstate__` may pickle this. The pickle then holds a plain array like any other.
        return np.array, (self.array,)
