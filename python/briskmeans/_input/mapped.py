"""Detects memory-mapped arrays, which may be larger than memory and so must not be copied whole."""

from __future__ import annotations

import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Copying a smaller array takes less time than reading /proc/self/maps.
_MIN_LOOKUP_BYTES = 1 << 22


def is_mapped(array: NDArray[Any]) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if owner is None or isinstance(owner, mmap.mmap):
        return owner is not None
    # Arrow, PyTorch and others map files themselves, and then only the system knows.
    return array.nbytes >= _MIN_LOOKUP_BYTES and sys.platform == "linux" and _in_file(array.ctypes.data)


def _in_file(address: int) -> bool:
    """A line of /proc/self/maps is `start-end permissions offset device inode path`. Inode 0 is no file."""
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, _, _, _, inode = line.split(maxsplit=5)[:5]
            if address < int(span.partition(b"-")[2], 16):
                return inode != b"0"
    return False
