"""`TableKMeans`' result, as slow and obvious code. Rule 18 of the contract says it in words.

A table is a list of columns. A float column has NaN for a missing number, and an integer column has the codes
of its levels, with -1 for a missing one. A centre is a list with an array for each column: its mean, or its
shares.
"""

from __future__ import annotations

from math import frexp, fsum, log, sqrt

import numpy as np

from reference import Result, draw, mean, relocate


def is_category(column):
    return column.dtype.kind == "i"


def is_observed(column):
    return column >= 0 if is_category(column) else ~np.isnan(column)


def in_order(terms, start=0.0):
    for term in terms:
        start = start + term
    return start


def column_mean(column, weights):
    """The mean of a column's observed values or one-hot vectors, or `None` if none has weight."""
    rows = is_observed(column) & (weights > 0)
    vectors = column[rows, None] == np.arange(column.max() + 1) if is_category(column) else column[rows, None]
    return mean(vectors.astype(np.float64), weights[rows]) if rows.any() else None


def level_terms(shares):
    squares = shares * shares
    before, after = np.r_[0, squares.cumsum()[:-1]], np.r_[squares[::-1].cumsum()[-2::-1], 0]
    return (1 - shares) ** 2 + (before + after)


def factor(column, overall, weights, column_weight):
    if is_category(column):
        variance, unit = in_order(overall * level_terms(overall)), 1.0
    else:
        # The power of two only keeps the squares from overflow and underflow.
        kept = np.where(weights > 0, column, np.nan)
        if np.nanmax(kept) - np.nanmin(kept) <= 2.0**-50 * np.nanmax(abs(kept)):
            return 0.0
        unit = 2.0 ** -frexp(np.nanmax(kept) - np.nanmin(kept))[1]
        (variance,) = column_mean(((kept - overall) * unit) ** 2, weights)
    return sqrt(column_weight / variance) * unit if variance > 0 else 0.0


class Table:
    def __init__(self, columns, weights=None, column_weights=None):
        weights = np.ones(len(columns[0])) if weights is None else weights.astype(np.float64)
        column_weights = [1.0] * len(columns) if column_weights is None else column_weights

        def key(position):
            values = np.nan_to_num(columns[position][weights > 0], nan=np.inf).tolist()
            return is_category(columns[position]), values, column_weights[position]

        self.order = sorted(range(len(columns)), key=key)
        self.columns = [without_unweighted_levels(column, weights) for column in columns]
        self.overall = [column_mean(column, weights) for column in self.columns]
        self.factors = [
            factor(*arguments)
            for arguments in zip(
                self.columns, self.overall, [weights] * len(columns), column_weights, strict=True
            )
        ]
        counting = [position for position in self.order if self.factors[position] > 0]
        self.has_cell = np.any([is_observed(self.columns[position]) for position in counting], axis=0)
        self.weights = weights * self.has_cell
        self.total_column_weight = in_order(column_weights[position] for position in counting)
        self.mean_column_weight = self.total_column_weight / len(counting)

    def costs(self, center):
        numbers = levels = np.zeros(len(self.weights))
        for position in self.order:
            column, own, scale = self.columns[position], center[position], self.factors[position]
            if is_category(column):
                levels = levels + np.r_[level_terms(own) * (scale * scale), 0][column]
            else:
                numbers = numbers + np.nan_to_num(((column - own) * scale) ** 2)
        return numbers + levels

    def center_of(self, weights):
        """A column in which the rows have no value takes the overall mean."""
        means = [column_mean(column, weights) for column in self.columns]
        return [overall if own is None else own for own, overall in zip(means, self.overall, strict=True)]

    def center_at(self, row):
        return self.center_of(1.0 * (np.arange(len(self.weights)) == row))

    def assign(self, centers):
        table = np.stack([self.costs(center) for center in centers], axis=1)
        return np.where(self.has_cell, table.argmin(1), -1), table.min(1)


def without_unweighted_levels(column, weights):
    if not is_category(column):
        return column
    used = np.unique(column[(weights > 0) & (column >= 0)])
    return np.where(np.isin(column, used), used.searchsorted(column), -1)


def seeding_sample(table, k, random):
    """The rows that k-means++ chooses from, and their weights."""
    rows, size = np.flatnonzero(table.weights), max(2**14, 64 * k)
    if len(rows) <= size:
        return rows, table.weights[rows]
    raised = table.costs(table.overall)[rows] + table.total_column_weight
    sums = np.cumsum(table.weights[rows] * raised)
    drawn = sums.searchsorted((np.arange(size) + random.random_sample(size)) * (sums[-1] / size))
    return rows[drawn], table.total_column_weight / raised[drawn]


def kmeans_plusplus(table, k, random):
    rows, weights = seeding_sample(table, k, random)
    centers, d2_weights = [], np.full(len(rows), np.inf)
    while len(centers) < k:
        uniforms = random.random_sample(2 + int(log(k)) if centers else 1)
        source = d2_weights if centers and d2_weights.any() else weights
        candidates = [table.center_at(rows[draw(source, u)]) for u in uniforms]
        options = [np.minimum(d2_weights, weights * table.costs(center)[rows]) for center in candidates]
        best = int(np.argmin([fsum(option) for option in options]))
        centers.append(candidates[best])
        d2_weights = options[best]
    return centers


def kmeans(table, k, random, max_iter=300, tol=1e-4):
    """One run."""
    centers, seen, reason, n_iter = kmeans_plusplus(table, k, random), [], None, 0
    while reason is None:
        n_iter += 1
        labels, cost = table.assign(centers)
        relocate(labels, cost, table.weights, k)
        before = centers
        seen.append(flat(before).tobytes())
        members = [table.weights * (labels == cluster) for cluster in range(k)]
        centers = [
            table.center_of(own) if own.any() else old for own, old in zip(members, before, strict=True)
        ]
        scales = np.concatenate(
            [np.full(len(own), f) for own, f in zip(centers[0], table.factors, strict=True)]
        )
        shift = (((flat(centers) - flat(before)) * scales) ** 2).sum()
        if (flat(centers) == flat(before)).all():
            reason = "converged"
        elif shift <= tol * table.mean_column_weight:
            reason = "tol"
        elif flat(centers).tobytes() in seen:
            reason = "cycle"
        elif n_iter == max_iter:
            reason = "max_iter"
    labels, cost = table.assign(centers)
    return Result(flat(centers), labels, fsum(table.weights * cost), n_iter, reason)


def flat(centers):
    return np.array([np.concatenate(center) for center in centers])
