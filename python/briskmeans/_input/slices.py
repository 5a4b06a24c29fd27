"""Keeps long conversions interruptible by Ctrl-C.

Python handles a signal only between calls into compiled code. So long work is either cut into slices, or run
on another thread while the main thread waits.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

_CELLS = 1 << 20
#: The cost of making, converting or sorting one Python object, in copies of a number.
OBJECT_CELLS = 32
#: On Windows a signal does not interrupt a wait, so the wait is a poll with this period.
_WAIT_SECONDS = 0.05


def slices(n_rows: int, row_cells: int = 1) -> Iterator[slice]:
    """Consecutive slices of rows, each of about a million cells."""
    step = max(_CELLS // max(row_cells, 1), 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def row_slices(matrix: Any, cost: int = 1) -> Iterator[slice]:
    """`slices` of an array or a CSR matrix. Each stored cell counts `cost` times."""
    return slices(matrix.shape[0], cost * (matrix.size // matrix.shape[0] + 1))


def joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """`np.concatenate(parts)`. It empties the list, so that each part is freed once it is copied."""
    if len(parts) == 1:
        return parts.pop()
    end = sum(map(len, parts))
    whole = np.empty((end, *parts[0].shape[1:]), np.result_type(*{part.dtype for part in parts}))
    while parts:
        part = parts.pop()
        whole[end - len(part) : end] = part
        end -= len(part)
    return whole


def in_background(call: Callable[[], T], n_cells: int) -> T:
    """`call()`, for another library's work that cannot be sliced but releases the GIL.

    Ctrl-C ends only the wait, and the call runs on to its end. So it must write to nothing that is shared.
    """
    if n_cells <= _CELLS or threading.current_thread() is not threading.main_thread():
        return call()
    executor = ThreadPoolExecutor(1)
    future = executor.submit(call)
    executor.shutdown(wait=False)
    return result_of(future)


def result_of(future: Future[T]) -> T:
    """`future.result()`, with a wait that Ctrl-C can interrupt on any system."""
    while not future.done():
        wait([future], _WAIT_SECONDS)
    return future.result()
