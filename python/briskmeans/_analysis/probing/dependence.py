"""Decides which columns a Pipeline uses. A column is used if changing its values changes the output.

One changed output proves that a column is used, so a cheap test of many columns at once comes first. Showing
that a column is unused takes several probes of a larger sample, so the rest are tested in groups.

The steps' `get_feature_names_out` cannot settle the question, because a user's step may keep a name and
replace its values, or the reverse. Names are used in three ways only: for Pipelines that run no user code, to
form the groups, and for constant columns, which no shuffle can change.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ..._tables.columns import namer
from ..._tables.levels import Levels
from ..._tables.rows import Positions, take_rows
from ..pipeline import names_out
from .hooks import NARROW_COLUMNS, Change
from .probes import Origin, Probes, Sample
from .sampling import differing_rows

#: The sample is shuffled 2 to 8 times, to cover about this many rows in all. If no output changes, the
#: columns count as unused.
_ROWS_TO_SHUFFLE = 256
_MAX_SINGLE_ROWS = 48


def find_used(probes: Probes, origin: Origin, columns: Positions) -> None:
    """Fill in `origin.is_tested` and `origin.is_used` for some columns."""
    columns = columns[~origin.is_tested[columns]]
    if len(columns) and origin.hook is None:
        trusted, name = _trusted_output_names(probes.baseline.transformers), namer(origin.names)
        origin.is_used[columns] = [name(column) in trusted for column in columns.tolist()]
    for turn in range(2):
        _mark_clearly_used(probes, origin, columns[~origin.is_used[columns]], turn)
    doubtful = columns[~origin.is_used[columns]]
    origin.is_used[find_positives(doubtful, partial(_may_be_used, probes, origin))] = True
    origin.is_tested[columns] = True


def keep_named_constants(probes: Probes, origin: Origin) -> None:
    """Mark a constant column as used if its name is in the last step's output. No probe could show that."""
    columns = np.flatnonzero(~origin.is_used)
    reaches_model = _last_step_with_name(probes, origin, columns) == len(probes.baseline.transformers)
    for column in columns[reaches_model].tolist():
        codes = Levels.of(origin.table.column(column), limit=2).codes
        origin.is_used[column] = (codes == codes[0]).all()


def rule_out_dropped(probes: Probes, origin: Origin, columns: Positions) -> None:
    """Test together all columns whose names vanish at the same step, such as a feature selector."""
    columns = columns[~origin.is_tested[columns]]
    steps = _last_step_with_name(probes, origin, columns)
    for group in (columns[steps == step] for step in np.unique(steps)):
        origin.is_tested[group] = not _may_be_used(probes, origin, group)


def find_positives(columns: Positions, has_positive: Callable[[Positions], bool]) -> Positions:
    """Group testing: one negative test rules out a whole group, and a positive group is halved."""
    if not len(columns) or not has_positive(columns):
        return columns[:0]
    if len(columns) == 1:
        return columns
    return np.concatenate([find_positives(half, has_positive) for half in np.array_split(columns, 2)])


def _mark_clearly_used(probes: Probes, origin: Origin, columns: Positions, turn: int) -> None:
    """Test many columns with one probe, by changing a different column in each even row of the sample.

    The odd rows stay as they are. If their output changes too, the steps mix rows, and the probe shows
    nothing. `turn`, 0 or 1, picks which of a column's two `differing_rows` gives its first new value.
    """
    if not len(columns) or probes.baseline.n_rows < 2:
        return
    sample = probes.quick_sample
    even = np.arange(0, len(sample.rows), 2)
    for group in np.array_split(columns, -(-len(columns) // len(even))):
        # Row `even[i]` tests the column `group[tested[i]]`, as `repeats[i]` earlier rows have done.
        repeats, tested = np.divmod(np.arange(len(even)), len(group))
        donors = np.repeat(sample.rows[:, None], len(group), axis=1)
        donors[even, tested] = differing_rows(origin.table, group, sample.rows)[(repeats + turn) % 2, tested]
        changed = probes.changed_rows(sample, origin, Change(group, donors))
        if changed is not None and changed[1::2].any():
            sample = probes.control(sample, origin, group)
            changed = probes.changed_rows(sample, origin, Change(group, donors))
        if changed is None or changed[1::2].any():
            return
        origin.is_used[group[tested[changed[even]]]] = True


def _may_be_used(probes: Probes, origin: Origin, columns: Positions) -> bool:
    """Change some columns together. False means that none is used. True is final only for a single column."""
    is_all_of_x = len(probes.quick_sample.rows) == probes.baseline.n_rows
    sample = probes.quick_sample if is_all_of_x else probes.thorough_sample(origin.unusual_rows(columns))
    sample = probes.control(sample, origin, columns)
    # A column may matter in one row only, and a shuffle may give that row an equal value. So each column is
    # also filled with two different constants, at least one of which differs from that row's value.
    for rows in differing_rows(origin.table, columns, sample.rows) if len(columns) <= NARROW_COLUMNS else []:
        changed = probes.changed_rows(sample, origin, Change(columns, np.tile(rows, (len(sample.rows), 1))))
        if len(columns) > 1 if changed is None else changed.any():
            return True
    for _ in range(int(np.clip(_ROWS_TO_SHUFFLE // len(sample.rows), 2, 8))):
        change = Change(columns, probes.shuffled(sample.rows)[:, None])
        changed = probes.changed_rows(sample, origin, change)
        if changed is None:
            return len(columns) > 1 or _is_used_in_single_rows(probes, origin, sample, change)
        if changed.any():
            return True
    return False


def _is_used_in_single_rows(probes: Probes, origin: Origin, sample: Sample, change: Change) -> bool:
    """For a column whose shuffle a step rejects, as when it checks that an end date follows a start date.

    The change is tried on one row at a time, unusual rows first. If the step accepts no real change, the
    column counts as used.
    """
    is_unusual = np.isin(sample.rows, origin.unusual_rows(change.columns))
    column, accepted = origin.table.column(int(change.columns[0])), False
    for index in np.argsort(~is_unusual, kind="stable")[:_MAX_SINGLE_ROWS]:
        rows, single = sample.rows[[index]], Change(change.columns, change.donors[[index]])
        output = probes.output(rows)
        if output is None or (changed := probes.changed_rows(Sample(rows, output), origin, single)) is None:
            continue
        if changed.any():
            return True
        old, new = Levels.of(take_rows(column, np.r_[rows, single.donors[0]])).codes
        accepted = accepted or old != new
    return not accepted


def _trusted_output_names(transformers: list[Any]) -> set[str]:
    """The names in the last step's output, or none if any step may run code that is not scikit-learn's."""
    runs_user_code = FunctionTransformer | ColumnTransformer | FeatureUnion
    for step in transformers:
        if isinstance(step, runs_user_code) or not type(step).__module__.startswith("sklearn."):
            return set()
    return set(names_out(make_pipeline(*transformers)) or [])


def _last_step_with_name(probes: Probes, origin: Origin, columns: Positions) -> NDArray[np.intp]:
    """For each column, the number (from 1) of the last step whose output has its name, or 0 if none has."""
    names = list(map(namer(origin.names), columns.tolist()))
    numbers, current = np.zeros(len(names), np.intp), None
    for number, step in enumerate(probes.baseline.transformers if names else [], 1):
        # A step that was fitted on an array knows the names only if it is told them.
        current = (names_out(step, current) if current else None) or names_out(step)
        kept = set()
        for name in current or []:
            # A ColumnTransformer or a FeatureUnion puts its branch's name and two underscores in front.
            while name:
                kept.add(name)
                name = name.partition("__")[2]
        numbers[[name in kept for name in names]] = number
    return numbers
