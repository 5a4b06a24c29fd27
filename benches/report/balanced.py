"""`BalancedKMeans` against k-means-constrained, and against a fit without limits."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.decomposition import PCA

from briskmeans import BalancedKMeans, KMeans, kmeans_plusplus
from workloads import WORKLOADS, photo

from .cores import modelled_time
from .tools import apart, best_times, extra_memory, megabytes, ratio, seconds, table

#: The least and the most of a cluster, as shares of the mean size.
LIMITS = {"Half to twice the mean": (0.5, 2), "±5%": (0.95, 1.05), "Equal": (1, 1)}


def sample(x: np.ndarray, n_samples: int) -> np.ndarray:
    return x[np.sort(np.random.default_rng(0).choice(len(x), n_samples, replace=False))]


def workload(name: str) -> np.ndarray:
    return WORKLOADS[name].data()


def settings(x: np.ndarray, k: int, limits: str, passes: int) -> dict[str, Any]:
    least, most = (round(share * len(x) / k) for share in LIMITS[limits])
    start = kmeans_plusplus(x, k, random_state=0)[0]
    return {
        "n_clusters": k,
        "size_min": least,
        "size_max": most,
        "init": start,
        "n_init": 1,
        "max_iter": passes,
        "tol": 0,
    }


def sum_of_squares(x: np.ndarray, model: Any) -> float:
    return float(((x - model.cluster_centers_[model.labels_]) ** 2).sum())


def peer_fit(x: np.ndarray, parameters: dict[str, Any]) -> tuple[float, float]:
    from k_means_constrained import KMeansConstrained

    began = time.perf_counter()
    model = KMeansConstrained(**parameters).fit(x)
    return time.perf_counter() - began, sum_of_squares(x, model)


def balanced_race() -> str:
    def cell(x: np.ndarray, k: int, limits: str) -> str:
        model = BalancedKMeans(**(parameters := settings(x, k, limits, 10)))
        (own,), (theirs, their_sum) = (
            best_times(partial(model.fit, x), rounds=3),
            apart(peer_fit, x, parameters),
        )
        return f"{seconds(own)}, {ratio(theirs / own)} ({sum_of_squares(x, model) / their_sum - 1:+.2%})"

    rows = []
    for name, k in (
        ("cities", 100),
        ("superpixels", 40),
        ("flights", 10),
        ("colour_patches", 50),
        ("fashion", 20),
    ):
        x = sample(workload(name), 20_000).astype(np.float64)
        x = PCA(50, random_state=0).fit_transform(x) if x.shape[1] > 50 else x
        free = np.bincount(KMeans(k, random_state=0).fit(x).labels_)
        rows.append(
            [
                name,
                x.shape[1],
                k,
                f"{free.min():,} to {free.max():,}",
                *(cell(x, k, limits) for limits in LIMITS),
            ]
        )
    return table(["20,000 rows", "Features", "k", "Free sizes", *LIMITS], rows)


def homes() -> np.ndarray:
    """A million points, each within about 10 km of a city."""
    rng, cities = np.random.default_rng(0), workload("cities")
    return cities[rng.integers(len(cities), size=1_000_000)] + rng.normal(size=(1_000_000, 2)) / 10


def placed_pixels() -> np.ndarray:
    image = photo("retina.jpg")
    return np.c_[image.reshape(-1, 3), np.indices(image.shape[:2]).reshape(2, -1).T].astype(np.float32)


def windows(side: int) -> np.ndarray:
    names = "astronaut.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"
    parts = (
        sliding_window_view(photo(name), (side, side), (0, 1)).reshape(-1, 3 * side**2) for name in names
    )
    return np.concatenate(list(parts), dtype=np.float32)


LARGE: dict[str, Callable[[], np.ndarray]] = {
    "points around cities": homes,
    "colour and place": placed_pixels,
    "2 x 2 colour patches": partial(windows, 2),
    "4 x 4 colour patches": partial(windows, 4),
}


def fit_memory(path: Path, parameters: dict[str, Any]) -> int:
    return extra_memory(partial(BalancedKMeans(**parameters).fit, np.load(path)))[1]


def memory_of(x: np.ndarray, k: int = 100, limits: str = "±5%") -> int:
    """In a new process that reads the rows from a file, so that it has no freed memory to use again."""
    with TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), x)
        return apart(fit_memory, path, settings(x, k, limits, 3))


def balanced_scale() -> str:
    rows = []
    for name, make in LARGE.items():
        x = sample(make(), 1_000_000)
        models = [BalancedKMeans(**settings(x, 100, limits, 20)) for limits in LIMITS]
        free = KMeans(100, init=models[0].init, max_iter=20, tol=0)
        tenth = sample(x, 100_000)
        small = partial(BalancedKMeans(**settings(tenth, 100, "±5%", 20)).fit, tenth)
        free_time, small_time, *times = best_times(
            partial(free.fit, x), small, *(partial(model.fit, x) for model in models), rounds=2, patience=2
        )
        memory, small_memory = memory_of(x), memory_of(tenth)
        growth = f"{ratio(times[1] / small_time)}; {ratio(memory / small_memory)}, to {megabytes(memory)}"
        rows.append(
            [name, x.shape[1], seconds(free_time), *(ratio(taken / free_time) for taken in times), growth]
        )
    return table(["A million rows", "Features", "Free fit", *LIMITS, "Time and memory over a tenth's"], rows)


def weighted_fits(x: np.ndarray) -> tuple[Callable[..., object], Callable[..., object]]:
    """A free fit and one within ±5%, with log-normal weights. Each takes a number of threads."""
    weights, parameters = np.random.default_rng(0).lognormal(size=len(x)), settings(x, 100, "±5%", 20)
    least, most = weights.sum() / 100 * np.array(LIMITS["±5%"])
    limited = BalancedKMeans(**parameters | {"size_min": least, "size_max": most, "balance": "weight"})
    free = KMeans(100, init=limited.init, max_iter=20, tol=0)
    return partial(fit_on, free, x, weights), partial(fit_on, limited, x, weights)


def fit_on(model: Any, x: np.ndarray, weights: np.ndarray | None, n_threads: int | None = None) -> object:
    return model.set_params(n_threads=n_threads).fit(x, sample_weight=weights)


def balanced_weight() -> str:
    def gain(call: Callable[..., object]) -> str:
        one, many = (min(modelled_time(call, count) for _ in range(2)) for count in (1, 16))
        return ratio(one / many)

    rows = []
    for name, make in LARGE.items():
        x = sample(make(), 1_000_000)
        free, limited = weighted_fits(x)
        free_time, taken = best_times(free, limited, rounds=2, patience=2)
        by_rows = partial(fit_on, BalancedKMeans(**settings(x, 100, "±5%", 20)), x, None)
        rows.append([name, seconds(free_time), ratio(taken / free_time), gain(by_rows), gain(limited)])
    return table(
        ["A million rows", "Free fit with weights", "±5% of weight", "16 cores, rows", "16 cores, weight"],
        rows,
    )


def balanced_many() -> str:
    def cell(x: np.ndarray, k: int) -> str:
        times = BalancedKMeans(**settings(x, k, "Equal", 8)).fit(x).history_["seconds"]
        return f"{seconds(times[0])}, {seconds(times[-1])}; {megabytes(memory_of(x, k, 'Equal'))}"

    counts, rows = (250, 1000, 4000), []
    for name in "cities", "superpixels", "colour_patches":
        x = sample(workload(name), 20_000)
        rows.append([name, *(cell(x, k) for k in counts)])
    return table(["20,000 rows", *(f"k = {k:,}" for k in counts)], rows)


SECTIONS = [balanced_race, balanced_scale, balanced_weight, balanced_many]
