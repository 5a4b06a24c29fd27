"""`TableKMeans`: k-means for a table of numbers, categories, dates and missing values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from itertools import chain
from math import fsum
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._base import Clusterer
from ._bridge.callbacks import RunListener
from ._bridge.options import Options
from ._bridge.progress import Progress
from ._bridge.random import borrowed_generator
from ._bridge.table import UNLABELLED, TableCodebook, TableData
from ._checks import threads_of
from ._fitting import progress_bar, report_attributes
from ._input.lazy import loaded_together, require_stable_order
from ._input.names import names_attribute
from ._input.slices import OBJECT_CELLS, slices
from ._input.table import as_weights
from ._parameters import POSITIVE, check_estimator_parameters, constraints_of
from ._printing import ColumnDict
from ._tables.frames import centers_table
from ._tables.matching import read_for_query
from ._tables.reading import as_columns, feature_names_of, read_for_fit
from ._tables.schema import Schema
from ._types import Callback, Floats, Labels, MatrixLike, Seed, StopReason

if TYPE_CHECKING:
    from typing_extensions import Self


class TableKMeans(Clusterer):
    """k-means clustering of a table as it is: numbers, categories, dates and missing values.

    A row's cost for a centre is a sum over the cells that the row has, so nothing is imputed. Numbers, dates
    and durations add their squared difference from the centre's mean. Categories, text and booleans add the
    squared distance from their one-hot vector to the centre's shares. Each column is scaled to a variance of
    1.

    Parameters
    ----------
    n_clusters : int
        The number of clusters. It cannot exceed the number of rows that have a value.
    categorical : list of column names, optional
        Columns to take as categories whatever they hold, such as postcodes. For an array, give positions.
    column_weights : dict from column names to numbers, optional
        Each multiplies its column's part of the cost. The default is 1. A column of weight 0 has no say,
        but is still described in `centers_`, unless it would have been refused.
    n_init : int
        The number of runs, each from a new k-means++ start. The first with the lowest inertia is kept.
    max_iter : int
        The maximum number of passes in a run.
    tol : float
        A run stops when the centres' squared shifts, on the columns' common scale, add up to at most `tol`
        times the mean weight of a column.
    local_search, random_state, n_threads, verbose, callback
        As in `KMeans`. A record's `centers` are a table like `centers_`.

    Attributes
    ----------
    centers_ : data frame or ndarray of shape (n_clusters, n_features)
        Each cluster's means and commonest levels, in the library, the columns and the units of `X`. They are
        from before the last labelling, so unless `tol=0` they can differ a little from those of `summarize`.
    shares_ : dict
        For each categorical column, a dict from each level to its share in each cluster.
    labels_ : ndarray of int32
        Always equal to `predict(X)`. A row with no value in any column that counts has the label -1.
    inertia_ : float
        The weighted sum of the rows' costs.
    n_iter_, stop_reason_, history_, n_features_in_, feature_names_in_
        As in `KMeans`.

    Notes
    -----
    Means, shares and variances use `sample_weight`. If no row of a cluster has a value in some column, its
    centre takes the overall mean or shares there. Of equally common levels, `centers_` has the first in
    sorted order. `shares_` counts only the rows that have a value.

    A query needs every column that counts, and ignores all others. If a column's values are unknown, add it
    with `None`. If either table is an array, columns are matched by position. A column of another kind than
    in the fit is refused, such as text for numbers, times with a zone for times without, or "1010" for 1010.

    A text column is refused if over half of its cells, or two thirds of its distinct values, look like
    numbers, dates or times. Lists, records and infinity are refused too. A level that is no text, number or
    boolean, such as an interval, becomes its text. A pandas index that was saved to Arrow is ignored.

    There is a warning for an index that was saved to a CSV file, for a last row of totals, for levels that
    differ only in spelling, and for a query whose levels are mostly unseen or whose dates lie far from the
    fit's.

    A number may be up to 1e300 in size. The numeric columns and all levels together may number 2^24, and each
    takes about 50 bytes for each cluster. A Dask frame is computed first.

    Examples
    --------
    >>> X = [[20, "bus"], [24, "bus"], [None, "bus"], [60, "car"], [64, None]]
    >>> TableKMeans(2, random_state=0).fit(X).centers_.tolist()
    [[22.0, 'bus'], [62.0, 'car']]
    """

    _array_name = "_centers_"

    stop_reason_: StopReason
    history_: dict[str, NDArray[Any]]
    #: The plain form of the schema, with the scale: the `overall` centre, and the columns' `factors`.
    _table_: dict[str, Any]

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        categorical: Iterable[Hashable] | None = None,
        column_weights: Mapping[Any, float] | None = None,
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        local_search: int = 0,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
        callback: Callback | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.categorical = categorical
        self.column_weights = column_weights
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.local_search = local_search
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose
        self.callback = callback

    _parameter_constraints = constraints_of(__init__, n_init=[POSITIVE])

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centres. A fit that fails or is interrupted leaves the estimator as it was.

        Parameters
        ----------
        X : pandas, Polars or Arrow table, or array of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Not negative, and not all zero.
        """
        options = self._options()
        self._fit_data(self._data_to_fit(X, sample_weight), options)
        return self

    @property
    def centers_(self) -> Any:
        codebook = self._codebook()
        return centers_table(codebook.schema, codebook.centers)

    @property
    def shares_(self) -> dict[Any, ColumnDict]:
        codebook = self._codebook()
        features = sorted(codebook.schema.features(), key=lambda pair: pair[0].position)
        return {
            column.name: ColumnDict(zip(column.levels, codebook.centers[:, shares].T.copy(), strict=True))
            for column, shares in features
            if column.levels
        }

    def predict(self, X: MatrixLike) -> Labels:
        """Return the index of each row's nearest centre, or -1 for a row with no observed cell.

        Columns are matched by name, and others are ignored. A level that the fit did not see counts as
        missing.
        """
        codebook = self._codebook()
        return self._data_to_query(X, codebook).nearest(codebook)[0][:, 0]

    def nearest(self, X: MatrixLike, n_nearest: int | None = None) -> tuple[Labels, Floats]:
        """Return each row's label and its distance to that centre, which is the root of its cost.

        With `n_nearest`, both have that number of columns, nearest first. A row with no observed cell gets
        -1 and NaN.
        """
        codebook, count = self._codebook(), self._count_nearest(n_nearest)
        data = self._data_to_query(X, codebook)
        labels, costs = data.nearest(codebook, count or 1)
        distances = data.as_distances(costs)
        return (labels[:, 0], distances[:, 0]) if count is None else (labels, distances)

    def transform(self, X: MatrixLike) -> Floats:
        """Return the distance from each row to each centre, of shape (n_samples, n_clusters)."""
        return self._distances(X)

    def score(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of `X`, with each row assigned to its nearest centre."""
        codebook = self._codebook()
        X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
        data = self._data_to_query(X, codebook, sample_weight)
        terms = data.nearest(codebook)[1][:, 0] * (1 if data.weights is None else data.weights)
        return -fsum(chain.from_iterable(terms[rows].tolist() for rows in slices(len(terms), OBJECT_CELLS)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _options(self) -> Options:
        check_estimator_parameters(self)
        options = Options(
            n_clusters=int(self.n_clusters),
            metric="euclidean",
            n_init=int(self.n_init),
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            local_search=int(self.local_search),
        )
        _native.check_options(options)
        return options

    def _data_to_fit(self, X: MatrixLike, sample_weight: ArrayLike | None) -> TableData:
        X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
        table, threads = as_columns(X), threads_of(self)
        _native.check_enough_rows(table.n_rows, int(self.n_clusters))
        if table.n_rows == 1:
            raise ValueError("X has n_samples=1, and a column's variance needs two rows.")
        weights = as_weights(sample_weight, table.n_rows)
        if weights is not None and not weights.any():
            raise ValueError("sample_weight must not be all zero.")
        return TableData(
            *read_for_fit(table, weights, self.categorical, self.column_weights, threads), weights, threads
        )

    def _data_to_query(
        self, X: MatrixLike, codebook: TableCodebook, sample_weight: ArrayLike | None = None
    ) -> TableData:
        require_stable_order(X)
        table, threads = as_columns(X), threads_of(self)
        values = read_for_query(table, codebook.schema, codebook.overall, codebook.factors, threads)
        return TableData(codebook.schema, values, as_weights(sample_weight, table.n_rows), threads, codebook)

    def _fit_data(self, data: TableData, options: Options, progress: Progress | None = None) -> None:
        labels, schema = np.empty(data.n_samples, np.int32), data.schema
        with borrowed_generator(self.random_state) as random, progress_bar(self, progress) as bar:
            listener = RunListener(bar, self.callback, options)
            listener.present_centers = partial(centers_table, schema)
            report = data.native.fit(options, listener.callbacks(random, lambda _: "k-means++"), labels)
        overall, factors = data.native.scale()
        self._replace_fit(
            _centers_=report["centers"],
            _table_=schema.plain() | {"overall": overall, "factors": factors},
            labels_=labels,
            n_features_in_=len(schema.columns),
            **names_attribute(feature_names_of([column.name for column in schema.in_table_order])),
            **report_attributes(report, options, stacklevel=3),
        )

    def _distances(self, X: MatrixLike) -> Floats:
        codebook = self._codebook()
        data = self._data_to_query(X, codebook)
        return data.as_distances(data.all_costs(codebook))

    def _codebook(self) -> TableCodebook:
        codebook: TableCodebook = self._prepared()
        return codebook

    def _prepare(self, array: Any, cached: TableCodebook | None) -> TableCodebook:
        table = self._table_
        return TableCodebook(array, Schema.from_plain(table), table["overall"], table["factors"])

    def _renumbered(self, order: NDArray[np.intp]) -> dict[str, Any]:
        changed: dict[str, Any] = {"_centers_": self._read_array()[order]}
        if hasattr(self, "labels_"):
            changed["labels_"] = self._renumbered_labels(
                np.append(np.argsort(order), UNLABELLED).astype(np.int32)
            )
        return changed
