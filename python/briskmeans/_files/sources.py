"""What a scan needs of each of its files or arrays, and the sources that need only NumPy."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._input.cells import holds_reals, refuse_masked
from .._input.mapped import FilePlace, Maps, file_place
from .._input.scratch import Region

Batch = TypeVar("Batch", bound=Sized)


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


def error_with(message: str, **attributes: object) -> ValueError:
    """`row` is the message's row, as in the core's errors. `is_named` says it names its file."""
    error = ValueError(message)
    vars(error).update(attributes)
    return error


@contextmanager
def errors_name(name: str) -> Iterator[None]:
    """Adds a file's name to the errors of reading it. A damaged file raises many types of them in pyarrow."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError | ImportError) or hasattr(error, "is_named"):
            raise
        if isinstance(error, OSError) and error.errno is not None:
            named = OSError(error.errno, os.strerror(error.errno), name)
            vars(named).update(is_named=True)
            raise named from None
        raise error_with(f"In {name}: {error}", is_named=True) from None


def stamp_of(path: str, filesystem: Any = None) -> tuple[int, ...] | None:
    """A file's size, and all else that differs once it has been written to. `None` if it does not exist."""
    if filesystem is not None:
        info = filesystem.get_file_info(path)
        return (info.size, info.mtime_ns) if info.is_file else None
    try:
        facts = os.stat(path)
    except FileNotFoundError:
        return None
    return facts.st_size, facts.st_mtime_ns, facts.st_ino


class Source:
    """`files` are all files that it reads. They are on pyarrow's `filesystem`, or local if that is `None`."""

    n_rows: int
    #: The names of the columns, or `None` for an array.
    columns: list[str] | None = None
    #: If the file is a result of `Scan.write`, the `Origin` of its rows.
    written_from: Any = None
    #: False for rows in memory, and for those that a slice or a filter may have chosen from a file.
    is_whole_file = True

    def __init__(self, name: str, files: Iterable[str] = (), filesystem: Any = None) -> None:
        #: The file's path, or a description of the rows.
        self.name = name
        self.stamps = {path: stamp_of(path, filesystem) for path in files}
        self._filesystem = filesystem

    @property
    def path(self) -> str | None:
        """The path, if the source is one file."""
        return self.name if self.name in self.stamps else None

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

    def is_stored_as(self, dtype: np.dtype[Any]) -> bool:
        """Whether the core can read the rows where they are, as this type."""
        return False

    def map_in_place(self) -> tuple[NDArray[Any], _native.Mapping | None]:
        """All rows of an array without a copy, and the map that they are in."""
        raise NotImplementedError

    def checked(self, piece: Piece, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The `batches` of a piece, which must have exactly its rows. Any error gets the file's name."""
        n_left = piece.end_row - piece.first_row
        self.check_unchanged()
        with errors_name(self.name):
            try:
                for batch in filter(len, batches):
                    if (n_left := n_left - len(batch)) < 0:
                        break
                    yield batch
            except Exception as error:
                # A changed file can cause any error, so it is the one to report.
                self.check_unchanged()
                if hasattr(error, "row"):
                    raise self.error_at(error.row, str(error)) from None
                raise
            self.check_unchanged()
            if n_left:
                raise ValueError("Its number of rows is not the one that it had when it was scanned.")

    def error_at(self, row: int, message: str) -> ValueError:
        """An error about a row of this source. The first row number in `message` becomes that in the file."""
        name, row_in_file = self._locate(row)
        renumbered = re.sub(r"\brow \d+", f"row {row_in_file}", message, count=1)
        return error_with(f"In {name}: {renumbered}", is_named=True)

    def check_unchanged(self) -> None:
        for path, stamp in self.stamps.items():
            if (current := stamp_of(path, self._filesystem)) != stamp:
                event = "been removed" if current is None else "changed"
                message = (
                    f"{path} has {event} since it was scanned. Scan again once nothing writes to the files."
                )
                raise error_with(message, is_named=True) from None

    def check_mapping(self, mapping: _native.Mapping | None) -> None:
        if mapping is not None and mapping.has_faulted():
            self.check_unchanged()
            message = f"{self.name} could not be read to its end: its disk or network has failed."
            raise error_with(message, is_named=True)

    def _locate(self, row: int) -> tuple[str, int]:
        return self.name, row

    def _mapped(self) -> Region:
        """The bytes that a local file had when it was scanned. The map is guarded against their loss."""
        self.check_unchanged()
        n_bytes, *_ = self.stamps[self.name] or (0,)
        with open(self.name, "rb") as file:
            return Region(_native.Mapping(file.fileno(), n_bytes, True), 0, (n_bytes,), np.dtype(np.uint8))


class ArraySource(Source):
    """An array in memory, or at a `place` in a file. The file is mapped only while a call reads it."""

    def __init__(self, name: str, array: NDArray[Any], place: FilePlace | None) -> None:
        if place is None:
            super().__init__(name)
        else:
            super().__init__(place.path, [place.path])
        # An empty array of any shape stands for no rows, as `np.array([])` does.
        if array.ndim != 2 and array.shape[:1] != (0,):
            raise ValueError(f"The array must have two dimensions, but its shape is {array.shape}.")
        if len(array) and not holds_reals(array.dtype):
            raise ValueError(f"The array must hold real numbers, but its type is {array.dtype}.")
        self.n_rows, self._shape, self._strides, self._dtype = (
            len(array),
            array.shape,
            array.strides,
            array.dtype,
        )
        self._is_c_array = array.flags.c_contiguous and array.flags.aligned
        self._storage = np.asarray(array).view() if place is None else place

    @classmethod
    def of_array(cls, array: NDArray[Any], name: str, maps: Maps) -> ArraySource:
        """The user's own map of a file would end the process if the file shrank, so that is mapped anew."""
        with errors_name(name):
            refuse_masked(array, "X")
            source = cls(name, array, file_place(array, maps))
        source.is_whole_file = False
        return source

    @classmethod
    def of_npy(cls, path: str) -> ArraySource:
        stamp = stamp_of(path)
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError, OSError) as error:
            # Windows refuses a map that is longer than its file with ERROR_NOT_ENOUGH_MEMORY, which is 8.
            if isinstance(error, OSError) and getattr(error, "winerror", None) != 8:
                raise
            raise ValueError(f"It is truncated, or holds no plain array of numbers ({error}).") from None
        source = cls(path, array, FilePlace(path, array.offset))
        # The stamp from before the header was read also catches a change that came in between.
        source.stamps[path] = stamp
        return source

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

    def is_stored_as(self, dtype: np.dtype[Any]) -> bool:
        return self._dtype == dtype and self._is_c_array

    def map_in_place(self) -> tuple[NDArray[Any], _native.Mapping | None]:
        if isinstance(self._storage, np.ndarray):
            return self._storage, None
        file = self._mapped()
        return np.ndarray(
            self._shape, self._dtype, file.array(), self._storage.offset, self._strides
        ), file.mapping
