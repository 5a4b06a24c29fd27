"""The rows that a random sample would miss: those with extreme values, rare levels or missing values."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from .._input.columns import Columns
from .._input.levels import Levels
from .._input.rows import Positions, taken
from .._input.slices import slices

#: A column with more distinct values than this is continuous, or holds free text or identifiers.
_MOST_LEVELS = 5000
_RAREST_LEVELS = 200
#: This many of a column's first values show whether it repeats them, as codes do.
_HEAD = 1000


def extreme_rows(matrix: Any) -> Positions:
    """For each column of an array or a CSR matrix, the rows of its least value, greatest value and first NaN.

    The result has the shape (3, n_columns). Of a sparse matrix only stored values count. Row 0 stands in
    where a column has no such value.
    """
    found = np.zeros((3, matrix.shape[1]), np.intp)
    records = np.full(found.shape, -np.inf)
    for rows in slices(matrix.shape[0], 4 * (matrix.size // matrix.shape[0] + 1)):
        part = matrix[rows].astype(np.float64)
        if sparse := scipy.sparse.issparse(part):
            part = part.tocoo()
        gaps = np.isnan(values := part.data if sparse else part)
        scores = np.where(gaps, -np.inf, -values), np.where(gaps, -np.inf, values), gaps
        for score, record, best in zip(scores, records, found, strict=True):
            if sparse:
                rising = np.flatnonzero(score > record[part.col])
                rising = rising[np.argsort(score[rising])]
                # Of repeated indices, NumPy assigns the last.
                record[part.col[rising]] = score[rising]
                best[part.col[rising]] = rows.start + part.row[rising]
            else:
                better = (highest := score.max(axis=0)) > record
                record[better] = highest[better]
                best[better] = rows.start + score[:, better].argmax(axis=0)
    return found


def rare_rows(table: Columns, positions: Positions, *, with_codes: bool) -> Positions:
    """The rare rows of some columns. `with_codes` also looks for the rare levels of plain numbers."""
    found = [np.empty(0, np.intp)]
    for group, matrix in table.numbers(positions):
        found.append(extreme_rows(matrix).ravel())
        may_hold_codes = with_codes and not scipy.sparse.issparse(matrix)
        for column in map(table.column, group.tolist() if may_hold_codes else []):
            if 2 * len(Levels.of(column[:_HEAD]).values) <= _HEAD:
                found.append(_rarest(column))
    for position in positions[~table.plain[positions]].tolist():
        if (times := table.seconds(position)) is not None:
            found.append(extreme_rows(times[0][:, None]).ravel())
        else:
            found.append(np.flatnonzero(table.missing(position))[:1])
        found.append(_rarest(table.column(position)))
    return np.concatenate(found)


def contrasting_rows(table: Columns, positions: Positions, rows: Positions) -> Positions:
    """For each of some columns, two rows whose values differ, in an array of the shape (2, n_columns).

    Those of plain numbers have the column's extremes. The others are among `rows`.
    """
    found = np.empty((2, len(positions)), np.intp)
    for group, matrix in table.numbers(positions):
        found[:, np.searchsorted(positions, group)] = extreme_rows(matrix)[1::-1]
    for place in np.flatnonzero(~table.plain[positions]):
        codes = Levels.of(taken(table.column(int(positions[place])), rows)).codes
        found[:, place] = rows[0], rows[np.argmax(codes != codes[0])]
    return found


def _rarest(column: Any) -> Positions:
    """A row of each of the rarest levels."""
    codes = Levels.of(column, _MOST_LEVELS).codes + 1
    counts = np.bincount(codes)
    rows = np.zeros(len(counts), np.intp)
    rows[codes] = np.arange(len(codes))
    return rows[np.argsort(counts, kind="stable")[:_RAREST_LEVELS]]
