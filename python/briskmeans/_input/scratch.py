"""Keeps arrays on disk, and maps them. A fit of files and a Dask worker both store their rows this way.

A scratch file has no name, so no other user can open it, and the system frees it when the last array over it
is dropped, or when the process ends in any way.
"""

from __future__ import annotations

import errno
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .slices import slices

#: The arrays in a scratch file begin at multiples of this, which is a cache line.
_ALIGNMENT = 64


class Region(NamedTuple):
    """The place of an array in a mapped file."""

    mapping: _native.Mapping
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def n_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def array(self, *, releases: bool = False) -> NDArray[Any]:
        """A read-only array in C order. If it `releases`, its pages leave the resident set with it."""
        return np.asarray(_Bytes(self, releases)).view(self.dtype).reshape(self.shape)


class _Bytes:
    def __init__(self, region: Region, releases: bool) -> None:
        self._mapping, self._releases = region.mapping, releases
        data = region.mapping.address + region.offset, True
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (region.n_bytes,), "data": data}

    def __del__(self) -> None:
        if self._releases:
            self._mapping.release_pages()


class ScratchFile:
    """A file of a fixed size, which is mapped from the start. Its regions outlive the `with` block."""

    def __init__(self, folder: str | None, n_bytes: int, origin: str = "the rows") -> None:
        """`origin` names the contents in an error."""
        self._folder = scratch_folder(folder)
        with self._errors(origin):
            if not has_room(folder, n_bytes):
                raise OSError(errno.ENOSPC, f"It has less room than the {n_bytes:,} bytes that are needed")
            # `__exit__` closes it.
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        try:
            with self._errors(origin):
                self._file.truncate(max(n_bytes, 1))
                self.mapping = _native.Mapping(self._file.fileno(), max(n_bytes, 1), False)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> ScratchFile:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        del self.mapping

    def write(self, offset: int, array: NDArray[Any], origin: str = "the rows") -> None:
        """Writes the array in C order. `origin` names it in an error."""
        with self._errors(origin):
            self._file.seek(offset)
            for rows in slices(len(array), array[:1].size):
                unwritten = np.ascontiguousarray(array[rows]).reshape(-1).view(np.uint8)
                while len(unwritten):
                    unwritten = unwritten[self._file.write(unwritten.data) :]

    @contextmanager
    def _errors(self, origin: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"Cannot copy {origin} to the scratch folder {self._folder}"
            raise OSError(error.errno, f"{problem}. {error.strerror or error}.") from None


def scratch_folder(folder: str | None) -> str:
    return tempfile.gettempdir() if folder is None else folder


def has_room(folder: str | None, n_bytes: int) -> bool:
    return n_bytes <= shutil.disk_usage(scratch_folder(folder)).free


def stored(arrays: Sequence[NDArray[Any]], folder: str) -> list[Region]:
    """Copies the arrays to one new scratch file."""
    offsets = np.cumsum([0, *(array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays)]).tolist()
    with ScratchFile(folder, offsets.pop()) as scratch:
        pairs = list(zip(offsets, arrays, strict=True))
        for offset, array in pairs:
            scratch.write(offset, array)
        return [Region(scratch.mapping, offset, array.shape, array.dtype) for offset, array in pairs]
