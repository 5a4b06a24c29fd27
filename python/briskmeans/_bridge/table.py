"""A table's rows and centres as the core holds them. For a matrix, those are `Data` and `Codebook`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._input.slices import slices
from .._tables.levels import MISSING
from .._tables.reading import Values
from .._tables.schema import Column, Schema
from .._types import Floats, Labels
from .threads import Threads

#: The label of a row that has no observed cell.
UNLABELLED = -1


def has_value(values: Values) -> NDArray[np.bool_]:
    return np.asarray(values != MISSING if values.dtype.kind == "i" else ~np.isnan(values))


class Cells(NamedTuple):
    """The core reads these by their field names."""

    n_rows: int
    numbers: list[NDArray[np.float64]]
    codes: list[NDArray[np.int32]]
    weights: NDArray[np.float64] | None


class TableCodebook:
    """Centres with the schema and the scale of their fit. Any number of threads may use it at once."""

    def __init__(self, centers: Floats, schema: Schema, overall: Floats, factors: Floats) -> None:
        self.centers, self.schema, self.overall, self.factors = centers, schema, overall, factors
        self.n_clusters = len(centers)
        self.native = _native.TableCenters(centers, schema.layout, overall, factors)


class TableData:
    """The `values` of a schema's used columns, on the scale of `codebook`, or for a fit on their own."""

    def __init__(
        self,
        schema: Schema,
        values: list[Values],
        weights: NDArray[np.float64] | None,
        threads: Threads,
        codebook: TableCodebook | None = None,
    ) -> None:
        self.schema, self.values, self.weights, self.threads = schema, values, weights, threads
        self.n_samples = len(values[0]) if values else 0
        # The core compares each borrowed array with all others of the same base, which for the columns of one
        # block takes quadratic time. An array made from a memoryview is a base of its own.
        arrays, n_numbers = [np.asarray(array.data) for array in values], schema.layout[0]
        cells = Cells(self.n_samples, arrays[:n_numbers], arrays[n_numbers:], weights)
        self._column_weights = [column.weight for column in schema.used]
        if codebook is None:
            self.native = _native.TableRows.for_fit(cells, schema.layout, self._column_weights, threads)
        else:
            self.native = _native.TableRows.for_query(cells, codebook.native, threads)

    def take(self, rows: NDArray[Any], codebook: TableCodebook | None = None) -> TableData:
        weights = None if self.weights is None else self.weights[rows]
        return TableData(
            self.schema, [values[rows] for values in self.values], weights, self.threads, codebook
        )

    def counting_columns(self) -> Iterator[tuple[Column, Values]]:
        """The columns that add to the cost, with their values."""
        columns = zip(self.schema.used, self.values, self.native.scale()[1], strict=True)
        return ((column, values) for column, values, factor in columns if factor > 0)

    def active_rows(self) -> NDArray[np.intp]:
        """The rows that count towards a centre: those that have an observed cell and a positive weight."""
        is_observed = self.native.is_observed()
        return np.flatnonzero(is_observed if self.weights is None else is_observed & (self.weights > 0))

    def nearest(self, codebook: TableCodebook, count: int = 1) -> tuple[Labels, NDArray[np.float64]]:
        """The `count` nearest centres of each row, and their costs."""
        labels, costs = np.empty((self.n_samples, count), np.int32), np.empty((self.n_samples, count))
        self.native.nearest(codebook.native, count, labels.reshape(-1), costs.reshape(-1))
        return labels, costs

    def all_costs(self, codebook: TableCodebook) -> NDArray[np.float64]:
        costs = np.empty((self.n_samples, codebook.n_clusters))
        self.native.all_costs(codebook.native, costs)
        return costs

    def distances_to(self, codebook: TableCodebook, labels: Labels) -> NDArray[np.float64]:
        """The distance from each row to the centre of its label, or zero if it has no observed cell."""
        costs = np.empty(self.n_samples)
        self.native.own_costs(codebook.native, labels, costs)
        return np.sqrt(costs, out=costs)

    def as_distances(self, costs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Take the roots of a table of costs, in place. A row without an observed cell gets NaN."""
        for rows in slices(*costs.shape):
            np.sqrt(costs[rows], out=costs[rows])
        costs[~self.native.is_observed()] = np.nan
        return costs

    def silhouettes(self, labels: Labels, n_groups: int) -> NDArray[np.float64]:
        """They are NaN for the rows without an observed cell."""
        values = np.empty(self.n_samples)
        self.native.silhouettes(labels, n_groups, self._column_weights, values)
        return values
