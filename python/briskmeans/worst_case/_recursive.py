"""Arthur and Vassilvitskii's recursive construction (2006), in a form that needs no square root.

A run *signals* if a final centre lies where no centre has been. `_add_switch` (their Lemma 3.4) makes
every centre signal, and adds a second start. `_add_reset` (Lemma 3.3) uses the signal to put the centres on
that second start, so that the old points run twice. Unlike the paper, the trigger points (P) each have their
own height in place of a common sphere, and the perturbation is explicit. Symbols in comments are the paper's.
"""

from __future__ import annotations

from fractions import Fraction
from math import pi, tan
from typing import NamedTuple

import numpy as np

from ._instance import Exact, Instance, checked_count, exact, widened
from ._rational import rational_lloyd


def arthur_vassilvitskii(level: int) -> Instance:
    """An instance with 8, 22, 50, 106 or 218 passes that change labels, for `level` from 1 to 5.

    Only level 1 is slow in float64. The others are for `rational_lloyd`.
    """
    level = checked_count("level", level, 5)
    instance = Instance([[-1], [1]], [[0.5]])
    for depth in range(1, level + 1):
        instance = _add_reset(*_add_switch(instance, nudge=Fraction(1, 4**depth)))
    obstacle = "from level 2 on, labels turn on relative gaps of 1e-29 or less, far below its rounding"
    return instance._exact_only(obstacle if level > 1 else None)


class _Ending(NamedTuple):
    """The final state of an instance's run."""

    centers: Exact
    sizes: Exact
    #: The least squared distance from each final centre to any earlier one.
    gaps: Exact

    @classmethod
    def of(cls, instance: Instance) -> _Ending:
        run = rational_lloyd(instance)
        final, earlier = run.centers[-1], exact(list(set(map(tuple, np.vstack(list(run.centers[:-1]))))))
        gaps = [_squares(earlier - center).min() for center in final]
        return cls(final, exact(np.bincount(run.labels)), exact(gaps))


def _squares(points: Exact) -> Exact:
    squares: Exact = (points * points).sum(axis=-1)
    return squares


def _power_of_two_above_root(square: Fraction) -> Fraction:
    """A rational upper bound on `sqrt(square)`."""
    power = Fraction(1)
    while power * power < square:
        power *= 2
    return power


def _with_mirrors(points: Exact, height: int) -> Exact:
    """The points, followed by their reflections in the coordinate number `height`."""
    mirrors = points.copy()
    mirrors[:, height] *= -1
    return np.vstack([points, mirrors])


def _add_switch(instance: Instance, nudge: Fraction) -> tuple[Instance, Exact]:
    """The instance with one more coordinate and four more centres, and its second start."""
    points, start, (final, _, gaps) = instance.exact_data, instance.exact_init, _Ending.of(instance)
    k, n_features = start.shape
    signal, axis = final[[gaps.argmax()]], exact(np.eye(1, n_features, dtype=int))
    length = _power_of_two_above_root(_squares(np.vstack([points, start])).max())
    a, b, c = (multiple * length * axis for multiple in (4, 5, 6))
    line = np.vstack([a, b, c])
    height = _power_of_two_above_root(64 * length**2 * (3 * k + 9))  # d
    margin = min(gaps.max() / 2, length**2)  # epsilon
    trigger = widened(signal, height - margin / (4 * height))  # P
    fallers = widened(
        np.vstack([final + nudge * axis, line + length / 8 * axis]), height + height / (3 * k + 9)
    )
    holder = widened(signal, 2 * height)  # J
    counterweight = (k + 5) * holder - trigger - fallers.sum(axis=0)  # Q
    above = _with_mirrors(np.vstack([trigger, fallers, counterweight]), n_features)

    def start_with(*pair: Exact) -> Exact:
        return np.vstack([widened(np.vstack([start, *pair]), 0), _with_mirrors(holder, n_features)])

    all_points = np.vstack([widened(np.vstack([points, line]), 0), above])
    return Instance(all_points, start_with((a + b) / 2, c)), start_with(a, (b + c) / 2)


def _add_reset(instance: Instance, second_start: Exact) -> Instance:
    """The instance with four more coordinates (a height, a plane, a side) and six more centres."""
    points, start, (final, sizes, gaps) = instance.exact_data, instance.exact_init, _Ending.of(instance)
    k, n_features = start.shape
    targets = ((sizes + 4)[:, None] * second_start - (sizes + 2)[:, None] * final) / 2  # z
    radius = _power_of_two_above_root(k**2 * _squares(np.vstack([points, start, targets])).max())  # r
    height = _power_of_two_above_root((8 * radius * (sizes.max() + 2)) ** 2)  # d
    slopes = exact([round(64 * tan(pi * ((index + 0.5) / k - 0.5))) for index in range(k)]) / 64
    circle = radius * np.array([1 - slopes**2, 2 * slopes]) / (1 + slopes**2)  # r v
    trigger_heights = height + (_squares(final) - gaps.min() / 2) / (4 * height)
    triggers = widened(final, trigger_heights, *(circle * (sizes + 2) / 2), 0)  # P
    followers = widened(targets, height * Fraction(1001, 1000), *circle, 0)  # Q

    def on_axis(percent: int, side: Fraction) -> Exact:
        return exact([[0] * n_features + [height * percent / 100, 0, 0, side]])

    holder, pulled = on_axis(200, Fraction(0)), np.vstack([triggers, followers])  # G
    baits = [on_axis(percent, Fraction(0)) for percent in (199, 201)]  # A
    catchers = [on_axis(percent, height / 5) for percent in (199, 201)]  # X
    above = _with_mirrors(np.vstack([pulled, 2 * holder - pulled, *baits, *catchers]), n_features)
    added_centers = _with_mirrors(np.vstack([holder, *catchers]), n_features)
    return Instance(
        np.vstack([widened(points, 0, 0, 0, 0), above]),
        np.vstack([widened(start, 0, 0, 0, 0), added_centers]),
    )
