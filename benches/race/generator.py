"""Seeded workloads of any shape and structure, so that speed is not judged on the data that it was tuned on.

`python generator.py FIRST LAST` describes the workloads of those seeds.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

# Shapes are drawn again until the slowest peer takes seconds for a pass, and not minutes.
MAX_VALUES = 60_000_000
MAX_PAIRS = 200_000_000
MAX_PRODUCTS = 15_000_000_000


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def noise(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    return rng.standard_normal((n_rows, n_features), np.float32)


def blobs(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    """Gaussian clusters of unequal sizes and spreads, from overlapping to well apart."""
    count = int(log_uniform(rng, 3, 500))
    centers = noise(rng, count, n_features) * log_uniform(rng, 0.5, 6)
    spreads = rng.lognormal(0, 0.3, count).astype(np.float32)
    members = rng.choice(count, n_rows, p=rng.dirichlet(np.full(count, 2.0)))
    return centers[members] + spreads[members, None] * noise(rng, n_rows, n_features)


def manifold(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    """A curved sheet of a few dimensions, with a little noise around it."""
    rank = min(n_features, int(log_uniform(rng, 2, 24)))
    bent = np.tanh(noise(rng, n_rows, rank) @ noise(rng, rank, 4 * rank) / rank**0.5)
    sheet = bent @ noise(rng, 4 * rank, n_features) / rank**0.5
    return sheet + log_uniform(rng, 0.02, 0.5) * noise(rng, n_rows, n_features)


def heavy_tails(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    """Student's t around a manifold: a few rows lie very far out."""
    freedom = rng.uniform(1.5, 4)
    return manifold(rng, n_rows, n_features) / np.sqrt(rng.chisquare(freedom, (n_rows, 1)) / freedom)


def unequal_columns(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    """A table in mixed units, away from the origin."""
    units = rng.lognormal(0, rng.uniform(1, 3), n_features)
    return (blobs(rng, n_rows, n_features) + rng.normal(0, 10, n_features)) * units


def one_hot(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    """A few numbers beside one-hot categories, of which some are common and most are rare."""
    x = np.zeros((n_rows, n_features), np.float32)
    first = min(n_features - 1, int(rng.integers(1, 10)))
    x[:, :first] = blobs(rng, n_rows, first)
    x[:, :first] /= x[:, :first].std(0)
    while first < n_features:
        width = min(n_features - first, int(log_uniform(rng, 2, 200)))
        chances = 1 / np.arange(1, width + 1)
        x[np.arange(n_rows), first + rng.choice(width, n_rows, p=chances / chances.sum())] = 1
        first += width
    return x


def integers(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    """Counts, which make exact ties."""
    return rng.poisson(log_uniform(rng, 2, 60) * np.exp(manifold(rng, n_rows, n_features) / 3))


def duplicates(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    distinct = max(5000, int(n_rows / log_uniform(rng, 2, 50)))
    return blobs(rng, distinct, n_features)[rng.integers(distinct, size=n_rows)]


def sorted_rows(rng: Generator, n_rows: int, n_features: int) -> np.ndarray:
    x = manifold(rng, n_rows, n_features)
    return x[np.argsort(x[:, 0])]


Structure = Callable[[Generator, int, int], np.ndarray]
STRUCTURES: list[Structure] = [
    blobs,
    manifold,
    heavy_tails,
    unequal_columns,
    one_hot,
    integers,
    duplicates,
    sorted_rows,
    noise,
]


@dataclass(frozen=True)
class Recipe:
    seed: int
    structure: Structure
    n_rows: int
    n_features: int
    dtype: str
    k: int
    iterations: int

    def build(self) -> np.ndarray:
        rng = np.random.default_rng([1, self.seed])
        return self.structure(rng, self.n_rows, self.n_features).astype(self.dtype)


def draw(seed: int) -> Recipe:
    """Consecutive seeds take the structures in turn. The sizes are log-uniform, within the limits above."""
    rng = np.random.default_rng([0, seed])
    n_features, k = round(log_uniform(rng, 2, 1536)), round(log_uniform(rng, 2, 4096))
    fewest = max(10_000, 8 * k)
    most = min(2_000_000, MAX_VALUES / n_features, MAX_PAIRS / k, MAX_PRODUCTS / (n_features * k))
    n_rows = round(log_uniform(rng, fewest, max(fewest, most)))
    dtype = str(rng.choice(["float32", "float64"]))
    passes = int(rng.integers(10, 41)) if most >= fewest else 10
    return Recipe(seed, STRUCTURES[seed % len(STRUCTURES)], n_rows, n_features, dtype, k, passes)


if __name__ == "__main__":
    for recipe in map(draw, range(int(sys.argv[1]), int(sys.argv[2]) + 1)):
        shape = f"{recipe.n_rows} x {recipe.n_features} {recipe.dtype}, k = {recipe.k}"
        print(recipe.seed, recipe.structure.__name__, shape, f"{recipe.iterations} passes")
