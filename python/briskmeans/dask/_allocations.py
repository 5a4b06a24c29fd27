"""Gathers the partitions into shards, allocates those to the workers, and makes each worker its state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._bridge.threads import MOST_THREADS
from ._blocks import lazily
from ._partitions import Held
from ._placement import ANYWHERE, Address, Capacity, Partition, deal, lay_out
from ._scheduler import Scheduler
from ._shards import Shard, ShardLayout
from ._state import WorkerState

if TYPE_CHECKING:
    from ._cluster import Cluster

#: Each partition's shard, and its index there.
Sources = Mapping[Partition, tuple[Held, int]]


@dataclass
class Allocation:
    """What Dask holds for one worker."""

    shards: list[Held]
    layouts: list[ShardLayout] = field(default_factory=list)
    #: Its `WorkerState`.
    state: Any = None
    #: The key of that, and those of the earlier values from which Dask may still be making it.
    state_keys: list[str] = field(default_factory=list)

    def partitions(self) -> list[Partition]:
        return sorted(partition for held in self.shards for partition in held.partitions)


def sources_of(allocations: Mapping[Address, Allocation]) -> Sources:
    shards = (held for allocation in allocations.values() for held in allocation.shards)
    return {partition: (held, index) for held in shards for index, partition in enumerate(held.partitions)}


def allocate(
    scheduler: Scheduler, old: Mapping[Address, Allocation], n_threads: int
) -> dict[Address, Allocation]:
    """The allocations of the workers that there are now. One that does not change keeps its caches.

    `n_threads` is for each of a worker's own.
    """
    workers, sources = scheduler.workers(), sources_of(old)
    homes = _homes(scheduler, old, workers)
    if scheduler.is_restricted:
        # Dask has loaded the partitions where the annotations allow.
        workers = {address: workers[address] for address in workers.keys() & homes.values()}
        workers = workers or {ANYWHERE: Capacity(1)}
    allocations, new = {}, {}
    for address, partitions in deal(homes, workers).items():
        kept = old.get(address)
        if kept and kept.state is not None and kept.partitions() == partitions:
            allocations[address] = kept
        else:
            new[address] = _new_allocation(
                scheduler, address, workers[address], partitions, sources, n_threads
            )
    lazy = [
        value
        for allocation in new.values()
        for value in (allocation.state, *(held.value for held in allocation.shards))
    ]
    held_values = scheduler.hold(lazy)
    scheduler.wait(held_values)
    values = iter(held_values)
    for allocation in new.values():
        allocation.state = next(values)
        allocation.shards = [held._replace(value=next(values)) for held in allocation.shards]
    return allocations | new


def report_sizes(cluster: Cluster, allocations: Mapping[Address, Allocation]) -> None:
    """Has Dask take the size of each state anew, without waiting for it."""
    if not cluster.has([allocation.state for allocation in allocations.values()]):
        return
    lazy = []
    for address, allocation in allocations.items():
        with cluster.on(address):
            # By way of a value of no size, so that the caches never count twice.
            uncounted = lazily(WorkerState.resized, allocation.state, False)
            lazy.append(lazily(WorkerState.resized, uncounted, True))
        allocation.state_keys = [lazy[-1].key, uncounted.key, allocation.state.key]
    for allocation, state in zip(allocations.values(), cluster.hold(lazy), strict=True):
        allocation.state = state


def _homes(
    scheduler: Scheduler, allocations: Mapping[Address, Allocation], workers: Mapping[Address, Capacity]
) -> dict[Partition, Address]:
    """The worker in whose allocation each partition is, or else one that has it."""
    shards = [(address, held) for address, allocation in allocations.items() for held in allocation.shards]
    holders = scheduler.holders([held.value for _, held in shards])
    return {
        partition: address if address in workers else next(iter(found), ANYWHERE)
        for (address, held), found in zip(shards, holders, strict=True)
        for partition in held.partitions
    }


def _new_allocation(
    scheduler: Scheduler,
    address: Address,
    capacity: Capacity,
    partitions: list[Partition],
    sources: Sources,
    n_threads: int,
) -> Allocation:
    """Its values are still lazy."""
    allocation, plan = Allocation([]), lay_out(partitions, capacity)
    n_threads = min(n_threads * capacity.n_threads, MOST_THREADS)
    for wanted in plan.shards:
        picks, pieces = _pieces(wanted, sources)
        with scheduler.on(address):
            shard = lazily(Shard.joined, picks, plan.on_disk, *pieces)
        allocation.shards.append(Held(shard, wanted))
        allocation.layouts.append(ShardLayout(shard.key, wanted, plan.room_per_row, n_threads))
    with scheduler.on(address):
        allocation.state = lazily(WorkerState, allocation.layouts)
    allocation.state_keys = [allocation.state.key]
    return allocation


def _pieces(wanted: tuple[Partition, ...], sources: Sources) -> tuple[Any, list[Any]]:
    """The arguments of `Shard.joined`: the picks, and the lazy shards that they are from."""
    by_source: dict[str, list[Partition]] = {}
    for partition in wanted:
        by_source.setdefault(sources[partition][0].value.key, []).append(partition)
    pieces: list[Any] = []
    picks: dict[Partition, tuple[int, int]] = {}
    for partitions in by_source.values():
        held = sources[partitions[0]][0]
        picks |= {partition: (len(pieces), index) for index, partition in enumerate(partitions)}
        if len(partitions) == len(held.partitions):
            pieces.append(held.value)
        else:
            # It is cut out where the shard lies, so that no more of that travels.
            part = np.array([(0, sources[partition][1]) for partition in partitions])
            pieces.append(lazily(Shard.joined, part, False, held.value))
    return np.array([picks[partition] for partition in wanted]), pieces
