"""A model's fitted array, with the prepared form that its queries use.

Preparing centres takes far longer than a small query, so the prepared form is cached. But users may write to
`cluster_centers_` in place, so the cache has to be compared with the array before each use, and even that
takes longer than a small query. The comparison is skipped as long as no one outside the model can have a
reference to the array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


class FittedArray:
    """Shallow copies of a model share this object, so reading the array through one sets the flag for all."""

    __slots__ = ("_cache", "array", "is_shared")

    def __init__(self, array: Any, *, is_shared: bool) -> None:
        self.array = array
        #: Whether code outside the model may have a reference to the array. It is never cleared.
        self.is_shared = is_shared
        #: The settings and the prepared form. They are one tuple so that other threads see a matching pair.
        self._cache: tuple[object, Any] = None, None

    @classmethod
    def restored(cls, array: Any) -> FittedArray:
        """Copy an unpickled array, because it may share its memory with a buffer or a mapped file."""
        if isinstance(array, np.ndarray):
            return cls(array.copy(), is_shared=False)
        return cls(array, is_shared=True)

    def stored(self) -> Any:
        """The array to pickle. An unshared array is copied, so that it stays unshared."""
        return self.array if self.is_shared else self.array.copy()

    def prepared(self, prepare: Callable[[Any, Any], Any], settings: object) -> Any:
        """The prepared form of the array. Any number of threads may call this at once.

        `prepare(array, cached)` must return `cached` if that still has the array's values, and else a new
        prepared form. `settings` is everything else that the form depends on, such as the metric.
        """
        cached_settings, cached = self._cache
        if cached_settings != settings:
            cached = None
        if cached is not None and not self.is_shared:
            return cached
        prepared = prepare(self.array, cached)
        self._cache = settings, prepared
        return prepared

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass's own `__getstate__` may return the model's dict. Its pickle must hold a plain array too.
        return np.array, (self.array,)
