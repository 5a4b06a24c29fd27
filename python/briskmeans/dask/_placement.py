"""Which worker holds which partitions, and in which shards."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

#: A worker's address. A local scheduler's workers have numbers.
Address: TypeAlias = Hashable
#: That of partitions which no worker has been chosen for. Dask places their tasks.
ANYWHERE: Address = None

#: A worker keeps up to this multiple of its fair load, since a move costs a transfer and the caches.
_TOLERATED_LOAD = 1.1
#: Rows that would take more of the room go to disk. The encoded copy of float32 rows is half their size.
_MOST_FOR_ROWS = 2 / 3
#: Dask spills and moves a value whole, so a shard takes at most this fraction of the room.
_MOST_FOR_A_SHARD = 1 / 4
_MOST_ROWS = 2**31 - 1


class Partition(NamedTuple):
    """What the client knows of one."""

    first_row: int
    n_rows: int
    n_bytes: int
    #: Its dtype, and whether it is dense. Those of a shard are alike.
    kind: str


class Capacity(NamedTuple):
    n_threads: int
    #: The bytes for rows and caches, if they are limited.
    room: int | None = None
    may_spill: bool = False


class Layout(NamedTuple):
    """How one worker holds its partitions."""

    shards: list[tuple[Partition, ...]]
    on_disk: bool
    #: The bytes that are left for the caches of each row.
    room_per_row: float | None


def deal(
    homes: Mapping[Partition, Address], workers: Mapping[Address, Capacity]
) -> dict[Address, list[Partition]]:
    """Gives each worker rows in proportion to its threads. Partitions stay at their homes where they can."""
    threads = {address: capacity.n_threads for address, capacity in workers.items()}
    fair = sum(partition.n_rows for partition in homes) / sum(threads.values())
    dealt: dict[Address, list[Partition]] = {address: [] for address in workers}
    rows, homeless = dict.fromkeys(workers, 0), []
    for partition in sorted(homes, key=lambda partition: -partition.n_rows):
        home = homes[partition]
        if home in workers and (
            not dealt[home] or rows[home] + partition.n_rows / 2 <= _TOLERATED_LOAD * fair * threads[home]
        ):
            dealt[home].append(partition)
            rows[home] += partition.n_rows
        else:
            homeless.append(partition)
    loads = sorted(
        (rows[address] / threads[address], order, address) for order, address in enumerate(workers)
    )
    for partition in homeless:
        load, order, address = loads[0]
        dealt[address].append(partition)
        heapq.heapreplace(loads, (load + partition.n_rows / threads[address], order, address))
    return {address: sorted(partitions) for address, partitions in dealt.items() if partitions}


def lay_out(partitions: list[Partition], capacity: Capacity) -> Layout:
    if capacity.room is None:
        return Layout(list(_shards(partitions, float("inf"))), False, None)
    n_bytes = sum(partition.n_bytes for partition in partitions)
    on_disk = capacity.may_spill and n_bytes > _MOST_FOR_ROWS * capacity.room
    # Each thread may be copying a shard to its file at the same time.
    most_bytes = _MOST_FOR_A_SHARD * capacity.room / (capacity.n_threads if on_disk else 1)
    left = max(capacity.room - (most_bytes if on_disk else n_bytes), 0)
    n_rows = sum(partition.n_rows for partition in partitions)
    return Layout(list(_shards(partitions, most_bytes)), on_disk, left / n_rows)


def _shards(partitions: list[Partition], most_bytes: float) -> Iterator[tuple[Partition, ...]]:
    for kind in dict.fromkeys(partition.kind for partition in partitions):
        shard: list[Partition] = []
        n_bytes = n_rows = 0
        for partition in (partition for partition in partitions if partition.kind == kind):
            n_bytes, n_rows = n_bytes + partition.n_bytes, n_rows + partition.n_rows
            if shard and (n_bytes > most_bytes or n_rows > _MOST_ROWS):
                yield tuple(shard)
                shard, n_bytes, n_rows = [], partition.n_bytes, partition.n_rows
            shard.append(partition)
        yield tuple(shard)
