"""The steps that several clusterers' `fit` methods share, in the order in which a fit takes them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from . import _native
from ._base import CenterModel, Clusterer
from ._bridge.callbacks import Callbacks, RunListener, StartRows, given_start, matching_centers, next_start
from ._bridge.data import Data
from ._bridge.options import Options
from ._bridge.progress import Progress
from ._bridge.random import as_generator, borrowed_generator
from ._checks import rows_to_fit
from ._files.reading import Reading
from ._files.scan import Scan
from ._files.staging import mapped_table
from ._input.names import feature_names
from ._input.table import Table
from ._types import Balance, Callback, Floats, MatrixLike

_ROUNDING_CYCLE = (
    "The centers entered a cycle, as can happen when rows that limits on weight would divide are kept whole. "
    "The limits hold. Raise tol, or try another start."
)


def count_runs(model: CenterModel, random_runs: int) -> int:
    """`n_init` as a number, by scikit-learn's rule: "auto" is `random_runs` for a random start, else 1."""
    if model._has_explicit_init():
        if model.n_init not in ("auto", 1):
            message = f"performing only one init in {type(model).__name__} instead of n_init={model.n_init}."
            warnings.warn(f"Explicit initial center position passed: {message}", RuntimeWarning, stacklevel=4)
        return 1
    if model.n_init == "auto":
        return random_runs if callable(model.init) or model.init == "random" else 1
    return 1 if model.init == "optimal" else int(model.n_init)


def checked_input(
    model: CenterModel, X: MatrixLike, sample_weight: ArrayLike | None
) -> tuple[Table, ArrayLike | None]:
    """`rows_to_fit`, which also refuses initial centres of the wrong shape before any value of X is read."""
    table, sample_weight = rows_to_fit(X, sample_weight, model.n_clusters, model.n_threads)
    _check_start(model, StartRows(None, table.matrix.shape[1], feature_names(table.labels)))
    return table, sample_weight


def checked_files(model: CenterModel, files: Scan) -> StartRows:
    """The same checks for files, which read no row. The result has no matrix yet."""
    _native.check_enough_rows(len(files), int(model.n_clusters))
    _check_start(model, rows := StartRows(None, files.shape[1], feature_names(files._rows.labels)))
    return rows


def _check_start(model: CenterModel, rows: StartRows) -> None:
    fixed_centers(model, rows)
    if model._has_explicit_init():
        given_start(model._init_with_names(), rows, int(model.n_clusters), model._count_fixed())


def fixed_centers(model: CenterModel, rows: StartRows) -> Floats | None:
    """A copy of the model's fixed centres, checked against the rows."""
    fixed = model._fixed_table()
    return None if fixed is None else matching_centers(fixed, rows, "fixed_centers").copy()


def data_of_files(
    model: CenterModel,
    reading: Reading,
    sample_weight: ArrayLike | None,
    rows: StartRows,
    for_fit: Options | None,
) -> Data:
    """All rows of the files. A callable `init` gets them through `rows`, as one mapped array."""
    weights = reading.weights(sample_weight)
    table = mapped_table(reading, one_array=callable(model.init))
    if callable(model.init):
        rows.matrix = table.matrix.parts[0]
        reading.resources.callback(setattr, rows, "matrix", None)
    return Data(table, weights, model._metric(), reading.n_threads, for_fit=for_fit)


def progress_bar(model: Clusterer, enclosing: Progress | None) -> AbstractContextManager[Progress]:
    """The bar of an enclosing call, such as `sweep`, or else one of the fit's own."""
    return Progress(bool(model.verbose)) if enclosing is None else nullcontext(enclosing)


@contextmanager
def fit_callbacks(
    model: CenterModel,
    rows: StartRows,
    options: Options,
    callback: Callback | None,
    progress: Progress | None = None,
) -> Iterator[Callbacks]:
    """What the core calls during Lloyd's passes: random numbers, starts, the progress bar and `callback`."""
    # A callable `init` may keep the generator that it is given, so it cannot get a borrowed one.
    seed = model.random_state
    generator = nullcontext(as_generator(seed)) if callable(model.init) else borrowed_generator(seed)
    with generator as random, progress_bar(model, progress) as progress:
        init, n_fixed = model._init_with_names(), options.n_fixed
        starts = partial(next_start, init, rows, options.n_clusters, random, n_fixed=n_fixed)
        callbacks = RunListener(progress, callback, options).callbacks(random, starts)
        callbacks.fixed_centers = fixed_centers(model, rows)
        yield callbacks


def report_attributes(
    report: _native.Report, options: Options, stacklevel: int, balance: Balance = "rows"
) -> dict[str, Any]:
    """The fitted attributes that describe Lloyd's passes. It warns of empty clusters and of a cycle."""
    n_iter = len(report["history"]["seconds"])
    cause = "duplicate points in X" if n_iter else "max_iter=0, since only a pass refills empty clusters"
    warn_if_empty(report["occupied"], options.n_clusters, cause, stacklevel + 1)
    if report["stop_reason"] == "cycle":
        advice = _ROUNDING_CYCLE if balance == "weight" else cycle_advice(options)
        warnings.warn(advice, ConvergenceWarning, stacklevel=stacklevel + 1)
    return {
        "inertia_": report["inertia"],
        "n_iter_": n_iter,
        "stop_reason_": report["stop_reason"],
        "history_": report["history"],
    }


def warn_if_empty(n_occupied: int, n_clusters: int, cause: str, stacklevel: int) -> None:
    if n_occupied < n_clusters:
        found = f"({n_occupied}) found smaller than n_clusters ({n_clusters})"
        message = f"Number of distinct clusters {found}. Possibly due to {cause}."
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


def cycle_advice(options: Options) -> str:
    if options.center == "mean" and options.metric not in ("euclidean", "sqeuclidean", "cosine"):
        return (
            f"The centers entered a cycle, because means do not minimise the {options.metric} cost. "
            "Use metric='manhattan' with center='median', which cannot cycle, or try other starts."
        )
    return "The centers entered a cycle within their rounding error. Set tol above 0, or try another start."
