"""What a scan needs of each of its files or arrays, and the sources that need only NumPy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._input.cells import holds_reals, refuse_masked
from .._input.scratch import Region


class NamedError(ValueError):
    """An error that names its file already."""


class Layout(NamedTuple):
    """What the rows of a source look like."""

    n_features: int
    dtype: np.dtype[Any]
    #: The features' names, if each is a column or a field.
    labels: list[Any] | None


class Piece(NamedTuple):
    """Consecutive rows of a source, which can be read apart from the others."""

    first_row: int
    end_row: int
    #: The numbers of their row groups, in a Parquet file.
    row_groups: Any = None


@contextmanager
def errors_name(name: str) -> Iterator[None]:
    """Adds a file's name to the errors of reading it. A damaged file raises many types of them in pyarrow."""
    try:
        yield
    except (NamedError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise OSError(error.errno, os.strerror(error.errno), name) from None
        raise NamedError(f"In {name}: {error}") from None


class Source:
    #: The file's path, or a description of the rows.
    name: str
    n_rows: int
    #: The file's path, which may be on a remote file system.
    path: str | None = None
    #: The names of the columns, or `None` for an array.
    columns: list[str] | None = None
    _stamp: object = None

    def layout(self, columns: list[str]) -> Layout:
        """The source must have a row. An array ignores `columns`."""
        raise NotImplementedError

    def held_bytes(self, n_columns: int, row_bytes: int) -> int:
        """An estimate of what a reader of some columns holds beside its batches."""
        return 0

    def pieces(self, count: int) -> list[Piece]:
        """Up to `count` pieces of similar size, in order."""
        return [Piece(0, self.n_rows)]

    def matrices(
        self, piece: Piece, columns: list[str], layout: Layout, batch_rows: int
    ) -> Iterator[NDArray[Any]]:
        """The rows of a piece, in C order and in the type of `layout`. They refer to no mapped file."""
        raise NotImplementedError

    def map_in_place(self) -> tuple[NDArray[Any], _native.Mapping | None]:
        """All rows of an array without a copy, and the map that they are in."""
        raise NotImplementedError

    def is_stored_as(self, dtype: np.dtype[Any]) -> bool:
        """Whether the core can read the rows where they are, as this type."""
        return False

    def check_unchanged(self) -> None:
        try:
            stamp = self._current_stamp()
        except FileNotFoundError:
            raise NamedError(f"{self.name} has been removed since it was scanned.") from None
        if stamp != self._stamp:
            advice = "Scan it again once nothing writes to it."
            raise NamedError(f"{self.name} has changed since it was scanned. {advice}") from None

    def check_mapping(self, mapping: _native.Mapping | None) -> None:
        if mapping is not None and mapping.has_faulted():
            self.check_unchanged()
            raise NamedError(f"{self.name} could not be read to its end: its disk or network has failed.")

    def _current_stamp(self) -> object:
        """A value that differs once the file has been written to or replaced."""
        if self.path is None:
            return None
        facts = os.stat(self.path)
        return facts.st_size, facts.st_mtime_ns, facts.st_ino

    def _mapped(self) -> Region:
        """All bytes of a local file."""
        with open(self.name, "rb") as file:
            n_bytes = os.fstat(file.fileno()).st_size
            mapping = _native.Mapping(file.fileno(), n_bytes, True)
        # The size that was mapped is then the size that was scanned.
        self.check_unchanged()
        return Region(mapping, 0, (n_bytes,), np.dtype(np.uint8))


class ArraySource(Source):
    def __init__(self, array: NDArray[Any], name: str) -> None:
        self.name = name
        with errors_name(name):
            refuse_masked(array, "X")
            self._array = np.asarray(array).view()
            self._describe(self._array)

    def layout(self, columns: list[str]) -> Layout:
        return Layout(self._shape[1], self._dtype, None)

    def pieces(self, count: int) -> list[Piece]:
        step = -(-self.n_rows // count)
        return [Piece(first, min(first + step, self.n_rows)) for first in range(0, self.n_rows, step)]

    def matrices(
        self, piece: Piece, columns: list[str], layout: Layout, batch_rows: int
    ) -> Iterator[NDArray[Any]]:
        whole, mapping = self.map_in_place()
        rows = whole[piece.first_row : piece.end_row]
        for first in range(0, len(rows), batch_rows):
            batch = np.array(rows[first : first + batch_rows], layout.dtype, order="C")
            self.check_mapping(mapping)
            yield batch

    def map_in_place(self) -> tuple[NDArray[Any], _native.Mapping | None]:
        return self._array, None

    def is_stored_as(self, dtype: np.dtype[Any]) -> bool:
        return self._dtype == dtype and self._is_c_array

    def _describe(self, array: NDArray[Any]) -> None:
        # An empty array of any shape stands for no rows, as `np.array([])` does.
        if array.ndim != 2 and array.shape[:1] != (0,):
            raise ValueError(f"The array must have two dimensions, but its shape is {array.shape}.")
        if len(array) and not holds_reals(array.dtype):
            raise ValueError(f"The array must hold real numbers, but its type is {array.dtype}.")
        self.n_rows, self._shape, self._dtype = len(array), array.shape, array.dtype
        self._is_c_array = array.flags.c_contiguous and array.flags.aligned


class NpySource(ArraySource):
    """The file is mapped only while a call reads it."""

    def __init__(self, path: str) -> None:
        self.name = self.path = path
        self._stamp = self._current_stamp()
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise ValueError(f"It is truncated, or holds no plain array of numbers ({error}).") from None
        self._describe(array)
        self._offset, self._is_fortran = array.offset, not array.flags.c_contiguous

    def map_in_place(self) -> tuple[NDArray[Any], _native.Mapping | None]:
        mapping = self._mapped().mapping
        if self._is_fortran:
            return Region(mapping, self._offset, self._shape[::-1], self._dtype).array().T, mapping
        return Region(mapping, self._offset, self._shape, self._dtype).array(), mapping
