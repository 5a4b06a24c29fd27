"""The spread of points, a transform that makes it constant, and Gaussian noise."""

from __future__ import annotations

from math import ceil

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist
from sklearn.utils import check_array

from .._bridge.random import as_generator
from .._input.cells import refuse_masked
from .._types import Seed
from ._instance import Instance, widened


def spread(X: ArrayLike) -> float:
    """The largest distance between two rows over the smallest. It is infinite if two rows are equal."""
    refuse_masked(X, "X")
    distances = pdist(check_array(X, ensure_min_samples=2, input_name="X"))
    return float(distances.max() / distances.min()) if distances.min() > 0 else np.inf


def constant_spread(instance: Instance) -> Instance:
    """The same run on points whose spread is about sqrt(2) (Arthur and Vassilvitskii's Proposition 3.6).

    Each point becomes two twins, far to either side on an axis of its own. Twins share a cluster, so the
    centres stay where they were. The far distance is added to every other, which uses up float64:
    it follows `plane(g)` up to `g = 6`, and `rational_lloyd` follows any.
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
    return float(pdist(instance.exact_data.astype(np.float64)).max(initial=0))
