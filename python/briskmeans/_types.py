"""The type aliases that the package shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

#: An array, a list of lists, a data frame or a SciPy sparse matrix.
MatrixLike: TypeAlias = Any
Floats: TypeAlias = NDArray[np.floating[Any]]
Labels: TypeAlias = NDArray[np.int32]
Seed: TypeAlias = int | np.random.RandomState | None
Init: TypeAlias = str | ArrayLike | Callable[..., ArrayLike]
StopReason: TypeAlias = Literal["converged", "tol", "cycle", "max_iter", "callback"]
#: Takes a pass's record, and ends the fit by returning something true.
Callback: TypeAlias = Callable[[dict[str, float]], object]
