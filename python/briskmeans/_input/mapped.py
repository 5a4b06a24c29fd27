import mmap
import os
import sys
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: Copying a smaller array takes less time than reading /proc/self/maps.
_MIN_LOOKUP_BYTES = 1 << 22


class FilePlace(NamedTuple):
    path: str
    #: The position in the file of an array's first element.
    offset: int


class Maps:
    """The maps of this process, which are read when they are first needed. Only Linux tells them."""

    def inode_at(self, address: int) -> int:
        """The inode of the file that is mapped at an address, or 0 if there is none."""
        index = bisect_right(self._ends_and_inodes, address, key=itemgetter(0))
        return self._ends_and_inodes[index][1] if index < len(self._ends_and_inodes) else 0

    @cached_property
    def _ends_and_inodes(self) -> list[tuple[int, int]]:
        if sys.platform == "linux":
            with suppress(OSError), open("/proc/self/maps", "rb") as maps:
                # A line is `start-end permissions offset device inode path`.
                lines = (line.split(maxsplit=5) for line in maps)
                return [(int(fields[0].partition(b"-")[2], 16), int(fields[4])) for fields in lines]
        return []


def is_mapped(array: NDArray[Any]) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if owner is None or isinstance(owner, mmap.mmap):
        return owner is not None
    # Arrow, PyTorch and others map files themselves, and then only the system knows.
    return array.nbytes >= _MIN_LOOKUP_BYTES and Maps().inode_at(array.ctypes.data) != 0


def file_place(array: NDArray[Any], maps: Maps) -> FilePlace | None:
    """The place of an `np.memmap` or a view of one, if mapping its file again is sure to give its values."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    # A map in the mode "c" may have changes that its file lacks.
    if not isinstance(whole, np.memmap) or whole.filename is None or whole.mode == "c" or not array.size:
        return None
    with suppress(OSError):
        # Another file may have taken the name since the map was made.
        if os.stat(whole.filename).st_ino == maps.inode_at(whole.ctypes.data):
            return FilePlace(os.fspath(whole.filename), whole.offset + array.ctypes.data - whole.ctypes.data)
    return None
