"""Every use of Dask's private API, in one place, so that a new release of Dask can break only this file.

tests/dask_kmeans/test_dask_internals.py checks each assumption against the installed Dask. The imports are
inside the functions, because a user who passes Dask arrays may have neither pandas nor `distributed`.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

#: A graph has a shuffle or a join if and only if one of its tasks calls one of these.
SHUFFLE_FUNCTIONS = frozenset(
    {
        "dask.bag.core.collect",
        "dask.dataframe.dask_expr._shuffle.SimpleShuffle._shuffle_group",
        "dask.dataframe.multi._concat_wrapper",
        "dask.dataframe.shuffle.collect",
        "distributed.shuffle._merge.merge_unpack",
        "distributed.shuffle._shuffle.shuffle_unpack",
    }
)
#: The functions behind a frame's `sample` and `random_split`, which draw within each partition.
SAMPLE_FUNCTIONS = frozenset({"dask.dataframe.dask_expr._expr.pd_split", "dask.dataframe.methods.sample"})


def unfused(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """The tasks of a graph, with each fused task split back into its parts, under their own keys."""
    from dask.task_spec import Alias

    tasks, pending = {}, list(graph.items())
    while pending:
        key, task = pending.pop()
        if _function_name(task) == "dask._task_spec._execute_subgraph":
            inner, output = task.args[:2]
            # A fused array operation stays whole: its inner keys have no block index, so they are not unique.
            if all(isinstance(inner_key, tuple) for inner_key in inner):
                pending += inner.items()
                if key == output:
                    continue
                task = Alias(key, output)
        tasks[key] = task
    return tasks


def keys_calling(functions: frozenset[str], tasks: Mapping[Any, Any]) -> set[Any]:
    return {key for key, task in tasks.items() if _function_name(task) in functions}


def _function_name(task: Any) -> str | None:
    """A task is a `Task`, or in Dask's older form a tuple that begins with its function."""
    from dask.task_spec import Task

    function = task.func if isinstance(task, Task) else task[0] if type(task) is tuple and task else None
    if not callable(function):
        return None
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"


def are_from_one_frame(frames: Sequence[Any]) -> bool:
    """Whether Dask frames or series are computed from one frame, partition by partition."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    # Dask also calls two reads of one file aligned, but its optimiser may partition them differently.
    expressions = [frame.expr for frame in frames]
    return bool(set.intersection(*map(_sources, expressions))) and are_co_aligned(*expressions)


def inputs_stay_together(frame: Any) -> bool:
    """Whether the inputs of a frame's last step have the same reads and shuffles once it is optimised."""
    first, *others = (
        (_sources(expression), keys_calling(SHUFFLE_FUNCTIONS, expression.__dask_graph__()))
        for expression in frame.optimize(fuse=False).expr.dependencies()
    )
    return all(other == first for other in others)


def _sources(expression: Any) -> set[str]:
    return {step._name for step in expression.walk() if not step.dependencies()}


async def run_directly(
    client: Any, address: Any, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    """`Client.run` on one worker, bypassing the scheduler, which would open a new connection each time."""
    reply = await client.rpc(address).run(function=pickle.dumps(function), args=pickle.dumps(arguments))
    return reply.get("result")


def task_state(worker: Any, key: str) -> str | None:
    """A task's state on a worker, such as "executing". It is "memory" even if the value is spilled.

    Any thread may call this. `key in worker.data` can miss a value while the worker reads it back from disk.
    """
    return getattr(worker.state.tasks.get(key), "state", None)


def unspilled_values(worker: Any) -> Mapping[str, Any]:
    values: Mapping[str, Any] = getattr(worker.data, "memory", worker.data)
    return values


def wake_stranded_tasks(prefix: str, dask_scheduler: Any) -> None:
    """Reschedule our tasks that became ready while no worker was running.

    Dask would keep them waiting for their preferred worker, even if that has died.
    """
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    if dask_scheduler.running:
        ours = (key for key in stranded if str(key).startswith(prefix))
        dask_scheduler.transitions(dict.fromkeys(ours, "processing"), stimulus_id=f"{prefix}wake")
