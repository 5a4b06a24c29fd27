"""Streaming, and the quality of k-means||."""

from __future__ import annotations

from functools import partial

import numpy as np
import sklearn.cluster

from briskmeans import KMeans, MiniBatchKMeans
from workloads import RACE

from .tools import best_times, ratio, seconds, table

SEEDS = range(5)


def minibatch() -> str:
    rows = []
    for name in ("patches", "embeddings"):
        x, times, errors = RACE[name].data(), np.zeros(2), np.zeros(2)
        for seed in SEEDS:
            params = {
                "n_clusters": RACE[name].k,
                "max_iter": 2,
                "max_no_improvement": None,
                "random_state": seed,
            }
            models = [MiniBatchKMeans(**params), sklearn.cluster.MiniBatchKMeans(**params)]
            times += best_times(*(partial(model.fit, x) for model in models), rounds=1)
            errors += [-KMeans.from_centers(model.cluster_centers_).score(x) for model in models]
            assert models[0].n_steps_ == models[1].n_steps_
        cells = [
            *map(seconds, times / len(SEEDS)),
            ratio(times[1] / times[0]),
            f"{errors[0] / errors[1] - 1:+.2%}",
        ]
        rows.append([name, models[0].n_steps_, *cells])
    return table(
        ["Workload", "Steps of 1,024 rows", "briskmeans", "scikit-learn", "Ratio", "Our SSE against theirs"],
        rows,
    )


def scalable_seeding() -> str:
    rows = []
    for job in RACE.values():
        x = job.data()
        fit = partial(KMeans, job.k, max_iter=job.iterations)
        errors = [
            sum(fit(init=init, random_state=seed).fit(x).inertia_ for seed in SEEDS)
            for init in ("k-means||", "k-means++")
        ]
        rows.append(f"{errors[0] / errors[1] - 1:+.2%}")
    return table(list(RACE), [rows])


SECTIONS = [minibatch, scalable_seeding]
