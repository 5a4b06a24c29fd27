"""What `_input/dask_internals.py` assumes, checked against Dask. A release that changes it fails here."""

import ast
import importlib
import inspect
import pkgutil
import time
from pathlib import Path

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pytest
from dask.dataframe import dask_expr
from distributed import Event, Scheduler, secede, wait

import briskmeans
from briskmeans._input import dask_internals as internals
from briskmeans._input.pairing import map_together
from clusters import eventually, in_this_process

pytestmark = pytest.mark.xdist_group("internals")
TABLE = pd.DataFrame({"a": range(24), "b": 1.0, "key": [0, 1, 2] * 8})
FRAME, OTHER = dd.from_pandas(TABLE, npartitions=4), dd.from_pandas(TABLE[["a"]], npartitions=2)

#: Each expression that builds its own graph and leaves the order of the rows open, with a frame that has it.
SHUFFLES = {
    "SimpleShuffle": lambda: FRAME.shuffle("key", shuffle_method="simple"),
    "TaskShuffle": lambda: FRAME.shuffle("key", shuffle_method="tasks", max_branch=2),
    "DiskShuffle": lambda: FRAME.shuffle("key", shuffle_method="disk"),
    "P2PShuffle": lambda: FRAME.shuffle("key", shuffle_method="p2p"),
    "HashJoinP2P": lambda: FRAME.merge(OTHER, on="a", shuffle_method="p2p", broadcast=False),
    "BroadcastJoin": lambda: FRAME.merge(OTHER, on="a", broadcast=True),
}
#: The others that build their own graph. All the rest work partition by partition, or become one of these.
KEEP_THE_ORDER = """
    CreateOverlappingPartitions CumulativeFinalize DelayedsExpr FromGraph FromScalars
    GroupByCumulativeFinalizer Lengths LocElement LocList LocSlice MergeAsofIndexed RepartitionDivisions
    RepartitionQuantiles RepartitionSize RepartitionToFewer RepartitionToMore ResolveOverlappingDivisions
    ReverseDataFrame SeriesQuantileDask SeriesQuantileTdigest StackPartition StackPartitionInterleaved
    ToParquetBarrier TreeReduce _DelayedExpr
"""
#: These only declare the method, and become other expressions first.
ABSTRACT = {"ApplyConcatApply", "ShuffleBase"}


def calls(functions, collection):
    return internals.keys_calling(functions, internals.unfused(collection.__dask_graph__()))


def test_dask_has_no_way_to_move_rows_that_we_do_not_know():
    modules = pkgutil.walk_packages(dask_expr.__path__, f"{dask_expr.__name__}.")
    found = {
        name
        for module in modules
        if ".tests" not in module.name and ".diagnostics" not in module.name
        for name, kind in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
        if kind.__module__ == module.name and "_layer" in vars(kind)
    }
    assert found - set(KEEP_THE_ORDER.split()) - ABSTRACT == SHUFFLES.keys()


@pytest.mark.parametrize("name", SHUFFLES)
def test_each_shuffle_shows_in_its_graph_however_that_is_optimised(name):
    frame = SHUFFLES[name]()
    assert name in {type(step).__name__ for step in frame.optimize().expr.walk()}
    for collection in (frame, frame.optimize(), frame.to_dask_array().to_delayed().flat[0]):
        assert calls(internals.SHUFFLE_FUNCTIONS, collection)


def test_a_bag_shuffles_too():
    assert calls(internals.SHUFFLE_FUNCTIONS, db.range(8, 2).groupby(bool, shuffle="disk"))


def test_steps_that_keep_the_order_are_no_shuffle():
    for frame in (
        dd.concat([FRAME, FRAME.rolling(2).sum()]).repartition(npartitions=3).cumsum(),
        FRAME.merge(TABLE[["a"]], on="a"),
        FRAME.set_index("a", sorted=True),
        FRAME.groupby("key").sum(),
        FRAME.to_dask_array(lengths=True).rechunk(5).T[::-1],
    ):
        assert not calls(internals.SHUFFLE_FUNCTIONS | internals.SAMPLE_FUNCTIONS, frame)


def test_samples_show_in_their_graph():
    for frame in (FRAME.sample(frac=0.5), FRAME.random_split([0.5, 0.5])[0]):
        assert calls(internals.SAMPLE_FUNCTIONS, frame)


def test_unfused_tasks_give_the_same_values_and_show_a_shared_step():
    shared = FRAME.map_partitions(abs)
    fused = (shared.a + 1).optimize()
    assert (
        (shared.optimize(fuse=False).__dask_keys__()[0]) in internals.unfused(fused.dask).keys() - fused.dask
    )
    blocks = ((da.arange(6, chunks=2) + 1) * 2).to_delayed()
    for graph, keys in [
        (fused.dask, fused.__dask_keys__()),
        (blocks[0].dask, [block.key for block in blocks]),
    ]:
        found, expected = dask.get(internals.unfused(graph), keys), dask.get(dict(graph), keys)
        assert list(map(list, found)) == list(map(list, expected))


def test_which_frames_come_from_one():
    shuffled = FRAME.shuffle("key")
    assert internals.are_from_one_frame([shuffled[["a"]] * 2, shuffled.b, shuffled.index])
    for other in (FRAME.b, FRAME.shuffle("a").b, shuffled.b.repartition(npartitions=2)):
        assert not internals.are_from_one_frame([shuffled[["a"]], other])


def test_the_optimiser_keeps_the_columns_of_one_shuffle_together():
    shuffled = FRAME.shuffle("key")
    for second, expected in [(shuffled.b, True), (FRAME.shuffle("a").b, False)]:
        pair = map_together(lambda *parts: parts, shuffled[["a"]], second, meta=(None, object))
        assert internals.inputs_stay_together(pair) == expected


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with in_this_process(tmp_path_factory.mktemp("worker"), 1, memory_limit="100GB") as client:
        yield client


def test_a_direct_call_is_the_request_of_run(client):
    (address,) = client.nthreads()
    found = client.sync(internals.run_directly, client, address, name_and, ("more",))
    assert list(found) == [client.scheduler_info()["workers"][address]["name"], "more"]


def name_and(word, dask_worker):
    return dask_worker.name, word


def test_the_states_of_a_task_and_of_its_value(client):
    def task():
        Event("started").wait(20)
        secede()
        Event("released").wait(20)

    worker, running = client.cluster.workers[0], client.submit(task)
    eventually(lambda: internals.task_state(worker, running.key) == "executing")
    Event("started").set()
    eventually(lambda: internals.task_state(worker, running.key) == "long-running")
    running.release()
    eventually(lambda: internals.task_state(worker, running.key) == "cancelled")
    Event("released").set()

    wait(value := client.submit(bytes, 9))
    assert internals.unspilled_values(worker)[value.key] == bytes(9)
    worker.data.evict()
    assert value.key not in internals.unspilled_values(worker)
    assert internals.task_state(worker, value.key) == "memory"
    value.release()
    eventually(lambda: internals.task_state(worker, value.key) is None)


def test_a_task_that_prefers_a_dead_worker_is_stranded_until_it_is_woken(tmp_path):
    with in_this_process(tmp_path, 0) as client:
        future = client.submit(int, key="ours-0", workers=["tcp://127.0.0.1:1"], allow_other_workers=True)
        eventually(lambda: client.cluster.scheduler.unrunnable)
        client.cluster.scale(1)
        client.wait_for_workers(1)
        time.sleep(0.2)
        assert not future.done(), "Dask now runs such a task itself, so `wake_stranded_tasks` can go."
        client.run_on_scheduler(internals.wake_stranded_tasks, "ours-")
        assert future.result(20) == 0


def test_the_scheduler_checks_for_idleness_as_our_tests_do():
    assert "self.check_idle" in inspect.getsource(Scheduler.__init__)


def test_no_other_module_imports_a_private_part_of_dask():
    for path in Path(briskmeans.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if (
                isinstance(node, ast.ImportFrom)
                and not node.level
                and node.module.startswith(("dask", "distributed"))
            ):
                assert "._" not in node.module or path.name == "dask_internals.py", path
