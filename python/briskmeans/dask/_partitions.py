"""Computes X and its weights once, and keeps them on the cluster.

Each partition becomes a `Shard` of one partition. `_distribute` later joins those into larger shards.
"""

from __future__ import annotations

from itertools import accumulate, pairwise
from math import fsum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._bridge.codebook import Codebook
from .._bridge.data import Data
from .._input.table import Table, as_vector, as_weights
from .._types import Floats
from ._blocks import Blocks, for_each, lazily
from ._placement import Partition
from ._scheduler import Scheduler
from ._shards import Shard


class PersistedShard(NamedTuple):
    """The client's handle on a `Shard`, with a description of its partitions."""

    value: Any
    partitions: tuple[Partition, ...]


def load(scheduler: Scheduler, blocks: Blocks, sample_weight: Any) -> list[PersistedShard]:
    """One shard for each partition that has rows."""
    shards, pieces = blocks.map_weighted(Shard.of_block, sample_weight, scheduler.scratch_folder)
    values = scheduler.load([*shards, *for_each(as_vector, pieces, "sample_weight")])
    shards, pieces = values[: len(shards)], values[len(shards) :]
    described = scheduler.inspect(_describe, shards)
    piece_starts = np.cumsum([0, *scheduler.inspect(len, pieces)])
    starts = list(accumulate((n_rows for n_rows, _, _ in described), initial=0))
    if starts[-1] == 0:
        raise ValueError(f"X is empty: it has 0 sample(s) and {blocks.n_features} feature(s).")
    partitions = [Partition(start, *facts) for start, facts in zip(starts, described, strict=False)]
    loaded = [
        PersistedShard(shard, (own,)) for shard, own in zip(shards, partitions, strict=True) if own.n_rows
    ]
    if not pieces:
        return loaded
    if piece_starts[-1] != starts[-1]:
        raise ValueError(f"sample_weight.shape == ({piece_starts[-1]},), expected ({starts[-1]},)!")
    weighted = scheduler.persist([_weighted(item, pieces, piece_starts) for item in loaded])
    scheduler.wait(weighted)
    return [item._replace(value=value) for item, value in zip(loaded, weighted, strict=True)]


def inertia(
    scheduler: Scheduler,
    loaded: list[PersistedShard],
    column_names: list[Any] | None,
    centers: Floats,
    metric: str,
    n_threads: int,
) -> float:
    # One task holds the centres, so that the graph does not repeat them.
    model = lazily(np.asarray, centers)
    lazy = [
        lazily(_inertia, item.value, item.partitions[0].first_row, column_names, model, metric, n_threads)
        for item in loaded
    ]
    return fsum(scheduler.compute(lazy))


def _inertia(
    shard: Shard, first_row: int, column_names: list[Any] | None, centers: Floats, metric: str, n_threads: int
) -> float:
    ((matrix, weights),) = shard.partitions()
    data = Data(Table(matrix, column_names), weights, metric, n_threads, first_row=first_row)
    return data.labels_and_inertia(Codebook(centers, metric))[1]


def _describe(shard: Shard) -> tuple[int, int, str]:
    """The `n_rows`, `n_bytes` and `kind` of a `Partition`."""
    kinds = [
        f"{matrix.dtype} {'dense' if isinstance(matrix, np.ndarray) else 'sparse'}"
        for matrix, _ in shard.partitions()
    ]
    return sum(shard.sizes), shard.count_bytes(), "".join(kinds)


def _weighted(item: PersistedShard, pieces: list[Any], piece_starts: NDArray[Any]) -> Any:
    """The task that adds its weights to a partition, from those `pieces` that overlap it."""
    start, n_rows = item.partitions[0][:2]
    first, stop = piece_starts.searchsorted(start, "right") - 1, piece_starts.searchsorted(start + n_rows)
    return lazily(_with_weights, item.value, int(start - piece_starts[first]), *pieces[first:stop])


def _with_weights(shard: Shard, skipped: int, *pieces: NDArray[Any]) -> Shard:
    """The same rows, with their weights: those of the joined `pieces`, from the index `skipped` on."""
    end = skipped + shard.sizes[0]
    spans = pairwise(accumulate(map(len, pieces), initial=0))
    own = [
        piece[max(skipped - start, 0) : end - start] for piece, (start, _) in zip(pieces, spans, strict=True)
    ]
    return shard.weighted(as_weights(np.concatenate(own), shard.sizes[0]))
