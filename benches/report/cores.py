"""Many cores, in a model, and more threads than cores."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

from briskmeans import KMeans, kmeans_plusplus
from briskmeans._native import simulated_savings
from workloads import WORKLOADS

from .engine import race_model
from .tools import best_times, ratio, seconds, table

#: Takes the number of threads.
Call = Callable[[int], object]


def fit(name: str, **params: object) -> Call:
    x = WORKLOADS[name].data()
    model = race_model(name, x, **params)
    return lambda n_threads: model.set_params(n_threads=n_threads).fit(x)


def seeding(name: str) -> Call:
    x, k = WORKLOADS[name].data(), WORKLOADS[name].k
    return lambda n_threads: kmeans_plusplus(x, k, random_state=0, n_threads=n_threads)


def hierarchical(name: str) -> Call:
    x, model = (
        WORKLOADS[name].data(),
        KMeans(WORKLOADS[name].k, init="hierarchical", max_iter=1, random_state=0),
    )
    return lambda n_threads: model.set_params(n_threads=n_threads).fit(x)


def modelled_time(call: Call, n_threads: int) -> float:
    with mock.patch.dict(os.environ, BRISKMEANS_CHECK="simulate"):
        began = time.perf_counter() - simulated_savings()
        call(n_threads)
        return time.perf_counter() - simulated_savings() - began


def many_cores() -> str:
    searched = partial(fit, max_iter=20, local_search=3, random_state=0)
    fits = "cities pixels flights patches fashion embeddings tokens noise glosses"
    calls = [
        *((name, fit, name) for name in [*fits.split(), "definitions_300", "definitions_3000"]),
        *((f"k-means++ of {name}", seeding, name) for name in ("patches", "fashion")),
        *((f"Local search of {name}", searched, name) for name in ("flights", "fashion")),
        ("Hierarchical fit of definitions_3000", hierarchical, "definitions_3000"),
    ]
    rows = []
    for title, make, name in calls:
        call = make(name)
        one, *many = map(
            min, zip(*([modelled_time(call, count) for count in (1, 16, 64)] for _ in range(5)), strict=True)
        )
        rows.append([title, seconds(one), *(ratio(one / time) for time in many)])
        print(*rows[-1], sep=" | ", flush=True)
    return table(["Fit", "One thread", "16 cores", "64 cores"], rows)


def extra_threads() -> str:
    costs = {}
    for name in ("weather", "cities", "pixels", "flights", "fashion"):
        call = fit(name)
        plain, *more = best_times(
            *(partial(call, factor * os.cpu_count()) for factor in (1, 2, 32)), settle=False
        )
        costs[name] = max(more) / plain
    worst = max(costs, key=costs.get)
    return (
        f"Over {len(costs)} fits, asking for 2 or 32 times as many threads as cores takes at most "
        f"{ratio(costs[worst])} the time ({worst})."
    )


SECTIONS = [many_cores, extra_threads]
