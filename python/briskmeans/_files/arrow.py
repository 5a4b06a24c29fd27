"""The sources that have columns, and the first of them: a Parquet file.

Parquet and IPC files are read by their own readers, which decode one batch at a time. The scanner of
`pyarrow.dataset` reads gigabytes ahead of a slower consumer, so it is used only where nothing else can be.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .._input.encodings import decoded
from .._input.table import as_table, as_vector
from .origin import Origin
from .sources import Layout, Piece, Source, error_with

#: The bytes that a Parquet reader reads ahead, for all its columns together.
_BUFFER_BYTES = 1 << 20
#: A Parquet reader holds a page and a dictionary of each column. Most writers limit each of those to 1 MiB.
_COLUMN_BYTES = 3 << 20


class TableSource(Source):
    columns: list[str]
    schema: Any

    def record_batches(self, piece: Piece, columns: list[str], batch_rows: int) -> Iterator[Any]:
        """Some columns of a piece, in this order, in batches of at most `batch_rows` rows."""
        raise NotImplementedError

    def all_batches(self, columns: list[str], batch_rows: int) -> Iterator[Any]:
        """The same for all rows, with the checks of `checked`."""
        for piece in self.pieces(1) if self.n_rows else ():
            yield from self.checked(piece, self.record_batches(piece, columns, batch_rows))

    def values(self, column: str, batch_rows: int) -> Iterator[NDArray[Any]]:
        return (
            as_vector(batch.column(0), f"Column {column!r}")
            for batch in self.all_batches([column], batch_rows)
        )

    def index_columns(self) -> list[str]:
        """The columns in which pandas has stored a frame's index."""
        stored = (self.schema.pandas_metadata or {}).get("index_columns", [])
        return [name for name in stored if isinstance(name, str)]

    def types(self, columns: list[str]) -> tuple[Any, ...]:
        for name in columns:
            if (count := len(self.schema.get_all_field_indices(name))) > 1:
                raise ValueError(f"It has {count} columns {name!r}.")
            if not count and name in partition_names(PurePath(self.name)):
                advice = "Scan pyarrow.dataset.dataset(folder, partitioning='hive')."
                raise ValueError(f"The column {name!r} is not in the file, but in its path. {advice}")
            if not count:
                listed = ", ".join(map(repr, self.columns[:20])) + ", ..." * (len(self.columns) > 20)
                raise ValueError(f"It has no column {name!r}. It has {listed}.")
        return tuple(self.schema.field(name).type for name in columns)

    def layout(self, columns: list[str]) -> Layout:
        kinds = self.types(columns)
        vectors = [name for name, kind in zip(columns, kinds, strict=True) if pa.types.is_nested(kind)]
        if vectors and len(columns) > 1:
            raise ValueError(
                f"The column {vectors[0]!r} holds vectors, so pass it alone: columns={vectors[0]!r}."
            )
        dtypes = list(map(_stored_dtype, kinds))
        is_plain = all(dtype is not None for dtype in dtypes)
        if is_plain and not vectors:
            return Layout(len(columns), np.result_type(*set(dtypes)), columns)
        if is_plain and pa.types.is_fixed_size_list(kinds[0]):
            return Layout(kinds[0].list_size, dtypes[0], None)
        # Only the values tell the rest. Decoding one row takes a page or a batch of each column.
        try:
            table = as_table(_with_vectors_of_one_width(self._first_row(columns), 0, None))
        except (TypeError, ValueError) as error:
            error.args = (f"{error}{' Choose the features with columns=.' * (len(columns) > 1)}",)
            raise
        return Layout(table.matrix.shape[1], dtypes[0] if is_plain else table.matrix.dtype, table.labels)

    def matrices(
        self, piece: Piece, columns: list[str], layout: Layout, batch_rows: int
    ) -> Iterator[NDArray[Any]]:
        first_row = piece.first_row
        for batch in filter(len, self.record_batches(piece, columns, batch_rows)):
            matrix = as_table(_with_vectors_of_one_width(batch, first_row, layout.n_features)).matrix
            # Integers have become floats if one is missing, and must not be cast back.
            if layout.dtype.kind in "iu" and matrix.dtype.kind == "f" and np.isnan(matrix).any():
                row, column = (np.argwhere(np.isnan(matrix))[0] + (first_row, 0)).tolist()
                raise error_with(f"Input X contains NaN at row {row}, column {column}.", row=row)
            yield np.ascontiguousarray(matrix, layout.dtype)
            first_row += len(matrix)

    def _first_row(self, columns: list[str]) -> Any:
        return next(self.all_batches(columns, 1))


def partition_names(path: PurePath) -> set[str]:
    """The columns whose values the folders of a path give, as `lang=en/` does."""
    return {folder.partition("=")[0] for folder in path.parent.parts if "=" in folder}


def _stored_dtype(kind: Any) -> Any:
    """NumPy's type for the cells of a column of plain numbers or lists of them, and else `None`."""
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    cell = kind.value_type if is_list else kind
    is_plain = pa.types.is_integer(cell) or pa.types.is_floating(cell) or pa.types.is_boolean(cell)
    return np.dtype(cell.to_pandas_dtype()) if is_plain else None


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
                raise error_with(f"The vector at row {first_row + row} {problem}.", row=first_row + row)
            return pa.FixedSizeListArray.from_arrays(column.flatten(), width)
    return pa.Table.from_batches([batch])


class ParquetSource(TableSource):
    """`fragment` is the file's place in a dataset, if it has one.

    The dataset's `schema` may have other types than the file, and columns that only the file's path gives.
    """

    def __init__(self, path: str, filesystem: Any = None, fragment: Any = None, schema: Any = None) -> None:
        super().__init__(path, [path], filesystem)
        with self._open(1) as file:
            metadata = file.metadata
            self.schema = file.schema_arrow if schema is None else schema
        self.written_from = Origin.stored_in(metadata.metadata)
        self.columns, self._constants = self.schema.names, {}
        numbers = list(range(metadata.num_row_groups))
        if fragment is not None:
            # A dataset remembers the row groups that its files had when it first read them.
            if _group_sizes(fragment.metadata) != _group_sizes(metadata):
                raise ValueError("It has changed since the dataset was made. Make the dataset again.")
            numbers = [group.id for group in fragment.row_groups]
            self.is_whole_file = len(numbers) == metadata.num_row_groups
            self._constants = ds.get_partition_keys(fragment.partition_expression)
        groups = {number: metadata.row_group(number) for number in numbers}
        #: The number and the size of each row group that has rows.
        self._groups = [(number, group.num_rows) for number, group in groups.items() if group.num_rows]
        self.n_rows = sum(n_rows for _, n_rows in self._groups)
        self._group_bytes = max((group.total_byte_size for group in groups.values()), default=0)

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
            self.name, filesystem=self._filesystem, page_checksum_verification=True, **options
        )


def _group_sizes(metadata: Any) -> list[int]:
    return [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]


def release_memory() -> None:
    """Arrow's allocator keeps freed batches for itself, where the fit that follows cannot use them."""
    pa.default_memory_pool().release_unused()
