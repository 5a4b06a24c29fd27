"""Turns the argument of `scan` into its sources, in order."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from .._extras import needs_extra
from .._input.mapped import Maps
from .._input.paths import SUFFIXES, is_dataset
from .origin import Origin
from .sources import ArraySource, Source, errors_name

#: Writers give these first characters to markers, checksums and unfinished files, as in `_SUCCESS`.
_HIDDEN = (".", "_")
#: Some writers put the name of the compression after the suffix.
_DATA_NAME = re.compile(
    rf".*({'|'.join(map(re.escape, SUFFIXES))})(\.(brotli|gz|gzip|lz4|snappy|zst|zstd))?", re.I
)
#: The first bytes of each format.
_NPY, _PARQUET, _IPC_FILE, _IPC_STREAM = b"\x93NUMPY", b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"


def sources_of(given: Any) -> list[Source]:
    if is_dataset(given):
        return list(with_pyarrow("datasets").sources_of_dataset(given))
    items = [given] if isinstance(given, str | bytes | os.PathLike | np.ndarray) else given
    # A set has no order, and a frame or a dict would give its columns or its keys.
    if not isinstance(items, list | tuple | Iterator):
        requirement = "a path, a folder, a glob, a list of paths or arrays, or a pyarrow.dataset"
        kind = f"{type(given).__name__} of {type(given).__module__.partition('.')[0]}"
        raise TypeError(f"scan takes {requirement}, but not a {kind}.")
    if isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "UO":
        items = given.tolist()
    sources: list[Source] = []
    # An iterator may make its maps as it goes, and they must exist before they are looked up.
    items, maps = list(items), Maps()
    for number, item in enumerate(items):
        if isinstance(item, str | bytes | os.PathLike):
            sources += _without_own_results(list(map(_source_of_file, _files_of(local_path(item)))))
        elif isinstance(item, np.ndarray):
            sources.append(ArraySource.of_array(item, f"array {number}", maps))
        else:
            raise TypeError(f"Item {number} of the list is a {type(item).__name__}, but no path or array.")
    if not sources:
        raise ValueError("The list of files is empty.")
    return sources


def with_pyarrow(name: str) -> ModuleType:
    """A module of this package that imports pyarrow."""
    with needs_extra("files", "Reading or writing Parquet and Arrow files"):
        return import_module(f".{name}", __package__)


def local_path(given: Any) -> str:
    if "://" in (path := os.fsdecode(given)):
        raise ValueError(
            f"{path} is not a local path. Remote files can only be read, through pyarrow.dataset."
        )
    return os.path.expanduser(path)


def _files_of(path: str) -> list[str]:
    """The absolute paths of a file, of the files in a folder, or of those that a glob matches."""
    matches = [path] if os.path.lexists(path) else list(_matches(path))
    files = [file for match in matches for file in (_in_folder(match) if os.path.isdir(match) else [match])]
    if not files:
        problem = f"No file ends in {', '.join(SUFFIXES)} in" if matches else "No file matches"
        raise FileNotFoundError(errno.ENOENT, f"{problem} {path}")
    return sorted({os.path.abspath(file) for file in files})


def _matches(pattern: str) -> Iterable[str]:
    """A wildcard skips hidden names, but the pattern may spell them out."""

    def count_hidden(path: str) -> int:
        return sum(part.startswith(_HIDDEN) for part in Path(path).parts)

    return (
        path for path in glob.iglob(pattern, recursive=True) if count_hidden(path) <= count_hidden(pattern)
    )


def _in_folder(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> NoReturn:
        raise error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        # A link may lead back to a folder that has been listed.
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_HIDDEN))
        # Hugging Face's `datasets` caches the results of `map` and `filter` beside a dataset's own files.
        skipped = (*_HIDDEN, "cache-") if "dataset_info.json" in names else _HIDDEN
        yield from filter(
            _is_data, (os.path.join(parent, name) for name in names if not name.startswith(skipped))
        )


def _is_data(path: str) -> bool:
    if _DATA_NAME.fullmatch(name := os.path.basename(path)):
        return True
    # Hive and Athena give their files no suffix.
    return (
        "." not in name
        and os.path.isfile(path)
        and _first_bytes(path).startswith((_PARQUET, _IPC_FILE, _IPC_STREAM, _NPY))
    )


def _first_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(6)


def _without_own_results(sources: list[Source]) -> list[Source]:
    """Leaves out what `write` has made of the other files, which would give their rows a second time."""
    by_origin = {Origin.of(source): source for source in sources}
    # A result that has been moved over its own input stays.
    return [source for source in sources if by_origin.get(source.written_from, source) is source]


def _source_of_file(path: str) -> Source:
    """The first bytes of a file tell its format, whatever its name."""
    with errors_name(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError("It is not a regular file.")
        start = _first_bytes(path)
        source: Source
        if start == _NPY:
            source = ArraySource.of_npy(path)
        elif start.startswith(_PARQUET):
            source = with_pyarrow("arrow").ParquetSource(path)
        elif start.startswith((_IPC_FILE, _IPC_STREAM)):
            source = with_pyarrow("ipc").IpcSource(path, is_stream=start != _IPC_FILE)
        elif not start:
            raise ValueError("It has no bytes at all, so it was never written to the end.")
        else:
            raise ValueError("It is not a Parquet, Arrow IPC or .npy file.")
        return source
