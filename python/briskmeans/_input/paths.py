"""Recognises files that were passed in place of their rows, so that the refusal can point to `scan`."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

#: The endings of the files that `scan` takes from a folder.
SUFFIXES = (".parquet", ".parq", ".pq", ".arrow", ".arrows", ".feather", ".ipc", ".npy")


def is_dataset(X: Any) -> bool:
    module = sys.modules.get("pyarrow.dataset")
    return module is not None and isinstance(X, module.Dataset)


def refuse_paths(X: Any, name: str) -> None:
    advice = f"To read it where it is, pass briskmeans.scan({name})."
    first = X[0] if isinstance(X, list | tuple) and X else None
    if isinstance(X, str | os.PathLike):
        raise TypeError(f"{name} is a path or a text, and not an array. {advice}")
    if is_dataset(X):
        raise TypeError(f"{name} is a pyarrow dataset. {advice}")
    if isinstance(first, os.PathLike) or (isinstance(first, str) and first.lower().endswith(SUFFIXES)):
        raise TypeError(f"{name} is a list of paths. {advice}")
    if isinstance(first, np.ndarray) and first.ndim == 2:
        raise ValueError(f"{name} is a list of 2-D arrays, and not one array. {advice}")
