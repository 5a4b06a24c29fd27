"""Draws random numbers as scikit-learn does, so that the same `random_state` gives the same starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from .._input.slices import slices
from .._types import Seed

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")

_spare_generators: list[np.random.RandomState] = []


def as_generator(seed: Seed) -> np.random.RandomState:
    """scikit-learn's `check_random_state`. A `Generator` is wrapped, so draws advance its state."""
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    generator: np.random.RandomState = check_random_state(seed)
    return generator


def generator_from_state(state: dict[str, Any]) -> np.random.RandomState:
    """The generator whose `get_state(legacy=False)` this is. The state may come from an untrusted file."""
    name = state["bit_generator"]
    # NumPy uses these two as indices, without a check.
    position, buffer_position = state["state"].get("pos", 0), state.get("buffer_pos", 0)
    if name not in _BIT_GENERATORS or not (0 <= position <= 624 and 0 <= buffer_position <= 4):
        raise ValueError(f"The state of the random generator {name!r} is not one of NumPy's.")
    generator = np.random.RandomState(getattr(np.random, name)(0))
    generator.set_state(state)
    return generator


def as_integer(seed: Seed) -> int:
    """An integer seed unchanged. From any other seed, one draw of `randint(2**32)`."""
    if isinstance(seed, Integral):
        return int(seed)
    return int(as_generator(seed).randint(2**32, dtype=np.uint32))


@contextmanager
def borrowed_generator(seed: Seed) -> Iterator[np.random.RandomState]:
    """`as_generator(seed)` for the length of the block. Making a generator takes longer than a small fit."""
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
    """`random.permutation(n)[:size]`, in slices that Ctrl-C can interrupt. `size` is at least 1.

    NumPy's shuffle goes from i = n - 1 down, and swaps position i with a random position j <= i. This draws
    the same j for every i >= size, and records in `source[j]` the last i that was swapped with j, or 0 if
    none was. Position j then holds what that i held before, so following `source` leads to its value.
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
