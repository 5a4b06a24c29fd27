"""Keeping the clusters' numbers across a retraining."""

from __future__ import annotations

import warnings
from copy import copy, deepcopy
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from . import _native
from ._base import CenterModel
from ._bridge.codebook import Codebook
from ._bridge.data import Data
from ._clustering import Clustering, Fitted, totals
from ._input.names import Names, refuse_other_names
from ._input.table import Table, as_centers, plain_centers
from ._pipeline import Steps, flattened
from ._probing.run import Run, attempt
from ._types import Floats, Labels, MatrixLike

Aligned = TypeVar("Aligned", bound=Fitted)

_MOST_LISTED = 10


def align(model: Aligned, to: Any, *, X: MatrixLike | None = None) -> Aligned:
    """A copy of `model` whose clusters have the numbers of their counterparts in the older model `to`.

    The counterparts are the one-to-one match of centres with the least total cost under `model`'s metric.
    `labels_`, a given start and all else that is kept by cluster follow. A row that is exactly as near to two
    centres keeps its cluster in `labels_`, while `predict` gives it the lower of their new numbers.

    Clusters without a counterpart take the numbers after those of `to`. If `model` has fewer clusters, its
    numbers must still run from 0. So one whose counterpart's is too high takes a free one, with a warning.

    Parameters
    ----------
    model : a fitted model, or a Pipeline that ends in one
    to : the same, or one of scikit-learn's
        It must take the same features, in the same order.
    X : rows that both take, optional
        Each cluster of `to` is then placed at the mean of its rows, as `model` sees them. Pipelines need
        this, unless the steps of `to` have an `inverse_transform`. Without one, X needs a row of each old
        cluster.

    Examples
    --------
    >>> from briskmeans import KMeans
    >>> old, new = KMeans.from_centers([[0.0], [9.0]]), KMeans.from_centers([[8.0], [1.0]])
    >>> align(new, to=old).cluster_centers_.tolist()
    [[1.0], [8.0]]
    """
    new, old = Steps.of_ours(model), Steps.of(to)
    centers = _centers_of(old.model)
    _check_features(flattened(model)[0], flattened(to)[0])
    if X is not None:
        places, numbers = _places_by_rows(model, old, centers, X)
    elif (carried := _carried_centers(centers, old, new)) is not None:
        places, numbers = carried, np.arange(len(centers))
    else:
        raise ValueError(
            "The steps of `to` cannot be undone for its centers. Pass rows that both take, as X."
        )
    matched, clusters = _match(places, new.model)
    order = _order(numbers[matched], clusters, new.model._n_features_out)
    aligned: Aligned = _replaced(model, new.model, order)
    return aligned


def _centers_of(model: Any) -> Floats:
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    if isinstance(model, CenterModel):
        return model._centers().astype(np.float64)
    if not hasattr(model, "cluster_centers_"):
        raise TypeError(
            f"to must be a model with cluster_centers_, but it is or ends in a {type(model).__name__}."
        )
    return plain_centers(model.cluster_centers_, "cluster_centers_").astype(np.float64)


def _places_by_rows(
    model: Fitted, old: Steps, centers: Floats, X: MatrixLike
) -> tuple[Floats, NDArray[np.intp]]:
    """Where the old clusters lie as `model` sees them, and their numbers."""
    new = Clustering(model, X)
    rows = Run(old.transformers, new.X).output if old.transformers else new.X
    labels = np.asarray(old.model.predict(rows), np.int32)
    places = _native.group_means(new.data.native, labels, len(centers))
    has_rows = totals(labels, None, len(centers)) > 0
    if has_rows.all():
        return places, np.arange(len(centers))
    if (carried := _carried_centers(centers, old, new.steps)) is not None:
        return np.where(has_rows[:, None], places, carried), np.arange(len(centers))
    absent, places = np.flatnonzero(~has_rows), places[has_rows]
    if len(absent) == 1 and new.codebook.n_clusters == len(centers):
        # If all others have a nearest centre of their own, the one number that is left has one taker.
        nearest, _ = new.codebook.nearest(Table(places), new.threads)
        if len(np.unique(nearest)) == len(nearest):
            return places, np.flatnonzero(has_rows)
    listed = ", ".join(map(str, absent[:_MOST_LISTED])) + ", ..." * (len(absent) > _MOST_LISTED)
    raise ValueError(
        f"X has no row in these clusters of `to`: {listed}. The steps of `to` cannot be undone for their "
        "centers either. Pass rows of every old cluster as X, such as those that `to` was fitted on."
    )


def _check_features(new: Any, old: Any) -> None:
    (names, count), (old_names, old_count) = _features_read(new), _features_read(old)
    if names is not None and old_names is not None:
        refuse_other_names(old_names, names, "The feature names of model should match those of `to`.")
    if count != old_count:
        raise ValueError(f"model takes {count or 'no'} features, but `to` takes {old_count or 'no'}.")


def _features_read(step: Any) -> tuple[Names, int | None]:
    names, count = getattr(step, "feature_names_in_", None), getattr(step, "n_features_in_", None)
    if names is not None and isinstance(step, ColumnTransformer):
        # It finds its columns by name, whatever their order and whatever else the table holds.
        names = np.array(sorted(_columns_read(step, names)), object)
        return names, len(names)
    return names, count


def _columns_read(step: ColumnTransformer, names: NDArray[np.object_]) -> set[str]:
    read: set[str] = set()
    dropped: set[str] = set()
    # The remainder's own entry follows these, and scikit-learn 1.6 warns if its columns are read.
    for _, branch, key in step.transformers_[: len(step.transformers)]:
        (dropped if branch == "drop" else read).update(_selected(names, key))
    return read if step.remainder == "drop" else read | (set(names) - dropped)


def _selected(names: NDArray[np.object_], key: Any) -> list[str]:
    """The names that a ColumnTransformer selects by names, positions, a mask or a slice."""
    if not isinstance(key, slice):
        keys = np.atleast_1d(np.asarray([] if key is None else key)).tolist()
        return keys if not keys or isinstance(keys[0], str) else list(names[keys])
    # A slice of names includes its end.
    start = list(names).index(key.start) if isinstance(key.start, str) else key.start
    stop = list(names).index(key.stop) + 1 if isinstance(key.stop, str) else key.stop
    return list(names[start : stop : key.step])


def _carried_centers(centers: Floats, old: Steps, new: Steps) -> Floats | None:
    """The old centres, back through the old transformers and on through the new, if they can be."""
    if old.transformers == new.transformers:
        return centers
    carried: Floats | None = attempt(_through_steps, centers, old, new)
    return carried


def _through_steps(centers: Floats, old: Steps, new: Steps) -> Floats | None:
    rows = centers.copy()
    for step in reversed(old.transformers):
        rows = step.inverse_transform(rows)
    again, carried = (
        as_centers(Run(steps.transformers, rows).table, "centers").matrix for steps in (old, new)
    )
    # A step may have an `inverse_transform` that undoes nothing.
    is_undone = np.allclose(again, centers, rtol=0, atol=1e-4 * np.abs(centers).max())
    return np.asarray(carried) if is_undone else None


def _match(old: Floats, model: CenterModel) -> tuple[NDArray[Any], NDArray[Any]]:
    """Positions in `old`, in rising order, and their counterparts among the model's clusters."""
    new = model._centers().astype(np.float64)
    if len(old) <= len(new):
        return np.arange(len(old)), _one_to_each(old, model._codebook(), model.n_threads)
    metric = model._metric()
    matched = _one_to_each(new, Codebook(_native.normalized_centers(old, metric), metric), model.n_threads)
    return np.sort(matched), np.argsort(matched)


def _one_to_each(rows: Floats, codebook: Codebook, n_threads: int | None) -> Labels:
    """The cheapest labels that give no centre two rows."""
    labels = np.empty(len(rows), np.int32)
    _native.balanced_labels(
        Data(rows, None, codebook.metric, n_threads).native, codebook.native, (0, 1), labels
    )
    return labels


def _order(wanted: NDArray[np.intp], clusters: NDArray[Any], k: int) -> NDArray[np.intp]:
    """The cluster that gets each number, given those that some `clusters` should have."""
    order = np.full(k, -1, np.intp)
    order[wanted[wanted < k]] = clusters[wanted < k]
    too_high = clusters[wanted >= k]
    free = np.flatnonzero(order < 0)
    order[free] = np.r_[too_high, np.setdiff1d(np.arange(k), clusters)]
    if len(too_high):
        changes = ", ".join(
            f"{old} is now {new}" for old, new in zip(wanted[wanted >= k], free, strict=False)
        )
        warnings.warn(f"There are only {k} clusters, so of the old ones {changes}.", stacklevel=3)
    return order


def _replaced(fitted: Any, model: CenterModel, order: NDArray[np.intp]) -> Any:
    """A copy of `fitted`, in which `model` is renumbered. A Pipeline's other steps are copied as they are."""
    if isinstance(fitted, Pipeline):
        pipeline = copy(fitted)
        pipeline.steps = [(name, _replaced(step, model, order)) for name, step in fitted.steps]
        return pipeline
    if isinstance(fitted, FrozenEstimator):
        return FrozenEstimator(_replaced(fitted.estimator, model, order))
    if fitted is not model:
        return deepcopy(fitted)
    changed = model._renumbered(order)
    # Parameters are shared, since a callback need not allow a copy.
    own = {
        name: deepcopy(value)
        for name, value in vars(model).items()
        if name.endswith("_") and name not in changed
    }
    renumbered = copy(model)
    renumbered._replace_fit(**vars(model) | own | changed)
    return renumbered
