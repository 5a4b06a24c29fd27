"""`align`, which keeps cluster IDs the same when a model is retrained.

It maps the old centres into the new model's feature space, solves the assignment problem between old and new
centres, and permutes a copy of the new model.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.utils.validation import check_is_fitted

from .. import _native
from .._base import CenterModel, Clusterer
from .._bridge.codebook import Codebook
from .._bridge.data import Data
from .._bridge.table import TableCodebook
from .._checks import threads_of
from .._files.scan import refuse_files
from .._input.names import Names, refuse_other_names
from .._input.table import Table, as_centers, plain_centers
from .._table import TableKMeans
from .._types import Floats, Labels, MatrixLike
from .clustering import Fitted, TableClustering, center_points, cluster_totals, clustering_of
from .pipeline import Steps, flattened
from .probing.output import PipelineOutput, try_quietly

Aligned = TypeVar("Aligned", bound=Fitted)

_MAX_LISTED = 10
_OTHER_NAMES = "The feature names of model should match those of `to`."


def align(model: Aligned, to: Any, *, X: MatrixLike | None = None) -> Aligned:
    """Renumber the clusters of `model` to match those of the older model `to`.

    The centres are matched one to one, with the least total cost under `model`'s metric. `labels_`, explicit
    initial centres and all other per-cluster attributes are renumbered too. A row that is exactly as near to
    two centres keeps its cluster in `labels_`, while `predict` gives it the lower of their new numbers.

    Unmatched clusters get the numbers after those of `to`. If `model` has fewer clusters, its numbers must
    still run from 0, so a cluster whose old number is too high gets a free one, with a warning.
    If `model` has m fixed centres, they keep the numbers below m, with a warning if one has a better match.

    Parameters
    ----------
    model : a fitted model, or a Pipeline that ends in one
    to : a fitted model or Pipeline, which may be scikit-learn's
        It must take the same features, in the same order. For a `TableKMeans` it must be another, with the
        same columns in any order.
    X : rows that both models take, optional
        Each cluster of `to` is then placed at the mean of its rows, in the feature space of `model`. This is
        required if a step of `to` has no `inverse_transform`. Every old cluster then needs a row in `X`,
        except for one if all the others have a clear counterpart.

    Returns
    -------
    A renumbered copy of `model`.

    Examples
    --------
    >>> from briskmeans import KMeans
    >>> old, new = KMeans.from_centers([[0.0], [9.0]]), KMeans.from_centers([[8.0], [1.0]])
    >>> align(new, to=old).cluster_centers_.tolist()
    [[1.0], [8.0]]
    """
    refuse_files(X, "align")
    new, old = Steps.of_ours(model), Steps.of(to)
    if isinstance(new.model, TableKMeans) or isinstance(old.model, TableKMeans):
        n_old, map_centers = _table_mapping(new, old)
    else:
        centers = _centers_of(old.model)
        _check_features(flattened(model)[0], flattened(to)[0])
        n_old, map_centers = len(centers), partial(_mapped_centers, centers, old, new)
    if X is not None:
        locations, numbers = _locations_from_rows(model, old, n_old, map_centers, X)
    elif (mapped := map_centers()) is not None:
        locations, numbers = mapped, np.arange(n_old)
    else:
        raise ValueError(
            "The steps of `to` cannot be undone for its centers. Pass rows that both take, as X."
        )
    order = _matching_order(locations, numbers, new.model)
    # With this memo, the copy has the renumbered model wherever the original has `new.model`.
    return deepcopy(model, {id(new.model): _renumbered(new.model, order)})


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


def _table_mapping(new: Steps, old: Steps) -> tuple[int, Callable[[], Floats | None]]:
    """The number of old clusters, and a function that gives their centres on the new scale, if it can."""
    if not isinstance(new.model, TableKMeans) or not isinstance(old.model, TableKMeans):
        kinds = f"model is a {type(new.model).__name__} and `to` a {type(old.model).__name__}"
        raise TypeError(f"A TableKMeans can be aligned only with another, but {kinds}.")
    codebook, old_codebook = new.model._codebook(), old.model._codebook()
    if old.transformers != new.transformers:
        return old_codebook.n_clusters, lambda: None
    points = codebook.native.points(_translated(old_codebook, codebook))
    return len(points), lambda: points


def _translated(old: TableCodebook, new: TableCodebook) -> Floats:
    """The old centres in the new model's features. Columns are matched by name, and levels by value.

    A level that only the old model has is equally far from all new centres, and so is left out.
    """
    names, old_names = (
        np.array(sorted(str(column.name) for column in own.schema.columns), object) for own in (new, old)
    )
    refuse_other_names(old_names, names, _OTHER_NAMES)
    centers = np.tile(new.overall, (old.n_clusters, 1))
    known = {column.name: (column, old.centers[:, features]) for column, features in old.schema.features()}
    for column, features in new.schema.features():
        if column.name not in known:
            continue
        old_column, values = known[column.name]
        if old_column.kind != column.kind:
            kinds = f"a {column.kind} in model, but a {old_column.kind} in `to`"
            raise ValueError(f"The column {column.name!r} is {kinds}.")
        if column.levels:
            if not any(level in old_column.codes for level in column.levels):
                examples = f"such as {column.levels[0]!r} in model and {old_column.levels[0]!r} in `to`"
                raise ValueError(
                    f"The column {column.name!r} has no level in both models, but ones {examples}."
                )
            # The extra column of zeros is for the levels that the old model lacks.
            values = np.pad(values, [(0, 0), (0, 1)])[
                :, [old_column.codes.get(level, -1) for level in column.levels]
            ]
        centers[:, features] = values
    return centers


def _locations_from_rows(
    model: Fitted, old: Steps, n_old: int, map_centers: Callable[[], Floats | None], X: MatrixLike
) -> tuple[Floats, NDArray[np.intp]]:
    """The old clusters' locations in the feature space of `model`, and their numbers."""
    new = clustering_of(model, X)
    if isinstance(new, TableClustering):
        labels = TableClustering(old, new.X, None, None).own_labels
        locations = new.codebook.native.points(new.data.native.group_centers(labels, n_old))
    else:
        rows = PipelineOutput(old.transformers, new.X).native if old.transformers else new.X
        labels = np.asarray(old.model.predict(rows), np.int32)
        locations = _native.group_means(new.data.native, labels, n_old)
    has_rows = cluster_totals(labels[labels >= 0], None, n_old) > 0
    if has_rows.all():
        return locations, np.arange(n_old)
    if (mapped := map_centers()) is not None:
        return np.where(has_rows[:, None], locations, mapped), np.arange(n_old)
    absent, locations = np.flatnonzero(~has_rows), locations[has_rows]
    if len(absent) == 1 and new.n_clusters == n_old:
        # If the other old clusters have distinct nearest centres, one new centre is left for the absent one.
        nearest, _ = center_points(new.model)[1].nearest(Table(locations), threads_of(new.model))
        if len(np.unique(nearest)) == len(nearest):
            return locations, np.flatnonzero(has_rows)
    listed = ", ".join(map(str, absent[:_MAX_LISTED])) + ", ..." * (len(absent) > _MAX_LISTED)
    raise ValueError(
        f"X has no row in these clusters of `to`: {listed}. The steps of `to` cannot be undone for their "
        "centers either. Pass rows of every old cluster as X, such as those that `to` was fitted on."
    )


def _check_features(new: Any, old: Any) -> None:
    (names, count), (old_names, old_count) = _features_used(new), _features_used(old)
    if names is not None and old_names is not None:
        refuse_other_names(old_names, names, _OTHER_NAMES)
    if count != old_count:
        raise ValueError(f"model takes {count or 'no'} features, but `to` takes {old_count or 'no'}.")


def _features_used(step: Any) -> tuple[Names, int | None]:
    names, count = getattr(step, "feature_names_in_", None), getattr(step, "n_features_in_", None)
    if names is not None and isinstance(step, ColumnTransformer):
        # A ColumnTransformer selects by name, so the order of the columns and any unused ones do not matter.
        names = np.array(sorted(_columns_used(step, names)), object)
        return names, len(names)
    return names, count


def _columns_used(step: ColumnTransformer, names: NDArray[np.object_]) -> set[str]:
    read: set[str] = set()
    dropped: set[str] = set()
    # The slice leaves out the remainder's entry, because scikit-learn 1.6 warns if its columns are read.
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


def _mapped_centers(centers: Floats, old: Steps, new: Steps) -> Floats | None:
    """Undo the old transformers on the old centres, and apply the new ones. `None` if that is impossible."""
    if old.transformers == new.transformers:
        return centers
    mapped: Floats | None = try_quietly(_through_steps, centers, old, new)
    return mapped


def _through_steps(centers: Floats, old: Steps, new: Steps) -> Floats | None:
    rows = centers.copy()
    for step in reversed(old.transformers):
        rows = step.inverse_transform(rows)
    again, mapped = (
        as_centers(PipelineOutput(steps.transformers, rows).table, "centers").matrix for steps in (old, new)
    )
    # An `inverse_transform` may not be a true inverse. A FunctionTransformer's default is the identity.
    is_undone = np.allclose(again, centers, rtol=0, atol=1e-4 * np.abs(centers).max())
    return np.asarray(mapped) if is_undone else None


def _matching_order(locations: Floats, numbers: NDArray[np.intp], model: Clusterer) -> NDArray[np.intp]:
    """For each new number, the cluster that gets it. `locations` and `numbers` are the old clusters'."""
    (new, codebook), n_fixed = center_points(model), model._count_fixed()
    matched, clusters = _match(locations, new, codebook, model.n_threads)
    if ((numbers[matched] < n_fixed) == (clusters < n_fixed)).all():
        return _order(numbers[matched], clusters, len(new), n_fixed)
    message = (
        f"The {n_fixed} fixed centers stay the first, so some clusters do not get their nearest old number."
    )
    warnings.warn(message, stacklevel=3)
    wanted, chosen = [], []
    for old, own in (
        (numbers < n_fixed, np.arange(n_fixed)),
        (numbers >= n_fixed, np.arange(n_fixed, len(new))),
    ):
        if old.any() and len(own):
            part = Codebook(new[own], codebook.metric)
            matched, clusters = _match(locations[old], new[own], part, model.n_threads)
            wanted.append(numbers[old][matched])
            chosen.append(own[clusters])
    return _order(np.concatenate(wanted), np.concatenate(chosen), len(new), n_fixed)


def _match(
    old: Floats, new: Floats, codebook: Codebook, n_threads: int | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The matched rows of `old`, in ascending order, and for each its row of `new`, as in `codebook`."""
    if len(old) <= len(new):
        return np.arange(len(old)), _one_to_one(old, codebook, n_threads)
    metric = codebook.metric
    matched = _one_to_one(new, Codebook(_native.normalized_centers(old, metric), metric), n_threads)
    return np.sort(matched), np.argsort(matched)


def _one_to_one(rows: Floats, codebook: Codebook, n_threads: int | None) -> Labels:
    """The assignment problem, solved as a balanced assignment in which each cluster has 0 or 1 rows."""
    labels = np.empty(len(rows), np.int32)
    data = Data(rows, None, codebook.metric, n_threads)
    _native.balanced_labels(data.native, codebook.native, (0.0, 1.0, "rows"), labels)
    return labels


def _order(wanted: NDArray[np.intp], clusters: NDArray[Any], k: int, n_fixed: int) -> NDArray[np.intp]:
    """For each new number, the cluster that gets it. `clusters[i]` gets `wanted[i]`, if that is below k."""
    order = np.full(k, -1, np.intp)
    order[wanted[wanted < k]] = clusters[wanted < k]
    too_high = clusters[wanted >= k]
    rest = np.r_[too_high, np.setdiff1d(np.arange(k), clusters)]
    order[order < 0] = np.r_[rest[rest < n_fixed], rest[rest >= n_fixed]]
    if len(too_high):
        pairs = zip(wanted[wanted >= k], np.argsort(order)[too_high], strict=True)
        changes = ", ".join(f"old cluster {old} is now number {new}" for old, new in pairs)
        warnings.warn(f"The numbers of {k} clusters must end at {k - 1}, so {changes}.", stacklevel=4)
    return order


def _renumbered(model: Clusterer, order: NDArray[np.intp]) -> Clusterer:
    changed = model._renumbered(order)
    # Fitted attributes are copied. Parameters are shared, because a callback may be impossible to copy.
    own = {
        name: deepcopy(value)
        for name, value in vars(model).items()
        if name.endswith("_") and name not in changed
    }
    renumbered = copy(model)
    renumbered._replace_fit(**vars(model) | own | changed)
    return renumbered
