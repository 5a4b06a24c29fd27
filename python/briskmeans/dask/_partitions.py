"""The rows of a fit on the workers, and how a request reaches them all.

Dask owns each `Partition`, so its caches go wherever Dask drops it: when it is spilled or moved, when its
worker dies, and when the fit lets go of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from itertools import accumulate, pairwise
from math import fsum
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.base import get_scheduler, persist
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import NDArray

from .. import _native
from .._bridge.codebook import Codebook
from .._bridge.data import Data
from .._bridge.options import Options
from .._input.table import Table, as_table, as_vector, as_weights
from .._types import Floats
from ._blocks import Blocks, in_partition, lazily

#: The responses that one task merges.
_FAN_IN = 8


class FitSettings(NamedTuple):
    """What all partitions of a fit share."""

    options: Options
    n_threads: int
    stats: bytes | None = None


class Partition:
    """A block of rows and their weights, with encoded rows and bounds that may vanish at any time."""

    def __init__(self, pair: tuple[Any, Any], labels: list[Any] | None, n_clusters: int) -> None:
        block, weights = pair
        self.n_samples: int = block.shape[0]
        self._table = Table(as_table(block).matrix, labels) if self.n_samples else None
        self._weights = as_weights(weights, self.n_samples)
        self._n_clusters = n_clusters
        self._data: Data | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_data": None}

    def __sizeof__(self) -> int:
        """Dask asks once, before the caches exist, so this is what the default algorithm will need."""
        if self._table is None:
            return 0
        n_features = self._table.matrix.shape[1]
        caches = self.n_samples * (n_features + min(self._n_clusters // 4, 512) + 64)
        stored = sizeof(self._table.matrix) + 2 * sizeof(self._weights)
        return int(stored + caches + 24 * self._n_clusters * n_features)

    def with_weights(self, skipped: int, *pieces: NDArray[Any]) -> Partition:
        """The same rows, with the weights that follow the first `skipped` of some consecutive `pieces`."""
        weighted, end = copy(self), skipped + self.n_samples
        starts = accumulate(map(len, pieces), initial=0)
        own = [
            piece[max(skipped - start, 0) : end - start] for piece, start in zip(pieces, starts, strict=False)
        ]
        weighted._weights = as_weights(np.concatenate(own), self.n_samples)
        return weighted

    def stats(self, first_row: int, settings: FitSettings) -> bytes | ValueError:
        """A fault is returned and not raised, so that the first of several is the one reported."""
        try:
            data = self._open(first_row, settings)
            data.native.check_algorithm(settings.options)
            return data.native.stats()
        except ValueError as fault:
            return fault

    def respond(self, first_row: int, settings: FitSettings, request: bytes) -> bytes:
        data = self._data = self._data or self._open(first_row, settings)
        return data.native.respond(settings.options, request)

    def inertia(self, first_row: int, settings: FitSettings, centers: Floats) -> float:
        codebook = Codebook(centers, settings.options.metric)
        return self._open(first_row, settings).labels_and_inertia(codebook)[1]

    def _open(self, first_row: int, settings: FitSettings) -> Data:
        # Dask may have moved or spilled the arrays, which can leave them unaligned.
        assert self._table is not None
        table = Table(as_table(self._table.matrix).matrix, self._table.labels)
        metric = settings.options.metric
        return Data(
            table, self._weights, metric, settings.n_threads, first_row=first_row, stats=settings.stats
        )


def _merge_stats(*parts: Any) -> bytes | ValueError:
    faults = [part for part in parts if isinstance(part, ValueError)]
    return faults[0] if faults else _native.merge_stats(parts)


def _merge_responses(*responses: bytes) -> bytes:
    return _native.merge_responses(responses)


def _for_each(function: Callable[..., Any], parts: list[Any], *shared: Any) -> list[Any]:
    return [lazily(in_partition, number, function, part, *shared) for number, part in enumerate(parts)]


def _length(item: Partition | NDArray[Any]) -> int:
    return item.n_samples if isinstance(item, Partition) else len(item)


def _weighted(part: Any, start: int, end: int, pieces: list[Any], piece_starts: NDArray[Any]) -> Any:
    """A partition of the rows from `start` to `end`, with its share of the weights."""
    first, stop = piece_starts.searchsorted(start, "right") - 1, piece_starts.searchsorted(end)
    return lazily(Partition.with_weights, part, int(start - piece_starts[first]), *pieces[first:stop])


class Partitions:
    """Loads the blocks, and holds them until `close`."""

    def __init__(self) -> None:
        self._graph: dict[Any, Any] = {}
        self._arguments: list[tuple[TaskRef, int]] = []

    def load(self, blocks: Blocks, sample_weight: Any, n_clusters: int) -> None:
        pairs, pieces = blocks.weighted_parts(sample_weight)
        parts = _for_each(Partition, pairs, blocks.labels, n_clusters)
        held = self._hold([*parts, *_for_each(as_vector, pieces, "sample_weight")])
        self._get = get_scheduler(collections=[blocks.whole])
        sizes = self._run([(_length, TaskRef(item.key)) for item in held])
        parts, pieces = held[: len(parts)], held[len(parts) :]
        starts, piece_starts = np.cumsum([0, *sizes[: len(parts)]]), np.cumsum([0, *sizes[len(parts) :]])
        if starts[-1] == 0:
            raise ValueError(f"X is empty: it has 0 sample(s) and {blocks.n_features} feature(s).")
        bounds = zip(parts, pairwise(starts.tolist()), strict=True)
        spans = [(part, start, end) for part, (start, end) in bounds if start < end]
        parts = [part for part, _, _ in spans]
        if pieces:
            if piece_starts[-1] != starts[-1]:
                raise ValueError(f"sample_weight.shape == ({piece_starts[-1]},), expected ({starts[-1]},)!")
            parts = self._hold([_weighted(*span, pieces, piece_starts) for span in spans])
        self._arguments = [(TaskRef(part.key), span[1]) for part, span in zip(parts, spans, strict=True)]

    def inertia(self, settings: FitSettings, centers: Floats) -> float:
        return fsum(self._gather(Partition.inertia, None, settings, centers))

    def stats(self, settings: FitSettings) -> bytes:
        """Checks all rows, and begins a fit with these settings."""
        stats = _merge_stats(*self._gather(Partition.stats, _merge_stats, settings))
        if isinstance(stats, ValueError):
            raise stats
        self._settings = settings._replace(stats=stats)
        return stats

    def send(self, request: bytes) -> list[bytes]:
        """A few responses that together cover all rows."""
        return self._gather(Partition.respond, _merge_responses, self._settings, request)

    def close(self) -> None:
        self._graph.clear()

    def _hold(self, lazy: Sequence[Any]) -> list[Any]:
        """Computes these at once, and holds them in place of what was held."""
        # The blocks have been optimised already.
        held = list(persist(*lazy, optimize_graph=False))
        self._graph = {key: value for item in held for key, value in item.dask.items()}
        return held

    def _gather(
        self, method: Callable[..., Any], merge: Callable[..., Any] | None, *shared: Any
    ) -> list[Any]:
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
            nodes = [DataNode((f"request-{name}", index), value) for index, value in enumerate(shared)]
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
