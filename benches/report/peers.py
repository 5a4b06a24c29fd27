"""briskmeans beside other libraries."""

from __future__ import annotations

import os
import re
import time
from importlib.metadata import version
from math import ceil
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from unittest import mock

import sklearn.cluster
from sklearn.datasets import load_iris

import briskmeans
from briskmeans._native import simd_level
from race import CONTENDERS, OURS, fastest_peer, race
from workloads import RACE, SPARSE, WORKLOADS

from .tools import best_times, panels, picture, ratio, seconds, table

LIBRARIES = briskmeans, sklearn.cluster


def machine() -> str:
    info = dict(
        re.findall(r"^(model name|cpu family|model)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M)
    )
    packages = [
        "scikit-learn",
        "scikit-learn-intelex",
        "faiss-cpu",
        "mlpack",
        "superkmeans",
        "rabitqlib",
        "numpy",
        "dask",
        "dask-ml",
    ]
    return (
        f"{os.cpu_count()} cores of {info['model name']} "
        f"(family {info['cpu family']}, model {info['model']}), on which briskmeans uses "
        f"the instruction set `{simd_level()}`. "
        + ", ".join(f"{name} {version(name)}" for name in packages)
        + "."
    )


def _times(workload: str, avx2: bool) -> dict[str, dict[str, float]]:
    """All run once. Then briskmeans and each peer within 1.2x of the fastest run again, up to five times."""
    first = race(workload, list(CONTENDERS), 1, avx2)
    limit = 1.2 * first[fastest_peer(first)]["seconds"]
    close = [name for name in first if name == OURS or first[name]["seconds"] < limit]
    again = race(workload, close, min(5, ceil(10 / limit)), avx2)
    return {
        name: min(result, again.get(name, result), key=lambda run: run["seconds"])
        for name, result in first.items()
    }


def _standings(workloads: list[str], avx2: bool) -> tuple[str, dict[str, float]]:
    rows, ratios = [], {}
    for name in workloads:
        results, job = _times(name, avx2), WORKLOADS[name]
        times, peer, x = (
            {who: result["seconds"] for who, result in results.items()},
            fastest_peer(results),
            job.data(),
        )
        ratios[name] = times[peer] / times[OURS]
        shape = f"{x.shape[0]:,} x {x.shape[1]:,} {x.dtype}, k = {job.k}, {job.iterations} passes"
        peers = (
            f"{seconds(times[peer])} (`{peer}`)",
            f"**{ratio(ratios[name])}**",
            ratio(times["sklearn"] / times[OURS]),
        )
        rows.append([name, shape, seconds(times[OURS]), *peers])
    mean = geometric_mean(ratios[name] for name in RACE)
    rows.insert(len(RACE), ["geometric mean", "", "", "", f"**{ratio(mean)}**", ""])
    return table(
        ["Workload", "Shape", "briskmeans", "Fastest peer", "Ratio", "To scikit-learn"], rows
    ), ratios


def the_race() -> str:
    text, ratios = _standings([*RACE, *SPARSE], avx2=False)
    (ax,) = panels(1, width=7.5)
    ax.bar_label(
        ax.barh(list(ratios), list(ratios.values())), [ratio(value) for value in ratios.values()], padding=3
    )
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xlabel="the fastest peer's time over briskmeans'", xmargin=0.1)
    ax.invert_yaxis()
    return f"{text}\n\n{picture(ax, 'race', 'The ratio to the fastest peer on each workload')}"


def capped_to_avx2() -> str:
    if simd_level() != "avx512":
        return "briskmeans uses nothing above AVX2 here, so this is the race above, with the peers uncapped."
    capped = _standings(list(RACE), avx2=True)[0]
    return f"faiss, MKL and OpenBLAS are capped too. oneDAL's own kernels have no such switch.\n\n{capped}"


def _against_scikit_learn(name: str) -> list[str]:
    x, k = RACE[name].data(), RACE[name].k
    models = [library.KMeans(k, random_state=0) for library in LIBRARIES]
    plus_plus, their_seedings = sklearn.cluster._kmeans._kmeans_plusplus, []

    # Theirs takes minutes, so it is timed within the fit, which leaves its checks of the input out.
    def timed_plus_plus(*arguments: Any, **options: Any) -> Any:
        began, picks = time.perf_counter(), plus_plus(*arguments, **options)
        their_seedings.append(time.perf_counter() - began)
        return picks

    with mock.patch("sklearn.cluster._kmeans._kmeans_plusplus", timed_plus_plus):
        fit = best_times(*(lambda model=model: model.fit(x) for model in models))
    seeding = *best_times(lambda: briskmeans.kmeans_plusplus(x, k, random_state=0)), min(their_seedings)
    predict = best_times(*(lambda model=model: model.predict(x) for model in models), rounds=9)
    cells = [f"{seconds(ours)}, **{ratio(theirs / ours)}**" for ours, theirs in (seeding, fit, predict)]
    return [name, *cells, " / ".join(str(model.n_iter_) for model in models)]


def default_calls() -> str:
    header = [
        "Workload",
        "`kmeans_plusplus`",
        "`KMeans(k, random_state=0).fit`",
        "`predict`",
        "Passes, ours / theirs",
    ]
    return table(header, map(_against_scikit_learn, RACE))


def small_calls() -> str:
    x = load_iris().data
    models = [library.KMeans(3, random_state=0).fit(x) for library in LIBRARIES]
    calls = {
        "A fit of Iris": lambda model: model.fit(x),
        "`predict` of one row": lambda model: model.predict(x[:1]),
    }
    rows = []
    for name, call in calls.items():
        ours, theirs = best_times(
            *(lambda model=model, call=call: [call(model) for _ in range(200)] for model in models)
        )
        rows.append([name, seconds(ours / 200), seconds(theirs / 200), ratio(theirs / ours)])
    return table(["Call", "briskmeans", "scikit-learn", "Ratio"], rows)


SECTIONS = [machine, the_race, capped_to_avx2, default_calls, small_calls]
