"""How many threads a call may use."""

from __future__ import annotations

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from . import _native

MOST_THREADS = 1024


@cache
def _openmp_runtimes() -> list[Any]:
    # scikit-learn has loaded one, and `threadpool_limits` leaves its limit there.
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


def thread_count(n_threads: int | None) -> int:
    """`n_threads`, or the most that affinity, quotas, the environment and threadpoolctl all allow."""
    if n_threads is not None and n_threads != -1:
        return int(n_threads)
    limits = (runtime.num_threads for runtime in _openmp_runtimes())
    return min([_native.default_threads(), *filter(None, limits)])
