"""A single progress bar for a whole call, however many stages, runs or fits that call has."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Progress:
    """A tqdm bar, if `shown`, that never goes back. It ends complete, unless the block raises an exception.

    The time left is that of the current stage, since nobody knows how many passes a run will take. `check` is
    called at each update, whether or not the bar is shown, and may end the call with an exception.
    """

    def __init__(self, shown: bool, check: Callable[[], None] | None = None) -> None:
        self._shown, self._check = shown, check
        self.wants_updates = shown or check is not None
        self._bar: Any = None
        self._stages: set[str] = set()
        self._title, self._start, self._width = "", 0.0, 1.0
        #: The stage that is being counted, with the count and the time at which it was first seen.
        self._counted = "", 0, 0.0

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

    @contextmanager
    def next_stage(self, share: float) -> Iterator[None]:
        """The block's progress takes a share of what is left of the bar, and all later progress the rest."""
        self._start = self._start if self._bar is None else self._bar.n / self._bar.total
        self._width = share * (1 - self._start)
        yield
        self._start += self._width
        self._width = 1 - self._start

    def count(self, stage: str, done: int, total: int, detail: str = "") -> None:
        self.show(stage, done / total, f"{done:,}/{total:,}{detail}{self.time_left(stage, done, total)}")

    def time_left(self, stage: str, done: int, total: int, *, may_end_early: bool = False) -> str:
        """Text to append to a detail, from the pace of the stage so far. It is empty until that is known."""
        counted, first, began = self._counted
        if stage != counted or done <= first:
            self._counted = stage, done, time.monotonic()
            return ""
        if done == total:
            return ""
        minutes, seconds = divmod(round((time.monotonic() - began) / (done - first) * (total - done)), 60)
        clock = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else f"{minutes:02}"
        return f", {'up to ' * may_end_early}{clock}:{seconds:02} left"

    def show(self, stage: str, fraction: float, detail: str) -> None:
        if self._check is not None:
            self._check()
        if not self._shown:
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
