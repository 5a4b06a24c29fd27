"""Inputs on which Lloyd's method is slow, and two variants that avoid that."""

from ._instance import Instance
from ._plane import plane
from ._random_start import random_start
from ._rational import Run, rational_lloyd, single_moves
from ._recursive import arthur_vassilvitskii
from ._transforms import constant_spread, perturb, spread

__all__ = [
    "Instance",
    "Run",
    "arthur_vassilvitskii",
    "constant_spread",
    "perturb",
    "plane",
    "random_start",
    "rational_lloyd",
    "single_moves",
    "spread",
]
