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


class Origin(NamedTuple):
    #: A hash of the input's folder, since a result that is passed on should not tell the user's paths.
    folder: str
    #: The input's name in that folder. It is empty if the input is not one file.
    name: str

    @classmethod
    def of(cls, source: Source) -> Origin:
        folder, name = ("\n".join(source.stamps), "") if source.path is None else os.path.split(source.path)
        return cls(sha256(os.fsencode(folder)).hexdigest()[:16], name)

    @classmethod
    def stored_in(cls, metadata: Mapping[bytes, bytes] | None) -> Origin | None:
        """From the key-value metadata of a Parquet file."""
        note = (metadata or {}).get(_KEY.encode())
        return None if note is None else cls(*map(str, json.loads(note)))

    def as_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(self)}
