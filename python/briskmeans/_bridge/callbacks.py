"""What a running fit needs from Python: NumPy's random numbers, the user's starts, and progress reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._input.names import Names, check_center_names
from .._input.table import Table, as_centers
from .._record import Record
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
    on_move: Callable[..., object] | None = None
    on_step: Callable[..., object] | None = None
    #: Whether the last argument of these three is a copy of the current centres, or else `None`.
    wants_centers = False
    #: The centres that come before those of each start.
    fixed_centers: Floats | None = None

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
    n_fixed: int = 0,
) -> str | Floats:
    """The name of a start that the core picks, or the user's centres."""
    if isinstance(init, str):
        return init
    if callable(init):
        if n_fixed == n_clusters:
            # No centre is left to place, so the core draws none.
            return "random"
        matrix = rows.matrix if sample is None else rows.matrix[sample]
        if isinstance(matrix, np.ndarray):
            matrix = matrix.view()
            matrix.flags.writeable = False
        elif scipy.sparse.issparse(matrix):
            # SciPy's own methods write to a matrix's arrays, so it gets a copy and not a read-only view.
            matrix = matrix.copy()
        init = init(matrix, n_clusters - n_fixed, random_state=random)
    return given_start(init, rows, n_clusters, n_fixed)


def given_start(init: Any, rows: StartRows, n_clusters: int, n_fixed: int = 0) -> Floats:
    """The user's initial centres, checked against the rows. They may leave out the fixed ones."""
    start = as_centers(init, "init")
    if len(start.matrix) not in (n_clusters, n_clusters - n_fixed):
        wanted = f"{n_clusters}, or the {n_clusters - n_fixed} that are not fixed" if n_fixed else n_clusters
        raise ValueError(
            f"The shape of the initial centers {start.matrix.shape} does not match the number of "
            f"clusters {wanted}."
        )
    return matching_centers(start, rows, "initial centers")


def matching_centers(given: Table, rows: StartRows, name: str) -> Floats:
    """Refuse centres whose columns are not those of the rows."""
    centers: Floats = given.matrix
    if centers.shape[1] != rows.n_features:
        raise ValueError(
            f"The shape of the {name} {centers.shape} does not match the number of features of the data "
            f"{rows.n_features}."
        )
    check_center_names(given.labels, rows.names, name)
    return centers


class Listener:
    """Passes the core's reports on to the progress bar and the user's callback."""

    def __init__(self, progress: Progress, callback: Callback | None) -> None:
        self._progress, self._callback = progress, callback
        self._run = 0
        self._has_stopped = False
        #: Turns the core's centres into those that a record has.
        self.present_centers: Callable[[Any], Any] = lambda centers: centers

    def callbacks(self, random: np.random.RandomState, start: Starts) -> Callbacks:
        def begin_run(sample: NDArray[np.uint32] | None) -> str | Floats:
            self._run += 1
            return start(sample)

        callbacks = Callbacks(random, begin_run)
        callbacks.wants_centers = self._callback is not None
        if self._progress.wants_updates or self._callback is not None:
            self._listen(callbacks)
        return callbacks

    def _listen(self, callbacks: Callbacks) -> None:
        raise NotImplementedError

    def _tell(self, fields: dict[str, float], centers: Floats | None, passes_left: int | None = None) -> bool:
        """Whether the fit is to stop. Once the callback has said so, it is not called again."""
        if self._callback is not None and not self._has_stopped:
            record = Record(fields, self.present_centers(centers), passes_left)
            try:
                self._has_stopped = bool(self._callback(record))
            finally:
                record._drop_unread_centers()
        return self._has_stopped

    def _pass_fields(self, values: tuple[float, ...]) -> dict[str, float]:
        return {"run": self._run, **dict(zip(_FIELDS, values, strict=True))}


class RunListener(Listener):
    """For the runs of Lloyd's method, and the local search that may follow them."""

    def __init__(self, progress: Progress, callback: Callback | None, options: Options) -> None:
        super().__init__(progress, callback)
        self._options = options

    def _listen(self, callbacks: Callbacks) -> None:
        callbacks.on_pass, callbacks.on_move = self._on_pass, self._on_move
        callbacks.on_seeding = self._on_seeding if self._progress.wants_updates else None

    def _on_seeding(self, done: int, total: int) -> None:
        detail = f"{done}/{total}{self._progress.time_left('Seeding', done, total)}"
        self._show_run("Seeding", _SEEDING_FRACTION * done / total, detail)

    def _on_pass(self, values: tuple[float, ...], passes_left: int, centers: Floats | None) -> bool:
        fields, max_iter = self._pass_fields(values), self._options.max_iter
        done = int(fields["iteration"])
        fraction = max(done / max_iter, done / (done + _USUAL_PASSES))
        left = self._progress.time_left("Passes", done, done + passes_left, may_end_early=True)
        detail = f"pass {done}, {fields['labels_changed']:,} changed{left}"
        self._show_run("Passes", _SEEDING_FRACTION + (1 - _SEEDING_FRACTION) * fraction, detail)
        return self._tell(fields, centers, passes_left)

    def _on_move(
        self, move: int, failures: int, inertia: float, last_pass: tuple[float, ...], centers: Floats | None
    ) -> bool:
        patience = self._options.local_search
        # The number of moves is unknown, so the bar reaches its end only when `patience` moves have failed.
        fraction = 1 - (1 - failures / patience) * patience / (patience + move)
        detail = f"move {move:,}, inertia {inertia:.6g}"
        self._progress.show("Local search", _RUNS_FRACTION + (1 - _RUNS_FRACTION) * fraction, detail)
        return self._tell(self._pass_fields(last_pass) | {"move": move, "inertia": inertia}, centers)

    def _show_run(self, stage: str, fraction: float, detail: str) -> None:
        runs = self._options.n_init
        fraction = (self._run - 1 + fraction) / runs * (_RUNS_FRACTION if self._options.local_search else 1)
        self._progress.show(stage, fraction, f"run {self._run} of {runs}, {detail}" if runs > 1 else detail)


class PartListener(Listener):
    """For a fit that is made of smaller ones. `part` is "split" or "subspace"."""

    def __init__(self, progress: Progress, callback: Callback | None, part: str) -> None:
        super().__init__(progress, callback)
        self._part, self._n_done = part, 0

    def _listen(self, callbacks: Callbacks) -> None:
        callbacks.on_seeding = self._on_part
        callbacks.on_pass = None if self._callback is None else self._on_pass

    def _on_part(self, done: int, total: int) -> None:
        self._n_done, self._run = done, 0
        self._progress.count(f"{self._part.title()}s", done, total)

    def _on_pass(self, values: tuple[float, ...], passes_left: int, centers: Floats | None) -> bool:
        # A subspace has one run, for which the core asks for no start.
        self._run = max(self._run, 1)
        return self._tell({self._part: self._n_done + 1, **self._pass_fields(values)}, centers, passes_left)


class StepListener(Listener):
    """For the steps of a mini-batch fit."""

    def _listen(self, callbacks: Callbacks) -> None:
        callbacks.on_step = self._on_step

    def _on_step(self, step: int, max_steps: int, cost: float, centers: Floats | None) -> bool:
        left = self._progress.time_left("Steps", step, max_steps, may_end_early=True)
        self._progress.show("Steps", step / max_steps, f"{step:,}/{max_steps:,}, cost {cost:.4g}{left}")
        return self._tell({"step": step, "cost": cost}, centers)
