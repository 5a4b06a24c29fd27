"""Turns a table's columns into numeric features, whose means describe a cluster.

Numbers, dates and term weights are features as they are. A categorical column becomes one 0/1 feature for
each level, and a numeric column gets one for its missing values. The mean of such a feature is a share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._bridge.table import TableData
from .._tables.columns import Columns, Namer, find_cells
from .._tables.levels import MISSING, Levels
from .._tables.rows import Positions
from .._tables.units import Unit, parse_number
from .probing.roles import Roles

#: "levels" and "non_finite" are 0/1 features. The latter mark the NaNs or the infinities of a numeric column.
Kind: TypeAlias = Literal["numbers", "terms", "levels", "non_finite"]

_NOT_FINITE: dict[str, Callable[[Any], Any]] = {"missing": np.isnan, "inf": np.isposinf, "-inf": np.isneginf}


class Block(NamedTuple):
    """Features of one kind."""

    #: An array or a CSR matrix. Values that are not finite are left out of the means.
    matrix: Any
    name: Namer
    #: For each feature, the position of the column that it describes.
    columns: Positions
    #: `None` leaves the choice between "numbers" and "terms" to the values.
    kind: Kind | None
    unit: Unit = Unit()


def blocks(
    table: Columns, positions: Positions, name: Namer, roles: Roles, kind: Kind | None
) -> Iterator[Block]:
    """The features of some columns. The numeric columns among them give blocks of this `kind`."""
    is_number = table.is_numeric[positions] & ~np.isin(positions, list(roles.encoded))
    for group, matrix in table.numbers(positions[is_number]):
        matrix = _with_nans(matrix, group, roles.missing_rows)
        yield from _numbers(Block(matrix, partial(_name_at, name, group), group, kind))
    for position in positions[~is_number].tolist():
        yield from _column(table, position, name(position), roles)


def table_blocks(data: TableData, name: Namer) -> Iterator[Block]:
    """The features of the columns that count in a `TableKMeans`, with the values that the model gets."""
    for column, values in sorted(data.counting_columns(), key=lambda pair: pair[0].position):
        if column.kind == "category":
            yield _levels(Levels(values, column.levels), column.position, name(column.position))
        else:
            positions = np.array([column.position])
            yield from _numbers(
                Block(values[:, None], partial(_name_at, name, positions), positions, "numbers", column.unit)
            )


def _name_at(name: Namer, positions: Positions, feature: int, suffix: str = "") -> str:
    return name(int(positions[feature])) + suffix


def _with_nans(matrix: Any, positions: Positions, missing_rows: dict[int, Positions]) -> Any:
    """The matrix of some columns, with NaN in the cells that an imputer treats as missing."""
    indices = np.flatnonzero(np.isin(positions, list(missing_rows)))
    if not len(indices):
        return matrix
    rows = [missing_rows[position] for position in positions[indices].tolist()]
    cells = np.concatenate(rows), indices.repeat(list(map(len, rows)))
    if scipy.sparse.issparse(matrix):
        nans = scipy.sparse.csr_array((np.full(len(cells[0]), np.nan), cells), matrix.shape)
        return (matrix + nans).tocsr()
    matrix = matrix.astype(np.float64)
    matrix[cells] = np.nan
    return matrix


def _numbers(block: Block) -> Iterator[Block]:
    """The block itself, and then 0/1 features for its missing and infinite values, if it has any."""
    yield block
    values, row, column = find_cells(block.matrix, lambda cells: ~np.isfinite(cells))
    for label, test in _NOT_FINITE.items():
        if (hits := test(values)).any():
            features, indices = np.unique(column[hits], return_inverse=True)
            shape = block.matrix.shape[0], len(features)
            one_hot = scipy.sparse.csr_array((np.ones(len(indices)), (row[hits], indices)), shape)
            name = partial(_name_at, block.name, features, suffix=f"={label}")
            yield Block(one_hot, name, block.columns[features], "non_finite")


def _column(table: Columns, position: int, name: str, roles: Roles) -> Iterator[Block]:
    """The features of a column that is not numeric, or that an encoder treats as categorical."""

    def numbers(values: NDArray[np.float64], unit: Unit) -> Iterator[Block]:
        return _numbers(Block(values[:, None], lambda _: name, np.array([position]), "numbers", unit))

    is_category = position in roles.encoded or table.is_categorical(position)
    is_marked = position in roles.missing_rows
    if not is_category and not is_marked and (times := table.seconds(position)) is not None:
        yield from numbers(*times)
        return
    levels = Levels.of(table.column(position))
    levels.codes[roles.missing_rows.get(position, [])] = MISSING
    if is_category:
        yield _levels(levels, position, name)
    elif position in roles.numeric_text:
        # Text that is not a number, such as "n/a", stays a level.
        parsed = levels.per_row([parse_number(value) for value in levels.values])
        yield Block(parsed[:, None], lambda _: name, np.array([position]), "numbers")
        yield _levels(levels, position, name, ~np.isfinite(parsed))
    elif (converted := levels.as_numbers()) is not None:
        yield from numbers(*converted)
    elif (vectors := _vectors(levels)) is not None:
        yield from _numbers(
            Block(vectors, lambda index: f"{name}[{index}]", np.full(vectors.shape[1], position), "numbers")
        )
    else:
        yield _levels(levels, position, name)


def _vectors(levels: Levels) -> NDArray[np.float64] | None:
    """The column as a matrix, if all its values are numeric vectors of the same length."""
    first = levels.values[0]
    if not all(isinstance(value, tuple) and len(value) == len(first) > 0 for value in levels.values):
        return None
    if not all(cell is None or isinstance(cell, int | float) for value in levels.values for cell in value):
        return None
    vectors: NDArray[np.float64] = np.array([*levels.values, [np.nan] * len(first)], np.float64)
    return vectors[levels.codes]


def _levels(levels: Levels, position: int, name: str, rows: NDArray[np.bool_] | None = None) -> Block:
    """One-hot features for the levels in the rows of the mask `rows`. Missing values come last."""
    rows = np.ones(len(levels.codes), bool) if rows is None else rows
    # The modulo turns `MISSING`, which is -1, into the last code.
    codes = levels.codes[rows] % (len(levels.values) + 1)
    is_used = np.bincount(codes, minlength=len(levels.values) + 1) > 0
    used, indices = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]
    one_hot = scipy.sparse.csr_array(
        (np.ones(len(codes)), indices, np.r_[0, rows.cumsum()]), (len(rows), len(used))
    )
    # Text is quoted where it could be confused with "missing", or with a level of another type, as "1" and 1.
    ambiguous = {_format_level(value) for value in levels.values if not isinstance(value, str)}
    ambiguous |= {"missing"} if is_used[-1] else set()

    def level_name(feature: int) -> str:
        if used[feature] == len(levels.values):
            return f"{name}=missing"
        value = levels.values[used[feature]]
        is_ambiguous = isinstance(value, str) and value in ambiguous
        return f"{name}={repr(str(value)) if is_ambiguous else _format_level(value)}"

    return Block(one_hot, level_name, np.full(len(used), position), "levels")


def _format_level(value: Any) -> str:
    # pandas stores integers as floats if any is missing, and "region=10.0" would look odd.
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)
