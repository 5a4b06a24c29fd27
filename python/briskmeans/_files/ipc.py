"""An Arrow IPC file or stream as a source. It is mapped, so a batch takes memory only if it is compressed."""

from __future__ import annotations

from collections.abc import Iterator
from struct import unpack_from
from typing import Any, cast

import pyarrow as pa
import pyarrow.dataset as ds

from .arrow import TableSource
from .sources import Piece


class IpcSource(TableSource):
    def __init__(self, path: str, *, is_stream: bool) -> None:
        super().__init__(path, [path])
        self._open = pa.ipc.open_stream if is_stream else pa.ipc.open_file
        region = self._mapped()
        buffer = pa.py_buffer(region.array())
        reader = self._open(buffer)
        self.schema, self.columns = reader.schema, reader.schema.names
        if is_stream:
            # A stream has no index, so only its batches tell their sizes.
            sizes = list(map(len, self._stored_batches(buffer, [0])))
            self.n_rows, n_batches = sum(sizes), len(sizes)
        else:
            self.n_rows, n_batches = (
                ds.IpcFileFormat().make_fragment(buffer).count_rows(),
                reader.num_record_batches,
            )
        self._batch_rows = self.n_rows // max(n_batches, 1)
        self._is_compressed = n_batches > 0 and _is_compressed(_first_batch_message(buffer, is_stream))
        self.check_mapping(region.mapping)

    def held_bytes(self, n_columns: int, row_bytes: int) -> int:
        return self._batch_rows * row_bytes if self._is_compressed else 0

    def record_batches(self, piece: Piece, columns: list[str], batch_rows: int) -> Iterator[Any]:
        region = self._mapped()
        # Choosing fields spares the decompression of the others, but makes the reader copy each batch.
        fields = list(map(self.schema.get_field_index, columns)) if self._is_compressed else None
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
        return cast("Iterator[Any]", iter(reader))


# pyarrow tells whether a batch is compressed only by decompressing it, which may take gigabytes. So these
# functions read two fields of the FlatBuffers tables that the format's File.fbs and Message.fbs define.


def _first_batch_message(buffer: Any, is_stream: bool) -> Any:
    if is_stream:
        return next(
            message for message in pa.ipc.MessageReader.open_stream(buffer) if message.type == "record batch"
        )
    # A file ends with its footer, the footer's length, and six magic bytes.
    footer = _follow(buffer, buffer.size - 10 - unpack_from("<i", buffer, buffer.size - 10)[0])
    # `Footer.recordBatches` is a count and then the blocks, each of which begins with its offset.
    blocks = _follow(buffer, footer + _field_offset(buffer, footer, 3))
    return pa.ipc.read_message(buffer.slice(unpack_from("<q", buffer, blocks + 4)[0]))


def _is_compressed(message: Any) -> bool:
    """Whether `Message.header`, which is a `RecordBatch`, has the field `compression`."""
    table = _follow(data := message.metadata, 0)
    return _field_offset(data, _follow(data, table + _field_offset(data, table, 2)), 3) != 0


def _follow(data: Any, position: int) -> int:
    """Where the reference at `position` points. FlatBuffers stores it as a distance from `position`."""
    return position + int(unpack_from("<I", data, position)[0])


def _field_offset(data: Any, table: int, index: int) -> int:
    """The position of a field within its table, from the table's vtable. It is 0 if the field is absent."""
    vtable, entry = table - unpack_from("<i", data, table)[0], 4 + 2 * index
    return (
        int(unpack_from("<H", data, vtable + entry)[0]) if entry < unpack_from("<H", data, vtable)[0] else 0
    )
