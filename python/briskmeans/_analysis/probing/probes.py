"""Runs the probes: it draws samples of X, changes cells in them, and says which output rows changed."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._tables.columns import Columns
from ..._tables.rows import Positions, take_rows
from ..._types import Labels
from ..pipeline import names_out
from .hooks import NARROW_COLUMNS, Change, FeatureHook, HookedSteps, VectorizerHook
from .output import PipelineOutput, try_transform
from .sampling import extreme_rows, random_rows, row_of_each, unusual_rows
from .writing import with_cells

_RANDOM_ROWS = 1000
_MAX_EXTREME_ROWS = 2000


class Origin:
    """A table that features can come from: X itself, or the new columns that the step of `hook` makes."""

    def __init__(self, table: Columns, hook: FeatureHook | None = None) -> None:
        self.table, self.hook = table, hook
        self.is_narrow = table.n_columns <= NARROW_COLUMNS
        #: For each column, whether it has been probed, and whether the Pipeline's output depends on it.
        self.is_tested, self.is_used = np.zeros((2, table.n_columns), bool)

    @cached_property
    def names(self) -> list[Any] | None:
        """The column names as the steps know them, or `None` for x0, x1, ..."""
        return names_out(self.hook.vectorizer) if isinstance(self.hook, VectorizerHook) else self.table.labels

    @property
    def candidates(self) -> Positions:
        """The columns that are used, or have not been tested."""
        return np.flatnonzero(self.is_used | ~self.is_tested)

    def unusual_rows(self, columns: Positions) -> Positions:
        """Rows with rare values in these columns.

        In a narrow table they cover all columns, since one column may decide whether another matters.
        """
        if self.is_narrow:
            return self._all_unusual_rows
        return unusual_rows(self.table, columns, with_codes=len(columns) <= NARROW_COLUMNS)

    @cached_property
    def _all_unusual_rows(self) -> Positions:
        return unusual_rows(self.table, np.arange(self.table.n_columns), with_codes=True)


class Sample(NamedTuple):
    """Distinct rows of X, and their output when nothing is changed."""

    rows: Positions
    output: Any


class Probes:
    """`baseline` is the output for all of X, and must have been computed through the steps of `hooked`."""

    def __init__(self, baseline: PipelineOutput, hooked: HookedSteps, labels: Labels) -> None:
        self.baseline, self.hooked, self._labels = baseline, hooked, labels
        self.random = np.random.default_rng(0)
        self._feature_hooks = [
            hook for hook in hooked.hooks if isinstance(hook, FeatureHook) and hook.table is not None
        ]
        #: X comes first, if it has columns.
        self.origins = [] if hooked.input is None else [Origin(hooked.input)]
        for hook in self._feature_hooks:
            if hook.table is not None and hook.table.n_rows == baseline.n_rows:
                self.origins.append(Origin(hook.table, hook))
            else:
                # The step's rows are not those of X, so its columns can be neither described nor replayed.
                hook.table = None
        self._latest: tuple[Positions, Sample] | None = None

    @cached_property
    def quick_sample(self) -> Sample:
        """A small random sample."""
        if self._feature_hooks or self.baseline.sample_output is None:
            return self._sample(self.baseline.sample)
        return Sample(self.baseline.sample, self.baseline.sample_output)

    def thorough_sample(self, unusual: Positions) -> Sample:
        """The `unusual` rows, a row of each cluster, the rows with extreme outputs, and random rows."""
        if len(self.quick_sample.rows) == self.baseline.n_rows:
            return self.quick_sample
        if self._latest is None or not np.array_equal(self._latest[0], unusual):
            rows = np.r_[unusual, self._common_rows]
            self._latest = unusual, self._sample(rows[np.sort(np.unique(rows, return_index=True)[1])])
        return self._latest[1]

    def output(
        self, rows: Positions, origin: Origin | None = None, change: Change | None = None, X: Any = None
    ) -> Any:
        """The output for some `rows` after a `change` to `origin`, or `None` if a step rejects them.

        If `X` is given, it is transformed in place of those rows of the real X.
        """
        X = take_rows(self.baseline.X, rows) if X is None else X
        if origin and change and origin.hook is None:
            X = with_cells(X, change.columns, origin.table, *change)
        for hook in self._feature_hooks:
            hook.rows, hook.change = rows, change if origin and origin.hook is hook else None
        return try_transform(self.hooked.steps, X)

    def changed_rows(self, sample: Sample, origin: Origin, change: Change) -> NDArray[np.bool_] | None:
        """Which rows of the sample get a different output, or `None` if a step rejects the change."""
        output = self.output(sample.rows, origin, change)
        return None if output is None else self.baseline.changed_rows(output, sample.output)

    def control(self, sample: Sample, origin: Origin, columns: Positions) -> Sample:
        """The sample, with the output that it has after `columns` are overwritten with their own values.

        Writing to a table can change its memory layout, and with it the rounding of sums. Comparing with
        this output keeps that from looking like an effect of the new values.
        """
        output = self.output(sample.rows, origin, Change(columns, sample.rows[:, None]))
        return sample if output is None else Sample(sample.rows, output)

    def shuffled(self, rows: Positions) -> Positions:
        """A random permutation of `rows` that leaves no row in its place."""
        order = self.random.permutation(len(rows))
        donors = np.empty_like(rows)
        donors[order] = rows[np.roll(order, 1)]
        return donors

    def _sample(self, rows: Positions) -> Sample:
        """These rows with their output, or all rows if a step such as `get_dummies` needs every level."""
        for candidate in (rows, np.arange(self.baseline.n_rows)):
            output = self.output(candidate)
            if output is not None and output.shape[1] == self.baseline.table.matrix.shape[1]:
                return Sample(candidate, output)
        raise ValueError("The Pipeline's steps took the rows of X once, but failed when they got them again.")

    @cached_property
    def _common_rows(self) -> Positions:
        """The rows that every thorough sample has."""
        extremes = np.unique(extreme_rows(self.baseline.table.matrix))
        extremes = extremes[random_rows(len(extremes), _MAX_EXTREME_ROWS)]
        random = random_rows(self.baseline.n_rows, _RANDOM_ROWS)
        return np.concatenate([row_of_each(self._labels), extremes, random])
