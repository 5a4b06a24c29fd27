"""Chooses the rows for a probe.

A column may affect the output only in a few rows, which a random sample would miss. Those are usually the
rows with an extreme value, a rare level or a missing value, here called the column's *unusual* rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ..._input.slices import row_slices
from ..._tables.columns import Columns
from ..._tables.levels import Levels
from ..._tables.rows import Positions, take_rows

#: The search for rare levels stops at this count. The column is then continuous, free text or an identifier.
_MAX_LEVELS = 5000
_RAREST_LEVELS = 200
#: A numeric column may hold category codes if at most half of its first `_HEAD` values are distinct.
_HEAD = 1000


def random_rows(n_rows: int, count: int) -> Positions:
    """Up to `count` distinct rows in random order. That is never ascending, which would hide a sort."""
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, count), replace=False).astype(np.intp)
    return np.roll(rows, 1) if (np.diff(rows) > 0).all() else rows


def extreme_rows(matrix: Any) -> Positions:
    """For each column of an array or a CSR matrix, the rows of its minimum, its maximum and a NaN.

    The result has the shape (3, n_columns). In a sparse matrix only stored values count. Where a column has
    no such value, the result is row 0.
    """
    found = np.zeros((3, matrix.shape[1]), np.intp)
    best_scores = np.full(found.shape, -np.inf)
    for rows in row_slices(matrix, cost=4):
        part = matrix[rows].astype(np.float64)
        if sparse := scipy.sparse.issparse(part):
            part = part.tocoo()
        is_nan = np.isnan(values := part.data if sparse else part)
        # Each of the three is the row that maximises one of these scores.
        scores = np.where(is_nan, -np.inf, -values), np.where(is_nan, -np.inf, values), is_nan
        for score, best_score, best_row in zip(scores, best_scores, found, strict=True):
            if sparse:
                better = np.flatnonzero(score > best_score[part.col])
                # NumPy assigns the last of repeated indices, so the highest score must come last.
                better = better[np.argsort(score[better])]
                best_score[part.col[better]] = score[better]
                best_row[part.col[better]] = rows.start + part.row[better]
            else:
                better = (highest := score.max(axis=0)) > best_score
                best_score[better] = highest[better]
                best_row[better] = rows.start + score[:, better].argmax(axis=0)
    return found


def unusual_rows(table: Columns, positions: Positions, *, with_codes: bool) -> Positions:
    """The unusual rows of some columns. `with_codes` also looks for rare values in numeric columns."""
    found = [np.empty(0, np.intp)]
    for group, matrix in table.numbers(positions):
        found.append(extreme_rows(matrix).ravel())
        may_hold_codes = with_codes and not scipy.sparse.issparse(matrix)
        for column in map(table.column, group.tolist() if may_hold_codes else []):
            if 2 * len(Levels.of(column[:_HEAD]).values) <= _HEAD:
                found.append(_rarest_level_rows(column))
    for position in positions[~table.is_numeric[positions]].tolist():
        if (times := table.seconds(position)) is not None:
            found.append(extreme_rows(times[0][:, None]).ravel())
        else:
            found.append(np.flatnonzero(table.missing(position))[:1])
        found.append(_rarest_level_rows(table.column(position)))
    return np.concatenate(found)


def differing_rows(table: Columns, positions: Positions, rows: Positions) -> Positions:
    """For each of some columns, two rows whose values differ if possible. The shape is (2, n_columns).

    For a numeric column they are the rows of its maximum and minimum. For any other they are among `rows`.
    """
    found = np.empty((2, len(positions)), np.intp)
    for group, matrix in table.numbers(positions):
        found[:, np.searchsorted(positions, group)] = extreme_rows(matrix)[1::-1]
    for index in np.flatnonzero(~table.is_numeric[positions]):
        codes = Levels.of(take_rows(table.column(int(positions[index])), rows)).codes
        found[:, index] = rows[0], rows[np.argmax(codes != codes[0])]
    return found


def row_of_each(codes: NDArray[Any]) -> Positions:
    """For each code from 0 to the highest, the last row that has it, or row 0 if there is none."""
    rows = np.zeros(codes.max() + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return rows


def _rarest_level_rows(column: Any) -> Positions:
    # Adding 1 makes the missing values a level like any other.
    codes = Levels.of(column, _MAX_LEVELS).codes + 1
    return row_of_each(codes)[np.argsort(np.bincount(codes), kind="stable")[:_RAREST_LEVELS]]
