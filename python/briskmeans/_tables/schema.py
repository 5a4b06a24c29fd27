"""What a `TableKMeans` knows of its table's columns, and where each is in a centre."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timezone, tzinfo
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, TypeAlias, get_args
from zoneinfo import ZoneInfo

from .units import Unit
from .values import Key

#: An "empty" column has no value in the fit, or has the weight 0 and cannot be read.
Kind: TypeAlias = Literal["number", "date", "duration", "time", "category", "empty"]
Library: TypeAlias = Literal["numpy", "pandas", "polars", "pyarrow"]


@dataclass(frozen=True)
class Column:
    #: Its label, or in an array its position.
    name: Key
    position: int
    kind: Kind
    weight: float
    #: A category's levels, in rising order, with numbers before text.
    levels: list[Key] = field(default_factory=list)
    #: The name of a date's time zone, if it has one.
    zone: str | None = None

    @property
    def unit(self) -> Unit:
        if self.kind == "category" or self.kind == "empty":
            return Unit()
        if self.zone is not None:
            # A system may have no list of zones. That changes only how a date is shown.
            with suppress(LookupError, OSError, ValueError):
                return Unit(self.kind, ZoneInfo(self.zone))
        return Unit(self.kind, None if self.zone is None else timezone.utc)

    @cached_property
    def codes(self) -> dict[Key, int]:
        return {level: code for code, level in enumerate(self.levels)}


def zone_name(zone: tzinfo | None) -> str | None:
    """A zone that has no name, such as a fixed offset, counts as UTC. pytz calls the name `zone`."""
    return None if zone is None else getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"


@dataclass(frozen=True)
class Schema:
    #: In the order of rule 18: those with means, then the categories, and then the empty ones.
    columns: list[Column]
    #: That of the fit's table. Only "numpy" has no labels.
    library: Library

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> Schema:
        """The inverse of `plain`. The values may come from an untrusted file."""
        schema = cls([Column(**column) for column in stored["columns"]], stored["library"])
        ranks = [rank_of(column.kind) for column in schema.columns]
        keys = [key for column in schema.columns for key in (column.name, *column.levels)]
        if not (
            schema.library in get_args(Library)
            and ranks == sorted(ranks)
            and sorted(column.position for column in schema.columns) == list(range(len(ranks)))
            and all(isinstance(key, str | int | float) for key in keys)
            and all(bool(column.levels) == (column.kind == "category") for column in schema.columns)
            and all(column.weight >= 0 and isinstance(column.zone, str | None) for column in schema.columns)
        ):
            raise ValueError("the columns are not those of a fit.")
        return schema

    def plain(self) -> dict[str, Any]:
        """The form in a pickle and in a model file."""
        names = Column.__dataclass_fields__
        columns = [{name: getattr(column, name) for name in names} for column in self.columns]
        return {"columns": columns, "library": self.library}

    @cached_property
    def used(self) -> list[Column]:
        """The columns that the core gets."""
        return [column for column in self.columns if column.kind != "empty"]

    @cached_property
    def in_table_order(self) -> list[Column]:
        return sorted(self.columns, key=lambda column: column.position)

    @cached_property
    def layout(self) -> tuple[int, list[int]]:
        """The number of columns that have a mean, and the number of levels of each category."""
        n_levels = [len(column.levels) for column in self.used if column.levels]
        return len(self.used) - len(n_levels), n_levels

    def features(self) -> Iterator[tuple[Column, slice]]:
        """Each of the `used` columns, with the part of a centre that has its mean or its shares."""
        ends = accumulate((len(column.levels) or 1 for column in self.used), initial=0)
        return zip(self.used, (slice(*pair) for pair in pairwise(ends)), strict=True)


def rank_of(kind: Kind) -> int:
    return {"number": 0, "date": 0, "duration": 0, "time": 0, "category": 1, "empty": 2}[kind]
