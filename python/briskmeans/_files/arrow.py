"""The sources that have columns: Parquet files, Arrow IPC files, and the parts of a `pyarrow.dataset`.

Parquet and IPC files are read by their own readers, which decode one batch at a time. The scanner of
`pyarrow.dataset` reads gigabytes ahead of a slower consumer, so it is used only where nothing else can be.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .._input.encodings import decoded
from .._input.table import as_table, as_vector
from .sources import Layout, Piece, Source, errors_name

#: The bytes that a Parquet reader reads ahead, for all its columns together.
_BUFFER_BYTES = 1 << 20
#: A Parquet reader holds a page and a dictionary of each column. Most writers limit each of those to 1 MiB.
_COLUMN_BYTES = 3 << 20
#: What the scanner of `pyarrow.dataset` has been measured to read ahead.
_SCANNER_BYTES = 2 << 30
_LARGE_BATCH_BYTES = 1 << 26


class TableSource(Source):
    columns: list[str]
    schema: Any

    def record_batches(self, piece: Piece, columns: list[str], batch_rows: int) -> Iterator[Any]:
        """Some columns of a piece, in this order, in batches of at most `batch_rows` rows."""
        raise NotImplementedError

    def index_columns(self) -> list[str]:
        """The columns in which pandas has stored a frame's index."""
        stored = (self.schema.pandas_metadata or {}).get("index_columns", [])
        return [name for name in stored if isinstance(name, str)]

    def types(self, columns: list[str]) -> tuple[Any, ...]:
        for name in columns:
            if (count := self.columns.count(name)) != 1:
                listed = ", ".join(map(repr, self.columns[:20])) + ", ..." * (len(self.columns) > 20)
                raise ValueError(
                    f"It has {count or 'no'} column{'s' * (count > 1)} {name!r}. It has {listed}."
                )
        return tuple(self.schema.field(name).type for name in columns)

    def layout(self, columns: list[str]) -> Layout:
        vectors = [name for name in columns if pa.types.is_nested(self.schema.field(name).type)]
        if vectors and len(columns) > 1:
            raise ValueError(
                f"The column {vectors[0]!r} holds vectors, so pass it alone: columns={vectors[0]!r}."
            )
        zeros = [_one_zero(self.schema.field(name).type) for name in columns]
        if all(zero is not None for zero in zeros):
            first_row = pa.record_batch(zeros, columns)
        else:
            # Only the values tell the rest. Decoding one row takes a page or a batch of each column.
            first_row = next(filter(len, self.record_batches(self.pieces(1)[0], columns, 1)))
        try:
            table = as_table(_with_vectors_of_one_width(first_row, 0, None))
        except (TypeError, ValueError) as error:
            advice = " Choose the features with columns=." * (len(columns) > 1)
            raise ValueError(f"{error}{advice}") from None
        return Layout(table.matrix.shape[1], table.matrix.dtype, table.labels)

    def matrices(
        self, piece: Piece, columns: list[str], layout: Layout, batch_rows: int
    ) -> Iterator[NDArray[Any]]:
        first_row = piece.first_row
        for batch in filter(len, self.record_batches(piece, columns, batch_rows)):
            matrix = as_table(_with_vectors_of_one_width(batch, first_row, layout.n_features)).matrix
            # Integers have become floats if one is missing, and must not be cast back.
            if layout.dtype.kind in "iu" and matrix.dtype.kind == "f":
                row, column = np.argwhere(np.isnan(matrix))[0]
                raise ValueError(f"Input X contains NaN at row {first_row + row}, column {column}.")
            yield np.ascontiguousarray(matrix, layout.dtype)
            first_row += len(matrix)

    def values(self, column: str, batch_rows: int) -> Iterator[NDArray[Any]]:
        """One column, in batches."""
        for batch in self.record_batches(self.pieces(1)[0], [column], batch_rows):
            yield as_vector(batch.column(0), f"Column {column!r}")


def _one_zero(kind: Any) -> Any:
    """A column of one zero or one vector of zeros, or `None` unless the type is plain and of a known size."""
    is_vector = pa.types.is_fixed_size_list(kind) and kind.list_size > 0
    cell = kind.value_type if is_vector else kind
    if not (pa.types.is_integer(cell) or pa.types.is_floating(cell)):
        return None
    cells = pa.array(np.zeros(kind.list_size if is_vector else 1, np.float32)).cast(cell)
    return pa.FixedSizeListArray.from_arrays(cells, kind.list_size) if is_vector else cells


def _with_vectors_of_one_width(batch: Any, first_row: int, width: int | None) -> Any:
    """The batch as a table. A lone column of lists gets a fixed size, and so converts without a copy.

    `width` is the length that each list must have, if that is known.
    """
    if batch.num_columns == 1:
        column = decoded(batch.column(0))
        column = column.storage if isinstance(column, pa.ExtensionArray) else column
        if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            width = max(int(lengths[0]), 1) if width is None else width
            if (lengths != width).any():
                row = int((lengths != width).argmax())
                found = f"has {lengths[row]} values, but the first row has {width}"
                problem = found if lengths[row] else "is missing or empty"
                raise ValueError(f"The vector at row {first_row + row} {problem}.")
            return pa.FixedSizeListArray.from_arrays(column.flatten(), width)
    return pa.Table.from_batches([batch])


class ParquetSource(TableSource):
    """`fragment` is the file's place in a dataset, if it has one.

    The dataset's `schema` may have other types than the file, and columns that only the file's path gives.
    """

    def __init__(self, path: str, fragment: Any = None, schema: Any = None) -> None:
        self.name = self.path = path
        is_remote = fragment is not None and not isinstance(fragment.filesystem, pyarrow.fs.LocalFileSystem)
        self._filesystem = fragment.filesystem if is_remote else None
        self._stamp = self._current_stamp()
        self._constants = {} if fragment is None else ds.get_partition_keys(fragment.partition_expression)
        with self._open(1) as file:
            metadata = file.metadata
            self.schema = file.schema_arrow if schema is None else schema
        self.columns = self.schema.names
        numbers = (
            range(metadata.num_row_groups)
            if fragment is None
            else [group.id for group in fragment.row_groups]
        )
        groups = [metadata.row_group(number) for number in numbers]
        #: The number and the size of each row group that has rows.
        self._groups = [
            (number, group.num_rows) for number, group in zip(numbers, groups, strict=True) if group.num_rows
        ]
        self.n_rows = sum(n_rows for _, n_rows in self._groups)
        self._group_bytes = max((group.total_byte_size for group in groups), default=0)

    def held_bytes(self, n_columns: int, row_bytes: int) -> int:
        return min(_COLUMN_BYTES * n_columns, 2 * int(self._group_bytes))

    def pieces(self, count: int) -> list[Piece]:
        pieces: list[Piece] = []
        first_row = 0
        for number, n_rows in self._groups:
            if first_row * count >= len(pieces) * self.n_rows:
                pieces.append(Piece(first_row, first_row, []))
            first_row += n_rows
            pieces[-1].row_groups.append(number)
            pieces[-1] = pieces[-1]._replace(end_row=first_row)
        return pieces

    def record_batches(self, piece: Piece, columns: list[str], batch_rows: int) -> Iterator[Any]:
        schema = pa.schema([self.schema.field(name) for name in columns])
        with self._open(len(columns)) as file:
            in_file = set(file.schema_arrow.names)
            stored = [name for name in columns if name in in_file]
            for batch in file.iter_batches(batch_rows, piece.row_groups, stored, use_threads=False):
                if batch.schema.names == columns and batch.schema.types == schema.types:
                    yield batch
                else:
                    arrays = [self._column(batch, field, in_file) for field in schema]
                    yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _column(self, batch: Any, field: Any, in_file: set[str]) -> Any:
        """A column as the dataset would give it."""
        if field.name in in_file:
            return batch.column(field.name).cast(field.type)
        return pa.repeat(pa.scalar(self._constants.get(field.name), field.type), len(batch))

    def _open(self, n_columns: int) -> Any:
        options = {"pre_buffer": False, "buffer_size": max(_BUFFER_BYTES // n_columns, 1 << 12)}
        return pq.ParquetFile(
            self.path, filesystem=self._filesystem, page_checksum_verification=True, **options
        )

    def _current_stamp(self) -> object:
        if self._filesystem is None:
            return super()._current_stamp()
        facts = self._filesystem.get_file_info(self.path)
        return facts.size, facts.mtime_ns


class IpcSource(TableSource):
    """The file is mapped, so a record batch of any size takes memory only if it is compressed."""

    def __init__(self, path: str, *, is_stream: bool) -> None:
        self.name = self.path = path
        self._stamp = self._current_stamp()
        self._open = pa.ipc.open_stream if is_stream else pa.ipc.open_file
        region = self._mapped()
        buffer = pa.py_buffer(region.array())
        reader = self._open(buffer)
        self.schema, self.columns = reader.schema, reader.schema.names
        if is_stream:
            sizes = list(map(len, self._stored_batches(buffer, [0])))
            self.n_rows, n_batches = sum(sizes), len(sizes)
        else:
            self.n_rows = ds.IpcFileFormat().make_fragment(buffer).count_rows()
            n_batches = reader.num_record_batches
        self._batch_rows = self.n_rows // max(n_batches, 1)
        self._has_large_batches = region.n_bytes >= _LARGE_BATCH_BYTES * max(n_batches, 1)
        self.check_mapping(region.mapping)

    def held_bytes(self, n_columns: int, row_bytes: int) -> int:
        return 0 if self._is_read_in_place else self._batch_rows * row_bytes

    @cached_property
    def _is_read_in_place(self) -> bool:
        """Whether the batches are large and not compressed. Finding out decodes a whole batch if they are."""
        if not self._has_large_batches:
            return False
        whole = pa.py_buffer(self._mapped().array())
        batch = next(filter(len, self._stored_batches(whole, None)))
        buffers = [buffer for column in batch.columns for buffer in column.buffers() if buffer]
        return all(0 <= buffer.address - whole.address < whole.size for buffer in buffers)

    def record_batches(self, piece: Piece, columns: list[str], batch_rows: int) -> Iterator[Any]:
        region = self._mapped()
        # Choosing fields spares the decompression of the others, but makes the reader copy each batch.
        fields = None if self._is_read_in_place else [self.columns.index(name) for name in columns]
        for stored in self._stored_batches(pa.py_buffer(region.array()), fields):
            stored = stored.select(columns)
            # The reader trusts a file's offsets, and a damaged one would make Arrow read outside the file.
            stored.validate(full=True)
            for first in range(0, len(stored), batch_rows):
                copy = pa.concat_batches([stored.slice(first, batch_rows)])
                self.check_mapping(region.mapping)
                yield copy
            # The next batch is decompressed only once this one has been freed.
            del stored
        self.check_mapping(region.mapping)

    def _stored_batches(self, buffer: Any, fields: list[int] | None) -> Iterator[Any]:
        reader = self._open(buffer, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields))
        if isinstance(reader, pa.ipc.RecordBatchFileReader):
            return map(reader.get_batch, range(reader.num_record_batches))
        return (batch for batch in reader)


class ScannerSource(TableSource):
    """A fragment in another format, or a whole dataset that does not list its fragments."""

    def __init__(self, name: str, scanner: Any, schema: Any, path: str | None = None) -> None:
        self.name, self.path, self._scanner = name, path, scanner
        self._stamp = self._current_stamp()
        self.schema, self.columns = schema, schema.names
        self.n_rows = scanner().count_rows()

    def held_bytes(self, n_columns: int, row_bytes: int) -> int:
        return min(2 * self.n_rows * row_bytes, _SCANNER_BYTES)

    def record_batches(self, piece: Piece, columns: list[str], batch_rows: int) -> Iterator[Any]:
        yield from self._scanner(columns=columns, batch_size=batch_rows).to_batches()


def sources_of_dataset(dataset: Any) -> Iterator[Source]:
    try:
        fragments = list(dataset.get_fragments()) if isinstance(dataset, ds.FileSystemDataset) else None
    except ValueError:
        # pyarrow tells neither the fragments of a filtered dataset, nor its filter.
        fragments = None
    if fragments is None:
        with errors_name("the dataset"):
            yield ScannerSource("the dataset", dataset.scanner, dataset.schema)
        return
    if not fragments:
        raise ValueError("The dataset has no files.")
    for fragment in fragments:
        with errors_name(fragment.path):
            yield _source_of_fragment(fragment, dataset.schema)


def _source_of_fragment(fragment: Any, schema: Any) -> Source:
    is_local = isinstance(fragment.filesystem, pyarrow.fs.LocalFileSystem)
    path = os.path.abspath(fragment.path) if is_local else fragment.path
    if isinstance(fragment.format, ds.ParquetFileFormat):
        return ParquetSource(path, fragment, schema)
    if is_local and isinstance(fragment.format, ds.IpcFileFormat) and fragment.physical_schema == schema:
        return IpcSource(path, is_stream=False)
    return ScannerSource(path, partial(fragment.scanner, schema=schema), schema, path if is_local else None)


def release_memory() -> None:
    """Arrow's allocator keeps freed batches for itself, where the fit that follows cannot use them."""
    pa.default_memory_pool().release_unused()
