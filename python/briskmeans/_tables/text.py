"""Tells text that is a category from text that only got to be text, such as numbers with one bad cell.

As a category, such a column would lose its order without any sign of that. Parsing it would be a guess:
"1,200" and "03/04/21" each have two readings. So it is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from .levels import MISSING, Levels
from .units import as_number
from .values import Key, as_key

#: A column with more values than this is refused if at least this share of them are distinct.
_MAX_UNCHECKED_VALUES, _DISTINCT_SHARE = 100, 0.9
_MAX_LISTED = 5
_MAX_EXAMPLE_LENGTH = 60

_CURRENCY = r"(?:[a-z]{0,2}[$¢£¥\u20a0-\u20bf]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|(?:kr|rs|fr)\.?|zł)"
_DIGITS = r"(?:(?:\d{1,3}(?:[\s,.'\u2019]\d{2,3})*[\s,.'\u2019]\d{3}|\d+)(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_SIGN = r"[-+\u2212]?\s?"
#: Spreadsheets put ' or =" before a number that is to stay text, and brackets around a negative one.
_AMOUNT = rf"""(?:'|="|[<>~]=?)?{_SIGN}(?:{_CURRENCY}\s*)?\(?{_SIGN}(?:{_CURRENCY}\s*)?{_DIGITS}"""
_NUMBER = rf"""{_AMOUNT}\s?(?:%|{_CURRENCY})?[-)"]?"""
_MONTH = r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
_MONTH += r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?\s?(?:[ap]m)?\s?(?:z|utc|gmt|[a-z]{1,3}t|[a-z]+/[a-z_]+)?"
_CLOCK += r"(?:[-+]\d\d(?::?\d\d)?)?"
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    rf"\d\d?[-/.]\s?\d\d?[-/.]\s?{_YEAR}",
    r"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])",
    r"(?:0?[1-9]|1[0-2])/(?:19|20)\d\d",
    rf"{_DAY}[-/ ]?{_MONTH}(?:,?[-/ ]?{_YEAR})?",
    rf"\d{{4}}[-/ ]{_MONTH}(?:[-/ ]{_DAY})?",
    rf"{_MONTH}[- ]+(?:{_DAY},? )?(?:{_CLOCK} )?(?:{_YEAR}|{_DAY})",
    r"\d{4}年\d\d?月\d\d?日",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_MOMENT = rf"{_WEEKDAY}(?:{'|'.join(_DATES)})(?:(?:t|:|,? +(?:at )?)(?:{_CLOCK}|\d\d?\.\d\d))?"
_TIME = rf"{_MOMENT}|(?:-?\d+ days?,? \+?)?{_CLOCK}"
_READING = re.compile(rf"\s*(?:(?P<numbers>{_NUMBER})|(?P<dates>{_TIME}))\s*", re.IGNORECASE)
#: A number with a unit, such as "12 kg". "4th" is none.
_QUANTITY = re.compile(
    rf"\s*{_AMOUNT}\s?(?!(?:st|nd|rd|th)\b)(?P<unit>[^\d\s.,][^\d]{{0,9}}?)\s*", re.IGNORECASE
)
#: Up to this number of values with one unit are levels, such as "36 months" and "60 months".
_MAX_QUANTITIES = 12
#: Longer text is neither a number nor a date, and could make the pattern slow.
_MAX_READ_LENGTH = 64

_REMEDIES = {
    "numbers": "Convert it to numbers, without any unit or separator, or drop it if it is an ID. A file's "
    "marks for missing values and its decimal sign are na_values= and decimal= in pandas, and null_values= "
    "and decimal_comma= in Polars.",
    "dates": "Convert it with pandas.to_datetime or Polars' str.to_datetime, and give them its format.",
}


def refuse_unless_category(levels: Levels, label: Key, name: str) -> None:
    """Refuse a column that is mostly numbers or dates, or whose values are nearly all distinct."""
    if len(levels.values) == 1:
        return
    readings = np.array([_reading(value) for value in levels.values], object)
    readings[_quantities(levels.values, readings)] = "numbers"
    as_category = f"categorical=[{label!r}]"
    if (readings != "").any():
        counts = np.bincount(levels.codes + 1, minlength=len(readings) + 1)[1:]
        for reading, remedy in _REMEDIES.items():
            fits = readings == reading
            # The second test finds a column that is mostly "n/a", and otherwise numbers.
            if 2 * counts[fits].sum() > counts.sum() or 3 * fits.sum() >= 2 * len(fits):
                # The longest value is the likeliest to show a decimal comma or a currency sign.
                example = max(
                    (levels.values[code] for code in np.flatnonzero(fits)[:1000]),
                    key=lambda value: len(str(value)),
                )
                others = _listed(levels.values[code] for code in np.flatnonzero(~fits))
                found = f"{reading} such as {_shown(example)}" + (
                    f", mixed with {others}" if others else " as text"
                )
                raise ValueError(
                    f"{name} holds {found}. {remedy} If they are codes or labels, pass {as_category}."
                )
    if len(levels.values) >= _DISTINCT_SHARE * _MAX_UNCHECKED_VALUES:
        n_values = np.count_nonzero(levels.codes != MISSING)
        if n_values > _MAX_UNCHECKED_VALUES and len(levels.values) >= _DISTINCT_SHARE * n_values:
            raise ValueError(
                f"{name} has {len(levels.values):,} distinct values among {n_values:,}, such as "
                f"{_shown(levels.values[0])}, so it looks like identifiers or free text. Drop it, or pass "
                f"column_weights={{{label!r}: 0}}. If it is a category, pass {as_category}."
            )


def near_duplicates(levels: Iterable[Key], among: set[Key] | None = None) -> str:
    """Lists the groups of levels that differ only in case or outer spaces, and have a level in `among`."""
    groups: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            # An accent may be a letter of its own, and a full stop may end a cell.
            groups.setdefault(normalize("NFKC", level).casefold().strip().rstrip("."), []).append(level)
    found = [
        group for group in groups.values() if len(group) > 1 and (among is None or among.intersection(group))
    ]
    more = [f"and {len(found) - _MAX_LISTED} more"] * (len(found) > _MAX_LISTED)
    return "; ".join([*map(_listed, found[:_MAX_LISTED]), *more])


def odd_value(values: list[Any]) -> str:
    """The value that most likely kept a column from being read as numbers or dates."""
    return _shown(next((value for value in values if not _reading(value)), values[0]))


def _quantities(values: list[Any], readings: NDArray[Any]) -> list[int]:
    """The positions of the numbers with the commonest unit, if they are too many to be levels."""
    by_unit: dict[str, list[int]] = {}
    for code, (value, reading) in enumerate(zip(values, readings, strict=True)):
        is_unread = isinstance(value, str) and not reading and len(value) <= _MAX_READ_LENGTH
        if is_unread and (found := _QUANTITY.fullmatch(value)):
            by_unit.setdefault(found["unit"], []).append(code)
    codes = max(by_unit.values(), key=len, default=[])
    return codes if len(codes) > _MAX_QUANTITIES else []


def _reading(value: Any) -> str:
    """What a value is or looks like: "numbers", "dates", or an empty string for anything else."""
    if isinstance(value, str):
        found = _READING.fullmatch(value) if len(value) <= _MAX_READ_LENGTH else None
        return "" if found is None else str(found.lastgroup)
    if isinstance(value, bool | np.bool_) or (number := as_number(value)) is None:
        return ""
    return "numbers" if number[1].kind == "number" else "dates"


def _listed(values: Iterable[Any]) -> str:
    shown = list(map(_shown, islice(values, _MAX_LISTED + 1)))
    return ", ".join(shown[:_MAX_LISTED] + ["..."] * (len(shown) > _MAX_LISTED))


def _shown(value: Any) -> str:
    key = as_key(value)
    is_long = isinstance(key, str) and len(key) > _MAX_EXAMPLE_LENGTH
    return repr(f"{str(key)[:_MAX_EXAMPLE_LENGTH]}..." if is_long else key)
