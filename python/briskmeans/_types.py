"""The type aliases that the package shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._record import Record


class _SupportsArray(Protocol):
    def __array__(self) -> Any: ...


class _Sparse(Protocol):
    def toarray(self) -> Any: ...


#: An array, a list of lists, a data frame, a column of vectors, a SciPy sparse matrix or a `Scan`.
MatrixLike: TypeAlias = Any
#: This is not NumPy's `ArrayLike`, which includes `str`, so that a type checker catches a misspelt `init`.
Centers: TypeAlias = _SupportsArray | _Sparse | Sequence[Sequence[float] | _SupportsArray]
Floats: TypeAlias = NDArray[np.floating[Any]]
Labels: TypeAlias = NDArray[np.int32]
Seed: TypeAlias = int | np.integer[Any] | np.random.RandomState | np.random.Generator | None

Algorithm: TypeAlias = Literal[
    "auto", "lloyd", "hamerly", "pkmeans", "elkan", "elkan8", "drake", "yinyang", "kdtree", "tiles", "verlet"
]
Auto: TypeAlias = Literal["auto"]
Balance: TypeAlias = Literal["rows", "weight"]
BisectingStrategy: TypeAlias = Literal["biggest_inertia", "largest_cluster"]
Center: TypeAlias = Literal["mean", "median"]
InitName: TypeAlias = Literal["k-means++", "k-means||", "random", "hierarchical", "optimal"]
Init: TypeAlias = InitName | Centers | Callable[..., Any]
Metric: TypeAlias = Literal[
    "euclidean", "sqeuclidean", "manhattan", "chebyshev", "canberra", "cosine", "cityblock", "l1", "l2"
]
#: One limit for all clusters, or one for each.
SizeLimit: TypeAlias = float | np.number[Any] | Sequence[float] | _SupportsArray | None
StopReason: TypeAlias = Literal["converged", "tol", "cycle", "max_iter", "callback", "local_search"]
#: A number of bytes, or a size with a unit, such as "2GB".
Memory: TypeAlias = int | str | None
#: Takes a pass's record, and ends the fit by returning something true.
Callback: TypeAlias = Callable[[Record], object]
