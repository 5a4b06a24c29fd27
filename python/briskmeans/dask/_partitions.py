"""The rows of a fit on the workers, and how a question reaches them all.

Dask owns each `Partition`, so its caches go wherever Dask drops it: when it is spilled or moved, when its
worker dies, and when the fit lets go of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple
from uuid import uuid4

from dask.base import get_scheduler, persist
from dask.delayed import delayed
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef

from .. import _native
from .._data import Data
from .._input import as_matrix
from .._options import Options
from ._blocks import Blocks, split_weights

#: The replies that one task merges.
_FAN_IN = 8


class Terms(NamedTuple):
    """What all partitions of a fit share."""

    options: Options
    n_threads: int
    survey: bytes | None = None


class Partition:
    """A block of rows, with codes and bounds that may vanish at any time."""

    def __init__(self, block: Any, n_clusters: int) -> None:
        self.n_samples: int = block.shape[0]
        self._matrix = as_matrix(block) if self.n_samples else None
        self._n_clusters = n_clusters
        self._data: Data | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_data": None}

    def __sizeof__(self) -> int:
        """Dask asks once, before the caches exist, so this is what the default algorithm will need."""
        if self._matrix is None:
            return 0
        n_features = self._matrix.shape[1]
        caches = self.n_samples * (n_features + min(self._n_clusters // 4, 512) + 64)
        return int(sizeof(self._matrix) + caches + 24 * self._n_clusters * n_features)

    def survey(self, weights: Any, first_row: int, terms: Terms) -> bytes | ValueError:
        """A fault is returned and not raised, so that the first of several is the one reported."""
        try:
            return self._open(weights, first_row, terms).native.survey()
        except ValueError as fault:
            return fault

    def answer(self, weights: Any, first_row: int, terms: Terms, question: bytes) -> bytes:
        data = self._data = self._data or self._open(weights, first_row, terms)
        return data.native.answer(terms.options, question)

    def _open(self, weights: Any, first_row: int, terms: Terms) -> Data:
        metric = terms.options.metric
        return Data(self._matrix, weights, metric, terms.n_threads, first_row=first_row, survey=terms.survey)


def _merge_surveys(*surveys: Any) -> bytes | ValueError:
    faults = [survey for survey in surveys if isinstance(survey, ValueError)]
    return faults[0] if faults else _native.merge_surveys(surveys)


def _merge_replies(*replies: bytes) -> bytes:
    return _native.merge_replies(replies)


class Partitions:
    """Loads the blocks, and holds them until `close`."""

    def __init__(self) -> None:
        self._graph: dict[Any, Any] = {}
        self._arguments: list[tuple[Any, Any, int]] = []

    def load(self, blocks: Blocks, sample_weight: Any, terms: Terms) -> bytes:
        """Returns the survey of all rows."""
        parts = self._hold([delayed(Partition)(part, terms.options.n_clusters) for part in blocks.parts])
        self._get = get_scheduler(collections=[blocks.whole])
        sizes = self._run([(getattr, part, "n_samples") for part in parts])
        parts, sizes = (
            [part for part, size in zip(parts, sizes, strict=True) if size],
            list(filter(None, sizes)),
        )
        if not parts:
            raise ValueError(f"X is empty: it has 0 sample(s) and {blocks.n_features} feature(s).")
        weights = split_weights(sample_weight, sizes)
        weights = weights if sample_weight is None else self._hold(weights)
        self._arguments = list(zip(parts, weights, accumulate(sizes, initial=0), strict=False))
        survey = _merge_surveys(*self._gather(Partition.survey, _merge_surveys, terms))
        if isinstance(survey, ValueError):
            raise survey
        self._terms = terms._replace(survey=survey)
        return survey

    def ask(self, question: bytes) -> list[bytes]:
        """A few replies that together cover all rows."""
        return self._gather(Partition.answer, _merge_replies, self._terms, question)

    def close(self) -> None:
        self._graph.clear()

    def _hold(self, lazy: Sequence[Any]) -> list[TaskRef]:
        held = persist(*lazy)
        for item in held:
            self._graph.update(item.dask)
        return [TaskRef(item.key) for item in held]

    def _gather(self, method: Callable[..., Any], merge: Callable[..., Any], *shared: Any) -> list[Any]:
        return self._run([(method, *arguments) for arguments in self._arguments], shared, merge)

    def _run(
        self,
        calls: Sequence[tuple[Any, ...]],
        shared: Sequence[Any] = (),
        merge: Callable[..., Any] | None = None,
    ) -> list[Any]:
        """Makes each call with the `shared` arguments added, and merges the results up a tree."""
        name, graph = f"briskmeans-{uuid4().hex}", dict(self._graph)
        if len(calls) > _FAN_IN:
            # A node of its own travels once to each worker, but costs the scheduler one more round.
            nodes = [DataNode((f"question-{name}", index), value) for index, value in enumerate(shared)]
            graph.update({node.key: node for node in nodes})
            shared = [node.ref() for node in nodes]
        level = [Task((name, index), *call, *shared) for index, call in enumerate(calls)]
        graph.update({task.key: task for task in level})
        while merge and len(level) > _FAN_IN:
            groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
            level = [
                Task((f"merge-{name}", len(graph) + index), merge, *(task.ref() for task in group))
                for index, group in enumerate(groups)
            ]
            graph.update({task.key: task for task in level})
        return list(self._get(graph, [task.key for task in level]))
