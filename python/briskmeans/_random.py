"""From `random_state` to a `RandomState`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

from ._types import Seed

_spare_generators: list[np.random.RandomState] = []


def as_generator(seed: Seed) -> np.random.RandomState:
    """scikit-learn's `check_random_state`. A `Generator` lends its bits, and so moves on as it is used."""
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    generator: np.random.RandomState = check_random_state(seed)
    return generator


@contextmanager
def borrowed_generator(seed: Seed) -> Iterator[np.random.RandomState]:
    """`as_generator(seed)`, within the block. A new generator takes longer than a small fit."""
    if not isinstance(seed, Integral):
        yield as_generator(seed)
        return
    try:
        generator = _spare_generators.pop()
    except IndexError:
        generator = np.random.RandomState()
    generator.seed(int(seed))
    try:
        yield generator
    finally:
        _spare_generators.append(generator)
