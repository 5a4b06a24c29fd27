"""`Scan.write`: one Parquet file for each source, with some of its columns and the user's new ones."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .._input.lazy import loaded, require_stable_order
from .sources import Source, errors_name

#: The metadata of every file that `write` makes. It never replaces a file that lacks this.
_MARK = {b"written_by": b"briskmeans"}
#: Kept columns may hold anything, such as images, so they are read a few rows at a time.
_BATCH_ROWS = 1024
#: Encoding a row group cannot be interrupted, so this size bounds the delay of Ctrl-C as well as the memory.
_ROW_GROUP_BYTES = 8 << 20


def write(
    sources: list[Source], ranges: Sequence[range], folder: Path, keep: list[str], columns: Mapping[str, Any]
) -> list[Path]:
    if len({*keep, *columns}) < len(keep) + len(columns):
        raise ValueError("Each column needs a name of its own, but one is given twice.")
    if not keep and not columns:
        raise ValueError("There is nothing to write. Give columns to keep, or new ones such as label=labels.")
    new = {name: _as_column(values, name, ranges[-1].stop) for name, values in columns.items()}
    new_fields = [pa.field(name, column.type) for name, column in new.items()]
    kept_fields = {source: _kept_fields(source, keep) for source in sources if source.n_rows}
    targets = [folder / name for name in _file_names(sources)]
    _check_targets(targets, sources)
    # Readers of datasets skip names that begin with a dot.
    unfinished = [target.with_name(f".briskmeans-{uuid4().hex}") for target in targets]
    try:
        for source, rows, target, path in zip(sources, ranges, targets, unfinished, strict=True):
            # A file without rows gets the columns of the first that has some.
            fields = kept_fields.get(source, next(iter(kept_fields.values())))
            own = [column.slice(rows.start, len(rows)) for column in new.values()]
            _write_file(path, target, pa.schema([*fields, *new_fields], _MARK), _tables(source, keep, own))
        for source in sources:
            source.check_unchanged()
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
    if (
        not hasattr(values, "__len__")
        or isinstance(values, str | bytes)
        or getattr(values, "ndim", 1) not in (1, 2)
    ):
        raise ValueError(f"{name} must be an array with one item or one list for each row.")
    if len(values) != n_rows:
        raise ValueError(f"{name} has {len(values):,} items, but the scan has {n_rows:,} rows.")
    if getattr(values, "ndim", 1) == 2:
        matrix = np.asanyarray(values)
        return pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(matrix)), matrix.shape[1])
    return pa.chunked_array(values) if hasattr(values, "__arrow_c_stream__") else pa.array(values)


def _kept_fields(source: Any, keep: list[str]) -> list[Any]:
    if not keep:
        return []
    with errors_name(source.name):
        if source.columns is None:
            raise ValueError(f"It has no columns, so {keep[0]!r} cannot be kept.")
        return [pa.field(name, kind) for name, kind in zip(keep, source.types(keep), strict=True)]


def _file_names(sources: list[Source]) -> list[Path]:
    """The inputs' paths below their common folder. If any is missing or repeated, numbered names."""
    paths = [Path(source.path) for source in sources if source.path is not None]
    if len(paths) == len(sources) and len({path.anchor for path in paths}) == 1:
        root = os.path.commonpath([path.parent for path in paths])
        names = [path.relative_to(root).with_suffix(".parquet") for path in paths]
        # Some file systems ignore case.
        if len({str(name).lower() for name in names}) == len(names):
            return names
    digits = max(len(str(len(sources) - 1)), 5)
    return [Path(f"part-{number:0{digits}}.parquet") for number in range(len(sources))]


def _check_targets(targets: list[Path], sources: list[Source]) -> None:
    for source in sources:
        source.check_unchanged()
    inputs = {os.path.realpath(source.path).lower() for source in sources if source.path is not None}
    for target in filter(os.path.lexists, targets):
        if os.path.realpath(target).lower() in inputs:
            raise FileExistsError(f"{target} is an input, and would be overwritten. Write to another folder.")
        if not _has_mark(target):
            raise FileExistsError(
                f"{target} exists, and is no result of write. Remove it, or use another folder."
            )


def _has_mark(path: Path) -> bool:
    try:
        return path.is_file() and (pq.read_schema(path).metadata or {}).items() >= _MARK.items()
    except (OSError, pa.ArrowException):
        return False


def _tables(source: Any, keep: list[str], new: list[Any]) -> Iterator[list[Any]]:
    """The columns of each row group of a source's output."""
    if not keep:
        step = max(_ROW_GROUP_BYTES * source.n_rows // max(sum(column.nbytes for column in new), 1), 1)
        for first in range(0, source.n_rows, step):
            yield [column.slice(first, step) for column in new]
        return
    new_row_bytes = sum(column.nbytes for column in new) // max(source.n_rows, 1)
    first, batches, n_bytes, n_read = 0, [], 0, 0
    with errors_name(source.name):
        for batch in source.record_batches(source.pieces(1)[0], keep, _BATCH_ROWS) if source.n_rows else ():
            batches.append(batch)
            n_bytes, n_read = n_bytes + batch.nbytes + new_row_bytes * len(batch), n_read + len(batch)
            if n_bytes >= _ROW_GROUP_BYTES or n_read == source.n_rows:
                kept = pa.Table.from_batches(batches)
                yield [*kept.columns, *(column.slice(first, len(kept)) for column in new)]
                first, batches, n_bytes = n_read, [], 0
        if n_read != source.n_rows:
            source.check_unchanged()
            raise ValueError("Its rows are not those that it had when it was scanned.")


def _write_file(path: Path, target: Path, schema: Any, tables: Iterator[list[Any]]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb") as file, pq.ParquetWriter(file, schema) as writer:
            for columns in tables:
                writer.write_table(pa.Table.from_arrays(columns, schema=schema))
    except OSError as error:
        if error.filename is not None and error.filename != str(path):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(target)) from None
