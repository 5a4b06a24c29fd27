"""What the estimators that run the one loop share: its callbacks, and its report."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from ._base import CenterModel
from ._bridge.callbacks import Callbacks, Listener, StartRows
from ._bridge.options import Options
from ._bridge.progress import Progress
from ._bridge.random import as_generator, borrowed_generator
from ._types import Callback, Center, Seed, StopReason

if TYPE_CHECKING:
    from ._native import Report


class PassModel(CenterModel):
    verbose: int
    random_state: Seed
    center: Center
    callback: Callback | None

    stop_reason_: StopReason
    history_: dict[str, NDArray[Any]]

    @contextmanager
    def _callbacks(
        self, rows: StartRows, options: Options, progress: Progress | None = None
    ) -> Iterator[Callbacks]:
        """`progress` is that of a longer call. Without one the fit has its own."""
        # A callable may keep the generator that it is given.
        seed = self.random_state
        generator = nullcontext(as_generator(seed)) if callable(self.init) else borrowed_generator(seed)
        bar = Progress(bool(self.verbose)) if progress is None else nullcontext(progress)
        with generator as random, bar as progress:
            listener = Listener(progress, self.callback, options)
            yield listener.callbacks(random, self._starts(rows, random))

    def _take_report(self, report: Report, **attributes: Any) -> None:
        self._warn_if_unused(report["occupied"], "duplicate points in X", stacklevel=4)
        if report["stop_reason"] == "cycle":
            warnings.warn(self._cycle_advice(), ConvergenceWarning, stacklevel=4)
        self._set_fitted(report["centers"], **self._report_attributes(report), **attributes)

    def _report_attributes(self, report: Report) -> dict[str, Any]:
        return {
            "inertia_": report["inertia"],
            "n_iter_": len(report["history"]["seconds"]),
            "stop_reason_": report["stop_reason"],
            "history_": report["history"],
        }

    def _cycle_advice(self) -> str:
        if self.center == "mean" and self._metric() not in ("euclidean", "sqeuclidean", "cosine"):
            return (
                f"The centers entered a cycle, because means do not minimise the {self.metric} cost. "
                "Use metric='manhattan' with center='median', which cannot cycle, or try other starts."
            )
        return (
            "The centers entered a cycle within their rounding error. Set tol above 0, or try another start."
        )
