"""Carries out the plan of `_placement`: has Dask build each worker's shards and its `WorkerState`.

This happens when a fit begins, and again whenever workers come or go.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._bridge.threads import MOST_THREADS
from ._blocks import lazily
from ._partitions import PersistedShard
from ._placement import ANYWHERE, Address, Capacity, Partition, assign_partitions, lay_out
from ._scheduler import Scheduler
from ._shards import Shard, ShardLayout
from ._state import WorkerState

if TYPE_CHECKING:
    from ._cluster import Cluster

#: For each partition, the shard that has it, and its index within that shard.
Locations = Mapping[Partition, tuple[PersistedShard, int]]


@dataclass
class WorkerData:
    """The client's handles on the values that Dask keeps on one worker."""

    shards: list[PersistedShard]
    layouts: list[ShardLayout] = field(default_factory=list)
    #: The persisted `WorkerState`.
    state: Any = None
    #: The key of `state`, and the keys of its earlier versions, from which Dask may still be computing it.
    state_keys: list[str] = field(default_factory=list)

    def partitions(self) -> list[Partition]:
        return sorted(partition for shard in self.shards for partition in shard.partitions)


def locate(by_worker: Mapping[Address, WorkerData]) -> Locations:
    shards = (shard for data in by_worker.values() for shard in data.shards)
    return {partition: (shard, index) for shard in shards for index, partition in enumerate(shard.partitions)}


def distribute(
    scheduler: Scheduler, old: Mapping[Address, WorkerData], n_threads: int
) -> dict[Address, WorkerData]:
    """Spreads the partitions over the current workers. A worker with unchanged partitions keeps its caches.

    A worker fits on `n_threads` threads for each thread that Dask gave it.
    """
    workers, locations = scheduler.workers(), locate(old)
    owners = _owners(scheduler, old, workers)
    if scheduler.is_restricted:
        # The workers on which Dask has loaded partitions are known to be allowed by the user's annotations.
        workers = {address: workers[address] for address in workers.keys() & owners.values()}
        workers = workers or {ANYWHERE: Capacity(1)}
    by_worker, new = {}, {}
    for address, partitions in assign_partitions(owners, workers).items():
        kept = old.get(address)
        if kept and kept.state is not None and kept.partitions() == partitions:
            by_worker[address] = kept
        else:
            new[address] = _new_worker_data(
                scheduler, address, workers[address], partitions, locations, n_threads
            )
    lazy = [value for data in new.values() for value in (data.state, *(shard.value for shard in data.shards))]
    persisted = scheduler.persist(lazy)
    scheduler.wait(persisted)
    values = iter(persisted)
    for data in new.values():
        data.state = next(values)
        data.shards = [shard._replace(value=next(values)) for shard in data.shards]
    return by_worker | new


def report_sizes(cluster: Cluster, by_worker: Mapping[Address, WorkerData]) -> None:
    """Makes Dask measure each `WorkerState` again, so that it knows when to spill. This does not wait."""
    if not cluster.are_done([data.state for data in by_worker.values()]):
        return
    lazy = []
    for address, data in by_worker.items():
        with cluster.on(address):
            # Dask briefly holds a task's input and output together. A step of size 0 avoids counting twice.
            empty = lazily(WorkerState.resized, data.state, False)
            lazy.append(lazily(WorkerState.resized, empty, True))
        data.state_keys = [lazy[-1].key, empty.key, data.state.key]
    for data, state in zip(by_worker.values(), cluster.persist(lazy), strict=True):
        data.state = state


def _owners(
    scheduler: Scheduler, by_worker: Mapping[Address, WorkerData], workers: Mapping[Address, Capacity]
) -> dict[Partition, Address]:
    """The worker that each partition was assigned to. If there is none, any worker that has its data."""
    shards = [(address, shard) for address, data in by_worker.items() for shard in data.shards]
    holders = scheduler.holders([shard.value for _, shard in shards])
    return {
        partition: address if address in workers else next(iter(found), ANYWHERE)
        for (address, shard), found in zip(shards, holders, strict=True)
        for partition in shard.partitions
    }


def _new_worker_data(
    scheduler: Scheduler,
    address: Address,
    capacity: Capacity,
    partitions: list[Partition],
    locations: Locations,
    n_threads: int,
) -> WorkerData:
    """The tasks that build a worker's shards and state. The caller persists them."""
    data, plan = WorkerData([]), lay_out(partitions, capacity)
    n_threads = min(n_threads * capacity.n_threads, MOST_THREADS)
    for wanted in plan.shards:
        picks, pieces = _pieces(wanted, locations)
        with scheduler.on(address):
            shard = lazily(Shard.joined, picks, plan.on_disk, *pieces)
        data.shards.append(PersistedShard(shard, wanted))
        data.layouts.append(ShardLayout(shard.key, wanted, plan.cache_bytes_per_row, n_threads))
    with scheduler.on(address):
        data.state = lazily(WorkerState, data.layouts)
    data.state_keys = [data.state.key]
    return data


def _pieces(wanted: tuple[Partition, ...], locations: Locations) -> tuple[Any, list[Any]]:
    """The `picks` and `shards` with which `Shard.joined` builds a shard of the `wanted` partitions."""
    by_shard: dict[str, list[Partition]] = {}
    for partition in wanted:
        by_shard.setdefault(locations[partition][0].value.key, []).append(partition)
    pieces: list[Any] = []
    picks: dict[Partition, tuple[int, int]] = {}
    for partitions in by_shard.values():
        shard = locations[partitions[0]][0]
        picks |= {partition: (len(pieces), index) for index, partition in enumerate(partitions)}
        if len(partitions) == len(shard.partitions):
            pieces.append(shard.value)
        else:
            # A task of its own extracts these partitions, so that the rest of their shard is not transferred.
            part = np.array([(0, locations[partition][1]) for partition in partitions])
            pieces.append(lazily(Shard.joined, part, False, shard.value))
    return np.array([picks[partition] for partition in wanted]), pieces
