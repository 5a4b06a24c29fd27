"""When the rows of Dask collections can be paired by position, and how to compute them so that they are.

Dask optimises each collection on its own. So two that come from one frame may each get their own copy of a
shuffle or of a random step, and two copies need not give the rows in one order. There are two rules, for the
local functions and for `briskmeans.dask` alike:

1. Frames and series that are columns of one frame are computed as one expression.
2. Any others are computed in one graph, in which each step that they share runs once. They must then all
   depend on exactly the same shuffles. So if one argument is in memory, no other may be shuffled.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from typing import Any
from uuid import uuid4

import dask.array as da
from dask.base import compute, is_dask_collection
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from .dask_internals import (
    SAMPLE_FUNCTIONS,
    SHUFFLE_FUNCTIONS,
    are_from_one_frame,
    inputs_stay_together,
    keys_calling,
    unfused,
)

REMEDY = "Call .persist() on the frame before you take X from it, or write it to Parquet and read it back."


def is_frame(X: Any) -> bool:
    """Whether this is a Dask data frame or series."""
    return hasattr(type(X), "divisions") and is_dask_collection(X)


def shuffles(X: Any) -> set[Any]:
    """The keys of the tasks that may order X's rows differently each time they run."""
    if not is_dask_collection(X):
        return set()
    tasks = unfused(X.__dask_graph__())
    found = keys_calling(SHUFFLE_FUNCTIONS, tasks)
    if is_frame(X):
        optimized = X.optimize()
        found |= keys_calling(SHUFFLE_FUNCTIONS, unfused(optimized.__dask_graph__()))
        # A sample is drawn within each partition, so it changes if the optimiser fuses partitions.
        if optimized.npartitions != X.npartitions:
            found |= keys_calling(SAMPLE_FUNCTIONS, tasks)
    return found


def is_one_expression(*frames: Any) -> bool:
    """Whether all are frames or series that come from one frame, partition by partition."""
    return (
        all(map(is_frame, frames))
        and len({frame.npartitions for frame in frames}) == 1
        and are_from_one_frame(frames)
    )


def map_together(function: Callable[..., Any], *frames: Any, meta: Any) -> Any:
    """Apply `function` to the i-th partitions of all `frames`, for each i, without aligning their indexes."""
    options = {"enforce_metadata": False, "transform_divisions": False, "align_dataframes": False}
    return frames[0].map_partitions(function, *frames[1:], meta=meta, **options)


def as_one_expression(values: Sequence[Any]) -> list[Any] | None:
    """The values as frames and series that rule 1 applies to, or `None` if it does not."""
    # The lazy labels of `briskmeans.dask` are arrays that also have their values as a series.
    frames = [getattr(value, "series", None) if isinstance(value, da.Array) else value for value in values]
    return frames if is_one_expression(*frames) else None


def zipped_partitions(frames: Sequence[Any]) -> list[Any]:
    """Rule 1: for each partition number, a lazy tuple with that partition of each frame."""
    zipped = map_together(_as_tuple, *frames, meta=(None, object))
    # Even within one expression the optimiser may copy a shuffle, as it does for `frame.index`.
    return list(zipped.to_delayed(optimize_graph=inputs_stay_together(zipped)))


def refuse_other_shuffles(arguments: Mapping[str, Any]) -> None:
    """Rule 2: refuse arguments that do not depend on the same shuffles."""
    first, *others = map(shuffles, arguments.values())
    if any(other != first for other in others):
        *names, last = arguments
        raise ValueError(
            f"Dask cannot promise that {', '.join(names)} and {last} have their rows in one order: they were "
            "shuffled, merged or sampled. Pass columns of one Dask frame for all of them, with no step "
            "between. Or call .persist() on the frame before you take any of them from it, or write it to "
            "Parquet and read it back."
        )


def blocks_in_one_graph(collections: Sequence[Any]) -> list[Any]:
    """Rule 2: each collection's blocks as `Delayed`s, nested as its keys are.

    The caller must compute all of them in one call, with `optimize_graph=False`.
    """
    collections = [value.optimize() if is_frame(value) else value for value in collections]
    graphs = [value.__dask_graph__() for value in collections]
    pairs = [(graph, unfused(graph)) for graph in graphs]
    name = f"briskmeans-{uuid4().hex}"
    if any(
        (tasks.keys() - graph.keys()) & others.keys()
        for (graph, tasks), (_, others) in permutations(pairs, 2)
    ):
        # A step that they share has been fused into a task of each, and would run twice.
        merged = {key: task for _, tasks in pairs for key, task in tasks.items()}
        graph = HighLevelGraph.from_collections(name, merged)
    else:
        graph = HighLevelGraph.from_collections(name, {}, collections)

    def blocks(keys: Any) -> Any:
        return list(map(blocks, keys)) if isinstance(keys, list) else Delayed(keys, graph, layer=name)

    return [blocks(value.__dask_keys__()) for value in collections]


def computed_together(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The computed values of the lazy `arguments`. Every argument must have one item for each row."""
    lazy = {name: value for name, value in arguments.items() if is_dask_collection(value)}
    collections = list(lazy.values())
    if len(arguments) > 1 and (frames := as_one_expression(list(arguments.values()))):
        tuples = compute(*zipped_partitions(frames), optimize_graph=False)
        return dict(zip(lazy, map(_finalized, frames, zip(*tuples, strict=True)), strict=True))
    if len(arguments) > 1:
        refuse_other_shuffles(arguments)
    if len(lazy) == 1:
        return {name: value.compute() for name, value in lazy.items()}
    blocks = compute(*blocks_in_one_graph(collections), optimize_graph=False)
    return dict(zip(lazy, map(_finalized, collections, blocks), strict=True))


def _as_tuple(*partitions: Any) -> tuple[Any, ...]:
    return partitions


def _finalized(collection: Any, blocks: Any) -> Any:
    finalize, arguments = collection.__dask_postcompute__()
    return finalize(list(blocks), *arguments)
