"""The note in each result of `Scan.write` that says which input it came from.

It lets `write` replace its own earlier result and nothing else, and lets a scan of a folder leave out results
that lie beside their inputs.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from .sources import Source

_KEY = "briskmeans.origin"


def hashed(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]


def folder_hash(folder: str | os.PathLike[str]) -> str:
    """A result has only this of its input's folder, so that passing it on does not tell the user's paths."""
    return hashed(os.fsencode(os.path.realpath(folder)))


class Origin(NamedTuple):
    #: The `folder_hash` of the input. If the input is not one file, it is a hash of all its files' paths.
    folder: str
    #: The input's name in that folder. It is empty if the input is not one file.
    name: str
    #: A hash that tells different rows apart. It is empty if the input is a whole file.
    rows: str = ""

    @classmethod
    def of(cls, source: Source) -> Origin:
        """The origin without `rows`."""
        if source.path is None:
            return cls(hashed(os.fsencode("\n".join(source.stamps))), "")
        folder, name = os.path.split(source.path)
        return cls(folder_hash(folder), name)

    @classmethod
    def stored_in(cls, metadata: Mapping[bytes, bytes] | None) -> Origin | None:
        """From the key-value metadata of a Parquet file."""
        note = (metadata or {}).get(_KEY.encode())
        return None if note is None else cls(*map(str, json.loads(note)))

    def as_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(self)}
