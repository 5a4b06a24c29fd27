"""What all plots share: the Axes, the clusters' colours, and users' text."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from numpy.typing import NDArray

_MAX_NAME_LENGTH = 40
#: A column name with `$` or `_` must not be parsed as TeX, whatever matplotlib's settings.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def axes_for(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return pyplot.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def colors_of(labels: NDArray[Any], n_clusters: int) -> Any:
    palette = colormaps["tab10" if n_clusters <= 10 else "tab20"]
    return palette(labels % palette.N)


def tick_step(n_clusters: int) -> int:
    return 1 if n_clusters <= 25 else 5 * -(-n_clusters // 125)


def readable(names: Iterable[Any]) -> list[str]:
    """Fit each name on one short line. Names that would then look alike keep the part where they differ."""
    lines = [" ".join(_CONTROL.sub(" ", str(name)).split()) for name in names]
    groups: dict[str, set[str]] = {}
    for line in lines:
        groups.setdefault(_shortened(line), set()).add(line)
    return [_shortened(line, groups[_shortened(line)] - {line}) for line in lines]


def _shortened(name: str, similar: Collection[str] = ()) -> str:
    """A long name keeps its start, and either its end or the part where it differs from `similar` names."""
    half = _MAX_NAME_LENGTH // 2
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    shared = max((_shared_length(name, other) for other in similar), default=len(name))
    start = min(max(shared - half // 2, half), len(name) - half)
    rest = name[start:] if start + half == len(name) else f"{name[start : start + half - 1]}…"
    return f"{name[: half - 1]}…{rest}" if shared >= half else f"{name[: _MAX_NAME_LENGTH - 1]}…"


def _shared_length(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(name), len(other)))
