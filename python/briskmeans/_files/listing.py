"""Turns the argument of `scan` into its sources, in order."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from .._input.paths import SUFFIXES, is_dataset
from .sources import ArraySource, NpySource, Source, errors_name

#: Writers give these first characters to markers, checksums and unfinished files, as in `_SUCCESS`.
_HIDDEN = (".", "_")


def sources_of(given: Any) -> list[Source]:
    if is_dataset(given):
        return list(arrow_module().sources_of_dataset(given))
    items = [given] if isinstance(given, str | bytes | os.PathLike | np.ndarray) else given
    # A set has no order, and a frame or a dict would give its columns or its keys.
    if not isinstance(items, list | tuple | Iterator):
        requirement = "a path, a folder, a glob, a list of paths or arrays, or a pyarrow.dataset"
        raise TypeError(f"scan takes {requirement}, but not a {type(given).__name__}.")
    if isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "UO":
        items = given.tolist()
    sources: list[Source] = []
    for number, item in enumerate(items):
        if isinstance(item, str | bytes | os.PathLike):
            sources += map(_source_of_file, _files_of(os.path.expanduser(os.fsdecode(item))))
        elif isinstance(item, np.ndarray):
            sources.append(ArraySource(item, f"array {number}"))
        else:
            raise TypeError(f"Item {number} of the list is a {type(item).__name__}, but no path or array.")
    if not sources:
        raise ValueError("The list of files is empty.")
    return sources


def arrow_module() -> ModuleType:
    try:
        from . import arrow
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "Parquet and Arrow files need pyarrow: install the extra 'files'."
        ) from error
    return arrow


def _files_of(path: str) -> list[str]:
    """The absolute paths of a file, of the files in a folder, or of those that a glob matches."""
    if "://" in path:
        raise ValueError(f"{path} is not a local path. Pass pyarrow.dataset.dataset({path!r}) instead.")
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
        wanted = (name for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(_HIDDEN))
        yield from (os.path.join(parent, name) for name in wanted)


def _source_of_file(path: str) -> Source:
    """The first bytes of a file tell its format, whatever its name."""
    with errors_name(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError("It is not a regular file.")
        with open(path, "rb") as file:
            start = file.read(6)
        source: Source
        if start == b"\x93NUMPY":
            source = NpySource(path)
        elif start.startswith(b"PAR1"):
            source = arrow_module().ParquetSource(path)
        elif start == b"ARROW1" or start.startswith(b"\xff\xff\xff\xff"):
            source = arrow_module().IpcSource(path, is_stream=start != b"ARROW1")
        elif not start:
            raise ValueError("It has no bytes at all, so it was never written to the end.")
        else:
            raise ValueError("It is not a Parquet, Arrow IPC or .npy file.")
        return source
