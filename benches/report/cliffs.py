"""Whether a small change of the input makes a pass much slower."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from briskmeans import KMeans

from .tools import best_times, clustered, ratio, table

SHAPES = [(500_000, 3, 16), (300_000, 12, 10), (300_000, 20, 200), (200_000, 100, 10), (100_000, 128, 256)]
SHAPES += [(50_000, 768, 10), (40_000, 768, 100), (40_000, 512, 1024)]
#: A fit's rows, its number of centres, its weights and its other parameters.
Job = tuple[np.ndarray, int, np.ndarray | None, dict[str, Any]]


def _pass_times(*jobs: Job) -> list[float]:
    """The time of a whole fit over its passes, for each."""
    models = [KMeans(k, init=x[:k], max_iter=20, tol=0, **params) for x, k, _, params in jobs]
    fits = (partial(model.fit, job[0], sample_weight=job[2]) for model, job in zip(models, jobs, strict=True))
    times = best_times(*fits, rounds=7, patience=1.5, settle=False)
    return [taken / model.n_iter_ for taken, model in zip(times, models, strict=True)]


def _variants(x: np.ndarray, k: int) -> dict[str, Job]:
    rng = np.random.default_rng(0)
    dominant, outlier = x.copy(), x.copy()
    dominant[:, 0] *= 1e3
    outlier[len(x) // 3] *= 1e6
    arrays = {
        "float64": x * rng.uniform(1, 1 + 1e-7, x.shape),
        "float16": x.astype(np.float16),
        "uint8": (x / np.abs(x).max() * 127 + 128).astype(np.uint8),
        "Fortran order": np.asfortranarray(x),
        "One dominant column": dominant,
        "A far outlier": outlier,
    }
    return {
        "Weights": (x, k, rng.uniform(0.5, 1.5, len(x)), {}),
        "Cosine": (x, k, None, {"metric": "cosine"}),
        **{name: (array, k, None, {}) for name, array in arrays.items()},
    }


def kinds_of_input() -> str:
    rows = []
    for n_samples, n_features, k in SHAPES:
        x = clustered(n_samples, n_features)
        variants = _variants(x, k)
        plain, *others = _pass_times((x, k, None, {}), *variants.values())
        rows.append([f"{n_samples:,} x {n_features}, k = {k}", *(f"{time / plain:.2f}" for time in others)])
    return table(["Shape", *variants], rows)


def one_more() -> str:
    """Each pair lies on both sides of a vector's width, or of a change of encoding or algorithm."""
    features = [(d, k) for d in (2, 3, 4, 5, 8, 9, 16, 32, 63, 64, 128, 256) for k in (16, 256)]
    centers = [(d, k) for d in (2, 20, 200) for k in (7, 8, 12, 16, 32, 64, 127, 128, 255, 256)]
    sentences = []
    for what, shapes, (more_d, more_k) in (("feature", features, (1, 0)), ("centre", centers, (0, 1))):
        excess = {}
        for d, k in shapes:
            wider = clustered(min(200_000, 10_000_000 // d), d + more_d)
            x = np.ascontiguousarray(wider[:, :d])
            before, after = _pass_times((x, k, None, {}), (wider, k + more_k, None, {}))
            excess[d, k] = after / before / ((d + more_d) / d * (k + more_k) / k)
            print(what, d, k, f"{excess[d, k]:.2f}", flush=True)
        d, k = max(excess, key=excess.get)
        sentences.append(
            f"Over {len(shapes)} shapes, one more {what} costs at most {ratio(excess[d, k])} beyond its "
            f"share, from {d} features and k = {k}."
        )
    return " ".join(sentences)


SECTIONS = [kinds_of_input, one_more]
