"""The client's side of the rows of a fit: how a message reaches every worker, and the replies come back.

There are two routes. *Tasks* always work, since Dask computes again whatever they need and has been lost. A
*call* of each worker spares the scheduling, which takes longer than a short pass. If it fails, tasks follow.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .._bridge.options import Options
from .._input.table import Table
from ._allocations import Allocation, allocate, report_sizes, sources_of
from ._blocks import Blocks, lazily, stacked
from ._partitions import Held
from ._placement import ANYWHERE, Address, Partition
from ._scheduler import Scheduler
from ._shards import FitSettings, Shard
from ._state import Answer, WorkerState, merged_answers, merged_stats, while_wanted, without_a_task

#: The results that one task merges.
_FAN_IN = 8
#: After a longer round than this, the next goes by tasks. They take their turn with other work, show on the
#: dashboard, and let an adaptive cluster grow.
_LONGEST_CALL_SECONDS = 0.5
#: The same for each of many workers: ten times what its task costs the scheduler.
_CALL_SECONDS_PER_WORKER = 0.04
#: The replies of a call all come to the client. Beyond this size, tasks merge them up a tree.
_MOST_CALL_BYTES = 256 << 20
#: How often the scheduler is asked whether workers have come or gone.
_ROLL_CALL_SECONDS = 0.25


class Workers:
    """`n_threads` is for each of a worker's own."""

    def __init__(self, scheduler: Scheduler, loaded: list[Held], blocks: Blocks, n_threads: int) -> None:
        self._scheduler, self._blocks, self._n_threads = scheduler, blocks, n_threads
        self._allocations: dict[Address, Allocation] = {ANYWHERE: Allocation(loaded)}
        self.n_rows = sum(partition.n_rows for held in loaded for partition in held.partitions)
        self._last_round = 0.0
        #: The merged statistics of all rows, and whether the next message is to bring them to the workers.
        self._stats, self._stats_are_wanted = b"", True
        self._allocate()

    def begin(self, options: Options, *, cached: bool = True) -> tuple[bytes, Callable[[bytes], list[bytes]]]:
        """Checks all rows, and returns what the core needs to fit them."""
        self._settings = FitSettings(options, cached, self._scheduler.is_wanted)
        # As they take the statistics, the workers also check that they can run an algorithm that is named.
        if not self._stats or options.algorithm != "auto":
            self._stats = self._take_stats()
        self._stats_are_wanted = True
        return self._stats, self.send

    def send(self, message: bytes) -> list[bytes]:
        """Replies that together cover all rows."""
        answers = self._answers(message)
        if not all(answer.reply for answer in answers):
            # This time the statistics go along. The other workers get the message twice, which does no harm.
            answers = self._answers(message)
        if (cluster := self._scheduler.cluster) and any(answer.misreported for answer in answers):
            report_sizes(cluster, self._allocations)
        return [answer.reply for answer in answers]

    def sampled(self, plan: bytes, samples: list[tuple[int, int, int]]) -> Workers:
        """The sample that `_native.plan_sample` describes, on the same workers."""
        spans = {partition: (first_row, n_rows) for partition, first_row, n_rows in samples}

        def sample_of(partition: Partition) -> Partition:
            first_row, n_rows = spans[partition.first_row]
            return Partition(
                first_row, n_rows, partition.n_bytes * n_rows // partition.n_rows, partition.kind
            )

        lazy, partitions = [], []
        for allocation in self._allocations.values():
            for held, layout in zip(allocation.shards, allocation.layouts, strict=True):
                lazy.append(lazily(Shard.sampled, held.value, layout, self._settings, plan))
                partitions.append(tuple(sample_of(own) for own in held.partitions if own.first_row in spans))
        values = self._scheduler.hold(lazy)
        self._scheduler.wait(values)
        return Workers(self._scheduler, list(map(Held, values, partitions)), self._blocks, self._n_threads)

    def as_array(self) -> Any:
        """The rows, lazily."""
        dtype, sources = self._blocks.dtype, sorted(sources_of(self._allocations).items())
        matrices = [lazily(_matrix, held.value, index, dtype) for _, (held, index) in sources]
        return stacked(
            matrices, [partition.n_rows for partition, _ in sources], dtype, self._blocks.n_features
        )

    def _take_stats(self) -> bytes:
        stats = merged_stats(*self._ask(WorkerState.stats, merged_stats, 0))
        if isinstance(stats, bytes):
            return stats
        _, column, message = stats
        table = Table(None, self._blocks.labels)
        raise ValueError(message if column is None else table.name_column(message, column))

    def _answers(self, message: bytes) -> list[Answer]:
        # An exact sum takes about 16 bytes for each value of the centres.
        n_bytes = len(message) + 16 * self._settings.options.n_clusters * self._blocks.n_features
        stats = self._stats if self._stats_are_wanted else b""
        results = self._ask(WorkerState.answer, merged_answers, n_bytes, stats, message)
        answers = [Answer(*result) for result in results]
        # A worker that lacked its caches may well lose them again, as when Dask spills them after each pass.
        self._stats_are_wanted = any(answer.lacked_caches for answer in answers)
        return answers

    def _allocate(self) -> None:
        self._addresses = self._scheduler.addresses()
        self._allocations = allocate(self._scheduler, self._allocations, self._n_threads)
        if cluster := self._scheduler.cluster:
            cluster.keep_alive(self._allocations)
        self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS

    def _ask(
        self, method: Callable[..., Any], merge: Callable[..., Any], n_bytes: int, *arguments: Any
    ) -> list[Any]:
        """A method's result for each worker's state, merged or not. `n_bytes` travel for each."""
        if time.monotonic() >= self._next_roll_call:
            self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            if self._scheduler.addresses() != self._addresses:
                self._allocate()
        began, results = time.monotonic(), None
        longest = max(_LONGEST_CALL_SECONDS, _CALL_SECONDS_PER_WORKER * len(self._allocations))
        is_short = self._last_round < longest and len(self._allocations) * n_bytes <= _MOST_CALL_BYTES
        if is_short and (cluster := self._scheduler.cluster):
            keys = {cluster.names.get(address): own.state_keys for address, own in self._allocations.items()}
            results = cluster.call(
                list(self._allocations), without_a_task, keys, method, self._settings, *arguments
            )
            if results is None:
                self._allocate()
        results = results or self._run_tasks(method, merge, arguments)
        self._last_round = time.monotonic() - began
        return results

    def _run_tasks(self, method: Callable[..., Any], merge: Callable[..., Any], arguments: Any) -> list[Any]:
        if len(self._allocations) > _FAN_IN:
            # A task of its own travels once to each worker, but costs the scheduler one more round.
            arguments = [lazily(bytes, argument) for argument in arguments]
        level = []
        for address, allocation in self._allocations.items():
            with self._scheduler.on(address):
                shards = (held.value for held in allocation.shards)
                level.append(
                    lazily(while_wanted, method, allocation.state, self._settings, *arguments, *shards)
                )
        while len(level) > _FAN_IN:
            level = [
                lazily(merge, *level[first : first + _FAN_IN]) for first in range(0, len(level), _FAN_IN)
            ]
        return self._scheduler.compute(level)


def _matrix(shard: Shard, index: int, dtype: Any) -> Any:
    return next(shard.partitions(index))[0].astype(dtype, copy=False)
