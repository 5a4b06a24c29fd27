"""Hooks on the few kinds of step whose input or output a summary needs to see.

A hook replaces `transform` on a shallow copy of its step, inside shallow copies of the containers around the
step. So scikit-learn itself still routes the columns, and the user's Pipeline is never changed. A hook's
first call is the pass over all of X, in which it records. Its later calls are probes.
"""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from ..._tables.columns import Columns, is_table, labels_of, namer, select_columns
from ..._tables.levels import cells_of
from ..._tables.rows import Positions, copy_rows, count_rows, take_rows
from ..pipeline import flattened
from .writing import with_cells

_VECTORIZERS = (CountVectorizer, HashingVectorizer, DictVectorizer)
#: The number of rows that are compared to tell whether a function has only renamed a column.
_HEAD = 100
#: In a table of up to this width every column is tested. In a wider one, only those that would be shown are.
NARROW_COLUMNS = 64


class Change(NamedTuple):
    """Row i of the sample gets, in the column `columns[j]`, the value that row `donors[i, j]` has there."""

    columns: Positions
    #: If this has one column, that serves for every j.
    donors: Positions


class Hook:
    def __init__(self, step: Any) -> None:
        self.step = step
        self._has_recorded = False

    def transform(self, X: Any) -> Any:
        if self._has_recorded:
            return self._probe(X)
        self._has_recorded = True
        return self._record(X)

    def _record(self, X: Any) -> Any:
        return self.step.transform(X)

    def _probe(self, X: Any) -> Any:
        raise NotImplementedError


class FeatureHook(Hook):
    """For a step that makes new columns, which a summary can describe."""

    #: The new columns, for all rows of X.
    table: Columns | None = None
    #: The rows of X in the current probe, and the change that it makes to `table`.
    rows: Positions
    change: Change | None = None


class VectorizerHook(FeatureHook):
    """For a vectoriser, or for the `TfidfTransformer` that follows it.

    In a probe it ignores its input and replays its recorded output. So the column of raw text counts as
    unused, and only its terms are described.
    """

    def __init__(self, step: Any, vectorizer: Any) -> None:
        super().__init__(step)
        self.vectorizer = vectorizer

    def _record(self, X: Any) -> Any:
        output = self.step.transform(X)
        self.table = Columns(copy_rows(output))
        return output

    def _probe(self, X: Any) -> Any:
        if self.table is None:
            return self.step.transform(X)
        output = take_rows(self.table.native, self.rows)
        if self.change is None:
            return output
        return with_cells(output, self.change.columns, self.table, *self.change)


class FunctionHook(FeatureHook):
    """For a `FunctionTransformer`, which may return a frame with named columns of its own.

    Scaled or imputed values must never be reported as the user's own. So an output column is recorded if:

    - it has the name of a column of X, and also its values; or
    - it is an input column under a new name, and has the values of some column of X; or
    - it has a new name and new values.

    In a probe, some output columns get their recorded values back, so that a change of the input cannot pass
    through them. Those are the renamed columns, or all new ones if the function drops no column. An input
    column then counts as used only if it reaches the model by another path.
    """

    def __init__(self, step: Any, pipeline_input: Columns | None) -> None:
        super().__init__(step)
        self._pipeline_input = pipeline_input
        #: Maps each column of `table` that has the name and the values of a column of X to that column.
        self.duplicates: dict[int, int] = {}

    def _record(self, X: Any) -> Any:
        # The function may change its input in place, so the first rows are copied beforehand.
        before = _head(X) if is_table(X) else None
        output = self.step.transform(X)
        if (labels := labels_of(output)) is None:
            return output
        made, after, original = Columns(output), _head(output), self._pipeline_input
        old = [] if before is None else before.labels or list(map(namer(None), range(before.n_columns)))
        old_labels, new_labels = set(old), set(labels)
        dropped = {_as_text(before, j) for j, label in enumerate(old) if before and label not in new_labels}
        original_positions = {label: j for j, label in enumerate(original.labels or [])} if original else {}
        recorded: list[int] = []
        replayed: list[int] = []
        for j, label in enumerate(labels):
            if original and label in original_positions:
                # The function may have computed the column again, and then X's own column would seem unused.
                position = original_positions[label]
                if original.n_columns <= NARROW_COLUMNS and made.equals(j, original, position):
                    self.duplicates[len(recorded)] = position
                    recorded.append(j)
            elif isinstance(label, str) and label not in old_labels:
                is_renamed = bool(dropped) and _as_text(after, j) in dropped
                if not is_renamed or self._has_original_values(made, j, _as_text(after, j)):
                    if is_renamed or not dropped:
                        replayed.append(len(recorded))
                    recorded.append(j)
        if recorded:
            self.table = Columns(copy_rows(select_columns(output, recorded)))
            self._replayed = np.array(replayed, np.intp)
        return output

    def _has_original_values(self, made: Columns, position: int, head: tuple[str, ...]) -> bool:
        """Whether a column of `made`, whose first values are `head`, equals some column of X."""
        original = self._pipeline_input
        return original is None or any(made.equals(position, original, j) for j in self._heads.get(head, []))

    @cached_property
    def _heads(self) -> dict[tuple[str, ...], list[int]]:
        """The columns of X, indexed by their first values."""
        heads: dict[tuple[str, ...], list[int]] = {}
        if self._pipeline_input is not None:
            head = _head(self._pipeline_input.native)
            for position in range(head.n_columns):
                heads.setdefault(_as_text(head, position), []).append(position)
        return heads

    def _probe(self, X: Any) -> Any:
        output = self.step.transform(X)
        if self.table is None:
            return output
        positions = {label: position for position, label in enumerate(labels_of(output) or [])}
        targets = np.array([positions.get(label, -1) for label in self.table.labels or []], np.intp)
        output = copy_rows(output)
        for columns, donors in filter(None, [Change(self._replayed, self.rows[:, None]), self.change]):
            # A function such as `pandas.get_dummies` makes fewer columns for a sample than for all of X.
            if (exists := targets[columns] >= 0).any():
                donors = donors if donors.shape[1] == 1 else donors[:, exists]
                output = with_cells(output, targets[columns[exists]], self.table, columns[exists], donors)
        return output


class InputHook(Hook):
    """For an encoder or an imputer. `roles.py` traces their input back to the columns that it comes from."""

    #: The step's input in the latest probe.
    seen: Any = None

    def _probe(self, X: Any) -> Any:
        self.seen = copy_rows(X)
        return self.step.transform(X)


class EncoderHook(InputHook):
    """For a step that treats each input column as categorical."""


class ImputerHook(InputHook):
    def __init__(self, step: Any) -> None:
        super().__init__(step)
        #: For each column of the step's input that has values to impute, their rows.
        self.missing_rows: dict[int, Positions] = {}

    def _record(self, X: Any) -> Any:
        if is_table(X):
            table = Columns(X)
            self.missing_rows = table.rows_holding(self.step.missing_values, np.arange(table.n_columns))
        return self.step.transform(X)


class HookedSteps:
    """Steps that act as `transformers` do, with hooks at any depth. They are good for one X."""

    def __init__(self, transformers: list[Any], X: Any) -> None:
        #: X, if it has columns.
        self.input = Columns(X) if is_table(X) else None
        self.hooks: list[Hook] = []
        self.steps = self._hooked_sequence(transformers)

    def _hooked_sequence(self, steps: list[Any]) -> list[Any]:
        hooked, vectorizer = [], None
        for step, following in zip(steps, [*steps[1:], None], strict=False):
            vectorizer = step if isinstance(step, _VECTORIZERS) else vectorizer
            if vectorizer is not None and not isinstance(following, TfidfTransformer):
                hooked.append(self._install(VectorizerHook(step, vectorizer)))
                vectorizer = None
            else:
                hooked.append(self._hooked_step(step))
        return hooked

    def _hooked_step(self, step: Any) -> Any:
        if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            return self._install(EncoderHook(step))
        # `IterativeImputer` is recognised by an attribute, since importing it enables it for the process.
        if isinstance(step, SimpleImputer | KNNImputer | MissingIndicator) or hasattr(
            step, "initial_imputer_"
        ):
            return self._install(ImputerHook(step))
        if isinstance(step, FunctionTransformer) and step.func is not None:
            return self._install(FunctionHook(step, self.input))
        if not isinstance(step, ColumnTransformer | FeatureUnion):
            return step
        attribute = "transformers_" if isinstance(step, ColumnTransformer) else "transformer_list"
        n_hooks = len(self.hooks)
        branches = [
            (name, self._hooked_branch(part), *rest) for name, part, *rest in getattr(step, attribute)
        ]
        if len(self.hooks) == n_hooks:
            return step
        container = copy(step)
        setattr(container, attribute, branches)
        # What a hook records in another process would be lost.
        container.n_jobs = 1
        return container

    def _hooked_branch(self, branch: Any) -> Any:
        n_hooks = len(self.hooks)
        steps = self._hooked_sequence(flattened(branch))
        if len(self.hooks) == n_hooks:
            return branch
        if not isinstance(branch, Pipeline | FrozenEstimator):
            return steps[0]
        return _FittedPipeline([(str(number), step) for number, step in enumerate(steps)])

    def _install(self, hook: Hook) -> Any:
        self.hooks.append(hook)
        step = copy(hook.step)
        step.transform = hook.transform
        return step


class _FittedPipeline(Pipeline):
    """A plain Pipeline asks its last step whether it is fitted, and a stateless step may say no."""

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _head(table: Any) -> Columns:
    return Columns(take_rows(table, np.arange(min(count_rows(table), _HEAD))))


def _as_text(table: Columns, position: int) -> tuple[str, ...]:
    """A column's values in a form that can be hashed and compared, whatever their type."""
    return tuple(map(str, cells_of(table.column(position))))
