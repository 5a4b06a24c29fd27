"""Reads a table for a query of `TableKMeans`, and matches its columns and levels with those of the fit."""

from __future__ import annotations

import warnings

import numpy as np

from .._bridge.threads import Threads
from .._input.names import check_fitted_names
from .._types import Floats
from . import suspicions
from .columns import Columns
from .levels import MISSING, Levels
from .reading import (
    Values,
    codes_in,
    column_names,
    feature_names_of,
    for_each_column,
    listed,
    refuse_repeats,
    title,
)
from .schema import Column, Schema
from .text import odd_value
from .values import Key, Numbers, as_key, read_column

_CONTENTS = {"number": "numbers", "date": "dates", "duration": "durations", "time": "times of day"}


def read_for_query(
    table: Columns, schema: Schema, overall: Floats, factors: Floats, threads: Threads
) -> list[Values]:
    """The values of the schema's `used` columns. Only those with a positive factor are read."""
    scales = {
        column.name: (overall[features.start], factor)
        for (column, features), factor in zip(schema.features(), factors, strict=True)
    }
    needed = [column for column in schema.used if scales[column.name][1] > 0]
    positions = _positions(table, schema, needed)

    def read(column: Column) -> tuple[Values, str]:
        """The values, and a warning about them."""
        is_category = column.kind == "category"
        found = read_column(table, positions[column.name], title(column.name), as_levels=is_category)
        if isinstance(found, Levels) and is_category:
            keys = list(map(as_key, found.values))
            unseen, codes = set(keys) - column.codes.keys(), codes_in(column, keys, found)
            _refuse_other_type(column, unseen)
            return codes, suspicions.of_new_levels(column, unseen, found, codes) if unseen else ""
        _refuse_other_kind(column, found)
        values = found.values if isinstance(found, Numbers) else _missing(column, table.n_rows)
        return values, suspicions.of_new_dates(
            column, values, *scales[column.name]
        ) if column.kind == "date" else ""

    results = for_each_column(read, needed, table.n_rows, threads)
    found = {column.name: result for column, result in zip(needed, results, strict=True)}
    for name, (_, suspicion) in found.items():
        if suspicion:
            warnings.warn(f"{title(name)} {suspicion}", stacklevel=4)
    return [
        found[column.name][0] if column.name in found else _missing(column, table.n_rows)
        for column in schema.used
    ]


def _missing(column: Column, n_rows: int) -> Values:
    return np.broadcast_to(np.int32(MISSING) if column.kind == "category" else np.nan, n_rows)


def _positions(table: Columns, schema: Schema, needed: list[Column]) -> dict[Key, int]:
    """Where each of the `needed` columns is: by name if both tables have labels, and else by position."""
    if table.labels is None or schema.library == "numpy":
        if table.n_columns != len(schema.columns):
            requirement = f"TableKMeans is expecting {len(schema.columns)} features as input"
            raise ValueError(f"X has {table.n_columns} features, but {requirement}.")
        fitted = [column.name for column in schema.in_table_order]
        check_fitted_names(feature_names_of(fitted), feature_names_of(column_names(table)), "TableKMeans")
        return {column.name: column.position for column in needed}
    names = column_names(table)
    positions = {name: position for position, name in enumerate(names)}
    if absent := [
        column.name
        for column in sorted(needed, key=lambda column: column.position)
        if column.name not in positions
    ]:
        raise ValueError(
            f"X lacks these columns of the fit: {listed(absent)}. Its own are {listed(names)}. "
            "If their values are unknown, add them as columns of missing values."
        )
    refuse_repeats(names, {column.name for column in needed})
    return positions


def _refuse_other_type(column: Column, unseen: set[Key]) -> None:
    """Refuse text for a category of numbers or booleans, and the reverse. No level would match."""
    fitted = {isinstance(level, str) for level in (column.levels[0], column.levels[-1])}
    for key in unseen:
        if isinstance(key, str) not in fitted and str(key).strip():
            raise ValueError(
                f"{title(column.name)} holds the {type(key).__name__} {key!r}, but its levels in the fit "
                f"were like the {type(column.levels[0]).__name__} {column.levels[0]!r}. "
                "Read the column with one type in both tables."
            )


def _refuse_other_kind(column: Column, found: Numbers | Levels) -> None:
    """Refuse values of another kind than the fit's. A column with no value may have any type."""
    expected = _CONTENTS[column.kind] + " with a time zone" * (column.zone is not None)
    if isinstance(found, Numbers):
        contents = _CONTENTS[found.unit.kind] + " with a time zone" * (found.unit.zone is not None)
        if contents == expected or np.isnan(found.values).all():
            return
    elif found.values:
        contents = f"values such as {odd_value(found.values)}"
    else:
        return
    raise ValueError(f"{title(column.name)} had {expected} in the fit, but now has {contents}. Convert it.")
