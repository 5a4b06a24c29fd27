"""briskmeans beside itself: threads, filters, the choice of algorithm, scaling, and the kernels."""

from __future__ import annotations

import json
import os
import subprocess
import time
from functools import partial
from itertools import product
from statistics import geometric_mean, median
from typing import Any
from unittest import mock

import numpy as np
import sklearn.cluster
from scipy.spatial.distance import cdist

from briskmeans import KMeans
from briskmeans._native import simd_levels
from workloads import FRESH, RACE, SPARSE, WIDE, WORKLOADS

from .tools import ROOT, apart, best_times, clustered, extra_memory, megabytes, noise, ratio, seconds, table


def race_model(name: str, x: np.ndarray, estimator: Any = KMeans, **params: Any) -> Any:
    """An estimator with the race's start and passes."""
    job = WORKLOADS[name]
    return estimator(
        n_clusters=job.k, **{"init": job.start(x), "max_iter": job.iterations, "tol": 0, **params}
    )


def threads() -> str:
    rows = []
    for name, job in RACE.items():
        x = job.data()
        one, two = (race_model(name, x, n_threads=count) for count in (1, 2))
        pairs = (
            best_times(partial(one.fit, x), partial(two.fit, x), rounds=1, settle=False) for _ in range(21)
        )
        gain = median(alone / together for alone, together in pairs)
        share = two.history_["distances"].sum() / (len(x) * job.k * two.n_iter_)
        rows.append([name, f"`{two.algorithm_}`", f"{share:.1%}", ratio(gain)])
    return table(["Workload", "Algorithm", "Distances computed", "Two threads over one"], rows)


def exactness() -> str:
    levels, workloads = simd_levels(), {**RACE, **SPARSE, **FRESH, **WIDE}
    for name, job in workloads.items():
        x = job.data()
        with mock.patch.dict(os.environ, BRISKMEANS_CHECK="referee"):
            expected = race_model(name, x).fit(x)
        for level in levels:
            with mock.patch.dict(os.environ, BRISKMEANS_SIMD=level):
                model = race_model(name, x).fit(x)
            for attribute in ("labels_", "cluster_centers_", "n_iter_", "inertia_"):
                found = getattr(model, attribute)
                np.testing.assert_array_equal(found, getattr(expected, attribute), name, strict=True)
        print(name, "equal", flush=True)
    return (
        f"On all {len(workloads)} workloads, at full size, the labels, centres, inertia and passes equal "
        f"those of a fit that computes every distance, to the bit, on each of `{'`, `'.join(levels)}`."
    )


def metrics() -> str:
    def lloyd_over_cdist(x: np.ndarray, centers: np.ndarray, metric: str, passes: int) -> None:
        for _ in range(passes):
            labels = cdist(x, centers, metric).argmin(axis=1)
            sums = np.column_stack([np.bincount(labels, column, len(centers)) for column in x.T])
            sizes = np.bincount(labels, minlength=len(centers))[:, None]
            centers = np.where(sizes > 0, sums / np.maximum(sizes, 1), centers)

    x, rows = RACE["flights"].data(), []
    for metric in ("cityblock", "chebyshev", "canberra"):
        model = race_model("flights", x, metric=metric).fit(x)
        ours, theirs = best_times(
            partial(model.fit, x), partial(lloyd_over_cdist, x, model.init, metric, model.n_iter_)
        )
        rows.append(
            [
                f"flights, {metric}",
                seconds(ours),
                f"{seconds(theirs)} (Lloyd over `cdist`)",
                f"{ratio(theirs / ours)} faster",
            ]
        )
    x = RACE["embeddings"].data()
    fits = (partial(race_model("embeddings", x, metric=metric).fit, x) for metric in ("cosine", "euclidean"))
    cosine, euclidean = best_times(*fits, patience=8)
    rows.append(
        [
            "embeddings, cosine",
            seconds(cosine),
            f"{seconds(euclidean)} (Euclidean)",
            f"{ratio(cosine / euclidean)} the time",
        ]
    )
    return table(["Fit", "Time", "Against", "Ratio"], rows)


def _shape(n_features: int, k: int, make: Any, dtype: Any) -> tuple[float, str]:
    """For "auto": its time over the best named algorithm's, and its choice."""
    fewest = max(5000, 2 * k)
    n_samples = max(fewest, int(min(3e8 / (k * (n_features + 12)), 200_000, 1.5e7 / n_features)))
    x = make(n_samples, n_features, dtype)
    params = {"n_clusters": k, "init": x[:k], "max_iter": 20 if k < 10_000 else 4, "tol": 0}
    # The others are never the fastest, and some would take minutes here.
    names = [
        "auto",
        "tiles",
        "lloyd",
        "hamerly",
        "yinyang",
        "elkan8",
        "verlet",
        *["kdtree"] * (n_features <= 4),
    ]
    models = [KMeans(algorithm=name, **params) for name in names]
    times = best_times(*(partial(model.fit, x) for model in models), rounds=9, patience=0.6, settle=False)
    return times[0] / min(times[1:]), models[0].algorithm_


def shapes() -> str:
    ks, rows, regrets = (2, 16, 128, 1024, 16384), [], []
    for index, (n_features, make) in enumerate(product((1, 2, 4, 16, 32, 64, 256, 1536), (clustered, noise))):
        dtype = (np.float32, np.float64)[(index // 2 + index) % 2]
        found = [_shape(n_features, k, make, dtype) for k in ks if k * n_features <= 5e6]
        regrets += [regret for regret, _ in found]
        cells = [f"{choice} {regret:.2f}" for regret, choice in found] + [""] * (len(ks) - len(found))
        rows.append([n_features, f"{make.__name__}, {np.dtype(dtype)}", *cells])
        print(*rows[-1], sep=" | ", flush=True)
    close = sum(regret <= 1.15 for regret in regrets)
    summary = (
        f'`"auto"` is within 1.15x of the best named algorithm on {close} of '
        f"{len(regrets)} shapes, and {max(regrets):.2f}x at worst. The geometric mean is "
        f"{geometric_mean(regrets):.2f}x."
    )
    return f"{table(['Features', 'Data', *(f'k = {k:,}' for k in ks)], rows)}\n\n{summary}"


def _pass_and_peak(estimator: Any, n_samples: int) -> tuple[float, int]:
    x = clustered(n_samples, 64)
    model = estimator(128, init=x[:128].copy(), max_iter=10, tol=0)
    peak, began = extra_memory(partial(model.fit, x))[1], time.perf_counter()
    model.fit(x)
    return (time.perf_counter() - began) / model.n_iter_, peak


def scaling() -> str:
    rows = []
    for name, estimator in [("briskmeans", KMeans), ("scikit-learn", sklearn.cluster.KMeans)]:
        (short, small), (long, large) = (
            apart(_pass_and_peak, estimator, count) for count in (300_000, 3_000_000)
        )
        rows.append(
            [
                name,
                seconds(short),
                seconds(long),
                ratio(long / short),
                megabytes(small),
                megabytes(large),
                ratio(large / small),
            ]
        )
    return table(
        ["", "A pass, 300,000 rows", "3,000,000", "Growth", "Peak memory beyond X", "3,000,000", "Growth"],
        rows,
    )


def _fit_a_million_centers() -> str:
    x, model = clustered(1_200_000, 128), KMeans(1_000_000, init="hierarchical", max_iter=2, random_state=0)
    began = time.perf_counter()
    peak = extra_memory(partial(model.fit, x))[1]
    taken = time.perf_counter() - began
    sample = np.arange(0, len(x), len(x) // 200)
    nearest = cdist(model.cluster_centers_, x[sample], "sqeuclidean").argmin(axis=0)
    np.testing.assert_array_equal(model.labels_[sample], nearest)
    passes = " and ".join(map(seconds, model.history_["seconds"]))
    return (
        f"The fit takes {seconds(taken)} with `{model.algorithm_}`, of which the passes take {passes}. Its "
        f"peak memory is {megabytes(peak)} beyond X's {megabytes(x.nbytes)}. The labels of {len(sample)} "
        "sampled rows equal those of SciPy's `cdist`."
    )


def million_centers() -> str:
    return apart(_fit_a_million_centers)


def kernels() -> str:
    subprocess.run(["cargo", "bench", "--", "kernel/"], cwd=ROOT, check=True)
    rates = {}
    for run in sorted((ROOT / "target" / "criterion" / "kernel").glob("*/new")):
        benchmark, estimates = (
            json.loads((run / f"{name}.json").read_text()) for name in ("benchmark", "estimates")
        )
        rates[benchmark["function_id"]] = (
            benchmark["throughput"]["Elements"] / estimates["median"]["point_estimate"]
        )
    peak = rates.pop("peak")
    # A multiplication holds four times as many bytes as floats, twice as many 16-bit codes,
    # and half as many doubles.
    widths = {"int8": 4, "int8_tiles": 4, "int16_tiles": 2, "referee": 0.5}
    rows = [
        [name, f"{rate:.1f}", f"{rate / peak / widths.get(name.split()[0], 1):.0%}"]
        for name, rate in rates.items()
    ]
    return table(
        ["Kernel", "Multiply-adds a nanosecond", "Share of the peak for its type"],
        [["float32 peak", f"{peak:.1f}", ""], *rows],
    )


SECTIONS = [exactness, threads, metrics, shapes, scaling, million_centers, kernels]
