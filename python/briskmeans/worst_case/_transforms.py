"""Two transforms of an instance: one makes its spread constant and keeps it slow, and one adds noise."""

from __future__ import annotations

from math import ceil

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist

from .._bridge.random import as_generator
from .._input.slices import slices
from .._input.table import as_centers
from .._types import Seed
from ._instance import Instance, widened


def spread(X: ArrayLike) -> float:
    """The largest distance between two rows over the smallest. It is infinite if two rows are equal."""
    points = as_centers(X, "X").matrix.astype(np.float64)
    if len(points) < 2:
        raise ValueError("X must have at least 2 rows.")
    # The ratio does not depend on the scale, and at this one no square overflows.
    smallest, largest = _extreme_distances(np.ldexp(points, 480 - np.frexp(np.abs(points).max())[1]))
    return largest / smallest if smallest > 0 else np.inf


def constant_spread(instance: Instance) -> Instance:
    """The same run on points whose spread is about sqrt(2) (Arthur and Vassilvitskii's Proposition 3.6).

    Each point becomes two twins, far to either side on an axis of its own. Twins share a cluster, so the
    centres stay where they were. That offset adds to every squared distance, which uses up precision:
    float64 reproduces the run of `plane(g)` only up to `g = 6`, while `rational_lloyd` does for any `g`.
    """
    points, count = instance.exact_data, len(instance.exact_data)
    sides = np.kron(np.eye(count, dtype=object), [1, -1]) * ceil(10 * _diameter(instance))
    twins = widened(points.repeat(2, axis=0), *sides)
    larger = Instance(twins, widened(instance.exact_init, *[0] * count), instance.sample_weight.repeat(2))
    return larger._exact_only(instance._obstacle)


def perturb(instance: Instance, sigma: float, random_state: Seed = None) -> Instance:
    """The smoothed case: every coordinate gets Gaussian noise of `sigma` times the points' diameter."""
    if not 0 <= sigma < np.inf:
        raise ValueError(f"sigma must be finite and not negative, not {sigma!r}.")
    noise = as_generator(random_state).normal(0, float(sigma) * _diameter(instance), instance.data.shape)
    return Instance(instance.data + noise, instance.exact_init, instance.sample_weight)


def _diameter(instance: Instance) -> float:
    return _extreme_distances(instance.exact_data.astype(np.float64))[1]


def _extreme_distances(points: NDArray[np.float64]) -> tuple[float, float]:
    """The smallest and the largest distance between two rows, without a table of all pairs."""
    smallest, largest = np.inf, 0.0
    for rows in slices(len(points), points.size):
        distances = cdist(points[rows], points[rows.start :])
        largest = max(largest, float(distances.max()))
        np.fill_diagonal(distances, np.inf)
        smallest = min(smallest, float(distances.min()))
    return smallest, largest
