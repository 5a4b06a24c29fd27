"""Transforms a sample of X with some cells changed, and says which rows of the output changed."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.columns import Columns, is_table
from .._input.rows import Positions, taken
from .._pipeline import names_out
from .._types import Labels
from .rare import extreme_rows, rare_rows
from .run import Run, random_rows, tried
from .shuffling import with_cells
from .taps import FEW_COLUMNS, Change, Maker, Tap, TermMaker

_RANDOM_ROWS = 1000
_MOST_EXTREME_ROWS = 2000


@dataclass(eq=False)
class Source:
    """A table whose columns may become features: X, or what a step makes."""

    table: Columns
    maker: Maker | None = None
    #: Which columns have been tested, and which of those the model reads.
    tested: NDArray[np.bool_] = field(init=False)
    read: NDArray[np.bool_] = field(init=False)

    def __post_init__(self) -> None:
        self.tested, self.read = np.zeros((2, self.table.n_columns), bool)

    @cached_property
    def names(self) -> list[Any] | None:
        """The columns' names as the steps know them, or `None` for x0, x1, ..."""
        return names_out(self.maker.vectorizer) if isinstance(self.maker, TermMaker) else self.table.labels

    @property
    def is_narrow(self) -> bool:
        return self.table.n_columns <= FEW_COLUMNS

    @property
    def candidates(self) -> Positions:
        """The columns that the model reads, or may read."""
        return np.flatnonzero(self.read | ~self.tested)

    def rare_rows(self, columns: Positions) -> Positions:
        """Those of all columns if there are few, since one column may decide whether another is read."""
        if self.is_narrow:
            return self._all_rare_rows
        return rare_rows(self.table, columns, with_codes=len(columns) <= FEW_COLUMNS)

    @cached_property
    def _all_rare_rows(self) -> Positions:
        return rare_rows(self.table, np.arange(self.table.n_columns), with_codes=True)


class Sample(NamedTuple):
    """Distinct rows of X, and their output when nothing is changed."""

    rows: Positions
    output: Any


class Probes:
    def __init__(self, run: Run, stand_ins: list[Any], taps: list[Tap], labels: Labels) -> None:
        self.run, self.taps, self._stand_ins, self._labels = run, taps, stand_ins, labels
        self.random = np.random.default_rng(0)
        self._makers = [tap for tap in taps if isinstance(tap, Maker) and tap.table is not None]
        self.sources = [Source(Columns(run.X))] if is_table(run.X) else []
        for maker in self._makers:
            if maker.table is not None and maker.table.n_rows == run.n_rows:
                self.sources.append(Source(maker.table, maker))
            else:
                maker.table = None
        self._latest: tuple[Positions, Sample] | None = None

    @cached_property
    def quick_sample(self) -> Sample:
        """A few random rows."""
        if self._makers or self.run.sample_output is None:
            return self._sample(self.run.sample)
        return Sample(self.run.sample, self.run.sample_output)

    def thorough_sample(self, rare: Positions) -> Sample:
        """The `rare` rows, then rows of each cluster and of the output's extremes, and then random ones."""
        if len(self.quick_sample.rows) == self.run.n_rows:
            return self.quick_sample
        if self._latest is None or not np.array_equal(self._latest[0], rare):
            rows = np.r_[rare, self._common_rows]
            self._latest = rare, self._sample(rows[np.sort(np.unique(rows, return_index=True)[1])])
        return self._latest[1]

    def output(
        self, rows: Positions, source: Source | None = None, change: Change | None = None, X: Any = None
    ) -> Any:
        """The output of some rows after a change to `source`, or `None` if a step rejects them.

        `X` replaces those rows of X.
        """
        X = taken(self.run.X, rows) if X is None else X
        if source and change and source.maker is None:
            X = with_cells(X, change.columns, source.table, *change)
        for maker in self._makers:
            maker.rows, maker.change = rows, change if source and source.maker is maker else None
        return tried(self._stand_ins, X)

    def changed_rows(self, sample: Sample, source: Source, change: Change) -> NDArray[np.bool_] | None:
        """Which rows get another output, or `None` if a step rejects the change."""
        output = self.output(sample.rows, source, change)
        return None if output is None else self.run.changed_rows(output, sample.output)

    def rewritten(self, sample: Sample, source: Source, columns: Positions) -> Sample:
        """The sample, with the output that it has after some columns are overwritten with their own values.

        Writing to a table may change its layout in memory, and with it the rounding of sums.
        """
        output = self.output(sample.rows, source, Change(columns, sample.rows[:, None]))
        return sample if output is None else Sample(sample.rows, output)

    def shuffled(self, rows: Positions) -> Positions:
        """A random permutation that leaves no row in its place."""
        order = self.random.permutation(len(rows))
        donors = np.empty_like(rows)
        donors[order] = rows[np.roll(order, 1)]
        return donors

    def _sample(self, rows: Positions) -> Sample:
        """A step that needs every level, such as `pandas.get_dummies`, may work only on all rows."""
        for candidate in (rows, np.arange(self.run.n_rows)):
            output = self.output(candidate)
            if output is not None and output.shape[1] == self.run.table.matrix.shape[1]:
                return Sample(candidate, output)
        raise ValueError("The Pipeline's steps took the rows of X once, but failed when they got them again.")

    @cached_property
    def _common_rows(self) -> Positions:
        extremes = np.unique(extreme_rows(self.run.table.matrix))
        members = np.zeros(self._labels.max() + 1, np.intp)
        members[self._labels] = np.arange(len(self._labels))
        return np.concatenate(
            [
                members,
                extremes[random_rows(len(extremes), _MOST_EXTREME_ROWS)],
                random_rows(self.run.n_rows, _RANDOM_ROWS),
            ]
        )
