"""Converts dates, durations and times of day to seconds, so that they have a mean, and formats such means."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SECOND = np.timedelta64(1, "s")
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_DURATIONS = {"days": _DAY, "hours": _HOUR, "minutes": _MINUTE, "seconds": 1}


class Unit(NamedTuple):
    """What a number stands for. Dates count from 1970 in UTC, and times of day from midnight."""

    kind: Literal["number", "date", "duration", "time"] = "number"
    zone: tzinfo | None = None

    def format(self, value: float, precision: float) -> str:
        """`value`, with enough digits to show a difference of `precision`."""
        if self.kind == "date":
            return _format_date(value, precision, self.zone)
        if self.kind == "time":
            return _format_clock(_EPOCH + timedelta(seconds=value), precision)
        if self.kind == "duration":
            name = next((name for name, length in _DURATIONS.items() if abs(value) >= length), "seconds")
            return f"{_format_number(value / _DURATIONS[name], precision / _DURATIONS[name])} {name}"
        return _format_number(value, precision)


def as_number(cell: Any) -> tuple[float, Unit] | None:
    """A cell as a number, or `None` if values of its type have no mean. Text in ISO 8601 is a date."""
    # A pandas Period counts as the moment at which it starts.
    cell = getattr(cell, "start_time", cell)
    if isinstance(cell, str) and _ISO_DATE.match(cell):
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell.replace("Z", "+00:00"))
    if isinstance(cell, np.datetime64 | np.timedelta64):
        numbers, unit = in_seconds(np.array([cell]))
        return float(numbers[0]), unit
    if isinstance(cell, Real | Decimal | np.bool_):
        return float(cell), Unit()
    if isinstance(cell, datetime):
        moment = cell if cell.tzinfo else cell.replace(tzinfo=timezone.utc)
        return moment.timestamp(), Unit("date", cell.tzinfo)
    if isinstance(cell, date):
        return (cell - _EPOCH.date()).total_seconds(), Unit("date")
    if isinstance(cell, timedelta):
        return cell.total_seconds(), Unit("duration")
    if isinstance(cell, time):
        return cell.hour * _HOUR + cell.minute * _MINUTE + cell.second + cell.microsecond / 1e6, Unit("time")
    return None


def parse_number(cell: Any) -> float:
    """`float(cell)`, or NaN if that fails."""
    with suppress(TypeError, ValueError):
        return float(cell)
    return np.nan


def in_seconds(times: NDArray[Any], zone: tzinfo | None = None) -> tuple[NDArray[np.float64], Unit]:
    """An array of datetime64 or timedelta64 as numbers, with NaN for NaT."""
    is_duration = times.dtype.kind == "m"
    spans = times if is_duration else times - np.datetime64(0, "s")
    # Whole seconds are split off first, so that the same moment gives the same float at every resolution.
    with np.errstate(invalid="ignore"):
        whole, rest = np.divmod(spans, _SECOND)
    return whole + rest / _SECOND, Unit("duration") if is_duration else Unit("date", zone)


def _format_number(value: float, precision: float) -> str:
    """At least three significant digits. A value far below `precision` is rounding error, and prints as 0."""
    if abs(value) < 1e-6 * precision < np.inf:
        return "0"
    with np.errstate(divide="ignore", invalid="ignore"):
        size, step = np.floor(np.log10([abs(value), precision]))
        digits = int(np.clip(np.nan_to_num(size - step + 1, posinf=0), 3, 15))
    return f"{value:,.0f}" if digits - 1 <= size < 15 else f"{value:,.{digits}g}"


def _format_date(value: float, precision: float, zone: tzinfo | None) -> str:
    try:
        moment = (_EPOCH + timedelta(seconds=value)).astimezone(zone or timezone.utc)
    except OverflowError:
        # Python's dates are limited to the years 1 to 9999, and NumPy's are not.
        return str(np.datetime64(int(value // _DAY), "D"))
    if precision >= _DAY:
        return moment.date().isoformat()
    return f"{moment.date()} {_format_clock(moment, precision)} {moment.tzname() if zone else ''}".rstrip()


def _format_clock(moment: datetime, precision: float) -> str:
    shown = "microseconds" if 0 < precision < 1 else "seconds" if precision < _MINUTE else "minutes"
    return moment.time().isoformat(shown)
