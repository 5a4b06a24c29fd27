"""Gives a `TableKMeans`' centres as a table, in the library, the columns and the units of its fit."""

from __future__ import annotations

from datetime import datetime, timedelta
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import Floats
from .schema import Column, Schema


def centers_table(schema: Schema, centers: Floats) -> Any:
    """A row for each centre, with its means and its commonest levels. A tie goes to the first level."""
    found = {column.name: _cells(column, centers[:, features]) for column, features in schema.features()}
    cells = [found.get(column.name, np.full(len(centers), np.nan)) for column in schema.in_table_order]
    if schema.library == "numpy":
        lists = [column.tolist() for column in cells]
        is_real = all(isinstance(cell, int | float) for column in lists for cell in column)
        return np.array(lists, np.float64 if is_real else object).T
    library, pairs = import_module(schema.library), zip(schema.in_table_order, cells, strict=True)
    convert = {"pandas": _pandas_column, "polars": _polars_column, "pyarrow": _arrow_column}[schema.library]
    columns = {column.name: convert(library, values, column.zone) for column, values in pairs}
    return library.table(columns) if schema.library == "pyarrow" else library.DataFrame(columns)


def _cells(column: Column, features: Floats) -> NDArray[Any]:
    if column.kind == "category":
        return np.array([column.levels[code] for code in features.argmax(axis=1)], object)
    if column.kind == "number":
        return features[:, 0].copy()
    if column.kind == "time":
        return np.array([(datetime.min + timedelta(seconds=mean)).time() for mean in features[:, 0]])
    whole, fraction = np.divmod(features[:, 0], 1)
    microseconds = whole.astype(np.int64) * 10**6 + np.round(fraction * 1e6).astype(np.int64)
    return microseconds.astype("datetime64[us]" if column.kind == "date" else "timedelta64[us]")


def _inferable(values: NDArray[Any]) -> Any:
    """Each library infers the type of Python objects only from a list."""
    return values.tolist() if values.dtype == object else values


def _pandas_column(pd: Any, values: NDArray[Any], zone: str | None) -> Any:
    column = pd.Series(_inferable(values))
    return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone and values.dtype.kind == "M" else column


def _polars_column(pl: Any, values: NDArray[Any], zone: str | None) -> Any:
    column = pl.Series(_inferable(values), strict=False, nan_to_null=True)
    return (
        column.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        if zone and values.dtype.kind == "M"
        else column
    )


def _arrow_column(pa: Any, values: NDArray[Any], zone: str | None) -> Any:
    return pa.array(
        _inferable(values), pa.timestamp("us", zone) if values.dtype.kind == "M" else None, from_pandas=True
    )
