"""From the columns of a table to the features that describe it: numbers, terms, levels and missing values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ._input.columns import Columns, Namer
from ._input.levels import MISSING, Levels
from ._input.measures import Unit, measured, parsed
from ._input.rows import Positions
from ._input.slices import slices
from ._probing.roles import Roles

#: Levels and gaps are columns of ones and zeros. Gaps mark the cells of a number that are not finite.
Kind: TypeAlias = Literal["numbers", "terms", "levels", "gaps"]

_NOT_FINITE: dict[str, Callable[[Any], Any]] = {"missing": np.isnan, "inf": np.isposinf, "-inf": np.isneginf}


class Block(NamedTuple):
    """Features of one kind."""

    #: An array or a CSR matrix. Values that are not finite are left out of the means.
    matrix: Any
    name: Namer
    #: For each feature, the position of the column that it describes.
    columns: Positions
    #: `None` is numbers or terms, as the values suggest.
    kind: Kind | None
    unit: Unit = Unit()


def blocks(
    table: Columns, positions: Positions, name: Namer, roles: Roles, kind: Kind | None
) -> Iterator[Block]:
    """The features of some columns. `kind` is that of the plain numbers among them."""
    is_number = table.plain[positions] & ~np.isin(positions, list(roles.encoded))
    for group, matrix in table.numbers(positions[is_number]):
        matrix = _with_gaps(matrix, group, roles.gaps)
        yield from _numbers(Block(matrix, partial(_name_at, name, group), group, kind))
    for position in positions[~is_number].tolist():
        yield from _column(table, position, name(position), roles)


def _name_at(name: Namer, positions: Positions, feature: int, suffix: str = "") -> str:
    return name(int(positions[feature])) + suffix


def _with_gaps(matrix: Any, positions: Positions, gaps: dict[int, Positions]) -> Any:
    """The matrix of some columns, with NaN in the cells that an imputer takes for missing."""
    places = np.flatnonzero(np.isin(positions, list(gaps)))
    if not len(places):
        return matrix
    rows = [gaps[position] for position in positions[places].tolist()]
    cells = np.concatenate(rows), places.repeat(list(map(len, rows)))
    if scipy.sparse.issparse(matrix):
        return (
            matrix + scipy.sparse.csr_array((np.full(len(cells[0]), np.nan), cells), matrix.shape)
        ).tocsr()
    matrix = matrix.astype(np.float64)
    matrix[cells] = np.nan
    return matrix


def _numbers(block: Block) -> Iterator[Block]:
    """A block of numbers, and the shares of its missing and infinite values."""
    yield block
    found = []
    for rows in slices(block.matrix.shape[0], block.matrix.size // block.matrix.shape[0] + 1):
        if scipy.sparse.issparse(part := block.matrix[rows]):
            odd = ~np.isfinite((part := part.tocoo()).data)
            found.append((part.data[odd], rows.start + part.row[odd], part.col[odd]))
        else:
            row, column = np.nonzero(~np.isfinite(part))
            found.append((part[row, column].astype(np.float64), rows.start + row, column))
    values, row, column = map(np.concatenate, zip(*found, strict=True))
    for label, test in _NOT_FINITE.items():
        if (hits := test(values)).any():
            features, places = np.unique(column[hits], return_inverse=True)
            shape = block.matrix.shape[0], len(features)
            ones = scipy.sparse.csr_array((np.ones(len(places)), (row[hits], places)), shape)
            name = partial(_name_at, block.name, features, suffix=f"={label}")
            yield Block(ones, name, block.columns[features], "gaps")


def _column(table: Columns, position: int, name: str, roles: Roles) -> Iterator[Block]:
    """The features of a column that does not hold plain amounts."""

    def numbers(values: NDArray[np.float64], unit: Unit) -> Iterator[Block]:
        return _numbers(Block(values[:, None], lambda _: name, np.array([position]), "numbers", unit))

    is_category = position in roles.encoded or table.is_categorical(position)
    if not is_category and position not in roles.gaps and (times := table.seconds(position)) is not None:
        yield from numbers(*times)
        return
    levels = Levels.of(table.column(position))
    levels.codes[roles.gaps.get(position, [])] = MISSING
    if is_category:
        yield _levels(levels, position, name)
    elif position in roles.digits:
        # Text that spells no number, such as "n/a", stays a level.
        amounts = levels.spread([parsed(value) for value in levels.values])
        yield Block(amounts[:, None], lambda _: name, np.array([position]), "numbers")
        yield _levels(levels, position, name, ~np.isfinite(amounts))
    elif (measures := _measures(levels)) is not None:
        yield from numbers(*measures)
    elif (vectors := _vectors(levels)) is not None:
        yield from _numbers(
            Block(vectors, lambda place: f"{name}[{place}]", np.full(vectors.shape[1], position), "numbers")
        )
    else:
        yield _levels(levels, position, name)


def _measures(levels: Levels) -> tuple[NDArray[np.float64], Unit] | None:
    """The column as numbers, if all its values are of one kind that has a mean."""
    numbers, unit = [], None
    for value in levels.values:
        if (measure := measured(value)) is None or (unit := unit or measure[1]).kind != measure[1].kind:
            return None
        numbers.append(measure[0])
    return levels.spread(numbers), unit or Unit()


def _vectors(levels: Levels) -> NDArray[np.float64] | None:
    """The column as a matrix, if all its values are vectors of numbers, and equally long."""
    first = levels.values[0]
    if not all(isinstance(value, tuple) and len(value) == len(first) > 0 for value in levels.values):
        return None
    if not all(cell is None or isinstance(cell, int | float) for value in levels.values for cell in value):
        return None
    vectors: NDArray[np.float64] = np.array([*levels.values, [np.nan] * len(first)], np.float64)
    return vectors[levels.codes]


def _levels(levels: Levels, position: int, name: str, rows: NDArray[np.bool_] | None = None) -> Block:
    """A feature for each level that some `rows` have, and one for the missing values if there are any."""
    rows = np.ones(len(levels.codes), bool) if rows is None else rows
    codes = levels.codes[rows] % (len(levels.values) + 1)
    is_used = np.bincount(codes, minlength=len(levels.values) + 1) > 0
    used, places = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[codes]
    ones = scipy.sparse.csr_array(
        (np.ones(len(codes)), places, np.r_[0, rows.cumsum()]), (len(rows), len(used))
    )
    # Text is quoted where it would read like the missing values, or like a level of another type.
    taken = {_spelled(value) for value in levels.values if not isinstance(value, str)}
    taken |= {"missing"} if is_used[-1] else set()

    def level_name(feature: int) -> str:
        if used[feature] == len(levels.values):
            return f"{name}=missing"
        value = levels.values[used[feature]]
        return f"{name}={repr(str(value)) if isinstance(value, str) and value in taken else _spelled(value)}"

    return Block(ones, level_name, np.full(len(used), position), "levels")


def _spelled(value: Any) -> str:
    # A missing value turns a column of integers into floats.
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)
