"""The estimators' parameters as plain values, which the core reads by their field names."""

from __future__ import annotations

from typing import NamedTuple


class Options(NamedTuple):
    n_clusters: int
    metric: str
    center: str = "mean"
    algorithm: str = "auto"
    n_init: int = 1
    max_iter: int = 1
    tol: float = 0.0
    interval_width: float | None = None
    max_memory: int | None = None
    max_samples: int | None = None
    local_search: int = 0
    n_fixed: int = 0


class MiniBatchOptions(NamedTuple):
    n_clusters: int
    n_init: int
    max_iter: int
    batch_size: int
    tol: float
    max_no_improvement: int | None
    init_size: int | None
    reassignment_ratio: float
