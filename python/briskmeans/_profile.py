"""Each cluster's mean of each feature in the user's own units, and how far that sets it apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.feature_extraction import DictVectorizer

from ._clustering import Clustering
from ._features import Block, Kind, blocks
from ._input.columns import namer
from ._input.rows import Positions
from ._input.slices import slices
from ._moments import Moments, leading_levels
from ._probing.probes import Probes, Source
from ._probing.reading import clear_by_names, keep_named_constants, settle
from ._probing.roles import Roles
from ._probing.taps import ColumnMaker, TermMaker

#: Of a block with more sparse features than this, those that can set no cluster apart are not computed.
_MANY_FEATURES = 1000


class Profile(NamedTuple):
    """Arrays with a column for each feature. Those of two dimensions have a row for each cluster."""

    names: NDArray[np.object_]
    #: These three are as in `Block`.
    kinds: NDArray[np.str_]
    units: NDArray[np.object_]
    columns: Positions
    #: The number of the `Source` that has the feature's column.
    sources: Positions
    means: NDArray[np.float64]
    overall_means: NDArray[np.float64]
    #: Overall standard deviations. All terms get that of the most variable one, so rare ones stay small.
    deviations: NDArray[np.float64]
    #: `(means - overall_means) / deviations`, or zero where that has no meaning.
    contrasts: NDArray[np.float64]

    @classmethod
    def of(cls, clustering: Clustering, feature_names: Sequence[str] | None, count: int) -> Profile:
        """It has at least the `count` features that most set each cluster apart."""
        if isinstance(feature_names, str):
            raise ValueError("feature_names must be a list of names, and not one string.")
        names = None if feature_names is None else [str(name) for name in feature_names]
        data, name_columns = clustering.data, False
        if clustering.run is not None:
            probes = Probes(clustering.run, clustering.stand_ins, clustering.taps, clustering.labels)
            widths = [source.table.n_columns for source in probes.sources if source.maker is None]
            name_columns = names is not None and widths == [len(names)]
            profile = _of_sources(clustering, probes, names if name_columns else None, count)
            if profile is not None:
                if names is None or name_columns:
                    return profile
                if not widths:
                    raise ValueError("feature_names are for the columns of X, but X has none.")
                raise _wrong_count(widths[0], "column of X")
        if names is not None and len(names) != data.n_features:
            if not name_columns:
                raise _wrong_count(data.n_features, "feature of the model")
            # They name the columns of X, none of which is described.
            names = None
        known = names or clustering.steps.feature_names() or clustering.table.labels
        block = Block(data.matrix, namer(known), np.arange(data.n_features), None)
        return _of_block(block, 0, clustering, count)

    def ranked(self, cluster: int, count: int) -> NDArray[np.intp]:
        """The features that most set a cluster apart.

        A term or a level does so only by being common. Gaps also do so if the cluster has none.
        """
        contrasts = self.contrasts[cluster]
        two_sided = (self.kinds == "numbers") | ((self.kinds == "gaps") & (self.means[cluster] == 0))
        strengths = np.where(two_sided, np.abs(contrasts), contrasts)
        candidates = np.flatnonzero(strengths > 0)
        return np.asarray(candidates[np.argsort(-strengths[candidates], kind="stable")[:count]], np.intp)

    def leading(self, count: int) -> NDArray[np.intp]:
        """All features, or if there are more than `count`, each cluster's first, then each one's second."""
        if len(self.names) <= count:
            return np.arange(len(self.names))
        places = [
            (rank, -abs(self.contrasts[cluster, feature]), cluster, feature)
            for cluster in range(len(self.means))
            for rank, feature in enumerate(self.ranked(cluster, count).tolist())
        ]
        owners: dict[int, int] = {}
        for *_, cluster, feature in sorted(places):
            if len(owners) < count:
                owners.setdefault(feature, cluster)
        return np.array(sorted(owners, key=owners.__getitem__) or range(count), np.intp)

    def spelled(self, feature: int, value: float) -> str:
        """An amount has the digits that it takes to show a tenth of a standard deviation."""
        if self.kinds[feature] == "terms":
            return f"{value:.2f}"
        if self.kinds[feature] == "numbers":
            return str(self.units[feature].spelled(value, self.deviations[feature] / 10))
        # Only none is "0%" and only all is "100%", to within the rounding of the sums.
        return "<1%" if 0 < value <= 0.005 else ">99%" if 0.995 <= value < 1 - 1e-9 else f"{value:.0%}"

    def only(self, features: NDArray[np.bool_]) -> Profile:
        arrays: list[Any] = [array[..., features] for array in self]
        return Profile(*arrays)


def _wrong_count(count: int, named: str) -> ValueError:
    return ValueError(f"feature_names must be a list of {count} names, one for each {named}.")


def _of_sources(
    clustering: Clustering, probes: Probes, names: list[str] | None, count: int
) -> Profile | None:
    """The profile of what a Pipeline reads, or `None` if it reads no column and makes no feature."""
    parts = [
        _of_block(block, number, clustering, count)
        for number, source in enumerate(probes.sources)
        for block in _blocks_of(probes, source, names)
        if len(block.columns)
    ]
    if not parts:
        return None
    profile = Profile(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
    profile = _verified(profile, probes, count)
    return profile if len(profile.names) else None


def _blocks_of(probes: Probes, source: Source, names: list[str] | None) -> Iterator[Block]:
    table, maker = source.table, source.maker
    # A column that X has too is described once. X is the first source.
    twins = maker.twins if isinstance(maker, ColumnMaker) else {}
    described = [column for column, own in twins.items() if probes.sources[0].read[own]]
    source.tested[described] = True
    if source.is_narrow:
        settle(probes, source, source.candidates)
        keep_named_constants(probes, source)
        source.read[described] = False
    kind: Kind | None
    if isinstance(maker, TermMaker):
        roles = Roles(set(), {}, set())
        kind = "numbers" if isinstance(maker.vectorizer, DictVectorizer) else "terms"
    else:
        roles = Roles.of(probes, source)
        kind = None if scipy.sparse.issparse(table.matrix) else "numbers"
    known = source.names if maker or names is None else names
    return blocks(table, source.candidates, namer(known), roles, kind)


def _verified(profile: Profile, probes: Probes, count: int) -> Profile:
    """The features of the columns that the model is known to read.

    Testing every column of a wide table would cost the square of its width. So only the columns that would
    be shown are tested, until each cluster's first `count` features have passed.
    """
    count = depth = max(count, 1)
    while True:
        ranked = [profile.ranked(cluster, depth) for cluster in range(len(profile.means))]
        is_read = _of_features(profile, [source.read for source in probes.sources])
        if all(is_read[features[:count]].all() for features in ranked):
            return profile.only(is_read)
        asked = np.concatenate(ranked)
        for number, source in enumerate(probes.sources):
            columns = np.unique(profile.columns[asked[profile.sources[asked] == number]])
            settle(probes, source, columns)
            if depth == count and not source.read[columns].all():
                clear_by_names(probes, source, np.unique(profile.columns[profile.sources == number]))
        profile = profile.only(
            _of_features(profile, [source.read | ~source.tested for source in probes.sources])
        )
        depth *= 4


def _of_features(profile: Profile, flags: list[NDArray[np.bool_]]) -> NDArray[np.bool_]:
    """For each feature, the flag of its column. There is an array of flags for each source."""
    starts = np.cumsum([0, *map(len, flags)])
    return np.asarray(np.concatenate(flags)[starts[profile.sources] + profile.columns])


def _of_block(block: Block, source: int, clustering: Clustering, count: int) -> Profile:
    matrix, features = block.matrix, np.arange(block.matrix.shape[1])
    if scipy.sparse.issparse(matrix) and len(features) > _MANY_FEATURES:
        if block.kind == "levels":
            features = leading_levels(matrix, clustering, max(count, 1))
        else:
            features = _stored_columns(matrix)
        matrix = matrix if len(features) == matrix.shape[1] else matrix[:, features]
    means, overall, deviations, least, non_zeros = Moments.of(matrix, clustering)
    weights = clustering.data.weights
    n_cells = (matrix.shape[0] if weights is None else int(np.count_nonzero(weights))) * block.matrix.shape[1]
    kind = block.kind or _guess_kind(matrix, non_zeros / n_cells, least)
    with np.errstate(all="ignore"):
        if kind == "terms":
            deviations[deviations > 0] = np.fmax.reduce(deviations)
        contrasts = (means - overall) / deviations
    contrasts[~np.isfinite(contrasts)] = 0
    units = np.empty(len(features), object)
    units.fill(block.unit)
    return Profile(
        np.array([block.name(feature) for feature in features.tolist()], object),
        np.full(len(features), kind),
        units,
        block.columns[features],
        np.full(len(features), source),
        means,
        overall,
        deviations,
        contrasts,
    )


def _stored_columns(matrix: Any) -> Positions:
    """The columns of a CSR matrix that have a stored value. The first is always among them."""
    is_stored = np.arange(matrix.shape[1]) == 0
    for entries in slices(matrix.nnz):
        is_stored[matrix.indices[entries]] = True
    return np.flatnonzero(is_stored)


def _guess_kind(matrix: Any, density: float, least: float) -> str:
    """Terms are mostly zero and never negative. Dense rows have to look the part more than sparse ones."""
    looks_sparse = (
        density <= 0.5 if scipy.sparse.issparse(matrix) else density <= 0.25 and matrix.shape[1] > 16
    )
    return "terms" if looks_sparse and least >= 0 else "numbers"
