"""Each cluster's mean of each feature in the user's own units, and how far that sets it apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ._clustering import Clustering
from ._input.columns import Block, default_names
from ._input.slices import slices
from ._pipeline import checked_names, own_features


class Profile(NamedTuple):
    """Arrays with a column for each feature. Those of two dimensions have a row for each cluster."""

    names: NDArray[np.object_]
    #: As in `Block`.
    kinds: NDArray[np.str_]
    means: NDArray[np.float64]
    overall_means: NDArray[np.float64]
    #: Overall standard deviations. All terms get that of the most variable one, so rare ones stay small.
    deviations: NDArray[np.float64]
    #: `(means - overall_means) / deviations`, or zero where that has no meaning.
    contrasts: NDArray[np.float64]

    @classmethod
    def of(cls, clustering: Clustering, feature_names: Sequence[str] | None) -> Profile:
        steps, data = clustering.steps, clustering.data
        blocks = own_features(steps.transformers, clustering.X, feature_names) if steps.transformers else []
        if not blocks:
            names = steps.feature_names() or clustering.table.labels or default_names(data.n_features)
            given = names if feature_names is None or steps.transformers else feature_names
            blocks = [Block(data.matrix, checked_names(given, data.n_features), None)]
        parts = [_profile(block, clustering) for block in blocks]
        return cls(*(np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True)))

    def ranked(self, cluster: int, count: int) -> NDArray[np.intp]:
        """The features that most set a cluster apart. A term or a level does so only by being common."""
        contrasts = self.contrasts[cluster]
        strengths = np.where(self.kinds == "numbers", np.abs(contrasts), contrasts)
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
        """With three digits, or as many as it takes to show a tenth of a standard deviation."""
        if self.kinds[feature] == "levels":
            return f"{value:.0%}"
        if self.kinds[feature] == "terms":
            return f"{value:.2f}"
        with np.errstate(divide="ignore", invalid="ignore"):
            size, step = np.floor(np.log10([abs(value), self.deviations[feature] / 10]))
        digits = int(np.clip(np.nan_to_num(size - step + 1, posinf=0), 3, 15))
        return f"{value:,.0f}" if digits - 1 <= size < 15 else f"{value:,.{digits}g}"


def _profile(block: Block, clustering: Clustering) -> Profile:
    n_rows, n_features = block.matrix.shape
    sums = np.zeros((len(clustering.sizes), n_features))
    weights = np.zeros((len(sums), 1 if scipy.sparse.issparse(block.matrix) else n_features))
    least, most, non_zeros = np.full(n_features, np.inf), np.full(n_features, -np.inf), 0
    for values, members in _parts(block.matrix, clustering):
        if scipy.sparse.issparse(values):
            found = (members @ values).tocoo()
            sums[found.row, found.col] += found.data
            weights += (members @ np.ones(values.shape[0]))[:, None]
            columns = values.tocsc()
            low, high = (extreme(axis=0).toarray().ravel() for extreme in (columns.min, columns.max))
            non_zeros += int(np.count_nonzero(values.data))
        else:
            present = np.isfinite(values)
            sums += members @ np.where(present, values, 0)
            weights += members @ present
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            non_zeros += int(np.count_nonzero(values))
        least, most = np.fmin(least, low), np.fmax(most, high)
    if clustering.data.weights is not None:
        n_rows = np.count_nonzero(clustering.data.weights)
    kind = block.kind or _guess_kind(block.matrix, non_zeros / (n_rows * n_features), least.min())
    with np.errstate(all="ignore"):
        means, overall = sums / weights, sums.sum(axis=0) / weights.sum(axis=0)
        deviations = np.sqrt(_squares(block.matrix, overall, clustering) / weights.sum(axis=0))
        # The means of a constant differ by their rounding alone.
        deviations[least == most] = 0
        if kind == "terms":
            deviations[deviations > 0] = deviations.max()
        contrasts = (means - overall) / deviations
    contrasts[~np.isfinite(contrasts)] = 0
    return Profile(
        np.array(block.names, object), np.full(n_features, kind), means, overall, deviations, contrasts
    )


def _guess_kind(matrix: Any, density: float, least: float) -> str:
    """Terms are mostly zero and never negative. Dense rows have to look the part more than sparse ones."""
    looks_sparse = (
        density <= 0.5 if scipy.sparse.issparse(matrix) else density <= 0.25 and matrix.shape[1] > 16
    )
    return "terms" if looks_sparse and least >= 0 else "numbers"


def _squares(matrix: Any, means: NDArray[np.float64], clustering: Clustering) -> NDArray[np.float64]:
    """Each column's weighted sum of squares about its mean."""
    squares = np.zeros(len(means))
    for values, members in _parts(matrix, clustering):
        weights = members.data
        if scipy.sparse.issparse(values):
            columns, stored = values.indices, weights.repeat(np.diff(values.indptr))
            squares += np.bincount(columns, stored * (values.data - means[columns]) ** 2, len(means))
            squares += np.maximum(weights.sum() - np.bincount(columns, stored, len(means)), 0) * means**2
        else:
            squares += weights @ np.where(np.isfinite(values), values - means, 0) ** 2
    return squares


def _parts(matrix: Any, clustering: Clustering) -> Iterator[tuple[Any, Any]]:
    """Slices of the rows that have weight, each with a sparse matrix of their weights by cluster and row."""
    n_rows, weights = matrix.shape[0], clustering.relative_weights
    for rows in slices(n_rows, 4 * (matrix.size // n_rows + 1)):
        values, labels = matrix[rows], clustering.labels[rows]
        shares = np.ones(len(labels)) if weights is None else weights[rows]
        if not (kept := shares > 0).all():
            values, labels, shares = values[kept], labels[kept], shares[kept]
        if len(labels):
            shape = len(clustering.sizes), len(labels)
            members = scipy.sparse.csc_array((shares, labels, np.arange(len(labels) + 1)), shape)
            yield values.astype(np.float64), members
