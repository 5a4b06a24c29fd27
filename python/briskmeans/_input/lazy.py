"""Arguments whose values have yet to be computed or unwrapped, such as Dask collections."""

from __future__ import annotations

from typing import Any


def inner_array(X: Any) -> Any:
    """The array inside an xarray `DataArray`, which may be Dask's. Anything else is returned as it is."""
    return X.data if hasattr(type(X), "dims") and hasattr(type(X), "data") else X


def loaded(X: Any) -> Any:
    """What a lazy or wrapped array holds. Anything else is returned as it is."""
    X = inner_array(X)
    if _is_lazy(X):
        return X.compute()
    # NumPy does not know PyTorch's bfloat16. Float64 gives the results that the type read in place would.
    return X.double() if str(getattr(X, "dtype", "")) == "torch.bfloat16" else X


def loaded_together(**arguments: Any) -> tuple[Any, ...]:
    """The values of arguments that belong together row by row. Those that are not lazy stay as they are.

    Every function that takes two such arguments calls this before it reads either.
    """
    values = tuple(arguments.values())
    if not any(_is_lazy(inner_array(value)) for value in values):
        return values
    from dask.base import compute

    return tuple(compute(*values, traverse=False))


def _is_lazy(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")
