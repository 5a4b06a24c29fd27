"""`local_search` against bkmeans, restarts and the lowest known SSE, and the time of a silhouette."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.metrics
from bkmeans import BKMeans
from sklearn.decomposition import PCA

from briskmeans import KMeans
from briskmeans.metrics import silhouette_score

from .balanced import sample, workload
from .tools import best_times, clustered, panels, picture, ratio, seconds, table

SEEDS = range(5)
#: Rows and k. The moves were tuned on the first five, and not on the others.
SHAPES: list[tuple[str, Callable[[], np.ndarray], int]] = [
    ("cities", lambda: sample(workload("cities"), 50_000), 100),
    ("pixels", lambda: sample(workload("pixels"), 50_000), 64),
    ("flights", lambda: sample(workload("flights"), 30_000), 100),
    ("flights", lambda: sample(workload("flights"), 5_000), 200),
    ("colour_patches", lambda: sample(workload("colour_patches"), 20_000), 50),
    ("motorcycle", lambda: sample(workload("motorcycle"), 100_000), 128),
    ("subvectors", lambda: sample(workload("subvectors"), 20_000), 200),
    ("weather", lambda: workload("weather"), 50),
    ("weather", lambda: workload("weather"), 150),
    ("textures", lambda: sample(workload("textures"), 40_000), 80),
    (
        "daisy, 32 components",
        lambda: PCA(32, random_state=0).fit_transform(sample(workload("daisy"), 10_000)),
        100,
    ),
    ("fashion, 50 components", lambda: PCA(50, random_state=0).fit_transform(workload("fashion")), 100),
]
#: The lowest SSE that we knew of, by breathing and then random swaps until 2,000 in a row had failed.
OPTIMA = [
    ("u1060", 10, 1.75484e9),
    ("u1060", 50, 2.55510e8),
    ("u1060", 100, 9.64396e7),
    ("pcb3038", 50, 9.82438e7),
    ("pcb3038", 100, 4.76730e7),
    ("a3", 50, 2.89374e10),
    ("s4", 15, 1.57032e13),
    ("unbalance", 8, 2.14492e11),
    ("birch2", 100, 4.56724e11),
]


def measured(x: np.ndarray, estimator: Any, **params: Any) -> np.ndarray:
    """The seconds and the SSE of a fit for each seed. One measure of the SSE serves all libraries."""
    found = []
    for seed in SEEDS:
        model = estimator(random_state=seed, **params)
        (taken,) = best_times(partial(model.fit, x), rounds=2, patience=1)
        found.append((taken, -KMeans.from_centers(model.cluster_centers_).score(x)))
    return np.array(found)


def above(sse: float, other: float) -> str:
    return f"{sse / other - 1:+.2%}"


def against_bkmeans() -> str:
    rows, excesses = [], []
    for name, load, k in SHAPES:
        x, records = load(), []
        for seed in SEEDS:
            KMeans(k, local_search=10, random_state=seed, callback=records.append).fit(x)
        plain, ours, theirs = (
            measured(x, estimator, n_clusters=k).mean(axis=0)
            for estimator in (KMeans, partial(KMeans, local_search=10), BKMeans)
        )
        excesses.append(ours[1] / theirs[1])
        count = sum("move" in record for record in records) / len(SEEDS)
        shape = f"{name}: {len(x):,} x {x.shape[1]}, k = {k}"
        times = seconds(ours[0]), seconds(theirs[0]), f"**{ratio(theirs[0] / ours[0])}**"
        search = f"{count:.0f}", f"{(ours[0] - plain[0]) / count / plain[0]:.2f}"
        rows.append([shape, *times, above(ours[1], theirs[1]), above(plain[1], theirs[1]), *search])
    rows.append(["Mean", "", "", "", above(float(np.mean(excesses)), 1), "", "", ""])
    header = ["Data", "`local_search=10`", "bkmeans", "Ratio", "SSE above bkmeans'", "That of a plain fit"]
    return table([*header, "Moves", "A move's time, in plain fits"], rows)


def sse_against_time() -> str:
    axes = panels(3)
    for ax, (name, load, k) in zip(axes, (SHAPES[0], SHAPES[7], SHAPES[10]), strict=True):
        x = load()
        curves = {
            "local_search=1 to 300": [(KMeans, {"local_search": n}) for n in (1, 3, 10, 30, 100, 300)],
            "n_init=1 to 100": [(KMeans, {"n_init": n}) for n in (1, 3, 10, 30, 100)],
            "bkmeans, m=1 to 10": [(BKMeans, {"m": m}) for m in (1, 5, 10)],
        }
        points = {
            label: np.array([measured(x, kind, n_clusters=k, **params).mean(axis=0) for kind, params in fits])
            for label, fits in curves.items()
        }
        lowest = min(found[:, 1].min() for found in points.values())
        for label, found in points.items():
            ax.plot(found[:, 0], 100 * (found[:, 1] / lowest - 1), marker="o", label=label)
        ax.set(xscale="log", xlabel="seconds", ylabel="% above the lowest SSE", title=f"{name}, k = {k}")
    axes[0].legend()
    return picture(axes[0], "search", "SSE against time for local search, restarts and bkmeans")


def lowest_known() -> str:
    rows = []
    for name, k, lowest in OPTIMA:
        x = np.loadtxt(Path(os.environ["BRISKMEANS_OPTIMA"]) / f"{name}.txt.gz")
        cells = [f"{name}, k = {k}", f"{lowest:.5e}"]
        for params in ({}, {"n_init": 10}, {"local_search": 10}, {"local_search": 2000, "tol": 0}):
            began = time.perf_counter()
            found = [KMeans(k, random_state=seed, **params).fit(x).inertia_ for seed in SEEDS]
            cells.append(above(float(np.mean(found)), lowest))
        rows.append([*cells, above(max(found), lowest), seconds((time.perf_counter() - began) / len(SEEDS))])
    header = [
        "Data",
        "Lowest known",
        "Plain",
        "`n_init=10`",
        "`local_search=10`",
        "`local_search=2000, tol=0`",
    ]
    return table([*header, "Its worst seed", "Its time"], rows)


def silhouettes() -> str:
    rows = []
    for n_features, k in [(3, 8), (12, 30), (40, 12), (64, 100), (200, 200)]:
        cells = [f"{n_features} features, k = {k}"]
        for dtype in (np.float64, np.float32):
            x = clustered(1_000_000, n_features, dtype)
            for metric in ("sqeuclidean", "cosine"):
                model = KMeans(k, metric=metric, init="random", n_init=1, max_iter=5, random_state=0).fit(x)
                ours, transform = best_times(
                    partial(silhouette_score, x, model.labels_, metric=metric), partial(model.transform, x)
                )
                cells.append(f"{seconds(ours)} ({ours / transform:.1f})")
        few, labels = x[:10_000].astype(np.float64), model.labels_[:10_000]
        for metric in ("euclidean", "manhattan"):
            ours, theirs = best_times(
                *(
                    partial(score, few, labels, metric=metric)
                    for score in (silhouette_score, sklearn.metrics.silhouette_score)
                )
            )
            cells.append(ratio(theirs / ours))
        rows.append(cells)
    by_means = [
        f"{metric}, {dtype}" for dtype in ("float64", "float32") for metric in ("sqeuclidean", "cosine")
    ]
    return table(["Shape", *by_means, "euclidean", "manhattan"], rows)


# The data of the last is not ours to ship.
SECTIONS = [
    against_bkmeans,
    sse_against_time,
    silhouettes,
    *[lowest_known] * ("BRISKMEANS_OPTIMA" in os.environ),
]
