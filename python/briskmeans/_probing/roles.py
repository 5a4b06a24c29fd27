"""What a column's values mean to the Pipeline: codes of categories, marks of missing values, or digits."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._input.columns import Columns, is_table
from .._input.levels import Levels, cells_of, is_missing
from .._input.measures import measured
from .._input.rows import Positions, taken
from .probes import Probes, Source
from .reading import culprits
from .shuffling import with_texts
from .taps import Change, Encoder, Imputer, Reader, gaps_of

_NUMBER = re.compile(r"(\s*[+-]?)(\d+\.?\d*([eE][+-]?\d+)?\s*|\.\d+\s*)")
#: The sample is shuffled until about this many rows have been seen, so that no match is by chance.
_ROWS_TO_MATCH = 64
#: From here on, float64 does not hold every integer.
_EXACT_INTEGERS = 2**53


class Roles(NamedTuple):
    """Each is keyed by the positions of a source's columns."""

    #: The columns that an encoder turns into categories.
    encoded: set[int]
    #: The rows whose value an imputer takes for missing.
    gaps: dict[int, Positions]
    #: The columns of text that the Pipeline reads as numbers.
    digits: set[int]

    @classmethod
    def of(cls, probes: Probes, source: Source) -> Roles:
        roles, columns = cls(set(), {}, set()), source.candidates
        encoders = [tap for tap in probes.taps if isinstance(tap, Encoder)]
        marked = _marked_gaps(probes, source)
        if len(columns) and (encoders or marked):
            rare = [
                source.rare_rows(columns),
                *(rows[:1] for gaps in marked.values() for rows in gaps.values()),
            ]
            trace = _Trace(probes, source, np.concatenate(rare), [*encoders, *marked])
            for encoder in encoders:
                # The ranks that an ordinal encoder gives to numbers are still amounts.
                roles.encoded.update(
                    column
                    for column in trace.encoded_by(encoder)
                    if not (encoder.keeps_order and source.table.plain[column])
                )
            for imputer, gaps in marked.items():
                for place, rows in gaps.items():
                    for column in trace.imputed_by(imputer, place):
                        roles.gaps[column] = np.union1d(roles.gaps.get(column, rows), rows)
        if source.maker is None:
            others = columns[~source.table.plain[columns]].tolist()
            roles.digits.update(_digits(probes, source, [c for c in others if c not in roles.encoded]))
        return roles


def _marked_gaps(probes: Probes, source: Source) -> dict[Imputer, dict[int, Positions]]:
    """The imputers' gaps that are not simply the missing cells of one of the source's columns."""
    imputers = [tap for tap in probes.taps if isinstance(tap, Imputer) and tap.gaps]
    if not imputers:
        return {}
    plain = {rows.tobytes() for rows in gaps_of(source.table, source.candidates).values()}
    marked = {
        imputer: {
            place: rows
            for place, rows in imputer.gaps.items()
            if not is_missing(imputer.step.missing_values) or rows.tobytes() not in plain
        }
        for imputer in imputers
    }
    return {imputer: gaps for imputer, gaps in marked.items() if gaps}


class _Trace:
    """A source's columns beside the input of some steps, for a sample and for shuffles of it.

    Each column is shuffled on its own. So a step's input still agrees with a column only if it comes from it.
    """

    def __init__(self, probes: Probes, source: Source, rare: Positions, readers: list[Reader]) -> None:
        rows, self._columns = probes.thorough_sample(rare).rows, source.candidates
        keys = _keys(Columns(taken(source.table.native, rows)), self._columns)
        # A column that is constant in a sample with its rare rows cannot be traced, and has no feature.
        varies = (keys != keys[0]).any(axis=0)
        keys, self._columns = keys[:, varies], self._columns[varies]
        places = np.repeat(np.arange(len(rows))[:, None], len(self._columns), axis=1)
        own, seen = [], []
        for turn in range(int(np.clip(_ROWS_TO_MATCH // len(rows), 2, 12)) if varies.any() else 0):
            for reader in readers:
                reader.seen = None
            if probes.output(rows, source, Change(self._columns, rows[places]) if turn else None) is not None:
                own.append(np.take_along_axis(keys, places, axis=0))
                seen.append([_keys_of_input(reader, len(rows)) for reader in readers])
            places = probes.random.permuted(places, axis=0)
        self._keys = np.vstack(own) if own else np.empty((0, len(self._columns)))
        self._inputs = {
            reader: np.vstack([found[index] for found in seen]) if seen else np.empty((0, 0))
            for index, reader in enumerate(readers)
        }

    def encoded_by(self, encoder: Encoder) -> list[int]:
        """The columns that decide a column of the encoder's input, and keep at least half of their distinct
        values on the way. With fewer, the encoder gets bins of an amount.
        """
        found = []
        twins, counts = _twins(self._keys)
        for seen in self._inputs[encoder].T:
            codes = np.unique(seen, return_inverse=True)[1]
            # Only repeated values can show that a column decides another.
            fitting = np.flatnonzero((counts <= 2 * (codes.max() + 1)) & (2 * counts <= len(codes)))
            if codes.any():
                found += self._matching(fitting, partial(_decides, twins, codes))
        return found

    def imputed_by(self, imputer: Imputer, place: int) -> list[int]:
        """The columns whose values reach a column of the imputer's input unchanged, apart from its gaps."""
        if place >= self._inputs[imputer].shape[1]:
            return []
        seen = self._inputs[imputer][:, place]
        if np.isnan(seen).all():
            return []
        return self._matching(np.arange(len(self._columns)), partial(_reaches, self._keys, seen))

    def _matching(self, places: Positions, agrees: Callable[[slice, Positions], Any]) -> list[int]:
        """The last few rows rule most columns out, which keeps the work far below rows x columns x inputs."""
        for count in (2, 16, len(self._keys)):
            places = places[agrees(slice(-count, None), places).all(axis=0)]
        return list(self._columns[places].tolist())


def _decides(twins: Positions, codes: Positions, rows: slice, places: Positions) -> Any:
    return codes[twins[rows][:, places]] == codes[rows, None]


def _reaches(keys: NDArray[np.float64], seen: NDArray[np.float64], rows: slice, places: Positions) -> Any:
    own, other = keys[rows][:, places], seen[rows, None]
    # A step on the way may round to float32. NaN agrees with everything.
    with np.errstate(invalid="ignore"):
        return ~(np.abs(own - other) > 2e-7 * np.abs(other))


def _twins(keys: NDArray[np.float64]) -> tuple[Positions, Positions]:
    """For each cell, the previous row with the same value in its column, or else its own row. And each
    column's number of distinct values.
    """
    order = np.argsort(keys, axis=0, kind="stable")
    ranked = np.take_along_axis(keys, order, axis=0)
    repeats = ranked[1:] == ranked[:-1]
    twins = np.empty_like(order)
    np.put_along_axis(twins, order, np.r_[order[:1], np.where(repeats, order[:-1], order[1:])], axis=0)
    return twins, (~np.isnan(keys)).sum(axis=0) - repeats.sum(axis=0)


def _keys_of_input(reader: Reader, n_rows: int) -> NDArray[np.float64]:
    """The reader of a branch that got no columns is never called."""
    if not is_table(reader.seen) or (table := Columns(reader.seen)).n_rows != n_rows:
        return np.empty((n_rows, 0))
    return _keys(table, np.arange(table.n_columns))


def _keys(table: Columns, columns: Positions) -> NDArray[np.float64]:
    """Numbers that are equal where cells are equal, with NaN for missing cells."""
    keys = np.zeros((table.n_rows, len(columns)))
    for group, matrix in table.numbers(columns):
        keys[:, np.searchsorted(columns, group)] = (
            matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
        )
    for place in np.flatnonzero(~table.plain[columns] | (np.abs(keys) >= _EXACT_INTEGERS).any(axis=0)):
        levels = Levels.of(table.column(int(columns[place])))
        keys[:, place] = levels.spread(list(map(_key, levels.values)))
    return keys


def _key(value: Any) -> float:
    is_long = isinstance(value, int) and abs(value) >= _EXACT_INTEGERS
    measure = None if is_long else measured(value)
    return hash(value) % _EXACT_INTEGERS if measure is None else measure[0]


def _digits(probes: Probes, source: Source, columns: list[int]) -> list[int]:
    """The columns of text that the Pipeline reads as numbers: a leading zero then changes nothing."""
    columns = [column for column in columns if not source.table.is_categorical(column)]
    if not columns:
        return []
    sample = probes.thorough_sample(source.rare_rows(np.array(columns)))
    padded = {}
    for column in columns:
        cells = cells_of(taken(source.table.column(column), sample.rows))
        if any(isinstance(cell, str) and _NUMBER.fullmatch(cell) for cell in cells):
            padded[column] = [_padded(cell) for cell in cells]

    def minds_spelling(group: Positions) -> bool:
        X = taken(probes.run.X, sample.rows)
        for column in group.tolist():
            X = with_texts(X, column, padded[column])
        output = probes.output(sample.rows, X=X)
        return output is None or bool(probes.run.changed_rows(output, sample.output).any())

    return list(padded.keys() - set(culprits(np.array(list(padded), np.intp), minds_spelling).tolist()))


def _padded(cell: Any) -> Any:
    match = _NUMBER.fullmatch(cell) if isinstance(cell, str) else None
    return f"{match[1]}0{match[2]}" if match else cell
