"""Arthur and Vassilvitskii's Proposition 3.5: an instance that is slow from most random starts.

It adds three sets of points far above the original ones. The letters are the paper's.

- *Decoys* (P): several for each centre, so that a random start is likely to include one for every centre.
- *Ballast* (Q): with these, a decoy's cluster has the mean that its original centre has after one pass.
- *Absorbers* (O): their centres then take over the decoys and the ballast, so that the original run follows.

Unlike the paper, the ballast is lowered to cancel an offset that depends on its cluster's size. Otherwise the
largest cluster would take all the points after one pass.
"""

from __future__ import annotations

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from .._bridge.random import as_generator
from .._types import Seed
from ._instance import Exact, Instance, exact, widened
from ._rational import Clustering

_COPIES = 3  # m
_RADIUS, _HEIGHT, _STEP = Fraction(10**6), Fraction(10**16), Fraction(1, 10**22)  # r, d, epsilon
#: The coordinates must be far smaller than `_RADIUS`.
_MAX_EXTENT = 10**4


def random_start(instance: Instance, random_state: Seed = None) -> Instance:
    """A larger instance whose start is drawn from its own points, and which is as slow as `instance`.

    It has three decoys for each centre, and the start is conditioned on the paper's good event: at least one
    decoy of each centre, at least one absorber, and no other point. For that event to be likely, the paper
    needs millions of decoys. The result is for `rational_lloyd`.
    """
    points, start, random = instance.exact_data, instance.exact_init, as_generator(random_state)
    first_pass = Clustering(instance)
    first_pass.relabel(first_pass.scores().argmin(axis=1))
    sizes = np.bincount(first_pass.labels, instance.sample_weight, len(start)).astype(int)
    if np.abs(np.vstack([points, start])).max() > _MAX_EXTENT or not sizes.all():
        raise ValueError(
            f"random_start needs coordinates within {_MAX_EXTENT}, and no empty cluster at first."
        )
    # A cluster of size s gets s - 1 ballast points. So if any has size 1, all weights are doubled.
    repeats = 1 if sizes.min() > 1 else 2
    owners = np.arange(len(start)).repeat(_COPIES)
    heights = _HEIGHT + _STEP * exact(np.arange(1, _COPIES + 1))
    decoys = widened(
        start[owners], *(_RADIUS * (1 - np.eye(len(owners), dtype=object))), np.tile(heights, len(start))
    )
    absorbers = widened(exact(np.zeros((_COPIES, start.shape[1]))), *[_RADIUS] * len(owners), heights)
    ballast = [
        _ballast(before, after, int(size) * repeats, owners != cluster)
        for cluster, (before, after, size) in enumerate(zip(*first_pass.history, sizes, strict=True))
    ]
    candidates = np.vstack([decoys, absorbers])
    subsets = random.randint(1, 2**_COPIES, len(start) + 1)
    drawn = (subsets[:, None] >> np.arange(_COPIES) & 1).ravel().astype(bool)
    added = np.vstack([candidates, *ballast])
    larger = Instance(
        np.vstack([widened(points, *[0] * (len(owners) + 1)), added]),
        candidates[drawn],
        np.concatenate([2 * repeats * instance.sample_weight, np.ones(len(added))]),
    )
    return larger._exact_only("its heights of 1e16 differ by 1e-22")


def _ballast(before: Exact, after: Exact, size: int, foreign: NDArray[np.bool_]) -> Exact:
    place = np.tile((size * after - before) / (size - 1), (size - 1, 1))
    # As the paper has it, each centre keeps a squared offset of r^2 (m - 1) / (9 size^2) after one pass, and
    # the largest cluster takes all the points. Lowering the ballast by `repair` cancels the offset.
    repair = _RADIUS**2 * (_COPIES - 1) / (2 * _HEIGHT * size * (size - 1))
    return widened(place, *(_RADIUS * exact(foreign)), _HEIGHT - repair - _STEP * exact(np.arange(1, size)))
