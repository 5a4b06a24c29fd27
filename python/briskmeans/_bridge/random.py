"""From `random_state` to a `RandomState`, and to draws without replacement."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from .._input.slices import slices
from .._types import Seed

_spare_generators: list[np.random.RandomState] = []


def as_generator(seed: Seed) -> np.random.RandomState:
    """scikit-learn's `check_random_state`. A `Generator` lends its bits, and so moves on as it is used."""
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    generator: np.random.RandomState = check_random_state(seed)
    return generator


def as_integer(seed: Seed) -> int:
    """An integer seed as it is, and for any other one drawn from it: `randint(2**32)`."""
    if isinstance(seed, Integral):
        return int(seed)
    return int(as_generator(seed).randint(2**32, dtype=np.uint32))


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


def distinct_draws(random: np.random.RandomState, n: int, size: int) -> NDArray[np.intp]:
    """`random.permutation(n)[:size]`, from the same random numbers, but in slices. `size` is at least 1.

    NumPy swaps each place i, from the last down, with a place j <= i. So j ends up with what the last such
    i held at its turn, which that place got in the same way. `source[j]` is that i, or 0 if there is none.
    """
    size, source = min(size, n), np.empty(n, np.intp)
    # With `np.zeros`, the first scattered write would fault in every page at once.
    for part in slices(n):
        source[part] = 0
    places = range(n - 1, size - 1, -1)
    for part in slices(len(places)):
        i = np.arange(places[part].start, places[part].stop, -1)
        source[random.randint(0, i + 1)] = i
    draws: NDArray[np.intp] = random.permutation(size)
    while (earlier := source[draws]).any():
        draws = np.where(earlier, earlier, draws)
    return draws
