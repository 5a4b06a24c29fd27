"""briskmeans beside other libraries."""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import partial
from math import ceil
from statistics import geometric_mean
from typing import Any
from unittest import mock

import sklearn.cluster
from sklearn.datasets import load_iris

import briskmeans
from race import CONTENDERS, OURS, fastest_peer, race
from workloads import FRESH, RACE, SPARSE, WORKLOADS

from .tools import best_times, panels, picture, ratio, seconds, table

LIBRARIES = briskmeans, sklearn.cluster


def _times(workload: str) -> dict[str, dict[str, float]]:
    """All run once. Then briskmeans and each peer within 1.3x of the fastest run again, up to five times."""
    first = race(workload, list(CONTENDERS), 1)
    limit = 1.3 * first[fastest_peer(first)]["seconds"]
    close = [name for name in first if name == OURS or first[name]["seconds"] < limit]
    again = race(workload, close, min(5, ceil(10 / limit)))
    return {
        name: min(result, again.get(name, result), key=lambda run: run["seconds"])
        for name, result in first.items()
    }


def _summary(ratios: dict[str, float]) -> str:
    worst = min(ratios, key=ratios.get)
    return f"**{ratio(geometric_mean(ratios.values()))}**, and {ratio(ratios[worst])} at worst ({worst})"


def _standings(workloads: Iterable[str]) -> tuple[str, dict[str, float]]:
    rows, ratios = [], {}
    for name in workloads:
        results, job = _times(name), WORKLOADS[name]
        times = {who: result["seconds"] for who, result in results.items()}
        peer, x = fastest_peer(results), job.data()
        lead = times[peer] / times[OURS]
        if name not in SPARSE:
            ratios[name] = lead
        shape = f"{x.shape[0]:,} x {x.shape[1]:,} {x.dtype}, k = {job.k}, {job.iterations} passes"
        leads = f"**{ratio(lead)}**", ratio(times["sklearn"] / times[OURS])
        rows.append([name, shape, seconds(times[OURS]), f"{seconds(times[peer])} (`{peer}`)", *leads])
    header = ["Workload", "Shape", "briskmeans", "Fastest peer", "Ratio", "To scikit-learn"]
    return table(header, rows), ratios


def the_race() -> str:
    standings = {
        "Workloads used for tuning": _standings([*RACE, *SPARSE]),
        "Other workloads": _standings(FRESH),
    }
    axes = panels(2, width=5, height=6.5)
    for ax, (title, (_, ratios)) in zip(axes, standings.items(), strict=True):
        names = sorted(ratios, key=ratios.get)
        bars = ax.barh(names, [ratios[name] for name in names])
        ax.bar_label(bars, [ratio(ratios[name]) for name in names], padding=3)
        ax.axvline(1, color="black", linewidth=1)
        ax.set(title=title, xlabel="the fastest peer's time over briskmeans'", xmargin=0.15, ymargin=0.01)
    drawn = picture(axes[0], "race", "The ratio to the fastest peer on each workload")
    (raced, _), (fresh, _) = standings.values()
    return f"{drawn}\n\n### Workloads used for tuning\n\n{raced}\n\n### Other workloads\n\n{fresh}"


def _against_scikit_learn(name: str) -> tuple[list[list[float]], int]:
    """Our time and theirs for the seeding, the default fit and `predict`; and the passes of the fits."""
    x, k = WORKLOADS[name].data(), WORKLOADS[name].k
    ours, theirs = (library.KMeans(k, random_state=0) for library in LIBRARIES)
    plus_plus, their_seedings = sklearn.cluster._kmeans._kmeans_plusplus, []

    # Theirs can take minutes, so it is timed within the fit, which leaves its checks of the input out.
    def timed_plus_plus(*arguments: Any, **options: Any) -> Any:
        began, picks = time.perf_counter(), plus_plus(*arguments, **options)
        their_seedings.append(time.perf_counter() - began)
        return picks

    theirs.set_params(max_iter=ours.fit(x).n_iter_)
    with mock.patch("sklearn.cluster._kmeans._kmeans_plusplus", timed_plus_plus):
        (their_fit,) = best_times(partial(theirs.fit, x), patience=2)
    ours.set_params(max_iter=theirs.n_iter_)
    seeding = partial(briskmeans.kmeans_plusplus, x, k, random_state=0)
    our_fit, our_seeding = best_times(partial(ours.fit, x), seeding, patience=2)
    predict = best_times(partial(ours.predict, x), partial(theirs.predict, x), patience=1)
    return [[our_seeding, min(their_seedings)], [our_fit, their_fit], predict], ours.n_iter_


def default_calls() -> str:
    calls = ["`kmeans_plusplus`", "`KMeans(k, random_state=0).fit`", "`predict`"]
    rows = []
    for title, workloads in (("Workloads used for tuning", RACE), ("Other workloads", FRESH)):
        leads: list[dict[str, float]] = [{} for _ in calls]
        for name in workloads:
            times, passes = _against_scikit_learn(name)
            for lead, (ours, theirs) in zip(leads, times, strict=True):
                lead[name] = theirs / ours
            cells = [f"{seconds(ours)}, {ratio(theirs / ours)}" for ours, theirs in times]
            print(name, *cells, passes, sep=" | ", flush=True)
            if name in RACE:
                rows.append([name, *cells, passes])
        rows.append([f"**{title}**, geometric mean", *map(_summary, leads), ""])
    return table(["Workload", *calls, "Passes"], rows)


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


SECTIONS = [the_race, default_calls, small_calls]
