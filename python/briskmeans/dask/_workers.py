"""Carries the core's messages from the client to all workers, and brings their replies back.

A pass is one message to each worker, with the centres that moved, and one reply, with the exact change of
each cluster. The shards and the caches are values that Dask holds, so it computes lost ones again and frees
them all when the fit ends. A worker that has lost its caches, or gets a message twice, says so and is sent
that message in full.

There are two routes. *Tasks* always work, since Dask recomputes any input that has been lost. A *direct call*
of each worker avoids the scheduling, which takes longer than a short pass. If a call fails, tasks take over.
Actors would be as quick as calls, but Dask can neither spill an actor nor retire its worker. Long-lived tasks
cannot be cancelled.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from .._bridge.callbacks import StartRows
from .._bridge.options import Options
from .._input.table import Table
from ._blocks import Blocks, lazily, stacked
from ._distribute import WorkerData, distribute, locate, report_sizes
from ._partitions import PersistedShard
from ._placement import ANYWHERE, Address, Partition
from ._scheduler import Scheduler
from ._shards import FitSettings, Shard
from ._state import Answer, WorkerState, merged_answers, merged_stats, while_wanted, without_a_task

#: The number of results that one task merges.
_FAN_IN = 8
#: If a message took longer than this, the next goes by tasks. Unlike calls, tasks queue with other work, show
#: on the dashboard, and let an adaptive cluster grow.
_MAX_CALL_SECONDS = 0.5
#: That limit is at least this many seconds for each worker: ten times what a task costs the scheduler.
_CALL_SECONDS_PER_WORKER = 0.04
#: With calls, every reply comes to the client. Above this total size, tasks merge the replies in a tree.
_MAX_CALL_BYTES = 256 << 20
#: How often the scheduler is asked whether workers have come or gone.
_POLL_SECONDS = 0.25


class Workers:
    """The rows of one fit, on their workers. The core uses `stats` and the public methods.

    A worker fits on `n_threads` threads for each thread that Dask gave it. `init_rows` are the rows that a
    callable `init` gets, and are pointed at the sample if one is drawn.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        loaded: list[PersistedShard],
        blocks: Blocks,
        options: Options,
        n_threads: int,
        init_rows: StartRows | None = None,
    ) -> None:
        self._scheduler, self._blocks, self._options, self._n_threads = scheduler, blocks, options, n_threads
        self._init_rows = init_rows
        self._by_worker: dict[Address, WorkerData] = {ANYWHERE: WorkerData(loaded)}
        self._last_round = 0.0
        self._distribute()
        # If the runs are likely to use a sample, these rows are only labelled once, and need no bounds.
        n_rows = sum(partition.n_rows for shard in loaded for partition in shard.partitions)
        cached = options.max_samples is None or options.max_samples >= n_rows
        label_once = options._replace(algorithm="lloyd", max_memory=None)
        self._settings = FitSettings(options if cached else label_once, cached, scheduler.is_wanted)
        #: Whether the next message brings `stats` along, for workers that must build their caches.
        self._send_stats = True

    @cached_property
    def stats(self) -> bytes:
        """The serialised statistics of all rows. The first use checks the rows."""
        return self._check_rows()

    def prepare_runs(self) -> None:
        """Restores the user's options, if these rows were set up to be labelled only once.

        The core calls this before runs on these rows. That happens after all if too few rows have weight for
        the expected sample to be drawn.
        """
        if not self._settings.cached:
            self._settings = self._settings._replace(options=self._options, cached=True)
            self._send_stats = True
            if self._options.algorithm != "auto":
                self._check_rows()

    def send(self, message: bytes) -> list[bytes]:
        """Replies that together cover all rows."""
        answers = self._answers(message)
        if not all(answer.reply for answer in answers):
            # `_answers` has set `_send_stats`, so this call also sends the statistics that a worker lacked.
            # The other workers get the message twice, which does no harm.
            answers = self._answers(message)
        if (cluster := self._scheduler.cluster) and any(answer.size_is_stale for answer in answers):
            report_sizes(cluster, self._by_worker)
        return [answer.reply for answer in answers]

    def sample(self, plan: bytes, samples: list[tuple[int, int, int]]) -> Workers:
        """Has the workers copy the rows that the core's `plan` samples.

        Each of `samples` is a partition's first row, and the position and length of its part of the sample.
        """
        spans = {partition: (first_row, n_rows) for partition, first_row, n_rows in samples}

        def sample_of(partition: Partition) -> Partition:
            first_row, n_rows = spans[partition.first_row]
            return Partition(
                first_row, n_rows, partition.n_bytes * n_rows // partition.n_rows, partition.kind
            )

        lazy, partitions = [], []
        for data in self._by_worker.values():
            for shard, layout in zip(data.shards, data.layouts, strict=True):
                lazy.append(lazily(Shard.sampled, shard.value, layout, self._settings, plan))
                partitions.append(tuple(sample_of(own) for own in shard.partitions if own.first_row in spans))
        values = self._scheduler.persist(lazy)
        self._scheduler.wait(values)
        loaded = list(map(PersistedShard, values, partitions))
        sample = Workers(self._scheduler, loaded, self._blocks, self._options, self._n_threads)
        if self._init_rows:
            self._init_rows.matrix = sample._as_array()
        return sample

    def _as_array(self) -> Any:
        """The rows as a Dask array."""
        dtype, locations = self._blocks.dtype, sorted(locate(self._by_worker).items())
        matrices = [lazily(_matrix, shard.value, index, dtype) for _, (shard, index) in locations]
        sizes = [partition.n_rows for partition, _ in locations]
        return stacked(matrices, sizes, dtype, self._blocks.n_features)

    def _check_rows(self) -> bytes:
        """Has the workers check their rows, and that they can run the algorithm. Returns the statistics."""
        stats = merged_stats(*self._ask(WorkerState.stats, merged_stats, 0))
        if isinstance(stats, bytes):
            return stats
        _, column, message = stats
        table = Table(None, self._blocks.labels)
        raise ValueError(message if column is None else table.name_column(message, column))

    def _answers(self, message: bytes) -> list[Answer]:
        # An exact sum takes about 16 bytes for each value of the centres.
        n_bytes = len(message) + 16 * self._settings.options.n_clusters * self._blocks.n_features
        stats = self.stats if self._send_stats else b""
        results = self._ask(WorkerState.answer, merged_answers, n_bytes, stats, message)
        answers = [Answer(*result) for result in results]
        # A worker that lacked its caches may well lose them again, as when Dask spills them after each pass.
        self._send_stats = any(answer.lacked_caches for answer in answers)
        return answers

    def _distribute(self) -> None:
        self._addresses = self._scheduler.addresses()
        self._by_worker = distribute(self._scheduler, self._by_worker, self._n_threads)
        if cluster := self._scheduler.cluster:
            cluster.keep_alive(self._by_worker)
        self._next_poll = time.monotonic() + _POLL_SECONDS

    def _ask(
        self, method: Callable[..., Any], merge: Callable[..., Any], n_bytes: int, *arguments: Any
    ) -> list[Any]:
        """Calls `method` on each worker's state. `n_bytes` estimates the traffic for one worker.

        Tasks may combine some of the results with `merge`.
        """
        if time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _POLL_SECONDS
            if self._scheduler.addresses() != self._addresses:
                self._distribute()
        began, results = time.monotonic(), None
        longest = max(_MAX_CALL_SECONDS, _CALL_SECONDS_PER_WORKER * len(self._by_worker))
        is_short = self._last_round < longest and len(self._by_worker) * n_bytes <= _MAX_CALL_BYTES
        if is_short and (cluster := self._scheduler.cluster):
            keys = {cluster.names.get(address): own.state_keys for address, own in self._by_worker.items()}
            results = cluster.call(
                list(self._by_worker), without_a_task, keys, method, self._settings, *arguments
            )
            if results is None:
                self._distribute()
        results = results or self._run_tasks(method, merge, arguments)
        self._last_round = time.monotonic() - began
        return results

    def _run_tasks(self, method: Callable[..., Any], merge: Callable[..., Any], arguments: Any) -> list[Any]:
        if len(self._by_worker) > _FAN_IN:
            # An argument that is its own task is not repeated in the graph, but costs one more round trip.
            arguments = [lazily(bytes, argument) for argument in arguments]
        level = []
        for address, data in self._by_worker.items():
            with self._scheduler.on(address):
                shards = (shard.value for shard in data.shards)
                level.append(lazily(while_wanted, method, data.state, self._settings, *arguments, *shards))
        while len(level) > _FAN_IN:
            level = [
                lazily(merge, *level[first : first + _FAN_IN]) for first in range(0, len(level), _FAN_IN)
            ]
        return self._scheduler.compute(level)


def _matrix(shard: Shard, index: int, dtype: Any) -> Any:
    return next(shard.partitions(index))[0].astype(dtype, copy=False)
