"""Passes on the plane instance, and the two ways out."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster

from briskmeans import KMeans
from briskmeans.worst_case import Instance, perturb, plane, single_moves

from .tools import best_times, panels, picture, seconds, table


def _fit(instance: Instance, estimator: Any = KMeans) -> Any:
    model = estimator(len(instance.init), init=instance.init, tol=0, max_iter=10**6)
    return model.fit(instance.data, sample_weight=instance.sample_weight)


def plane_passes() -> str:
    gadgets = [1, 4, 7, 8, 12]
    rows = [
        [name, *(f"{_fit(plane(g), estimator).n_iter_:,}" for g in gadgets)]
        for name, estimator in [("briskmeans", KMeans), ("scikit-learn", sklearn.cluster.KMeans)]
    ]
    (taken,) = best_times(partial(_fit, plane(12)))
    passes = table(["Passes at g =", *map(str, gadgets)], rows)
    return f"{passes}\n\nA pass at g = 12 takes {seconds(taken / (2**15 - 9))}."


def ways_out() -> str:
    gadgets, (left, right) = range(1, 13), panels(2, width=5, height=3.6)
    for ax in (left, right):
        ax.plot(gadgets, [_fit(plane(g)).n_iter_ for g in gadgets], "k", marker="o", label="Lloyd")
        ax.set(xlabel="gadgets, g", yscale="log")
    for sigma in (1e-12, 1e-8, 1e-4):
        passes = [
            np.median([_fit(perturb(plane(g), sigma, seed)).n_iter_ for seed in range(9)]) for g in gadgets
        ]
        left.plot(gadgets, passes, marker="o", label=f"sigma = {sigma:g}")
    right.plot(
        gadgets[:9], [single_moves(plane(g)).changes for g in gadgets[:9]], marker="o", label="one row a step"
    )
    left.set(title="Gaussian noise", ylabel="passes, median of 9 draws")
    right.set(title="Single moves", ylabel="passes or steps")
    left.legend()
    right.legend()
    return picture(left, "ways-out", "Passes against gadgets, with noise and with single moves")


SECTIONS = [plane_passes, ways_out]
