"""What a running fit needs from Python: NumPy's random numbers, the user's starts, and progress reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._input.names import Names, check_start_names
from .._input.table import Table, as_centers
from .._types import Callback, Floats, Init
from .options import Options
from .progress import Progress
from .random import distinct_draws

_FIELDS = ("iteration", "rows_visited", "distances", "labels_changed", "center_shift", "seconds")

#: The part of a run's progress that its seeding is guessed to take.
_SEEDING_FRACTION = 0.3
#: The part of a fit's progress that its runs are guessed to take, if a local search follows.
_RUNS_FRACTION = 0.3
#: A run counts as half done after this number of passes, since most runs end long before `max_iter`.
_USUAL_PASSES = 20

#: Gives the next start. Its argument lists the rows that the start is for, if those are a sample.
Starts: TypeAlias = Callable[[NDArray[np.uint32] | None], str | Floats]


class Callbacks:
    """The functions that the core calls. A listener may be `None`, and ends the fit by returning true."""

    on_seeding: Callable[[int, int], None] | None = None
    on_pass: Callable[..., object] | None = None
    on_move: Callable[[int, int, float, tuple[float, ...]], object] | None = None
    on_step: Callable[[int, int, float], object] | None = None

    def __init__(self, random: np.random.RandomState, start: Starts) -> None:
        self._random = random
        self.uniforms = random.random_sample
        self.start = start

    def integers(self, bound: int, count: int) -> NDArray[np.uint32]:
        return self._random.randint(0, bound, count).astype(np.uint32)

    def distinct(self, bound: int, count: int) -> NDArray[np.uint32]:
        return distinct_draws(self._random, bound, count).astype(np.uint32)


@dataclass
class StartRows:
    """The rows for which a start is wanted."""

    #: The `X` that a callable `init` gets.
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
            # SciPy's own methods write to a matrix's arrays, so it gets a copy and not a read-only view.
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


class Listener:
    """Passes the core's reports on to the progress bar and the user's callback, with the run's number."""

    def __init__(self, progress: Progress, callback: Callback | None, options: Options) -> None:
        self._progress = progress
        self._callback = callback
        self._options = options
        self._run = 0

    def callbacks(self, random: np.random.RandomState, start: Starts) -> Callbacks:
        def begin_run(sample: NDArray[np.uint32] | None) -> str | Floats:
            self._run += 1
            return start(sample)

        callbacks = Callbacks(random, begin_run)
        if self._progress.shown:
            callbacks.on_seeding = self._on_seeding
        if self._progress.shown or self._callback is not None:
            callbacks.on_pass, callbacks.on_move = self._on_pass, self._on_move
        return callbacks

    def _on_seeding(self, done: int, total: int) -> None:
        self._show_run("Seeding", _SEEDING_FRACTION * done / total, f"{done}/{total}")

    def _on_pass(self, *values: float) -> object:
        record = self._record(values)
        done = record["iteration"]
        fraction = max(done / self._options.max_iter, done / (done + _USUAL_PASSES))
        detail = f"pass {done}, {record['labels_changed']:,} changed"
        self._show_run("Passes", _SEEDING_FRACTION + (1 - _SEEDING_FRACTION) * fraction, detail)
        return self._callback is not None and self._callback(record)

    def _on_move(self, move: int, failures: int, inertia: float, last_pass: tuple[float, ...]) -> object:
        patience = self._options.local_search
        # The number of moves is unknown, so the bar reaches its end only when `patience` moves have failed.
        fraction = 1 - (1 - failures / patience) * patience / (patience + move)
        detail = f"move {move:,}, inertia {inertia:.6g}"
        self._progress.show("Local search", _RUNS_FRACTION + (1 - _RUNS_FRACTION) * fraction, detail)
        record = self._record(last_pass) | {"move": move, "inertia": inertia}
        return self._callback is not None and self._callback(record)

    def _record(self, values: tuple[float, ...]) -> dict[str, float]:
        return {"run": self._run, **dict(zip(_FIELDS, values, strict=True))}

    def _show_run(self, stage: str, fraction: float, detail: str) -> None:
        runs = self._options.n_init
        fraction = (self._run - 1 + fraction) / runs * (_RUNS_FRACTION if self._options.local_search else 1)
        self._progress.show(stage, fraction, f"run {self._run} of {runs}, {detail}" if runs > 1 else detail)
