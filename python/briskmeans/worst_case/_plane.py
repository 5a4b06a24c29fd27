"""Exponentially many passes in the plane, by Vattani's mechanism (2011), with small integer coordinates.

The points form a chain of *gadgets*: copies of 7 points and 2 centres, each 13 times the size of the last.
A gadget has three stable states. On reaching the last it captures two points of the next larger gadget. That
advances the larger gadget by one state, and resets the smaller. So each gadget resets the one below it twice.
"""

from __future__ import annotations

from ._instance import Instance, checked_count, exact

_OFFSETS = exact([(0, 0), (7, -3), (136, 28), (82, 40), (110, 83), (97, 114), (2, 100)])
_WEIGHTS = [1, 2, 1, 4, 14, 18, 20]
_STARTS = exact([(136, 28), (62, 91)])
_FIRST_ORIGIN, _STRIDE = exact([(80, 75), (1141, 1063)])
_GROWTH = 13
_LEAF_WEIGHT = 37


def plane(g: int) -> Instance:
    """`7 g + 1` weighted points and `2 g + 1` centres that take `2 ** (g + 3) - 9` passes, for `g` up to 64.

    The count is observed, not proved. Fit with `tol=0` and a large `max_iter`.
    """
    g = checked_count("g", g, 64)
    points, starts, origin = [(0, 0)], [(0, 0)], _FIRST_ORIGIN
    for scale in (_GROWTH**gadget for gadget in range(g)):
        points.extend(origin + scale * _OFFSETS)
        starts.extend(origin + scale * _STARTS)
        origin = origin + scale * _STRIDE
    return Instance(points, starts, [_LEAF_WEIGHT, *_WEIGHTS * g])
