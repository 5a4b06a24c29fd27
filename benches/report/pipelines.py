"""Streaming, mapped files, and the quality of k-means||."""

from __future__ import annotations

import resource
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import sklearn.cluster

from briskmeans import KMeans, MiniBatchKMeans
from workloads import RACE

from .tools import apart, best_times, clustered, megabytes, ratio, seconds, status_bytes, table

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


def _timed_fit(x: np.ndarray, max_memory: int | None) -> tuple[KMeans, float]:
    began = time.perf_counter()
    return KMeans(64, init=np.array(x[:64]), max_iter=10, max_memory=max_memory).fit(
        x
    ), time.perf_counter() - began


def _capped_fit(path: Path, cap: int) -> tuple[KMeans, float]:
    x = np.load(path, mmap_mode="r")
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    return _timed_fit(x, (cap - status_bytes("VmData")) // 2)


def mapped_file() -> str:
    x, cap = clustered(4_000_000, 256), 900_000_000
    with TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "x.npy", x)
        mapped, mapped_time = apart(_capped_fit, path, cap)
    expected, time_in_memory = _timed_fit(x, None)
    np.testing.assert_array_equal(mapped.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(mapped.labels_, expected.labels_)
    cells = [megabytes(x.nbytes), megabytes(cap), seconds(mapped_time), seconds(time_in_memory), "equal"]
    return table(["File", "Cap on the whole process", "Mapped", "In memory, no cap", "Bits"], [cells])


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


SECTIONS = [minibatch, mapped_file, scalable_seeding]
