"""`fit_many`, for problems that are each too small to keep several threads busy.

The core runs one fit on each thread. Python converts the problems and passes them to it in batches.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from . import _native
from ._bridge.callbacks import StartRows, given_start
from ._bridge.options import Options
from ._bridge.progress import Progress
from ._bridge.random import as_integer
from ._bridge.threads import thread_count, threads
from ._files.scan import refuse_files
from ._fitting import cycle_advice, fixed_centers
from ._input.frames import unframed
from ._input.lazy import inner_array, is_lazy, loaded, loaded_together
from ._input.names import feature_names
from ._input.slices import joined
from ._input.sparse import dense
from ._input.table import Table, as_table, as_weights
from ._kmeans import KMeans
from ._parameters import Parameters
from ._types import Floats, Seed

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: The maximum number of problems in a batch. rust-numpy checks each borrowed array against the others, so
#: the cost of a batch is quadratic in this.
_BATCH = 256
#: A batch ends early at this number of cells for each thread, which bounds the memory of converted copies.
_BATCH_CELLS = 1 << 26


@dataclass(frozen=True)
class ManyFits:
    """The results of `fit_many`, indexed by problem.

    Attributes
    ----------
    centers : ndarray of shape (n_problems, n_clusters, n_features), or a list if `X` was one
    labels : ndarray of shape (n_problems, n_samples), or a list if `X` was one
    inertia, n_iter : ndarray of shape (n_problems,)
    """

    centers: Any
    labels: Any
    inertia: NDArray[np.float64]
    n_iter: NDArray[np.int64]


class Problem(NamedTuple):
    matrix: Any
    weights: NDArray[np.float64] | None
    start: Floats | None


def fit_many(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    random_state: Seed = None,
    **params: Unpack[Parameters],
) -> ManyFits:
    """Fit k-means to each of many independent problems, in parallel.

    Each result equals that of `KMeans(n_clusters, random_state=seed, **params)` on its problem and weights.
    All problems have the same `seed`: `random_state` if that is an integer, and else `randint(2**32)` of it.

    Parameters
    ----------
    X : array of shape (n_problems, n_samples, n_features), or list of arrays, frames or sparse matrices
        The problems in a list may differ in shape and type.
    sample_weight : array of shape (n_problems, n_samples), or list of weights or None, optional
    **params
        Parameters of `KMeans`, except `callback` and a callable `init`. A 2-D `init` is used for every
        problem, while a 3-D array or a list of arrays has one for each. `max_memory` and `fixed_centers`
        apply to each problem.

    Returns
    -------
    ManyFits
        The `centers`, `labels`, `inertia` and `n_iter` of each problem.

    Examples
    --------
    >>> fit_many([[[0], [1], [9]], [[0], [7], [9]]], 2, init="optimal").inertia
    array([0.5, 2. ])
    """
    refuse_files(X, "fit_many")
    model = KMeans(n_clusters, random_state=random_state, **params)
    options = model._options()
    if callable(model.init) or model.callback is not None:
        raise ValueError(
            "fit_many takes no callback and no callable init, since its fits run outside Python."
        )
    X = list(X) if isinstance(X, Iterator) else X
    if not _has_lazy_items(X) and not _has_lazy_items(sample_weight):
        # Lazy items of a list are computed later instead, each problem together with its own weights.
        X, sample_weight = loaded_together(problems=X, sample_weight=sample_weight)
    problems = _problems(X)
    weights = _per_problem(sample_weight, len(problems), "sample_weight")
    starts = _per_problem(loaded(model.init), len(problems), "init") if _is_per_problem(model.init) else None
    init = model.init if isinstance(model.init, str) else "random"
    seed, find_threads = as_integer(random_state), partial(threads, model.n_threads)
    max_cells = _BATCH_CELLS * thread_count(model.n_threads)
    reports: list[_native.ProblemReport] = []
    with Progress(bool(model.verbose)) as progress:
        while (first := len(reports)) < len(problems):
            tables: list[Table] = []
            batch: list[Problem] = []
            cells = 0
            for number in range(first, min(first + _BATCH, len(problems))):
                with _errors_name_problem(number):
                    refuse_files(problems[number], "fit_many")
                    rows, own_weights = loaded_together(X=problems[number], sample_weight=weights[number])
                    tables.append(table := as_table(rows, "X", find_threads))
                    start = model.init if starts is None else starts[number]
                    batch.append(_problem(table, own_weights, start, options))
                    fixed = fixed_centers(model, _start_rows(table))
                if (cells := cells + table.matrix.size) >= max_cells:
                    break
            try:
                reports += _native.fit_many(batch, first, options, init, fixed, seed, find_threads)
            except ValueError as error:
                if not hasattr(error, "column"):
                    raise
                table = tables[error.problem - first]  # type: ignore[attr-defined]
                raise ValueError(table.name_column(str(error), error.column)) from None
            progress.count("Problems", len(reports), len(problems))
    _warn(reports, options)
    gather = list if isinstance(problems, Sequence) else _stacked
    return ManyFits(
        centers=gather([report["centers"] for report in reports]),
        labels=gather([report.pop("labels") for report in reports]),
        inertia=np.array([report["inertia"] for report in reports], np.float64),
        n_iter=np.array([report["n_iter"] for report in reports], np.int64),
    )


def _has_lazy_items(values: Any) -> bool:
    return isinstance(values, Sequence) and any(map(is_lazy, values))


def _problems(X: Any) -> Any:
    """X as a sequence or a 3-D array, which is not empty."""
    if not isinstance(X, Sequence):
        X = inner_array(X) if is_lazy(X) else loaded(X)
        shape = getattr(X, "shape", ())
        if len(shape) != 3 or scipy.sparse.issparse(X):
            raise ValueError(
                f"X must be a list of problems, or an array of shape (n_problems, n_samples, n_features), "
                f"but its shape is {tuple(shape)}. For problems of one feature each, use X[:, :, None]."
            )
    if len(X) == 0:
        raise ValueError("X holds no problem.")
    return X


def _per_problem(values: Any, count: int, name: str) -> Any:
    if values is None or np.isscalar(values):
        return [values] * count
    if not isinstance(values, Sequence):
        values = _by_problem(values, name)
        if values.ndim < 2 and values.dtype != object:
            raise ValueError(f"{name} must have a row for each problem, but its shape is {values.shape}.")
    if len(values) != count:
        raise ValueError(f"There are {count} problems, but {name} has {len(values)} items.")
    return values


def _by_problem(values: Any, name: str) -> Any:
    """An array whose first index is the problem. It is lazy if `values` are."""
    if is_lazy(values):
        return values.to_dask_array(lengths=True) if hasattr(values, "divisions") else inner_array(values)
    return np.asanyarray(dense(unframed(loaded(values), name)[0]))


def _is_per_problem(init: Any) -> bool:
    if isinstance(init, Sequence) and not isinstance(init, str):
        return len(init) > 0 and np.ndim(init[0]) == 2
    return len(getattr(init, "shape", ())) == 3


def _problem(table: Table, weights: Any, init: Any, options: Options) -> Problem:
    start = None
    if not isinstance(init, str):
        start = given_start(init, _start_rows(table), options.n_clusters, options.n_fixed)
    return Problem(table.borrowed(), as_weights(weights, table.matrix.shape[0]), start)


def _start_rows(table: Table) -> StartRows:
    return StartRows(None, table.matrix.shape[1], feature_names(table.labels))


@contextmanager
def _errors_name_problem(problem: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In problem {problem}: {error}") from None


def _stacked(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    parts = [array[None] for array in arrays]
    arrays.clear()
    return joined(parts)


def _warn(reports: list[_native.ProblemReport], options: Options) -> None:
    """Give each of `KMeans`' warnings at most once, naming the first problem that it applies to."""
    unused = "There are fewer distinct clusters than n_clusters. Possibly due to duplicate points in X."
    for message, applies in [
        (unused, [report["occupied"] < options.n_clusters for report in reports]),
        (cycle_advice(options), [report["stop_reason"] == "cycle" for report in reports]),
    ]:
        if count := sum(applies):
            where = f"In problem {applies.index(True)}" + f" and {count - 1} more" * (count > 1)
            warnings.warn(f"{where}: {message}", ConvergenceWarning, stacklevel=3)
