"""A single progress bar for a whole call, however many stages, runs or fits that call has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Progress:
    """A tqdm bar, if `shown`, that never goes back. It ends complete, unless the block raises an exception.

    It gives no time left, since nobody knows how many passes a run will take.
    """

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self._bar: Any = None
        self._stages: set[str] = set()
        self._title, self._start, self._width = "", 0.0, 1.0

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, exception: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            if exception is None:
                self._bar.n = self._bar.total
            self._bar.close()

    @contextmanager
    def part(self, title: str, index: int, count: int) -> Iterator[Progress]:
        """Within the block, all progress is that of one of `count` equal parts."""
        self._title, self._start, self._width = f"{title}, ", index / count, 1 / count
        yield self
        self._title, self._start, self._width = "", 0.0, 1.0

    def count(self, stage: str, done: int, total: int, detail: str = "") -> None:
        self.show(stage, done / total, f"{done}/{total}{detail}")

    def show(self, stage: str, fraction: float, detail: str) -> None:
        if not self.shown:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            layout = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}{postfix}]"
            self._bar = tqdm(desc=stage, total=1000, miniters=0, bar_format=layout)
        bar = self._bar
        bar.set_description_str(stage, refresh=False)
        bar.set_postfix_str(self._title + detail, refresh=False)
        bar.update(max(int(bar.total * (self._start + self._width * fraction)) - bar.n, 0))
        if stage not in self._stages:
            self._stages.add(stage)
            bar.refresh()
