"""Stand-ins for the few steps whose input or output a summary needs.

A tap replaces `transform` on a shallow copy of its step, inside shallow copies of the containers around it.
So scikit-learn itself routes the columns, and the user's Pipeline is never changed. A tap's first call is the
pass over all of X. Its later calls are probes.
"""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from .._input.columns import Columns, is_table, labels_of, namer
from .._input.levels import MISSING, Levels, cells_of, is_missing
from .._input.rows import Positions, copied, count_rows, is_pandas, taken
from .._pipeline import flattened
from .shuffling import with_cells

_VECTORIZERS = (CountVectorizer, HashingVectorizer, DictVectorizer)
#: This many of a column's first values show whether a function has only renamed it.
_HEAD = 100
#: A table of up to this many columns is examined whole. A wider one is examined only where it matters.
FEW_COLUMNS = 64


class Change(NamedTuple):
    """Some columns of a table, and the rows whose values they take, as in `with_cells`."""

    columns: Positions
    donors: Positions


class Tap:
    def __init__(self, step: Any) -> None:
        self.step = step
        self._is_probing = False

    def transform(self, X: Any) -> Any:
        if self._is_probing:
            return self._probe(X)
        self._is_probing = True
        return self._record(X)

    def _record(self, X: Any) -> Any:
        return self.step.transform(X)

    def _probe(self, X: Any) -> Any:
        raise NotImplementedError


class Maker(Tap):
    """A step that makes features of its own."""

    #: Those features, for all rows.
    table: Columns | None = None
    #: The rows of the current probe, and what it changes in `table`.
    rows: Positions
    change: Change | None = None


class TermMaker(Maker):
    """A vectoriser, or the step that weights its counts.

    In a probe it replays its recorded output, so that a text is described by its terms alone.
    """

    def __init__(self, step: Any, vectorizer: Any) -> None:
        super().__init__(step)
        self.vectorizer = vectorizer

    def _record(self, X: Any) -> Any:
        output = self.step.transform(X)
        self.table = Columns(copied(output))
        return output

    def _probe(self, X: Any) -> Any:
        if self.table is None:
            return self.step.transform(X)
        output = taken(self.table.native, self.rows)
        if self.change is None:
            return output
        return with_cells(output, self.change.columns, self.table, *self.change)


class ColumnMaker(Maker):
    """A function that may return a frame with named columns of its own.

    A name that X has always means X's values. So a column with such a name is a feature only if it has those
    values, and a renamed column only if it has those of some column of X. Other new columns always are.

    A probe replays the new columns that stand for old ones: all of them if the function only adds columns,
    and else those that it has renamed. An old column then counts only if it reaches the model in another way.
    """

    def __init__(self, step: Any, given: Columns | None) -> None:
        super().__init__(step)
        self._given = given
        #: For each of its features that has the name and the values of a column of X, that column.
        self.twins: dict[int, int] = {}

    def _record(self, X: Any) -> Any:
        # The function may change X in place.
        before = _head(X) if is_table(X) else None
        output = self.step.transform(X)
        if (labels := labels_of(output)) is None:
            return output
        made, given = Columns(output), self._given
        old = [] if before is None else before.labels or list(map(namer(None), range(before.n_columns)))
        is_old, is_kept = set(old).__contains__, set(labels).__contains__
        lost = {_spelled(before, place) for place, label in enumerate(old) if before and not is_kept(label)}
        named = {label: place for place, label in enumerate(given.labels or [])} if given else {}
        after, replayed = _head(output), []
        places: list[int] = []
        for place, label in enumerate(labels):
            if given and label in named:
                # The function may have computed it again, so that X's own column is not read.
                if given.n_columns <= FEW_COLUMNS and made.equals(place, given, named[label]):
                    self.twins[len(places)] = named[label]
                    places.append(place)
            elif isinstance(label, str) and not is_old(label):
                is_renamed = bool(lost) and _spelled(after, place) in lost
                if not is_renamed or self._is_given(made, place, _spelled(after, place)):
                    replayed += [len(places)] * (is_renamed or not lost)
                    places.append(place)
        if places:
            self.table, self._replayed = (
                Columns(copied(_selected(output, places))),
                np.array(replayed, np.intp),
            )
        return output

    def _is_given(self, made: Columns, place: int, head: tuple[str, ...]) -> bool:
        """Whether a column has the values of one of X. `head` are its first ones."""
        given = self._given
        return given is None or any(made.equals(place, given, own) for own in self._given_heads.get(head, []))

    @cached_property
    def _given_heads(self) -> dict[tuple[str, ...], list[int]]:
        heads: dict[tuple[str, ...], list[int]] = {}
        if self._given is not None:
            head = _head(self._given.native)
            for place in range(head.n_columns):
                heads.setdefault(_spelled(head, place), []).append(place)
        return heads

    def _probe(self, X: Any) -> Any:
        output = self.step.transform(X)
        if self.table is None:
            return output
        places = {label: place for place, label in enumerate(labels_of(output) or [])}
        targets = np.array([places.get(label, -1) for label in self.table.labels or []], np.intp)
        output = copied(output)
        for columns, donors in filter(None, [Change(self._replayed, self.rows[:, None]), self.change]):
            # A function such as `pandas.get_dummies` makes fewer columns of a sample.
            if (made := targets[columns] >= 0).any():
                donors = donors if donors.shape[1] == 1 else donors[:, made]
                output = with_cells(output, targets[columns[made]], self.table, columns[made], donors)
        return output


class Reader(Tap):
    """A step that gives a meaning to its input."""

    #: Its input in the latest probe.
    seen: Any = None

    def _probe(self, X: Any) -> Any:
        self.seen = copied(X)
        return self.step.transform(X)


class Encoder(Reader):
    @property
    def keeps_order(self) -> bool:
        return isinstance(self.step, OrdinalEncoder)


class Imputer(Reader):
    def __init__(self, step: Any) -> None:
        super().__init__(step)
        #: For each column of its input that has missing values, their rows.
        self.gaps: dict[int, Positions] = {}

    def _record(self, X: Any) -> Any:
        if is_table(X):
            table = Columns(X)
            self.gaps = gaps_of(table, np.arange(table.n_columns), self.step.missing_values)
        return self.step.transform(X)


def gaps_of(table: Columns, positions: Positions, marker: Any = None) -> dict[int, Positions]:
    """For each of some columns that has any, the rows that hold `marker`, an imputer's `missing_values`."""
    gaps: dict[int, Positions] = {}
    is_nan = is_missing(marker)
    for group, matrix in table.numbers(positions) if is_nan or not isinstance(marker, str) else []:
        is_sparse = scipy.sparse.issparse(matrix)
        values = matrix.data if is_sparse else matrix
        marks = values != values if is_nan else values == marker
        if marks.any():
            if is_sparse:
                marks = scipy.sparse.csr_array((marks, matrix.indices, matrix.indptr), matrix.shape)
            marks = scipy.sparse.csc_array(marks)
            marks.eliminate_zeros()
            rows = np.split(marks.indices.astype(np.intp), marks.indptr[1:-1])
            gaps.update(zip(group.tolist(), rows, strict=True))
    for position in positions[~table.plain[positions]].tolist():
        codes, values = Levels.of(table.column(position))
        if is_nan or marker in values:
            gaps[position] = np.flatnonzero(codes == (MISSING if is_nan else values.index(marker)))
    return {position: rows for position, rows in gaps.items() if len(rows)}


def tapped(steps: list[Any], taps: list[Tap], given: Columns | None) -> list[Any]:
    """Stand-ins for consecutive steps. Their taps are appended to `taps`. `given` is X, if it has columns."""
    stand_ins, vectorizer = [], None
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        vectorizer = step if isinstance(step, _VECTORIZERS) else vectorizer
        if vectorizer is not None and not isinstance(following, TfidfTransformer):
            stand_ins.append(_with_tap(TermMaker(step, vectorizer), taps))
            vectorizer = None
        else:
            stand_ins.append(_stand_in(step, taps, given))
    return stand_ins


def _stand_in(step: Any, taps: list[Tap], given: Columns | None) -> Any:
    if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return _with_tap(Encoder(step), taps)
    # `IterativeImputer` can be imported only after a call that enables it for the whole process.
    if isinstance(step, SimpleImputer | KNNImputer | MissingIndicator) or hasattr(step, "initial_imputer_"):
        return _with_tap(Imputer(step), taps)
    if isinstance(step, FunctionTransformer) and step.func is not None:
        return _with_tap(ColumnMaker(step, given), taps)
    if not isinstance(step, ColumnTransformer | FeatureUnion):
        return step
    attribute, n_taps = (
        "transformers_" if isinstance(step, ColumnTransformer) else "transformer_list",
        len(taps),
    )
    branches = [
        (name, _branch(branch, taps, given), *rest) for name, branch, *rest in getattr(step, attribute)
    ]
    if len(taps) == n_taps:
        return step
    container = copy(step)
    setattr(container, attribute, branches)
    # What a tap records in another process would be lost.
    container.n_jobs = 1
    return container


def _branch(branch: Any, taps: list[Tap], given: Columns | None) -> Any:
    n_taps = len(taps)
    steps = tapped(flattened(branch), taps, given)
    if len(taps) == n_taps:
        return branch
    if not isinstance(branch, Pipeline | FrozenEstimator):
        return steps[0]
    return _FittedPipeline([(str(number), step) for number, step in enumerate(steps)])


class _FittedPipeline(Pipeline):
    """A Pipeline asks its last step whether it is fitted, and a stateless step may deny that."""

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _with_tap(tap: Tap, taps: list[Tap]) -> Any:
    taps.append(tap)
    step = copy(tap.step)
    step.transform = tap.transform
    return step


def _selected(frame: Any, positions: list[int]) -> Any:
    if is_pandas(frame):
        return frame.iloc[:, positions]
    return frame.select(positions) if hasattr(frame, "column_names") else frame[:, positions]


def _head(table: Any) -> Columns:
    return Columns(taken(table, np.arange(min(count_rows(table), _HEAD))))


def _spelled(table: Columns, position: int) -> tuple[str, ...]:
    return tuple(map(str, cells_of(table.column(position))))
