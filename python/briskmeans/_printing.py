"""`ColumnDict`, a dict of columns that prints as a table in a terminal and in a notebook."""

from __future__ import annotations

from html import escape
from numbers import Integral, Real
from typing import Any
from unicodedata import combining, east_asian_width

import numpy as np
from numpy.typing import NDArray

#: Of a longer or a wider table, only the first and the last rows or columns are shown.
_MAX_ROWS, _MAX_COLUMNS = 60, 20
_MAX_CELL_LENGTH = 300
_GAP = "..."


class ColumnDict(dict[Any, NDArray[Any]]):
    """A dict of arrays of one length, as `pandas.DataFrame` takes it."""

    #: The title of a first column that numbers the rows, if the table has one.
    _index: str | None = "cluster"
    #: The keys that are named below the table, in place of being shown.
    _hidden: tuple[str, ...] = ()

    def __repr__(self) -> str:
        columns = self._texts()
        padded = [_padded(cells, is_text) for cells, is_text in columns]
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        def row(tag: str, index: int) -> str:
            sides = [(escape(cells[index]), "left" if is_text else "right") for cells, is_text in columns]
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align: {side}">{text}</{tag}>' for text, side in sides)
                + "</tr>"
            )

        columns = self._texts()
        body = "".join(row("td", index) for index in range(1, len(columns[0][0]) if columns else 0))
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes())
        # These classes keep MathJax 2 and 3 from reading the text between two dollar signs as TeX.
        table = f'<table class="dataframe"><thead>{row("th", 0)}</thead><tbody>{body}</tbody></table>'
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'

    def _notes(self) -> list[str]:
        hidden = [key for key in self._hidden if key in self]
        return [f"Not shown: {', '.join(hidden)}"] if hidden else []

    def _texts(self) -> list[tuple[list[str], bool]]:
        """Each shown column's title and cells, and whether it is text."""
        keys = [key for key in self if key not in self._hidden]
        # A user may have added a column of any length, or a single value.
        arrays = {key: _as_sequence(self[key]) for key in keys}
        n_rows = max(map(len, arrays.values()), default=0)
        rows = _abridged(list(range(n_rows)), _MAX_ROWS)
        columns: list[tuple[Any, Any]] = [(self._index, range(n_rows))] if self._index else []
        columns += [
            (_GAP, []) if key is None else (key, arrays[key]) for key in _abridged(keys, _MAX_COLUMNS)
        ]
        return [_column_texts(title, values, rows) for title, values in columns]


def _as_sequence(values: Any) -> Any:
    return values if isinstance(values, list) else np.atleast_1d(np.asarray(values))


def _abridged(items: list[Any], limit: int) -> list[Any]:
    """`None` stands for the items that are left out."""
    return items if len(items) <= limit else [*items[: limit // 2], None, *items[-limit // 2 :]]


def _column_texts(title: Any, values: Any, rows: list[int | None]) -> tuple[list[str], bool]:
    cells = [_GAP if row is None or row >= len(values) else values[row] for row in rows]
    numbers = [cell for cell in cells if isinstance(cell, Real) and not isinstance(cell, Integral)]
    # All numbers of a column get the same decimals. Those give the largest four digits, and within limits the
    # smallest two.
    sizes = [
        int(np.floor(np.log10(abs(float(number))))) for number in numbers if 0 < abs(float(number)) < np.inf
    ] or [0]
    decimals = max(3 - max(sizes), min(1 - min(sizes), 2))
    style = f",.{max(decimals, 0)}f" if -12 < 3 - max(sizes) < 8 else ".3e"
    # A value that rounds to zero is shown without its sign.
    cells = [
        abs(cell) if isinstance(cell, float) and float(format(cell, style).replace(",", "")) == 0 else cell
        for cell in cells
    ]
    texts = [
        f"{cell:,}"
        if isinstance(cell, Integral)
        else format(cell, style)
        if isinstance(cell, Real)
        else _plain(cell)
        for cell in cells
    ]
    return [_plain(title), *texts], not any(isinstance(cell, Real) for cell in cells)


def _plain(value: Any) -> str:
    """Text on one line. Control characters are escaped, since a terminal would obey them."""
    text = str(value)
    text = text if len(text) <= _MAX_CELL_LENGTH else text[:_MAX_CELL_LENGTH] + _GAP
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _padded(cells: list[str], is_text: bool) -> list[str]:
    widths = [
        sum((not combining(letter)) + (east_asian_width(letter) in "WF") for letter in cell) for cell in cells
    ]
    fills = [" " * (max(widths) - width) for width in widths]
    return [cell + fill if is_text else fill + cell for cell, fill in zip(cells, fills, strict=True)]
