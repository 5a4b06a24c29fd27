"""Plans which worker holds which partitions, and in which shards. It is pure arithmetic, without Dask."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

#: A worker's address. A local scheduler's workers have numbers.
Address: TypeAlias = Hashable
#: The address of partitions for which no worker has been chosen. Dask decides where their tasks run.
ANYWHERE: Address = None

#: A worker keeps up to this multiple of its fair load, since a move costs a transfer and drops the caches.
_TOLERATED_LOAD = 1.1
#: Rows go to disk if they would take more than this fraction of a worker's usable memory. The rest is for
#: their encoded copy, which is half the size of float32 rows.
_MAX_ROWS_FRACTION = 2 / 3
#: Dask spills and moves a value whole, so a shard takes at most this fraction of the usable memory.
_MAX_SHARD_FRACTION = 1 / 4
_MAX_ROWS = 2**31 - 1


class Partition(NamedTuple):
    """The client's description of a range of consecutive rows."""

    first_row: int
    n_rows: int
    n_bytes: int
    #: Its dtype, and whether it is dense. All partitions of a shard have the same kind.
    kind: str


class Capacity(NamedTuple):
    """The resources of one worker."""

    n_threads: int
    #: The memory that rows and caches may take together, if there is a limit.
    usable_bytes: int | None = None
    may_spill: bool = False


class Layout(NamedTuple):
    """How one worker holds its partitions."""

    shards: list[tuple[Partition, ...]]
    on_disk: bool
    #: The memory that is left for encoded rows and bounds, if there is a limit.
    cache_bytes_per_row: float | None


def assign_partitions(
    owners: Mapping[Partition, Address], workers: Mapping[Address, Capacity]
) -> dict[Address, list[Partition]]:
    """Gives each worker rows in proportion to its threads. A partition stays with its owner if it can."""
    threads = {address: capacity.n_threads for address, capacity in workers.items()}
    rows_per_thread = sum(partition.n_rows for partition in owners) / sum(threads.values())
    assigned: dict[Address, list[Partition]] = {address: [] for address in workers}
    rows, to_move = dict.fromkeys(workers, 0), []
    for partition in sorted(owners, key=lambda partition: -partition.n_rows):
        owner = owners[partition]
        if owner in workers and (
            not assigned[owner]
            or rows[owner] + partition.n_rows / 2 <= _TOLERATED_LOAD * rows_per_thread * threads[owner]
        ):
            assigned[owner].append(partition)
            rows[owner] += partition.n_rows
        else:
            to_move.append(partition)
    loads = sorted(
        (rows[address] / threads[address], order, address) for order, address in enumerate(workers)
    )
    for partition in to_move:
        load, order, address = loads[0]
        assigned[address].append(partition)
        heapq.heapreplace(loads, (load + partition.n_rows / threads[address], order, address))
    return {address: sorted(partitions) for address, partitions in assigned.items() if partitions}


def lay_out(partitions: list[Partition], capacity: Capacity) -> Layout:
    """Groups one worker's partitions into shards, and decides whether those are kept on disk."""
    if capacity.usable_bytes is None:
        return Layout(list(_shards(partitions, float("inf"))), False, None)
    n_bytes = sum(partition.n_bytes for partition in partitions)
    on_disk = capacity.may_spill and n_bytes > _MAX_ROWS_FRACTION * capacity.usable_bytes
    # Each thread may be copying a shard to its file at the same time.
    max_bytes = _MAX_SHARD_FRACTION * capacity.usable_bytes / (capacity.n_threads if on_disk else 1)
    left = max(capacity.usable_bytes - (max_bytes if on_disk else n_bytes), 0)
    n_rows = sum(partition.n_rows for partition in partitions)
    return Layout(list(_shards(partitions, max_bytes)), on_disk, left / n_rows)


def _shards(partitions: list[Partition], max_bytes: float) -> Iterator[tuple[Partition, ...]]:
    for kind in dict.fromkeys(partition.kind for partition in partitions):
        shard: list[Partition] = []
        n_bytes = n_rows = 0
        for partition in (partition for partition in partitions if partition.kind == kind):
            n_bytes, n_rows = n_bytes + partition.n_bytes, n_rows + partition.n_rows
            if shard and (n_bytes > max_bytes or n_rows > _MAX_ROWS):
                yield tuple(shard)
                shard, n_bytes, n_rows = [], partition.n_bytes, partition.n_rows
            shard.append(partition)
        yield tuple(shard)
