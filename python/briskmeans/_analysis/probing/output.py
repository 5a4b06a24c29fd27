"""Runs a Pipeline's transformers on all of X, and checks that output row i comes from input row i.

Labels belong to the output's rows, and are used to describe the rows of X. So a step that drops or reorders
rows would silently give wrong summaries.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ..._input.slices import row_slices
from ..._input.table import Table, as_table, result_dtype
from ..._tables.rows import Positions, copy_rows, count_rows, take_rows
from ..pipeline import apply_steps
from .hooks import HookedSteps
from .sampling import random_rows

_SAMPLE_ROWS = 256
#: A row's output may vary with its position in X by the first share of its column's range, plus the second
#: share of the widest column's range. That allows for BLAS in float32, and for steps with a tolerance.
_OWN_RANGE_SHARE, _WIDEST_RANGE_SHARE = 1e-3, 1e-4


class PipelineOutput:
    """The output of `transformers` for all of X. They get a copy of X, because a step may write to its input.

    With `hooked`, this one pass over all rows goes through its steps, so that its hooks can record.
    `convert` turns an output into numbers.
    """

    def __init__(
        self,
        transformers: list[Any],
        X: Any,
        hooked: HookedSteps | None = None,
        convert: Callable[[Any], Table] = as_table,
    ) -> None:
        self.transformers, self.X, self.n_rows = transformers, X, count_rows(X)
        #: The output as the last step returned it.
        self.native = apply_steps(hooked.steps if hooked else transformers, copy_rows(X))
        if count_rows(self.native) != self.n_rows:
            raise self._row_order_error()
        self.table = convert(self.native)
        #: Random rows in random order, and their output when transformed alone (`None` if that fails).
        self.sample = random_rows(self.n_rows, _SAMPLE_ROWS)
        self.sample_output = try_transform(transformers, take_rows(X, self.sample), convert)
        noise = _noise(self.sample_output, self.table.matrix[self.sample])
        if noise is None and len(self.sample) < self.n_rows:
            # A step such as `x - x.mean()` keeps the row order, but gives a sample different values. Only a
            # permutation of all rows can tell it from a step that reorders them.
            rows = random_rows(self.n_rows, self.n_rows)
            noise = _noise(try_transform(transformers, take_rows(X, rows), convert), self.table.matrix[rows])
        if noise is None:
            raise self._row_order_error()
        self._tolerances = 4 * noise

    def changed_rows(self, found: Any, expected: Any) -> NDArray[np.bool_]:
        """Which rows of two outputs differ by more than the transformers' numerical noise."""
        if found.shape != expected.shape or found.shape[1] != len(self._tolerances):
            return np.ones(expected.shape[0], bool)
        differences = _differences(found, expected)
        if not scipy.sparse.issparse(differences):
            return np.asarray(~(differences <= self._tolerances).all(axis=1))
        cells = differences.tocoo()
        changed = cells.row[~(cells.data <= self._tolerances[cells.col])]
        return np.bincount(changed, minlength=cells.shape[0]) > 0

    def _row_order_error(self) -> ValueError:
        """An error that names the first step whose output rows do not correspond to its input rows."""
        rows = random_rows(self.n_rows, self.n_rows)
        ordered, shuffled = copy_rows(self.X), take_rows(self.X, rows)
        fault = "reorders the rows, or its output depends on their order or on chance"
        for step in self.transformers:
            ordered, shuffled = try_quietly(step.transform, ordered), try_quietly(step.transform, shuffled)
            if (count := try_quietly(count_rows, ordered)) not in (None, self.n_rows):
                fault = f"drops or adds rows: it turns {self.n_rows} into {count}"
                break
            if shuffled is None or try_quietly(_depends_on_order, ordered, shuffled, rows):
                break
        name = f"{type(step).__name__} (number {self.transformers.index(step) + 1})"
        return ValueError(
            f"The Pipeline's step {name} {fault}. So its clusters cannot be matched to the rows of X. "
            "Apply the steps up to that one to X first, and pass the rest of the Pipeline."
        )


def try_quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call user code on rows that we made up. Return `None` if it raises, and hide its warnings."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*arguments)
        except MemoryError:
            raise
        except Exception:
            return None


def try_transform(transformers: list[Any], X: Any, convert: Callable[[Any], Table] = as_table) -> Any:
    """The output as an array or a CSR matrix, or `None` if a step rejects these rows or drops some."""
    n_rows = count_rows(X)
    matrix = try_quietly(lambda: convert(apply_steps(transformers, X)).matrix)
    return matrix if matrix is not None and matrix.shape[0] == n_rows else None


def _differences(found: Any, expected: Any) -> Any:
    """`|found - expected| - 16 eps |expected|` for each cell, so that rounding errors are not positive."""
    rounding = 16 * float(np.finfo(result_dtype(expected)).eps)
    if scipy.sparse.issparse(found) or scipy.sparse.issparse(expected):
        found, expected = scipy.sparse.csr_array(found), scipy.sparse.csr_array(expected)
    expected = expected.astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        return abs(found.astype(np.float64, copy=False) - expected) - rounding * abs(expected)


def _noise(found: Any, expected: Any) -> NDArray[np.float64] | None:
    """Each column's largest difference between two outputs, or `None` if one is too large to be noise."""
    if found is None or found.shape != expected.shape:
        return None
    noise, low, high = (np.full(found.shape[1], start) for start in (0, np.inf, -np.inf))
    for rows in row_slices(expected):
        noise = np.fmax(noise, _extreme(_differences(found[rows], part := expected[rows]), np.fmax))
        low, high = np.fmin(low, _extreme(part, np.fmin)), np.fmax(high, _extreme(part, np.fmax))
    with np.errstate(all="ignore"):
        ranges = high - low
        too_far = (noise > _OWN_RANGE_SHARE * ranges + _WIDEST_RANGE_SHARE * np.fmax.reduce(ranges)).any()
    return None if too_far else noise


def _extreme(matrix: Any, pick: np.ufunc) -> NDArray[np.float64]:
    """Each column's `np.fmin` or `np.fmax`. Every column of a sparse matrix counts as having a zero."""
    if not scipy.sparse.issparse(matrix):
        return np.asarray(pick.reduce(matrix), np.float64)
    extremes = np.zeros(matrix.shape[1])
    pick.at(extremes, matrix.indices, matrix.data)
    return extremes


def _depends_on_order(ordered: Any, shuffled: Any, rows: Positions) -> bool:
    """Whether `shuffled`, a step's output for `X[rows]`, differs from `ordered[rows]`."""
    expected = take_rows(ordered, rows)
    if (found := try_transform([], shuffled)) is not None:
        return _noise(found, as_table(expected).matrix) is None
    # The output is not numeric.
    return bool((np.asarray(shuffled, object).astype(str) != np.asarray(expected, object).astype(str)).any())
