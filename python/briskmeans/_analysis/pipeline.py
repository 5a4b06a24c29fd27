"""Splits a Pipeline into its transformers and its model, so that a bare model is just the case of none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import check_is_fitted

from .._base import Clusterer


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
        """`of`, which also requires a fitted briskmeans clusterer."""
        steps = cls.of(fitted)
        if not isinstance(steps.model, Clusterer):
            kind = type(steps.model)
            raise TypeError(
                f"model must be a fitted briskmeans model, or a Pipeline that ends in one, but it is or "
                f"ends in a {kind.__name__} of {kind.__module__.partition('.')[0]}. For centres that were "
                f"found elsewhere, use briskmeans.KMeans.from_centers."
            )
        check_is_fitted(steps.model)
        return steps

    def feature_names(self) -> Sequence[str] | None:
        """The names of the model's features, if it or its transformers know them."""
        if hasattr(self.model, "feature_names_in_"):
            return list(self.model.feature_names_in_)
        names = names_out(make_pipeline(*self.transformers)) if self.transformers else None
        return names if names is not None and len(names) == self.model.n_features_in_ else None


def flattened(estimator: Any) -> list[Any]:
    """The steps that `predict` runs, through any depth of Pipelines."""
    if isinstance(estimator, FrozenEstimator):
        return flattened(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return [leaf for _, step in estimator.steps for leaf in flattened(step)]
    # An imbalanced-learn sampler acts only during a fit.
    is_sampler = hasattr(estimator, "fit_resample") and not hasattr(estimator, "transform")
    return [] if estimator is None or isinstance(estimator, str) or is_sampler else [estimator]


def apply_steps(transformers: list[Any], X: Any) -> Any:
    for transformer in transformers:
        X = transformer.transform(X)
    return X


def names_out(step: Any, *names_in: Any) -> list[str] | None:
    """A step's `get_feature_names_out`, or `None` if it has none or does not know the names."""
    try:
        return [str(name) for name in step.get_feature_names_out(*names_in)]
    except (AttributeError, TypeError, ValueError):
        return None
