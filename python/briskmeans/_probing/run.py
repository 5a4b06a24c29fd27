"""Runs a Pipeline's transformers over X, and checks that each output row is that of the same row of X."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._input.rows import Positions, copied, count_rows, taken
from .._input.slices import slices
from .._input.table import as_table, result_dtype
from .._pipeline import transformed

_SAMPLE_ROWS = 256
#: A row's output may depend on its position by these shares of its column's range and of the widest range.
#: That allows for BLAS's rounding in float32, and for steps that iterate to a tolerance.
_MOST_NOISE = 1e-3, 1e-4


class Run:
    """The output of some transformers for all of X. They get a copy, since a step may write to its input.

    `recording` are stand-ins for `transformers`, which are used for this one pass over all rows.
    """

    def __init__(self, transformers: list[Any], X: Any, recording: list[Any] | None = None) -> None:
        self.transformers, self.X, self.n_rows = transformers, X, count_rows(X)
        self.output = transformed(recording or transformers, copied(X))
        if count_rows(self.output) != self.n_rows:
            raise self._refusal()
        self.table = as_table(self.output)
        #: Some rows in random order, and their output when they are transformed on their own, if they can be.
        self.sample = random_rows(self.n_rows, _SAMPLE_ROWS)
        self.sample_output = self._output_of(self.sample)
        noise = _noise(self.sample_output, self.table.matrix[self.sample])
        if noise is None and len(self.sample) < self.n_rows:
            # A step such as `x - x.mean()` gives a sample other values, and yet keeps every row in its place.
            rows = random_rows(self.n_rows, self.n_rows)
            noise = _noise(self._output_of(rows), self.table.matrix[rows])
        if noise is None:
            raise self._refusal()
        self._tolerances = 4 * noise

    def changed_rows(self, found: Any, expected: Any) -> NDArray[np.bool_]:
        """Which rows of two outputs differ by more than their noise."""
        if found.shape != expected.shape or found.shape[1] != len(self._tolerances):
            return np.ones(expected.shape[0], bool)
        differences = _differences(found, expected)
        if not scipy.sparse.issparse(differences):
            return np.asarray(~(differences <= self._tolerances).all(axis=1))
        cells = differences.tocoo()
        changed = cells.row[~(cells.data <= self._tolerances[cells.col])]
        return np.bincount(changed, minlength=cells.shape[0]) > 0

    def _output_of(self, rows: Positions) -> Any:
        return tried(self.transformers, taken(self.X, rows))

    def _refusal(self) -> ValueError:
        """The error that names the first step to break the link between the rows of X and of the output."""
        rows = random_rows(self.n_rows, self.n_rows)
        straight, shuffled = copied(self.X), taken(self.X, rows)
        fault = "reorders the rows, or its output depends on their order or on chance"
        for step in self.transformers:
            straight, shuffled = attempt(step.transform, straight), attempt(step.transform, shuffled)
            if (count := attempt(count_rows, straight)) not in (None, self.n_rows):
                fault = f"drops or adds rows: it turns {self.n_rows} into {count}"
                break
            if shuffled is None or attempt(_has_moved, straight, shuffled, rows):
                break
        name = f"{type(step).__name__} (number {self.transformers.index(step) + 1})"
        return ValueError(
            f"The Pipeline's step {name} {fault}. So its clusters cannot be matched to the rows of X. "
            "Apply the steps up to that one to X first, and pass the rest of the Pipeline."
        )


def random_rows(n_rows: int, count: int, seed: int = 0) -> Positions:
    """At most `count` distinct rows in random order, which is never their own order."""
    rows = np.random.default_rng(seed).choice(n_rows, min(n_rows, count), replace=False).astype(np.intp)
    return np.roll(rows, 1) if (np.diff(rows) > 0).all() else rows


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of the user's code on rows that we made up, or `None` if it raises. It gives no warning."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*arguments)
        except MemoryError:
            raise
        except Exception:
            return None


def tried(transformers: list[Any], X: Any) -> Any:
    """The output as an array or a CSR matrix, or `None` if a step rejects these rows or drops some."""
    n_rows = count_rows(X)
    matrix = attempt(lambda: as_table(transformed(transformers, X)).matrix)
    return matrix if matrix is not None and matrix.shape[0] == n_rows else None


def _differences(found: Any, expected: Any) -> Any:
    """How far two outputs differ in each cell, beyond its last bits. It may be negative."""
    rounding = 16 * float(np.finfo(result_dtype(expected)).eps)
    if scipy.sparse.issparse(found) or scipy.sparse.issparse(expected):
        found, expected = scipy.sparse.csr_array(found), scipy.sparse.csr_array(expected)
    expected = expected.astype(np.float64, copy=False)
    with np.errstate(all="ignore"):
        return abs(found.astype(np.float64, copy=False) - expected) - rounding * abs(expected)


def _noise(found: Any, expected: Any) -> NDArray[np.float64] | None:
    """How far each column of two outputs for the same rows differs, or `None` if it is more than noise."""
    if found is None or found.shape != expected.shape:
        return None
    noise, low, high = (np.full(found.shape[1], start) for start in (0, np.inf, -np.inf))
    for rows in slices(found.shape[0], expected.size // found.shape[0] + 1):
        noise = np.fmax(noise, _extreme(_differences(found[rows], part := expected[rows]), np.fmax))
        low, high = np.fmin(low, _extreme(part, np.fmin)), np.fmax(high, _extreme(part, np.fmax))
    with np.errstate(all="ignore"):
        ranges = high - low
        too_far = (noise > _MOST_NOISE[0] * ranges + _MOST_NOISE[1] * np.fmax.reduce(ranges)).any()
    return None if too_far else noise


def _extreme(matrix: Any, pick: np.ufunc) -> NDArray[np.float64]:
    """Each column's `np.fmin` or `np.fmax`. Every column of a sparse matrix counts as having a zero."""
    if not scipy.sparse.issparse(matrix):
        return np.asarray(pick.reduce(matrix), np.float64)
    extremes = np.zeros(matrix.shape[1])
    pick.at(extremes, matrix.indices, matrix.data)
    return extremes


def _has_moved(straight: Any, shuffled: Any, rows: Positions) -> bool:
    """Whether a step's output for the `rows` of its input is not those rows of its output for all."""
    expected = taken(straight, rows)
    if (found := tried([], shuffled)) is not None:
        return _noise(found, as_table(expected).matrix) is None
    return bool((np.asarray(shuffled, object).astype(str) != np.asarray(expected, object).astype(str)).any())
