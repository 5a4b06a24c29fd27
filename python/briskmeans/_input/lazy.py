"""Computes lazy arguments, such as Dask collections, for the functions that work in memory.

Dask is optional, so `pairing.py`, which imports it, is loaded only once an argument turns out to be lazy.
"""

from __future__ import annotations

from numbers import Number
from typing import Any

import numpy as np

from .. import _native


def inner_array(X: Any) -> Any:
    """The array inside an xarray `DataArray`, which may be Dask's. Anything else is returned as it is."""
    return X.data if hasattr(type(X), "dims") and hasattr(type(X), "data") else X


def is_lazy(X: Any) -> bool:
    """Whether this is a Dask collection, or an xarray `DataArray` around one."""
    return hasattr(type(X), "__dask_graph__") and hasattr(type(inner_array(X)), "__dask_graph__")


def refuse_oversized(X: Any) -> None:
    """Refuse a table whose shape is known to be beyond the limits, before the work of loading it."""
    shape = getattr(X, "shape", None)
    if isinstance(shape, tuple) and list(map(type, shape)) == [int, int]:
        _native.check_limits(*shape)


def loaded(X: Any) -> Any:
    """The computed value of a lazy or wrapped array. Anything else is returned as it is."""
    X = inner_array(X)
    if is_lazy(X):
        return X.compute()
    # NumPy does not know PyTorch's bfloat16. Float64 gives the same results as bfloat16 read in place.
    return X.double() if str(getattr(X, "dtype", "")) == "torch.bfloat16" else X


def loaded_together(**arguments: Any) -> tuple[Any, ...]:
    """Compute arguments whose rows correspond, such as X and its weights. Any that are not lazy are kept.

    Every function that takes two such arguments calls this before it reads either. It raises a `ValueError`
    if Dask cannot promise that their rows come in the same order.
    """
    for value in arguments.values():
        # `is_lazy` is slow compared with a small query, so the commonest values skip it.
        if value is not None and type(value) is not np.ndarray and is_lazy(value):
            return _computed(arguments)
    return tuple(arguments.values())


def loaded_in_stable_order(X: Any, **others: Any) -> tuple[Any, ...]:
    """`loaded_together`, for a call that returns a value for each row of X."""
    require_stable_order(X)
    return loaded_together(X=X, **others)


def has_stable_order(X: Any) -> bool:
    """Whether X has its rows in the same order each time it is computed. A shuffled Dask frame has not."""
    if not is_lazy(X):
        return True
    from .pairing import shuffles

    return not shuffles(inner_array(X))


def require_stable_order(X: Any) -> None:
    """For a call that returns a value for each row. In an unstable order, those could not be matched to X."""
    if type(X) is not np.ndarray and not has_stable_order(X):
        raise ValueError(
            "Dask cannot promise the order of X's rows, which were shuffled, merged or sampled, so the "
            "results could not be matched to them. Call .persist() or .compute() on the frame before you "
            "take X from it."
        )


def _computed(arguments: dict[str, Any]) -> tuple[Any, ...]:
    from .pairing import computed_together

    refuse_oversized(arguments.get("X"))
    values = {name: inner_array(value) for name, value in arguments.items()}
    by_row = {name: value for name, value in values.items() if not _is_scalar(value)}
    scalars = {name: loaded(value) for name, value in values.items() if name not in by_row}
    found = computed_together(by_row) if any(map(is_lazy, by_row.values())) else {}
    return tuple((arguments | scalars | found).values())


def _is_scalar(value: Any) -> bool:
    """Whether this is absent, or one value for all rows."""
    # Any attribute of a `Delayed` is another `Delayed`.
    ndim = getattr(value, "ndim", None)
    return value is None or isinstance(value, Number) or (isinstance(ndim, int) and ndim == 0)
