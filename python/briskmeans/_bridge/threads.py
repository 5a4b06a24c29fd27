"""Finds the threads that a call may use, within the same limits as scikit-learn's OpenMP code."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from threadpoolctl import ThreadpoolController

from .. import _native

MOST_THREADS = 1024

#: `threads` with its argument bound. The core calls it only if there is enough work for several threads.
Threads: TypeAlias = Callable[[], tuple[int, list[int]]]


def thread_count(n_threads: int | None) -> int:
    """`n_threads`, or the most that affinity, quotas, the environment and threadpoolctl all allow."""
    return threads(n_threads)[0]


def threads(n_threads: int | None) -> tuple[int, list[int]]:
    """The number of threads, and their cores if those are not the caller's."""
    runtimes, cores = _openmp_runtimes(), set[int]()
    if (binding := _openmp_binding()) is not None:
        runtime, first_place, all_places = binding
        # A runtime that was loaded later saw only the first place, and took that for its limit.
        runtimes = [runtime]
        # If the caller is no longer on the first place, the user has set its affinity, and that stands.
        cores = all_places if os.sched_getaffinity(0) == first_place else cores
    if n_threads is None or n_threads == -1:
        limits = (runtime.num_threads for runtime in runtimes)
        n_threads = min([_default_threads(cores), *filter(None, limits)])
    return int(n_threads), sorted(cores)


@cache
def _openmp_runtimes() -> list[Any]:
    # scikit-learn has loaded one, and `threadpool_limits` leaves its limit there.
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


@cache
def _openmp_binding() -> tuple[Any, set[int], set[int]] | None:
    """The runtime that binds threads, the cores of its first place, and those of all its places.

    Under `OMP_PROC_BIND` it pins the main thread to the first place, and new threads inherit that. It took
    the places from the cores that the process had before, so they are within any `taskset`.
    """
    found = [(runtime, _places(runtime.filepath)) for runtime in _openmp_runtimes()]
    bindings = [(runtime, places[0], set[int]().union(*places)) for runtime, places in found if places]
    return max(bindings, key=lambda binding: len(binding[2]), default=None)


def _places(path: str) -> list[set[int]]:
    if sys.platform != "linux":
        return []
    library = ctypes.CDLL(path)
    if not hasattr(library, "omp_get_num_places") or not library.omp_get_proc_bind():
        return []
    places = []
    for place in range(library.omp_get_num_places()):
        cores = (ctypes.c_int * library.omp_get_place_num_procs(place))()
        library.omp_get_place_proc_ids(place, cores)
        places.append(set(cores))
    return places


def _default_threads(cores: set[int]) -> int:
    """The core counts the calling thread's cores within any quota, so that thread briefly gets `cores`."""
    if not cores:
        return _native.default_threads()
    own = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, cores)
        return _native.default_threads()
    finally:
        os.sched_setaffinity(0, own)
