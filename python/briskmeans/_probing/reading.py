"""Which columns the model reads. A column is read if shuffling it changes the output."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._input.columns import namer
from .._input.levels import Levels
from .._input.rows import Positions, taken
from .hints import last_steps, surely_kept
from .probes import Probes, Sample, Source
from .rare import contrasting_rows
from .taps import FEW_COLUMNS, Change

#: A group is cleared after at least two shuffles, and after up to eight of a sample of fewer rows than this.
_ROWS_TO_CLEAR = 256
_MOST_SINGLE_ROWS = 48


def settle(probes: Probes, source: Source, columns: Positions) -> None:
    """Fills in `source.tested` and `source.read` for some columns."""
    columns = columns[~source.tested[columns]]
    if len(columns) and source.maker is None:
        kept, name = surely_kept(probes.run.transformers), namer(source.names)
        source.read[columns] = [name(column) in kept for column in columns.tolist()]
    for turn in range(2):
        _confirm(probes, source, columns[~source.read[columns]], turn)
    source.read[culprits(columns[~source.read[columns]], partial(_may_be_read, probes, source))] = True
    source.tested[columns] = True


def keep_named_constants(probes: Probes, source: Source) -> None:
    """A constant column counts as read if the last step gives its name. It sets no cluster apart."""
    columns = np.flatnonzero(~source.read)
    for column in columns[_last_steps(probes, source, columns) == len(probes.run.transformers)].tolist():
        codes = Levels.of(source.table.column(column), limit=2).codes
        source.read[column] = (codes == codes[0]).all()


def clear_by_names(probes: Probes, source: Source, columns: Positions) -> None:
    """Clears in one test all the columns that one step, such as a selector, drops."""
    columns = columns[~source.tested[columns]]
    steps = _last_steps(probes, source, columns)
    for group in (columns[steps == step] for step in np.unique(steps)):
        source.tested[group] = not _may_be_read(probes, source, group)


def _last_steps(probes: Probes, source: Source, columns: Positions) -> NDArray[np.intp]:
    names = list(map(namer(source.names), columns.tolist()))
    return last_steps(probes.run.transformers, names) if names else columns


def culprits(columns: Positions, has_culprit: Callable[[Positions], bool]) -> Positions:
    """Group testing: one test clears a whole group, and a group that fails is halved."""
    if not len(columns) or not has_culprit(columns):
        return columns[:0]
    if len(columns) == 1:
        return columns
    return np.concatenate([culprits(half, has_culprit) for half in np.array_split(columns, 2)])


def _confirm(probes: Probes, source: Source, columns: Positions, turn: int) -> None:
    """Marks the columns that are plainly read. `turn` picks the contrasting value that comes first.

    One probe tests many columns, since each row has only one cell changed. Every other row is left as it is,
    to show whether a change spreads from row to row.
    """
    if not len(columns) or probes.run.n_rows < 2:
        return
    sample = probes.quick_sample
    slots = np.arange(0, len(sample.rows), 2)
    for group in np.array_split(columns, -(-len(columns) // len(slots))):
        laps, owners = np.divmod(np.arange(len(slots)), len(group))
        donors = np.repeat(sample.rows[:, None], len(group), axis=1)
        donors[slots, owners] = contrasting_rows(source.table, group, sample.rows)[(laps + turn) % 2, owners]
        changed = probes.changed_rows(sample, source, Change(group, donors))
        if changed is not None and changed[1::2].any():
            sample = probes.rewritten(sample, source, group)
            changed = probes.changed_rows(sample, source, Change(group, donors))
        if changed is None or changed[1::2].any():
            return
        source.read[group[owners[changed[slots]]]] = True


def _may_be_read(probes: Probes, source: Source, columns: Positions) -> bool:
    """Changes some columns together. For one column the answer is final."""
    is_whole = len(probes.quick_sample.rows) == probes.run.n_rows
    sample = probes.quick_sample if is_whole else probes.thorough_sample(source.rare_rows(columns))
    sample = probes.rewritten(sample, source, columns)
    # A column may matter in one row only, where a shuffle may leave an equal value. One of these two differs.
    for rows in contrasting_rows(source.table, columns, sample.rows) if len(columns) <= FEW_COLUMNS else []:
        changed = probes.changed_rows(sample, source, Change(columns, np.tile(rows, (len(sample.rows), 1))))
        if len(columns) > 1 if changed is None else changed.any():
            return True
    for _ in range(int(np.clip(_ROWS_TO_CLEAR // len(sample.rows), 2, 8))):
        change = Change(columns, probes.shuffled(sample.rows)[:, None])
        changed = probes.changed_rows(sample, source, change)
        if changed is None:
            return len(columns) > 1 or _is_read_in_single_rows(probes, source, sample, change)
        if changed.any():
            return True
    return False


def _is_read_in_single_rows(probes: Probes, source: Source, sample: Sample, change: Change) -> bool:
    """For a column whose shuffle a step rejects, as when it checks that an end follows a start.

    The rare rows are tried first, one at a time. If the step accepts none, the column counts as read.
    """
    rare = np.isin(sample.rows, source.rare_rows(change.columns))
    accepted = False
    for place in np.argsort(~rare, kind="stable")[:_MOST_SINGLE_ROWS]:
        rows = sample.rows[[place]]
        if (output := probes.output(rows)) is not None:
            single = Change(change.columns, change.donors[[place]])
            if (changed := probes.changed_rows(Sample(rows, output), source, single)) is not None:
                if changed.any():
                    return True
                accepted = accepted or not _is_same_value(source, single, rows)
    return not accepted


def _is_same_value(source: Source, change: Change, rows: Positions) -> bool:
    column = source.table.column(int(change.columns[0]))
    return len(set(Levels.of(taken(column, np.r_[rows, change.donors[0]])).codes)) == 1
