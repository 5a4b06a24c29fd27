"""`Scan.write`: one Parquet file for each source, with some of its columns and the user's new ones."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .._input.lazy import loaded, require_stable_order
from .arrow import partition_names
from .origin import Origin, folder_hash, hashed
from .rows import FileRows
from .sources import Source, errors_name

#: Kept columns may hold anything, such as images, so they are read a few rows at a time.
_BATCH_ROWS = 1024
#: Encoding a row group cannot be interrupted, so this size bounds the delay of Ctrl-C as well as the memory.
_ROW_GROUP_BYTES = 8 << 20
#: A dictionary of up to this many values is written whole, so that a category keeps its unused levels.
_SMALL_DICTIONARY = 1024
_ADVICE = "Remove it, or write to another folder."
#: Polars writes text as views, which pyarrow cannot always write to Parquet.
_PLAIN_TYPES = [(pa.string_view(), pa.large_string()), (pa.binary_view(), pa.large_binary())]


def write(rows: FileRows, folder: Path, keep: list[str], columns: Mapping[str, Any]) -> list[Path]:
    if not (names := Counter([*keep, *columns])):
        raise ValueError("There is nothing to write. Give columns to keep, or new ones such as label=labels.")
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"The column {repeated[0]!r} is given twice.")
    new = {name: _as_column(values, name, rows.n_rows) for name, values in columns.items()}
    new_fields = [pa.field(name, column.type) for name, column in new.items()]
    kept_fields = {index: _kept_fields(rows.sources[index], keep) for index in rows.filled}
    targets = [folder / name for name in _file_names(rows.sources, set(names))]
    rows.check_unchanged()
    origins = [_origin_of_source(rows, index) for index in range(len(targets))]
    _check_targets(targets, rows.sources, origins)
    _refuse_outdated(folder, targets, rows.sources, origins)
    # Readers of datasets skip names that begin with a dot.
    unfinished = [target.with_name(f".briskmeans-{uuid4().hex}") for target in targets]
    try:
        for index, (source, span) in enumerate(zip(rows.sources, rows.ranges, strict=True)):
            # A file without rows gets the columns of the first that has some.
            schema = pa.schema([*kept_fields.get(index, kept_fields[rows.filled[0]]), *new_fields])
            groups = _row_groups(
                source, keep, [column.slice(span.start, len(span)) for column in new.values()]
            )
            _write_file(unfinished[index], targets[index], schema, groups, origins[index])
        rows.check_unchanged()
        for path, target in zip(unfinished, targets, strict=True):
            path.replace(target)
    finally:
        for path in unfinished:
            with suppress(OSError):
                path.unlink()
    return targets


def _as_column(values: Any, name: str, n_rows: int) -> Any:
    """An Arrow column. That of a contiguous array of numbers is no copy."""
    require_stable_order(values)
    values = loaded(values)
    n_dimensions = getattr(values, "ndim", 1)
    if not hasattr(values, "__len__") or isinstance(values, str | bytes) or n_dimensions not in (1, 2):
        raise ValueError(f"{name} must be an array with one item or one list for each row.")
    if len(values) != n_rows:
        raise ValueError(f"{name} has {len(values):,} items, but the scan has {n_rows:,} rows.")
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    with errors_name(f"the column {name!r}"):
        if n_dimensions == 2:
            matrix = np.asanyarray(values)
            return pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(matrix)), matrix.shape[1])
        return _writable(
            pa.chunked_array(values) if hasattr(values, "__arrow_c_stream__") else pa.array(values)
        )


def _writable(column: Any) -> Any:
    """The column with plain text in place of views, and with no large dictionary of mostly unused values."""
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_writable, column.chunks))
    if isinstance(column, pa.DictionaryArray):
        indices, values = column.indices, _writable(column.dictionary)
        # Each row group stores its whole dictionary.
        if len(values) > max(len(column), _SMALL_DICTIONARY):
            used = pc.unique(indices).drop_null().sort()
            indices, values = pc.index_in(indices, used).cast(indices.type), values.take(used)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=column.type.ordered)
    return next((column.cast(plain) for view, plain in _PLAIN_TYPES if column.type == view), column)


def _kept_fields(source: Any, keep: list[str]) -> list[Any]:
    with errors_name(source.name):
        if keep and source.columns is None:
            raise ValueError(f"It has no columns, so {keep[0]!r} cannot be kept.")
        kinds = source.types(keep) if keep else ()
        return [
            pa.field(name, _writable(pa.nulls(0, kind)).type) for name, kind in zip(keep, kinds, strict=True)
        ]


def _common_folder(sources: list[Source]) -> Path | None:
    paths = [Path(source.path) for source in sources if source.path is not None]
    has_one = len(paths) == len(sources) and len({path.anchor for path in paths}) == 1
    return Path(os.path.commonpath([path.parent for path in paths])) if has_one else None


def _file_names(sources: list[Source], columns: set[str]) -> list[Path]:
    """The inputs' paths below their common folder, or numbered names if those will not do."""
    if (root := _common_folder(sources)) is not None:
        names = [Path(source.name).relative_to(root).with_suffix(".parquet") for source in sources]
        # Some file systems ignore case, and pyarrow refuses a column that is in both a file and its path.
        are_distinct = len({str(name).lower() for name in names}) == len(names)
        if are_distinct and not any(columns & partition_names(name) for name in names):
            return names
    digits = max(len(str(len(sources) - 1)), 5)
    return [Path(f"part-{number:0{digits}}.parquet") for number in range(len(sources))]


def _origin_of_source(rows: FileRows, index: int) -> Origin:
    source = rows.sources[index]
    if source.is_whole_file or not source.n_rows:
        return Origin.of(source)
    _, first_batch = next(rows.read_source(index))
    return Origin.of(source)._replace(rows=hashed(f"{source.n_rows} ".encode() + first_batch.tobytes()))


def _check_targets(targets: list[Path], sources: list[Source], origins: list[Origin]) -> None:
    """Refuses to replace any file but a source's own earlier result."""
    inputs = {os.path.realpath(path) for source in sources for path in source.stamps}
    for target, source, origin in zip(targets, sources, origins, strict=True):
        if os.path.realpath(target) in inputs:
            raise FileExistsError(f"{target} is an input, and would be overwritten. Write to another folder.")
        if os.path.lexists(target) and _stored_origin(target) != origin:
            raise FileExistsError(f"{target} exists, and is no result of {source.name}. {_ADVICE}")


def _refuse_outdated(folder: Path, targets: list[Path], sources: list[Source], origins: list[Origin]) -> None:
    """Refuses to leave an earlier result of one of these inputs, or of one that has gone from beside them.

    The results of other files may stay, so that a folder can be labelled a few files at a time.
    """
    inputs, root = {origin._replace(rows="") for origin in origins}, _common_folder(sources)
    folders = {
        origin.folder: Path(source.name).parent
        for source, origin in zip(sources, origins, strict=True)
        if source.path
    }
    for path in set(folder.rglob("*.parquet")) - set(targets):
        if (origin := _stored_origin(path)) is None:
            continue
        if root is not None:
            # This is where the input was, even if no file is left in that folder.
            mirror = root / path.parent.relative_to(folder)
            folders[folder_hash(mirror)] = mirror
        is_orphan = origin.folder in folders and not (folders[origin.folder] / origin.name).exists()
        if is_orphan or origin._replace(rows="") in inputs:
            raise FileExistsError(
                f"{path} is an earlier result, which this write would not replace. {_ADVICE}"
            )


def _stored_origin(path: Path) -> Origin | None:
    try:
        return Origin.stored_in(pq.read_metadata(path).metadata) if path.is_file() else None
    except (OSError, pa.ArrowException):
        return None


def _row_groups(source: Any, keep: list[str], new: list[Any]) -> Iterator[list[Any]]:
    """The columns of each row group of a source's output."""
    new_row_bytes = sum(column.nbytes for column in new) // max(source.n_rows, 1) + 1
    if not keep:
        step = _ROW_GROUP_BYTES // new_row_bytes + 1
        for first in range(0, source.n_rows, step):
            yield [column.slice(first, step) for column in new]
        return
    first, batches, n_bytes, n_read = 0, [], 0, 0
    for batch in source.all_batches(keep, _BATCH_ROWS) if source.n_rows else ():
        batches.append(pa.record_batch(list(map(_writable, batch.columns)), keep))
        n_bytes, n_read = n_bytes + batches[-1].nbytes + new_row_bytes * len(batch), n_read + len(batch)
        if n_bytes >= _ROW_GROUP_BYTES or n_read == source.n_rows:
            kept = pa.Table.from_batches(batches)
            yield [*kept.columns, *(column.slice(first, len(kept)) for column in new)]
            first, batches, n_bytes = n_read, [], 0


def _write_file(path: Path, target: Path, schema: Any, groups: Iterator[list[Any]], origin: Origin) -> None:
    with errors_name(str(target)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb") as file, pq.ParquetWriter(file, schema) as writer:
            for columns in groups:
                writer.write_table(pa.Table.from_arrays(list(map(_writable, columns)), schema=schema))
            # In the schema's metadata, the note would pass to any file that a user made from this one.
            writer.add_key_value_metadata(origin.as_metadata())
