"""Python's side of a fit: random numbers, starts, progress bars and the user's callback."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._input.names import Names, check_start_names
from .._input.table import Table, as_centers
from .._types import Callback, Floats, Init
from .random import distinct_draws

_FIELDS = ("rows_visited", "distances", "labels_changed", "center_shift", "seconds")


#: Gives the next start. Its argument lists the rows that the start is for, if those are a sample.
Starts: TypeAlias = Callable[[NDArray[np.uint32] | None], str | Floats]


class Callbacks:
    """What the core calls. A listener that is `None` costs nothing. A true result ends the fit."""

    on_seeding: Callable[[int, int], None] | None = None
    on_pass: Callable[..., object] | None = None
    on_step: Callable[[int, int, float], object] | None = None

    def __init__(self, random: np.random.RandomState, start: Starts) -> None:
        self._random = random
        self.uniforms = random.random_sample
        self.start = start

    def integers(self, bound: int, count: int) -> NDArray[np.uint32]:
        return self._random.randint(0, bound, count).astype(np.uint32)

    def distinct(self, bound: int, count: int) -> NDArray[np.uint32]:
        return distinct_draws(self._random, bound, count).astype(np.uint32)


class StartRows(NamedTuple):
    """What a start is for."""

    #: What a callable gets.
    matrix: Any
    n_features: int
    names: Names


def next_start(
    init: Init | Table,
    rows: StartRows,
    n_clusters: int,
    random: np.random.RandomState,
    sample: NDArray[np.uint32] | None,
) -> str | Floats:
    """The name of a start that the core picks, or the user's centres."""
    if isinstance(init, str):
        return init
    if callable(init):
        matrix = rows.matrix if sample is None else rows.matrix[sample]
        if isinstance(matrix, np.ndarray):
            matrix = matrix.view()
            matrix.flags.writeable = False
        elif scipy.sparse.issparse(matrix):
            # SciPy's own methods write to a matrix's arrays, so they cannot be read-only.
            matrix = matrix.copy()
        init = init(matrix, n_clusters, random_state=random)
    return given_start(init, rows, n_clusters)


def given_start(init: Any, rows: StartRows, n_clusters: int) -> Floats:
    """The user's centres, checked against the rows."""
    start = as_centers(init, "init")
    centers: Floats = start.matrix
    problem = f"The shape of the initial centers {centers.shape} does not match the number of"
    if centers.shape[0] != n_clusters:
        raise ValueError(f"{problem} clusters {n_clusters}.")
    if centers.shape[1] != rows.n_features:
        raise ValueError(f"{problem} features of the data {rows.n_features}.")
    check_start_names(start.labels, rows.names)
    return centers


class Progress:
    """One tqdm bar at a time, if `shown`."""

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self._bar: Any = None
        self._stage: tuple[str, int] | None = None

    def show(self, stage: str, done: int, total: int, **figures: float) -> None:
        if not self.shown:
            return
        if (stage, total) != self._stage:
            from tqdm.auto import tqdm

            self.close()
            self._bar, self._stage = tqdm(desc=stage, total=total, unit=""), (stage, total)
        self._bar.set_postfix(figures, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = self._stage = None


class Listener:
    """Numbers the runs of a fit, for the progress bar and the callback."""

    def __init__(self, progress: Progress, callback: Callback | None, max_iter: int) -> None:
        self._progress = progress
        self._callback = callback
        self._max_iter = max_iter
        self._run = 0

    def callbacks(self, random: np.random.RandomState, start: Starts) -> Callbacks:
        def begin_run(sample: NDArray[np.uint32] | None) -> str | Floats:
            self._progress.close()
            self._run += 1
            return start(sample)

        callbacks = Callbacks(random, begin_run)
        if self._progress.shown:
            callbacks.on_seeding = self._on_seeding
        if self._progress.shown or self._callback is not None:
            callbacks.on_pass = self._on_pass
        return callbacks

    def _on_seeding(self, done: int, total: int) -> None:
        self._progress.show("Seeding", done, total)

    def _on_pass(self, iteration: int, *values: float) -> object:
        record = {"run": self._run, "iteration": iteration, **dict(zip(_FIELDS, values, strict=True))}
        self._progress.show("Passes", iteration, self._max_iter, changed=record["labels_changed"])
        return self._callback is not None and self._callback(record)
