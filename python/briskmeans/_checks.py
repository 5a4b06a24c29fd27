"""The checks of X that come before a fit or a query. They need only its shape and its column names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from . import _native
from ._bridge.threads import Threads, threads
from ._estimator import Estimator
from ._files.reading import Reading
from ._files.scan import Scan
from ._input.lazy import loaded_together, require_stable_order
from ._input.names import check_fitted_names, feature_names
from ._input.table import Table, as_table
from ._parameters import check_parameters
from ._types import MatrixLike

T = TypeVar("T")

_ALL_THREADS = partial(threads, None)


def threads_of(model: Estimator) -> Threads:
    """The model's threads. `n_threads` is checked again, because it may have been set since the fit."""
    if model.n_threads is None:
        return _ALL_THREADS
    check_parameters(type(model).__name__, {"n_threads": model.n_threads})
    return partial(threads, model.n_threads)


def rows_to_fit(
    X: MatrixLike, sample_weight: ArrayLike | None, n_clusters: int, n_threads: int | None
) -> tuple[Table, ArrayLike | None]:
    """Load X and its weights, and refuse fewer rows than clusters."""
    X, sample_weight = loaded_together(X=X, sample_weight=sample_weight)
    table = as_table(X, "X", partial(threads, n_threads))
    _native.check_enough_rows(table.matrix.shape[0], int(n_clusters))
    return table, sample_weight


def rows_to_query(model: Estimator, X: MatrixLike, n_features: int) -> tuple[Table, Threads]:
    """Load X, which must have `n_features` columns and the fit's names. Also return the threads to use."""
    require_stable_order(X)
    find_threads = threads_of(model)
    table = as_table(X, "X", find_threads)
    check_features(model, table.labels, table.matrix.shape[1], n_features)
    return table, find_threads


def reading_to_query(model: Estimator, files: Scan, n_features: int) -> Reading:
    """The context for a query of files, which must have `n_features` columns and the fit's names."""
    check_features(model, files._rows.labels, files.shape[1], n_features)
    return Reading(files, threads_of(model)()[0], getattr(model, "verbose", 0))


def answers_by_row(
    model: Estimator, X: MatrixLike, n_features: int, query: Callable[[Table, Threads], T]
) -> T:
    """The result of a query that gives an array, or a tuple of arrays, with an item for each row of X."""
    if not isinstance(X, Scan):
        return query(*rows_to_query(model, X, n_features))
    with reading_to_query(model, X, n_features) as reading:
        return reading.query(lambda _, table: query(table, threads_of(model)))


def check_features(model: Estimator, labels: list[Any] | None, n_features: int, expected: int) -> None:
    """Compare the column `labels` of X and their number with those of the fit."""
    fitted = getattr(model, "feature_names_in_", None)
    if labels is not None or fitted is not None:
        check_fitted_names(fitted, feature_names(labels), type(model).__name__)
    if n_features != expected:
        requirement = f"{type(model).__name__} is expecting {expected} features as input"
        raise ValueError(f"X has {n_features} features, but {requirement}.")
