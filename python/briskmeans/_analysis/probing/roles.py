"""Finds out how a Pipeline interprets a column, where the column's type does not say.

Integers may be category codes, -999 may mean a missing value, and text may be read as numbers. Each of these
changes how the column should be described.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import OrdinalEncoder

from ..._input.sparse import dense
from ..._tables.columns import Columns, is_table
from ..._tables.levels import Levels, cells_of, is_missing
from ..._tables.rows import Positions, take_rows
from ..._tables.units import as_number
from .dependence import find_positives
from .hooks import Change, EncoderHook, ImputerHook, InputHook
from .probes import Origin, Probes
from .writing import with_texts

#: A decimal number as text. The first group is its sign, and the second the rest.
_NUMBER = re.compile(r"(\s*[+-]?)(\d+\.?\d*([eE][+-]?\d+)?\s*|\.\d+\s*)")
#: A small sample is shuffled until about this number of rows have been seen, to rule out chance matches.
_ROWS_TO_MATCH = 64
#: Float64 holds every integer below this.
_EXACT_INTEGERS = 2**53


class Roles(NamedTuple):
    """Columns are given by their positions in an `Origin`'s table."""

    #: The columns that an encoder treats as categorical.
    encoded: set[int]
    #: For each column, the rows that an imputer treats as missing because of a marker such as -999.
    missing_rows: dict[int, Positions]
    #: The columns of text that the Pipeline reads as numbers.
    numeric_text: set[int]

    @classmethod
    def of(cls, probes: Probes, origin: Origin) -> Roles:
        roles, columns = cls(set(), {}, set()), origin.candidates
        encoders = [hook for hook in probes.hooked.hooks if isinstance(hook, EncoderHook)]
        marked = _marked_as_missing(probes, origin)
        if len(columns) and (encoders or marked):
            first_marked = [rows[:1] for by_column in marked.values() for rows in by_column.values()]
            unusual = np.concatenate([origin.unusual_rows(columns), *first_marked])
            trace = _Trace(probes, origin, unusual, [*encoders, *marked])
            for encoder in encoders:
                # An ordinal encoder keeps the order of numbers, so their mean still describes them.
                is_ordinal = isinstance(encoder.step, OrdinalEncoder)
                encoded = trace.encoded_by(encoder)
                roles.encoded.update(j for j in encoded if not (is_ordinal and origin.table.is_numeric[j]))
            for imputer, by_column in marked.items():
                for input_column, rows in by_column.items():
                    for column in trace.imputed_by(imputer, input_column):
                        roles.missing_rows[column] = np.union1d(roles.missing_rows.get(column, rows), rows)
        if origin.hook is None:
            others = [
                j for j in columns[~origin.table.is_numeric[columns]].tolist() if j not in roles.encoded
            ]
            roles.numeric_text.update(_numeric_text(probes, origin, others))
        return roles


def _marked_as_missing(probes: Probes, origin: Origin) -> dict[ImputerHook, dict[int, Positions]]:
    """The imputers' `missing_rows`, without those that are just the NaNs or nulls of a column of `origin`."""
    imputers = [hook for hook in probes.hooked.hooks if isinstance(hook, ImputerHook) and hook.missing_rows]
    if not imputers:
        return {}
    nulls = {rows.tobytes() for rows in origin.table.rows_holding(np.nan, origin.candidates).values()}
    marked: dict[ImputerHook, dict[int, Positions]] = {}
    for imputer in imputers:
        for column, rows in imputer.missing_rows.items():
            if not is_missing(imputer.step.missing_values) or rows.tobytes() not in nulls:
                marked.setdefault(imputer, {})[column] = rows
    return marked


class _Trace:
    """Matches the input columns of encoders and imputers to the columns of `origin` that they come from.

    It records both sides for a sample, and for shuffles of it. Each column is shuffled independently, so a
    column that is merely correlated with a step's input stops agreeing with it.
    """

    def __init__(self, probes: Probes, origin: Origin, unusual: Positions, hooks: list[InputHook]) -> None:
        rows, self._columns = probes.thorough_sample(unusual).rows, origin.candidates
        keys = _keys(Columns(take_rows(origin.table.native, rows)), self._columns)
        # A column that is constant even with its unusual rows cannot be traced, and sets no cluster apart.
        varies = (keys != keys[0]).any(axis=0)
        keys, self._columns = keys[:, varies], self._columns[varies]
        order = np.repeat(np.arange(len(rows))[:, None], len(self._columns), axis=1)
        given, seen = [], []
        for turn in range(int(np.clip(_ROWS_TO_MATCH // len(rows), 2, 12)) if varies.any() else 0):
            for hook in hooks:
                hook.seen = None
            if probes.output(rows, origin, Change(self._columns, rows[order]) if turn else None) is not None:
                given.append(np.take_along_axis(keys, order, axis=0))
                seen.append([_keys_of_input(hook, len(rows)) for hook in hooks])
            order = probes.random.permuted(order, axis=0)
        #: The rows of all probes, stacked: as the Pipeline got them, and as each hook's step got them.
        self._keys = np.vstack(given) if given else np.empty((0, len(self._columns)))
        self._inputs = {
            hook: np.vstack([inputs[index] for inputs in seen]) if seen else np.empty((0, 0))
            for index, hook in enumerate(hooks)
        }

    def encoded_by(self, encoder: EncoderHook) -> list[int]:
        """The columns of which some input column of the encoder is a function.

        That function must keep at least half of the distinct values. With fewer, it is a binning of numbers.
        """
        found = []
        previous, n_distinct = _previous_equal_rows(self._keys)
        for seen in self._inputs[encoder].T:
            codes = np.unique(seen, return_inverse=True)[1]
            # Anything is a function of a column without repeated values, so such a column proves nothing.
            possible = np.flatnonzero((n_distinct <= 2 * (codes.max() + 1)) & (2 * n_distinct <= len(codes)))
            if codes.any():
                found += self._matching(possible, partial(_has_same_code, previous, codes))
        return found

    def imputed_by(self, imputer: ImputerHook, input_column: int) -> list[int]:
        """The columns that equal an input column of the imputer, wherever neither is NaN."""
        inputs = self._inputs[imputer]
        if input_column >= inputs.shape[1] or np.isnan(seen := inputs[:, input_column]).all():
            return []
        return self._matching(np.arange(len(self._columns)), partial(_has_same_value, self._keys, seen))

    def _matching(self, indices: Positions, agrees: Callable[[slice, Positions], Any]) -> list[int]:
        """Those of `self._columns[indices]` that agree in all rows.

        The last few rows rule most columns out, which keeps the work far below rows x columns x inputs.
        """
        for count in (2, 16, len(self._keys)):
            indices = indices[agrees(slice(-count, None), indices).all(axis=0)]
        return list(self._columns[indices].tolist())


def _has_same_code(previous: Positions, codes: Positions, rows: slice, columns: Positions) -> Any:
    return codes[previous[rows][:, columns]] == codes[rows, None]


def _has_same_value(keys: NDArray[Any], seen: NDArray[Any], rows: slice, columns: Positions) -> Any:
    given, found = keys[rows][:, columns], seen[rows, None]
    # An earlier step may round to float32. NaN agrees with everything.
    with np.errstate(invalid="ignore"):
        return ~(np.abs(given - found) > 2e-7 * np.abs(found))


def _previous_equal_rows(keys: NDArray[np.float64]) -> tuple[Positions, Positions]:
    """For each cell, the previous row with the same value in its column, or its own row if there is none.

    The second result is each column's number of distinct values.
    """
    order = np.argsort(keys, axis=0, kind="stable")
    ranked = np.take_along_axis(keys, order, axis=0)
    repeats = ranked[1:] == ranked[:-1]
    previous = np.empty_like(order)
    np.put_along_axis(previous, order, np.r_[order[:1], np.where(repeats, order[:-1], order[1:])], axis=0)
    return previous, (~np.isnan(keys)).sum(axis=0) - repeats.sum(axis=0)


def _keys_of_input(hook: InputHook, n_rows: int) -> NDArray[np.float64]:
    # scikit-learn never calls a branch that got no columns, so its hook may have seen nothing.
    if not is_table(hook.seen) or (table := Columns(hook.seen)).n_rows != n_rows:
        return np.empty((n_rows, 0))
    return _keys(table, np.arange(table.n_columns))


def _keys(table: Columns, columns: Positions) -> NDArray[np.float64]:
    """A float for each cell, of any type, such that equal cells get equal floats. Missing cells get NaN."""
    keys = np.zeros((table.n_rows, len(columns)))
    for group, matrix in table.numbers(columns):
        keys[:, np.searchsorted(columns, group)] = dense(matrix)
    for index in np.flatnonzero(~table.is_numeric[columns] | (np.abs(keys) >= _EXACT_INTEGERS).any(axis=0)):
        levels = Levels.of(table.column(int(columns[index])))
        keys[:, index] = levels.per_row(list(map(_key, levels.values)))
    return keys


def _key(value: Any) -> float:
    is_huge = isinstance(value, int) and abs(value) >= _EXACT_INTEGERS
    number = None if is_huge else as_number(value)
    return hash(value) % _EXACT_INTEGERS if number is None else number[0]


def _numeric_text(probes: Probes, origin: Origin, columns: list[int]) -> set[int]:
    """The columns of text that the Pipeline reads as numbers. In those, a leading zero changes no output."""
    columns = [column for column in columns if not origin.table.is_categorical(column)]
    if not columns:
        return set()
    sample = probes.thorough_sample(origin.unusual_rows(np.array(columns)))
    padded = {}
    for column in columns:
        cells = cells_of(take_rows(origin.table.column(column), sample.rows))
        if any(isinstance(cell, str) and _NUMBER.fullmatch(cell) for cell in cells):
            padded[column] = [_with_leading_zero(cell) for cell in cells]

    def padding_matters(group: Positions) -> bool:
        X = take_rows(probes.baseline.X, sample.rows)
        for column in group.tolist():
            X = with_texts(X, column, padded[column])
        output = probes.output(sample.rows, X=X)
        return output is None or bool(probes.baseline.changed_rows(output, sample.output).any())

    return set(padded) - set(find_positives(np.array(list(padded), np.intp), padding_matters).tolist())


def _with_leading_zero(cell: Any) -> Any:
    match = _NUMBER.fullmatch(cell) if isinstance(cell, str) else None
    return f"{match[1]}0{match[2]}" if match else cell
