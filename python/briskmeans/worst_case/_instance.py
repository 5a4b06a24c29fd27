"""`Instance`: weighted points and initial centres, kept as fractions because float64 cannot hold them all."""

from __future__ import annotations

from fractions import Fraction
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input.cells import refuse_masked
from .._input.encodings import decoded
from .._input.lazy import loaded_together

#: An array of `Fraction`s.
Exact: TypeAlias = NDArray[np.object_]


def exact(values: Any) -> Exact:
    try:
        return np.asarray(np.frompyfunc(Fraction, 1, 1)(np.array(values, dtype=object)), dtype=object)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"Each coordinate must be a finite number, and none may be missing: {error}"
        ) from None


def widened(points: Exact, *columns: Any) -> Exact:
    """`points` with more columns, each a number or one value for each point."""
    added = [np.broadcast_to(np.array(column, dtype=object), len(points)) for column in columns]
    return exact(np.column_stack([points, *added]))


def checked_count(name: str, value: int, most: int) -> int:
    if not isinstance(value, Integral) or not 1 <= value <= most:
        raise ValueError(f"{name} must be an integer from 1 to {most}, not {value!r}.")
    return int(value)


class Instance:
    """Weighted points and initial centres.

    Attributes
    ----------
    data, init, sample_weight : ndarray of float64
        The arguments of a fit. `data` and `init` raise a ValueError if the instance is not slow in float64.
    exact_data, exact_init : ndarray of Fraction
        The same with no rounding, as `rational_lloyd` reads them.
    """

    def __init__(self, data: ArrayLike, init: ArrayLike, sample_weight: ArrayLike | None = None) -> None:
        data, sample_weight = loaded_together(data=data, sample_weight=sample_weight)
        data, init, sample_weight = map(decoded, (data, init, sample_weight))
        for name, values in {"data": data, "init": init, "sample_weight": sample_weight}.items():
            refuse_masked(values, name)
        self.exact_data, self.exact_init = exact(data), exact(init)
        self.sample_weight = (
            np.ones(len(self.exact_data)) if sample_weight is None else np.array(sample_weight, float)
        )
        if self.exact_data.ndim != 2 or self.exact_init.shape[1:] != self.exact_data.shape[1:]:
            raise ValueError("data and init must be tables with the same number of columns.")
        weights = self.sample_weight
        if weights.shape != (len(self.exact_data),) or not ((weights >= 1) & (weights % 1 == 0)).all():
            raise ValueError("sample_weight must hold a positive whole number for each row.")
        #: Why a run in float64 would differ from the exact run, or `None` if it would not.
        self._obstacle: str | None = None

    @property
    def data(self) -> NDArray[np.float64]:
        return self._rounded(self.exact_data)

    @property
    def init(self) -> NDArray[np.float64]:
        return self._rounded(self.exact_init)

    def __repr__(self) -> str:
        n_samples, n_features = self.exact_data.shape
        return f"<Instance of {n_samples} points, {n_features} features and {len(self.exact_init)} centres>"

    def _exact_only(self, obstacle: str | None) -> Instance:
        self._obstacle = obstacle
        return self

    def _rounded(self, values: Exact) -> NDArray[np.float64]:
        if self._obstacle:
            raise ValueError(
                f"This instance is not slow in float64: {self._obstacle}. Give it to rational_lloyd."
            )
        return values.astype(np.float64)
