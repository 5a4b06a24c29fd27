"""A Pipeline taken apart: its steps, and the user's own features that reach its model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, TargetEncoder
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from ._base import CenterModel
from ._input.columns import Block, Columns, default_names, is_table
from ._input.table import as_table
from ._types import MatrixLike

_VECTORIZERS = (CountVectorizer, HashingVectorizer, DictVectorizer)


class Steps(NamedTuple):
    """The transformers in front of a model, and the model."""

    transformers: list[Any]
    model: Any

    @classmethod
    def of(cls, fitted: Any) -> Steps:
        *transformers, model = flattened(fitted) or [None]
        return cls(transformers, model)

    @classmethod
    def of_ours(cls, fitted: Any) -> Steps:
        steps = cls.of(fitted)
        if not isinstance(steps.model, CenterModel):
            kind = type(steps.model)
            raise TypeError(
                f"model must be a fitted briskmeans model, or a Pipeline that ends in one, but it is or "
                f"ends in a {kind.__name__} of {kind.__module__.partition('.')[0]}. For centres that were "
                f"found elsewhere, use briskmeans.KMeans.from_centers."
            )
        check_is_fitted(steps.model)
        return steps

    def transform(self, X: MatrixLike) -> MatrixLike:
        """The rows as the model gets them."""
        for transformer in self.transformers:
            X = transformer.transform(X)
        return X

    def feature_names(self) -> list[str] | None:
        """The names of the model's features, if it or its transformers know them."""
        if hasattr(self.model, "feature_names_in_"):
            return list(self.model.feature_names_in_)
        return _names_out(make_pipeline(*self.transformers)) if self.transformers else None


def flattened(estimator: Any) -> list[Any]:
    """The steps that do something, through any depth of Pipelines."""
    if isinstance(estimator, FrozenEstimator):
        return flattened(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return [leaf for _, step in estimator.steps for leaf in flattened(step)]
    return [] if estimator is None or isinstance(estimator, str) else [estimator]


def branches(step: ColumnTransformer) -> Iterator[tuple[Any, list[int], bool]]:
    """Each transformer that reads a column, their positions in the fit, and if it takes one as 1-D."""
    for name, branch, columns in step.transformers_:
        if (positions := step._transformer_to_input_indices[name]) and not _is_dropped(branch):
            yield branch, positions, np.isscalar(columns)


def _is_dropped(branch: Any) -> bool:
    return isinstance(branch, str) and branch == "drop"


def _names_out(step: Any, *names_in: Any) -> list[str] | None:
    try:
        return [str(name) for name in step.get_feature_names_out(*names_in)]
    except AttributeError:
        return None


class Origin(NamedTuple):
    """The user's column that a column on its way through the steps stands for."""

    columns: Columns
    position: int


def own_features(transformers: list[Any], X: Any, names: Sequence[str] | None) -> list[Block]:
    """The columns of `X` that the transformers read, with the values that they have in `X`, and the terms of
    its texts. `names` replace those of the columns.
    """
    origins: list[Origin] = []
    if is_table(X):
        columns = Columns(X)
        columns.names = columns.names if names is None else checked_names(names, len(columns.names))
        origins = [Origin(columns, position) for position in range(len(columns.names))]
    elif names is not None:
        raise ValueError("feature_names are for the columns of X, but X has none.")
    found = _Found()
    found.follow(transformers, X, origins)
    return [
        block for columns, read in found.read.items() for block in columns.blocks(read)
    ] + found.vectorized


def checked_names(names: Sequence[str], count: int) -> list[str]:
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"feature_names must be a list of {count} names, one for each column of X.")
    return [str(name) for name in names]


class _Found:
    def __init__(self) -> None:
        #: For each table, the argument of its `blocks`.
        self.read: dict[Columns, dict[int, int]] = {}
        self.vectorized: list[Block] = []

    def follow(self, steps: list[Any], X: Any, origins: list[Origin]) -> None:
        """Takes `X` through the steps. `origins` has one for each column, or none once they are mixed."""
        for index, step in enumerate(steps):
            if isinstance(step, _VECTORIZERS):
                return self._vectorize(step, steps[index + 1 :], X)
            if isinstance(step, OneHotEncoder | TargetEncoder):
                return self._keep(origins, [len(levels) for levels in step.categories_])
            if isinstance(step, ColumnTransformer):
                return self._split(step, X, origins)
            if isinstance(step, FeatureUnion):
                for _, branch in step.transformer_list:
                    if not _is_dropped(branch):
                        self.follow(flattened(branch), X, origins)
                return None
            output = step.transform(X)
            later = _origins_after(step, X, output, origins)
            if later is None:
                self._keep(origins)
            X, origins = output, later or []
        return self._keep(origins)

    def _keep(self, origins: list[Origin], n_levels: list[int] | None = None) -> None:
        for index, (columns, position) in enumerate(origins):
            self.read.setdefault(columns, {}).setdefault(position, n_levels[index] if n_levels else 0)

    def _split(self, step: ColumnTransformer, X: Any, origins: list[Origin]) -> None:
        X = np.asarray(X, object) if isinstance(X, Sequence) else X
        labels, fitted = Columns(X).labels, getattr(step, "feature_names_in_", None)
        for branch, positions, as_vector in branches(step):
            if labels is not None and fitted is not None:
                positions = [labels.index(name) for name in fitted[positions]]
            part = _safe_indexing(X, positions[0] if as_vector else positions, axis=1)
            self.follow(flattened(branch), part, [origins[position] for position in positions if origins])

    def _vectorize(self, vectorizer: Any, later: list[Any], X: Any) -> None:
        weighting = takewhile(lambda step: isinstance(step, TfidfTransformer), later)
        matrix = as_table(Steps([vectorizer, *weighting], None).transform(X)).matrix
        names = _names_out(vectorizer) or default_names(matrix.shape[1])
        self.vectorized.append(
            Block(matrix, names, "numbers" if isinstance(vectorizer, DictVectorizer) else "terms")
        )


def _origins_after(step: Any, X: Any, output: Any, origins: list[Origin]) -> list[Origin] | None:
    """The origins of a step's `output`, or `None` if it mixes its columns. A column is known by its name."""
    if not origins or not is_table(output):
        # Texts on their way to a vectoriser.
        return []
    before = Columns(X).labels if is_table(X) else None
    before = [str(name) for name in getattr(step, "feature_names_in_", before or default_names(len(origins)))]
    known = dict(zip(before, origins, strict=False))
    if not isinstance(step, FunctionTransformer):
        after = _names_out(step)
        return [known[name] for name in after] if after and known.keys() >= set(after) else None
    made = Columns(output)
    if made.labels is None:
        return origins if len(made.names) == len(origins) else None
    # A column that the user's function has added is the user's own too.
    return [known.get(name, Origin(made, position)) for position, name in enumerate(made.names)]
