"""Long arrays in slices, since Ctrl-C is heard only between two calls of NumPy."""

from __future__ import annotations

from collections.abc import Iterator

_CELLS = 1 << 20


def slices(n_rows: int, row_cells: int = 1) -> Iterator[slice]:
    """Consecutive slices of rows, each of about a million cells."""
    step = max(_CELLS // max(row_cells, 1), 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))
