"""Embeddings: sentences, token tables and image features, from 30 to 16,384 centres."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from unittest import mock

import numpy as np

from briskmeans import KMeans
from briskmeans._native import simd_levels
from race import CONTENDERS, OURS, fastest_peer, measure_apart
from workloads import WIDE

from .engine import race_model
from .indexes import time_to
from .serving import Search, flat_index, numpy_product, ours, typical_time
from .tools import apart, best_times, ratio, seconds, table
from .vectors import described, vectors

NAMES = list(dict.fromkeys(job.build.__name__ for job in WIDE.values()))
COUNTS = sorted({job.k for job in WIDE.values()})


def grid(cell: Callable[[str, int], str], counts: list[int] = COUNTS) -> str:
    """A row for each data set and a column for each k."""
    rows = []
    for name in NAMES:
        rows.append([described(name), *(cell(name, k) for k in counts)])
        print(*rows[-1], sep=" | ", flush=True)
    return table(["Data", *(f"k = {k:,}" for k in counts)], rows)


def _equal_passes(name: str, k: int) -> str:
    """The approximate peers go first, and each peer is stopped once it can no longer be the fastest."""
    workload, repeat = f"{name}_{k}", 3 if k < 1000 else 1
    results = {OURS: measure_apart(workload, OURS, repeat)}
    for peer, (_, fewest, most) in sorted(CONTENDERS.items(), reverse=True):
        if peer != OURS and fewest <= vectors(name).shape[1] <= most:
            best = fastest_peer(results)
            limit = best and results[best]["seconds"] * (1.5 if repeat > 1 else 1)
            if result := measure_apart(workload, peer, repeat, limit=limit):
                results[peer] = result
    print(workload, results, flush=True)
    peer = fastest_peer(results)
    lead = results[peer]["seconds"] / results[OURS]["seconds"]
    return f"{seconds(results[OURS]['seconds'])}, **{ratio(lead)}** (`{peer}`)"


def wide_passes() -> str:
    return grid(_equal_passes)


def super_kmeans(x: np.ndarray, k: int) -> np.ndarray:
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, x.shape[1], hierarchical=True)
    model.assign_training_points(x, centers := model.train(x))
    return centers


def wide_hierarchical() -> str:
    return grid(partial(time_to, super_kmeans), [k for k in COUNTS if k >= 2048])


def super_assign(centers: np.ndarray) -> Search:
    from superkmeans import SuperKMeans

    model = SuperKMeans(len(centers), centers.shape[1])
    return lambda x, _: model.assign(x, centers)


def lance_predict(centers: np.ndarray) -> Search:
    import pyarrow
    from lance.util import KMeans as LanceKMeans

    model = LanceKMeans(
        len(centers), centroids=pyarrow.FixedSizeListArray.from_arrays(centers.ravel(), centers.shape[1])
    )
    return lambda x, _: model.predict(x)


PREDICTORS = {
    "faiss": flat_index,
    "numpy": numpy_product,
    "superkmeans": super_assign,
    "lance": lance_predict,
}


def _predict_times(contender: Callable[[np.ndarray], Search], name: str, centers: np.ndarray) -> list[float]:
    """For 1,000 and for 20,000 rows that the centres were not fitted to."""
    x, search = _split(name)[0], contender(centers)
    return [typical_time(partial(search, x[:n_rows], 1)) for n_rows in (20_000, 1000)][::-1]


def _split(name: str) -> list[np.ndarray]:
    return np.split(np.random.default_rng(0).permutation(vectors(name)), [20_000])


def _predict(name: str, k: int) -> str:
    centers = KMeans(k, init="hierarchical", max_iter=1, random_state=0).fit(_split(name)[1]).cluster_centers_
    own = apart(_predict_times, ours, name, centers)
    theirs = {peer: apart(_predict_times, each, name, centers) for peer, each in PREDICTORS.items()}
    print(name, k, own, theirs, flush=True)
    leads = np.min(list(theirs.values()), axis=0) / own
    return "; ".join(f"{seconds(time)}, {ratio(lead)}" for time, lead in zip(own, leads, strict=True))


def wide_predict() -> str:
    return grid(_predict)


def _fit_on(level: str, model: KMeans, x: np.ndarray) -> None:
    with mock.patch.dict(os.environ, BRISKMEANS_SIMD=level):
        model.fit(x)


def _gains_over_the_last(levels: list[str], workload: str) -> np.ndarray:
    x = WIDE[workload].data()
    model = race_model(workload, x)
    times = np.array(best_times(*(partial(_fit_on, level, model, x) for level in levels), settle=False))
    print(workload, dict(zip(levels, times.round(3).tolist(), strict=True)), flush=True)
    return times[-1] / times[:-1]


def wide_back_ends() -> str:
    levels = [level for level in simd_levels() if level != "portable"]
    gains = np.array([[_gains_over_the_last(levels, f"{name}_{k}") for name in NAMES] for k in COUNTS])
    rows = [
        [f"`{level}`", *(ratio(geometric_mean(of_k)) for of_k in gains[..., index])]
        for index, level in enumerate(levels[:-1])
    ]
    return table([f"Speed over `{levels[-1]}`", *(f"k = {k:,}" for k in COUNTS)], rows)


SECTIONS = [wide_passes, wide_hierarchical, wide_predict, wide_back_ends]
