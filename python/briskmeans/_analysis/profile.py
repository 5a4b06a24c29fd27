"""The table of clusters by features behind `summarize` and `plot.profile`.

It holds each cluster's mean of each feature, in the user's own units, and ranks the features by how far that
mean is from the overall mean.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.feature_extraction import DictVectorizer

from .._input.slices import slices
from .._tables.columns import namer
from .._tables.rows import Positions
from .clustering import Clustering, MatrixClustering, TableClustering
from .features import Block, Kind, blocks, table_blocks
from .moments import Moments, top_levels
from .probing.dependence import find_used, keep_named_constants, rule_out_dropped
from .probing.hooks import FunctionHook, VectorizerHook
from .probing.probes import Origin, Probes
from .probing.roles import Roles

#: In a sparse block with more features than this, those that cannot rank high are skipped, to save memory.
_MANY_FEATURES = 1000


class Profile(NamedTuple):
    """The last axis of each array is the feature. `means` and `z_scores` have a row for each cluster."""

    names: NDArray[np.object_]
    #: These three are as in `Block`.
    kinds: NDArray[np.str_]
    units: NDArray[np.object_]
    columns: Positions
    #: The index in `Probes.origins` of the table that has the feature's column.
    origins: Positions
    means: NDArray[np.float64]
    overall_means: NDArray[np.float64]
    #: Overall standard deviations. All terms get the largest one, so that rare terms do not rank high.
    deviations: NDArray[np.float64]
    #: `(means - overall_means) / deviations`, or zero where that is not finite. It is multiplied by the root
    #: of the cluster's share of observed values, so that a mean of a few values does not rank high.
    z_scores: NDArray[np.float64]

    @classmethod
    def of(
        cls, clustering: MatrixClustering | TableClustering, feature_names: Sequence[str] | None, count: int
    ) -> Profile:
        """The profile has at least each cluster's `count` top-ranked features. It may leave others out."""
        if isinstance(feature_names, str):
            raise ValueError("feature_names must be a list of names, and not one string.")
        names = None if feature_names is None else [str(name) for name in feature_names]
        if isinstance(clustering, TableClustering):
            return _of_table(clustering, names, count)
        data, names_are_for_x = clustering.data, False
        if clustering.output and clustering.hooked:
            probes = Probes(clustering.output, clustering.hooked, clustering.labels)
            widths = [origin.table.n_columns for origin in probes.origins if origin.hook is None]
            names_are_for_x = names is not None and widths == [len(names)]
            profile = _of_pipeline(clustering, probes, names if names_are_for_x else None, count)
            if profile is not None:
                if names is None or names_are_for_x:
                    return profile
                if not widths:
                    raise ValueError("feature_names are for the columns of X, but X has none.")
                raise _wrong_count(widths[0], "column of X")
        # There is no Pipeline, or it uses no column that can be described. Describe the model's own input.
        if names is not None and len(names) != data.n_features:
            if not names_are_for_x:
                raise _wrong_count(data.n_features, "feature of the model")
            # The names are for the columns of X, none of which is described.
            names = None
        known = names or clustering.steps.feature_names() or clustering.table.labels
        block = Block(data.matrix, namer(known), np.arange(data.n_features), None)
        return _of_block(block, 0, clustering, count)

    def ranked(self, cluster: int, count: int) -> NDArray[np.intp]:
        """The `count` features that most set a cluster apart, in order.

        Numbers rank by `|z_score|`. Terms and levels count only if they are more common than overall.
        A feature for missing values counts if they are more common than overall, or if the cluster has none.
        """
        z_scores = self.z_scores[cluster]
        two_sided = (self.kinds == "numbers") | ((self.kinds == "non_finite") & (self.means[cluster] == 0))
        strengths = np.where(two_sided, np.abs(z_scores), z_scores)
        candidates = np.flatnonzero(strengths > 0)
        return np.asarray(candidates[np.argsort(-strengths[candidates], kind="stable")[:count]], np.intp)

    def leading(self, count: int) -> NDArray[np.intp]:
        """At most `count` features for a plot, with those of one column side by side."""
        features = self._strongest(count)
        groups: dict[tuple[int, int], list[int]] = {}
        for feature in features.tolist():
            # A vectoriser's terms are columns of its output, and so each is a group of its own.
            groups.setdefault((self.origins[feature], self.columns[feature]), []).append(feature)
        return np.array([feature for group in groups.values() for feature in sorted(group)], np.intp)

    def _strongest(self, count: int) -> NDArray[np.intp]:
        """At most `count` features, grouped by the cluster that they set apart.

        If there are too many, it takes each cluster's top feature, then each cluster's second, and so on.
        """
        if len(self.names) <= count:
            return np.arange(len(self.names))
        entries = [
            (rank, -abs(self.z_scores[cluster, feature]), cluster, feature)
            for cluster in range(len(self.means))
            for rank, feature in enumerate(self.ranked(cluster, count).tolist())
        ]
        owners: dict[int, int] = {}
        for *_, cluster, feature in sorted(entries):
            if len(owners) < count:
                owners.setdefault(feature, cluster)
        return np.array(sorted(owners, key=owners.__getitem__) or range(count), np.intp)

    def format(self, feature: int, value: float) -> str:
        """A mean as text. A number gets enough digits to show a tenth of a standard deviation."""
        if self.kinds[feature] == "terms":
            return f"{value:.2f}"
        if self.kinds[feature] == "numbers":
            return str(self.units[feature].format(value, self.deviations[feature] / 10))
        # "0%" and "100%" are kept for no rows and all rows, to within the rounding of the sums.
        return "<1%" if 0 < value <= 0.005 else ">99%" if 0.995 <= value < 1 - 1e-9 else f"{value:.0%}"

    def only(self, features: NDArray[np.bool_]) -> Profile:
        arrays: list[Any] = [array[..., features] for array in self]
        return Profile(*arrays)


def _wrong_count(count: int, named: str) -> ValueError:
    return ValueError(f"feature_names must be a list of {count} names, one for each {named}.")


def _joined(parts: list[Profile]) -> Profile:
    return Profile(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def _of_table(clustering: TableClustering, names: list[str] | None, count: int) -> Profile:
    schema = clustering.codebook.schema
    if names is not None and len(names) != len(schema.columns):
        raise _wrong_count(len(schema.columns), "feature of the model")
    own = None if schema.library == "numpy" else [column.name for column in schema.in_table_order]
    known = names or own or clustering.steps.feature_names()
    return _joined(
        [_of_block(block, 0, clustering, count) for block in table_blocks(clustering.data, namer(known))]
    )


def _of_pipeline(
    clustering: Clustering, probes: Probes, names: list[str] | None, count: int
) -> Profile | None:
    """The profile of the columns that a Pipeline uses, or `None` if there are none."""
    parts = [
        _of_block(block, number, clustering, count)
        for number, origin in enumerate(probes.origins)
        for block in _blocks_of(probes, origin, names)
        if len(block.columns)
    ]
    if not parts:
        return None
    profile = _without_unused(_joined(parts), probes, count)
    return profile if len(profile.names) else None


def _blocks_of(probes: Probes, origin: Origin, names: list[str] | None) -> Iterator[Block]:
    table, hook = origin.table, origin.hook
    # A function's copy of a column of X, which is origin 0, must not be described a second time.
    duplicates = hook.duplicates if isinstance(hook, FunctionHook) else {}
    described = [column for column, own in duplicates.items() if probes.origins[0].is_used[own]]
    origin.is_tested[described] = True
    if origin.is_narrow:
        find_used(probes, origin, origin.candidates)
        keep_named_constants(probes, origin)
        origin.is_used[described] = False
    kind: Kind | None
    if isinstance(hook, VectorizerHook):
        roles = Roles(set(), {}, set())
        kind = "numbers" if isinstance(hook.vectorizer, DictVectorizer) else "terms"
    else:
        roles = Roles.of(probes, origin)
        kind = None if scipy.sparse.issparse(table.matrix) else "numbers"
    known = origin.names if hook or names is None else names
    return blocks(table, origin.candidates, namer(known), roles, kind)


def _without_unused(profile: Profile, probes: Probes, count: int) -> Profile:
    """Keep only the features whose columns the Pipeline is known to use.

    Testing every column of a wide table would cost the square of its width. So only the columns that would
    be shown are tested, until each cluster's top `count` features have passed. Each round looks four times
    as far down the rankings.
    """
    count = depth = max(count, 1)
    while True:
        ranked = [profile.ranked(cluster, depth) for cluster in range(len(profile.means))]
        is_used = _per_feature(profile, [origin.is_used for origin in probes.origins])
        if all(is_used[features[:count]].all() for features in ranked):
            return profile.only(is_used)
        asked = np.concatenate(ranked)
        for number, origin in enumerate(probes.origins):
            columns = np.unique(profile.columns[asked[profile.origins[asked] == number]])
            find_used(probes, origin, columns)
            if depth == count and not origin.is_used[columns].all():
                rule_out_dropped(probes, origin, np.unique(profile.columns[profile.origins == number]))
        profile = profile.only(
            _per_feature(profile, [origin.is_used | ~origin.is_tested for origin in probes.origins])
        )
        depth *= 4


def _per_feature(profile: Profile, flags: list[NDArray[np.bool_]]) -> NDArray[np.bool_]:
    """For each feature, the flag of its column. `flags` has an array for each origin."""
    starts = np.cumsum([0, *map(len, flags)])
    return np.asarray(np.concatenate(flags)[starts[profile.origins] + profile.columns])


def _of_block(block: Block, origin: int, clustering: Clustering, count: int) -> Profile:
    matrix, features = block.matrix, np.arange(block.matrix.shape[1])
    if scipy.sparse.issparse(matrix) and len(features) > _MANY_FEATURES:
        if block.kind == "levels":
            features = top_levels(matrix, clustering, max(count, 1))
        else:
            features = _stored_columns(matrix)
        matrix = matrix if len(features) == matrix.shape[1] else matrix[:, features]
    means, overall, deviations, minimum, non_zeros, observed = Moments.of(matrix, clustering)
    weights = clustering.weights
    n_cells = (matrix.shape[0] if weights is None else int(np.count_nonzero(weights))) * block.matrix.shape[1]
    kind = block.kind or _guess_kind(matrix, non_zeros / n_cells, minimum)
    with np.errstate(all="ignore"):
        if kind == "terms":
            deviations[deviations > 0] = np.fmax.reduce(deviations)
        z_scores = (means - overall) / deviations * np.sqrt(observed)
    z_scores[~np.isfinite(z_scores)] = 0
    # `np.full` would unpack the unit, which is a tuple.
    units = np.empty(len(features), object)
    units.fill(block.unit)
    return Profile(
        np.array([block.name(feature) for feature in features.tolist()], object),
        np.full(len(features), kind),
        units,
        block.columns[features],
        np.full(len(features), origin),
        means,
        overall,
        deviations,
        z_scores,
    )


def _stored_columns(matrix: Any) -> Positions:
    """The columns of a CSR matrix that have a stored value. Column 0 is included, so there is always one."""
    is_stored = np.arange(matrix.shape[1]) == 0
    for entries in slices(matrix.nnz):
        is_stored[matrix.indices[entries]] = True
    return np.flatnonzero(is_stored)


def _guess_kind(matrix: Any, density: float, minimum: float) -> str:
    """Term weights are mostly zero and never negative. A dense array needs stronger evidence."""
    looks_sparse = (
        density <= 0.5 if scipy.sparse.issparse(matrix) else density <= 0.25 and matrix.shape[1] > 16
    )
    return "terms" if looks_sparse and minimum >= 0 else "numbers"
