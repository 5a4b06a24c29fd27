"""Tells the user how to install an optional dependency that is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the imports that only this extra of pyproject.toml provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        advice = f'Install it with: pip install "briskmeans[{extra}]"'
        raise ModuleNotFoundError(f"{feature} needs {missing}. {advice}", name=error.name) from error
