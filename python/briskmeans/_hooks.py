"""Python's side of a fit: random numbers, starts, progress bars and the user's callback."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ._input import Table, as_centers
from ._names import Names, check_start_names
from ._types import Callback, Floats, Init

_FIELDS = ("rows_visited", "distances", "labels_changed", "center_shift", "seconds")


class Hooks(NamedTuple):
    """What the core calls. A listener that is `None` costs nothing."""

    draw: Callable[[int], Any]
    start: Callable[[], str | Floats]
    seeding: Callable[[int, int], None] | None = None
    passed: Callable[..., object] | None = None


class StartRows(NamedTuple):
    """What a start is for."""

    #: What a callable gets.
    matrix: Any
    n_features: int
    names: Names


def next_start(
    init: Init | Table, rows: StartRows, n_clusters: int, random: np.random.RandomState
) -> str | Floats:
    """The name of a start that the core picks, or the user's centres."""
    if isinstance(init, str):
        return init
    if callable(init):
        matrix = rows.matrix
        if isinstance(matrix, np.ndarray):
            matrix = matrix.view()
            matrix.flags.writeable = False
        elif scipy.sparse.issparse(matrix):
            # SciPy's own methods write to a matrix's arrays, so they cannot be read-only.
            matrix = matrix.copy()
        init = init(matrix, n_clusters, random_state=random)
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
    """Numbers the runs and passes of a fit, for the progress bar and the callback."""

    def __init__(self, progress: Progress, callback: Callback | None, max_iter: int) -> None:
        self._progress = progress
        self._callback = callback
        self._max_iter = max_iter
        self._run = self._iteration = 0

    def hooks(self, random: np.random.RandomState, start: Callable[[], str | Floats]) -> Hooks:
        def begin_run() -> str | Floats:
            self._progress.close()
            self._run, self._iteration = self._run + 1, 0
            return start()

        shown = self._progress.shown
        heard = shown or self._callback is not None
        return Hooks(
            random.random_sample, begin_run, self._seeding if shown else None, self._passed if heard else None
        )

    def _seeding(self, done: int, total: int) -> None:
        self._progress.show("Seeding", done, total)

    def _passed(self, *values: float) -> object:
        self._iteration += 1
        record = {"run": self._run, "iteration": self._iteration, **dict(zip(_FIELDS, values, strict=True))}
        self._progress.show("Passes", self._iteration, self._max_iter, changed=record["labels_changed"])
        return self._callback is not None and self._callback(record)
