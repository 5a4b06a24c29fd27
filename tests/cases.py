"""Seeded inputs that are hard in some way, and the comparison of a fit with the reference."""

import os
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import reference
from briskmeans import KMeans
from briskmeans._bridge.callbacks import StartRows
from briskmeans._bridge.data import Data
from briskmeans._fitting import fit_callbacks
from briskmeans._native import simd_levels

# Setting the variable turns on the long search: every case of every test, with this many random seeds.
LONG_SEARCH = bool(os.environ.get("BRISKMEANS_TEST_SEEDS"))
SEEDS = range(int(os.environ["BRISKMEANS_TEST_SEEDS"]) if LONG_SEARCH else 1)

ALGORITHMS = [
    "auto",
    "lloyd",
    "hamerly",
    "pkmeans",
    "elkan",
    "elkan8",
    "drake",
    "yinyang",
    "verlet",
    "tiles",
    "kdtree",
]
METRICS = ["euclidean", "sqeuclidean", "manhattan", "chebyshev", "canberra", "cosine"]
# The instruction sets that this processor has, best first.
LEVELS = simd_levels()


def blobs(rng, n, d, k=8, spread=4.0):
    return rng.normal(size=(k, d))[rng.integers(k, size=n)] * spread + rng.normal(size=(n, d))


def one_ulp_apart(rng, n, d):
    """Rows on the plane between two mirrored groups, and one float to either side of it."""
    x = rng.integers(-2, 3, (n, d)).astype(float)
    x[:, 0] = rng.choice([0.5, 1.5, 1, np.nextafter(1, 0), np.nextafter(1, 2), 1 + 2**-23, 1 - 2**-24], n)
    return x


def outliers(rng, n, d):
    x = blobs(rng, n, d)
    x[rng.integers(n, size=3)] *= 1e12
    return x


def constant_columns(rng, n, d):
    x = blobs(rng, n, d)
    x[:, 1::2] = 7.3
    return x


def subnormals(rng, n, d):
    x = blobs(rng, n, d)
    return np.where(rng.random((n, d)) < 0.4, x * rng.choice([1e-310, 1e-42], (n, d)), x)


def int8_extremes(rng, n, d):
    """Every value quantises to the largest or the smallest integer, where 8-bit products could overflow."""
    return np.where(
        rng.random((n, 1)) < 0.3, rng.choice([-1.0, 1.0], (n, 1)), rng.choice([-1.0, 1.0], (n, d))
    )


def dominant_column(rng, n, d):
    x = blobs(rng, n, d)
    x[:, 0] = rng.integers(2, size=n) * 1e5
    return x


KINDS = {
    "blobs": blobs,
    "noise": lambda rng, n, d: rng.random((n, d)),
    "ties": lambda rng, n, d: rng.integers(-2, 3, (n, d)).astype(float),
    "duplicates": lambda rng, n, d: blobs(rng, 12, d)[rng.integers(12, size=n)],
    "offset": lambda rng, n, d: blobs(rng, n, d) + 10.0 ** rng.integers(3, 13),
    "mixed_scales": lambda rng, n, d: blobs(rng, n, d) * 10.0 ** rng.integers(-9, 10, d),
    "heavy_tails": lambda rng, n, d: rng.standard_cauchy((n, d)) ** 3,
    "huge": lambda rng, n, d: blobs(rng, n, d) * 1e35,
    "tiny": lambda rng, n, d: blobs(rng, n, d) * 1e-36,
    "mostly_zero": lambda rng, n, d: blobs(rng, n, d) * (rng.random((n, d)) < max(0.04, 1 / d / 2)),
    **{
        kind.__name__: kind
        for kind in (one_ulp_apart, outliers, constant_columns, subnormals, int8_extremes, dominant_column)
    },
}


class Report(NamedTuple):
    algorithm: str
    encoding: str
    deduplicated: bool


@dataclass
class Case:
    """The input of one fit. `rules` has the parameters that decide the result, such as `metric` and `tol`."""

    x: np.ndarray
    start: np.ndarray
    weights: np.ndarray | None = None
    rules: dict = field(default_factory=dict)

    @cached_property
    def expected(self):
        return reference.kmeans(self.x, self.start, self.weights, **self.rules)

    def algorithms(self):
        return [name for name in ALGORITHMS if name != "kdtree" or self.x.shape[1] <= 4]

    def model(self, estimator=KMeans, **params):
        return estimator(len(self.start), init=self.start, **self.rules, **params)

    def check(self, x=None, **params):
        """Fit `x`, another form of the rows, and compare with the reference bit for bit."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = self.model(**params).fit(self.x if x is None else x, sample_weight=self.weights)
        self.compare(model, str(params))
        return model

    def compare(self, model, note=""):
        expected = self.expected
        assert (model.n_iter_, model.stop_reason_) == (expected.n_iter, expected.stop_reason), note
        np.testing.assert_array_equal(model.cluster_centers_, expected.centers, note, strict=True)
        np.testing.assert_array_equal(model.labels_, expected.labels, note)
        np.testing.assert_allclose(model.inertia_, expected.inertia, rtol=1e-12, err_msg=note)

    def report(self, x=None, **params):
        """The core's report of a fit: its algorithm, its encoding and whether rows were deduplicated."""
        model = self.model(**params)
        options = model._options()
        data = Data(
            self.x if x is None else x,
            self.weights,
            options.metric,
            None,
            for_fit=None if params else options,
        )
        rows = StartRows(data.matrix, data.n_features, None)
        with fit_callbacks(model, rows, options, model.callback) as callbacks:
            report = data.native.fit(options, callbacks, np.empty(len(self.x), np.int32))
        return Report(*(report[name] for name in Report._fields))


def draw_case(seed, kind, metric="euclidean", *, n=None, d=None, k=None, **rules):
    """A case with rows of this kind. The seed draws the shape unless given, the start, weights and `tol`."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind), METRICS.index(metric)])
    d = d or int(rng.choice([1, 2, 3, 4, 7, 13, 16, 17, 33, 70, 260]))
    n = n or int(rng.choice([9, 70, 333, 700] if d < 100 else [40, 150]))
    k = k or min(n, int(rng.choice([1, 2, 5, 17, 40, 70])))
    x = KINDS[kind](rng, n, d).astype(rng.choice([np.float32, np.float64]))
    # Equal starts, and one that is out of reach, leave clusters empty.
    start = x[rng.integers(n, size=k)]
    if rng.random() < 0.3:
        start[-1] = np.abs(x).max() * 3
    weights = [None, None, rng.integers(0, 4, n).astype(float), rng.lognormal(0, 6, n)][rng.integers(4)]
    if weights is not None:
        weights[0] = 1
    if metric == "cosine":
        x[0, 0] = x[0, 0] or np.abs(x).max() or 1
        start[~np.square(start, dtype=float).any(axis=1)] = 1
    return Case(
        x, start, weights, {"metric": metric, "max_iter": 8, "tol": rng.choice([0, 1e-4, 0.02]), **rules}
    )


def assert_same_fit(model, other):
    np.testing.assert_array_equal(model.cluster_centers_, other.cluster_centers_, strict=True)
    np.testing.assert_array_equal(model.labels_, other.labels_)
    assert (model.n_iter_, model.inertia_) == (other.n_iter_, other.inertia_)


def scratch_bytes(folder):
    """The size of the nameless files in a folder that this process has mapped or open. It needs Linux."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    maps = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [own[0].split("-") for own in maps if own[-1].startswith(f"{folder}/") and "(deleted)" in own[-1]]
    opened = []
    for path in Path("/proc/self/fd").iterdir():
        # Other threads close descriptors meanwhile.
        with suppress(FileNotFoundError):
            if os.readlink(path).startswith(f"{folder}/#"):
                opened.append(path.stat().st_size)
    return max(sum(int(end, 16) - int(start, 16) for start, end in spans), sum(opened))


def cost_table(model, x):
    """The reference's cost of each row for each of a model's centres."""
    rows, _ = reference.prepare(x, np.ones(len(x)), model.metric)
    return np.stack([reference.costs(rows, center, model.metric) for center in model.cluster_centers_], 1)
