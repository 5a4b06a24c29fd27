"""Lazy arguments of one call keep their rows together, or are refused with the remedy."""

import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_array_equal

import briskmeans
import briskmeans.dask
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer, metrics
from briskmeans._input import pairing
from briskmeans._input.dask_internals import SHUFFLE_FUNCTIONS, keys_calling, unfused
from briskmeans._input.lazy import loaded_together

RNG = np.random.default_rng(0)
GROUP = np.arange(90) % 3
# Integers, so that sums do not depend on the order of the rows.
ROWS = pd.DataFrame(
    {"x": 100.0 * GROUP + np.arange(90), "w": 1.0 + 99 * (GROUP == 0), "group": GROUP, "again": GROUP}
).assign(key=RNG.integers(9, size=90), unused=0.0)
REFUSAL = r"cannot promise.* order.*shuffled.*persist\(\)"


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def lazy_rows():
    return dd.from_pandas(ROWS, npartitions=3)


def in_any_order(frame):
    """Each computation gives another order."""
    return frame.map_partitions(lambda part: part.sample(frac=1, ignore_index=True))


def centre(model):
    return model.cluster_centers_[0, 0]


MODEL = KMeans.from_centers([[0.0]])
#: Each takes X and weights, and its result does not depend on the order of the rows.
WEIGHTED = {
    "fit": lambda x, w: centre(KMeans(1).fit(x, sample_weight=w)),
    "fit_predict": lambda x, w: ((model := KMeans(1)).fit_predict(x, sample_weight=w), centre(model))[1],
    "fit_transform": lambda x, w: KMeans(1).fit_transform(x, sample_weight=w).max(),
    "score": lambda x, w: MODEL.score(x, sample_weight=w),
    "balanced": lambda x, w: centre(BalancedKMeans(1).fit(x, sample_weight=w)),
    "assign": lambda x, w: np.asarray(
        BalancedKMeans.from_centers([[0.0], [500.0]]).assign(x, sample_weight=w, size_min=45)
    ).sum(),
    "bisecting": lambda x, w: centre(BisectingKMeans(1).fit(x, sample_weight=w)),
    "minibatch": lambda x, w: (
        (model := MiniBatchKMeans(1).fit(x, sample_weight=w)).inertia_
        / model.score(ROWS[["x"]], sample_weight=ROWS.w)
    ),
    "partial_fit": lambda x, w: centre(
        MiniBatchKMeans(1).partial_fit(x, sample_weight=w).partial_fit(x, sample_weight=w)
    ),
    "quantizer": lambda x, w: ProductQuantizer(1, 1).fit(x, sample_weight=w).codebooks_.item(),
    "k_means": lambda x, w: briskmeans.k_means(x, 1, sample_weight=w)[2],
    "kmeans_plusplus": lambda x, w: (
        set(briskmeans.kmeans_plusplus(x, 30, sample_weight=w - 1, random_state=0)[0].ravel())
        <= set(ROWS.x[GROUP == 0])
    ),
    "sweep": lambda x, w: briskmeans.sweep(x, [1], sample_weight=w)["inertia"][0],
    "fit_many": lambda x, w: briskmeans.fit_many([x], 1, sample_weight=[w]).inertia[0],
}
LABELLED = {
    "sse": metrics.sse,
    "silhouette_score": metrics.silhouette_score,
    "silhouette_of_a_sample": lambda x, labels: metrics.silhouette_score(x, labels, sample_size=90),
    "silhouette_samples": lambda x, labels: metrics.silhouette_samples(x, labels).min(),
}
#: These give a value for each row, so they need rows whose order can be had again.
BY_ROW = {"fit_predict", "fit_transform", "assign", "silhouette_samples"}
CALLS = {
    **{name: (call, ["x"], "w") for name, call in WEIGHTED.items()},
    **{name: (call, ["x"], "group") for name, call in LABELLED.items()},
    **{call.__name__: (call, "group", "again") for call in (metrics.accuracy, metrics.f1_score)},
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", CALLS)
def test_each_function_that_takes_two(name):
    call, first, second = CALLS[name]
    frame = in_any_order(lazy_rows().set_index("key"))
    if name in BY_ROW:
        with pytest.raises(ValueError, match=REFUSAL):
            call(frame[first], frame[second])
        unshuffled = in_any_order(lazy_rows())
        assert call(unshuffled[first], unshuffled[second]) == pytest.approx(call(ROWS[first], ROWS[second]))
        return
    assert call(frame[first], frame[second]) == pytest.approx(call(ROWS[first], ROWS[second]))
    with pytest.raises(ValueError, match=REFUSAL):
        call(frame[first], ROWS[second])


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_results_by_row_are_not_given_in_an_order_that_is_gone():
    x, quantizer = lazy_rows().shuffle("key")[["x"]], ProductQuantizer(1, 2).fit(ROWS[["x"]])
    balanced = BalancedKMeans(3, random_state=0).fit(ROWS[["x"]])
    for query in MODEL.predict, MODEL.nearest, MODEL.transform, balanced.predict, quantizer.transform:
        with pytest.raises(ValueError, match=REFUSAL):
            query(x)
    summary = briskmeans.summarize(balanced, x)
    assert (list(summary["size"]), list(summary["central_rows"])) == ([30] * 3, [[]] * 3)
    kept = x.persist()
    assert_array_equal(balanced.predict(kept), balanced.predict(kept.compute()))


def assert_paired(x, *others):
    """The others are the weights, and then the groups."""
    x, *others = loaded_together(X=x, **{f"other_{number}": other for number, other in enumerate(others)})
    rows = ROWS.set_index("x").loc[np.asarray(x)[:, 0]]
    for found, expected in zip(others, [rows.w, rows.group], strict=False):
        assert_array_equal(found, expected)


def slices_of(array):
    return array[:, :1], array[:, 1], array[:, 2]


def wrapped(frame):
    return [xarray.DataArray(part) for part in slices_of(frame.persist().to_dask_array(lengths=True))]


TOGETHER = {
    "columns": lambda frame: (frame[["x"]], frame.w, frame.group),
    "whole_frame": lambda frame: (frame, frame.w),
    "slices": lambda frame: slices_of(frame.to_dask_array()),
    "xarray": wrapped,
}
APART = {
    "arrays": lambda frame: (frame[["x"]].to_dask_array(), frame.w.to_dask_array(), frame.group.values),
    "array_and_series": lambda frame: (frame[["x"]].to_dask_array(), frame.w),
    "repartitioned": lambda frame: (frame[["x"]], frame.w, frame.group.repartition(npartitions=2)),
    "delayed": lambda frame: (frame[["x"]], dask.delayed(np.concatenate)(frame.w.to_delayed())),
}


@pytest.mark.parametrize("form", [*TOGETHER, *APART])
def test_a_random_step_runs_once(form):
    arguments = (TOGETHER | APART)[form](in_any_order(lazy_rows()))
    assert_paired(*arguments)
    if form != "delayed":
        x, weights = arguments[:2]
        found = centre(briskmeans.dask.KMeans(1).fit(x, sample_weight=weights))
        assert found == pytest.approx(np.average(ROWS.x, weights=ROWS.w))


@pytest.mark.parametrize("form", [*TOGETHER, *APART])
def test_after_a_shuffle(form):
    frame = lazy_rows().shuffle("key")
    if form in APART:
        with pytest.raises(ValueError, match=REFUSAL):
            assert_paired(*APART[form](frame))
        frame = frame.persist()
    assert_paired(*(TOGETHER | APART)[form](frame))


@pytest.mark.parametrize("second", [lambda frame: frame.index, lambda frame: frame.w])
@pytest.mark.parametrize("first", [lambda frame: frame, lambda frame: frame[["x"]]])
def test_one_expression_keeps_one_shuffle(first, second):
    frame = lazy_rows().shuffle("key")
    graph = pairing.zipped_partitions([first(frame), second(frame)])[0].dask
    assert len(keys_calling(SHUFFLE_FUNCTIONS, unfused(graph))) == frame.npartitions


def test_lazy_with_in_memory():
    frame, shuffled = lazy_rows(), lazy_rows().sort_values("key")
    assert_paired(frame[["x"]], ROWS.w, frame.group)
    assert_paired(ROWS[["x"]], frame.w.to_dask_array(), list(GROUP))
    for scalar in (None, 2, np.array(2.0), shuffled.w.max()):
        assert len(loaded_together(X=shuffled, sample_weight=scalar)[0]) == len(ROWS)
    for arguments in [
        (shuffled[["x"]], shuffled.w, GROUP),
        (ROWS[["x"]], shuffled.w),
        (xarray.DataArray(shuffled.to_dask_array(lengths=True)), list(ROWS.w)),
        (dask.optimize(shuffled.to_dask_array() + 1)[0], ROWS.w),
    ]:
        with pytest.raises(ValueError, match=REFUSAL):
            assert_paired(*arguments)


def test_a_name_does_not_make_a_shuffle():
    x = da.from_array(ROWS[["x"]].to_numpy(), 30, name="split-before-shuffle-partition")
    assert len(briskmeans.dask.KMeans(1).fit(x, sample_weight=ROWS.w).labels_.compute()) == len(ROWS)


def random_array():
    array = da.from_array(ROWS.to_numpy(float), (30, -1))
    return array.map_blocks(lambda block: np.random.default_rng().permutation(block), dtype=float)


def test_the_lazy_labels_of_a_dask_model_pair_with_their_source():
    model = briskmeans.dask.KMeans.from_centers([[1.0], [100.0]])
    frame, array = lazy_rows().shuffle("key"), random_array()
    for x, truth in [
        (frame[["w"]].rename(columns={"w": 0}), frame.group == 0),
        (array[:, 1:2], array[:, 2] == 0),
    ]:
        assert metrics.accuracy(truth, model.predict(x)) == 1


def test_many_problems_as_arrays_and_as_lists():
    problems = random_array().reshape(3, 30, -1)
    x, weights = problems[:, :, :1], problems[:, :, 1]
    plain = ROWS.to_numpy(float).reshape(3, 30, -1)
    expected = briskmeans.fit_many(plain[:, :, :1], 1, sample_weight=plain[:, :, 1]).inertia
    for pair in [(x, weights), (list(x), weights), (x, list(weights)), (iter(x), list(weights))]:
        assert briskmeans.fit_many(pair[0], 1, sample_weight=pair[1]).inertia == pytest.approx(expected)


def test_an_oversized_x_is_refused_before_it_is_computed():
    x = da.from_delayed(dask.delayed(pytest.fail)("computed"), (2**31, 1), float)
    with pytest.raises(ValueError, match="the limit is 2147483647"):
        KMeans(1).fit(x, sample_weight=x[:, 0])


WITHOUT_PANDAS = """
import sys
sys.modules.update(pandas=None, distributed=None, pyarrow=None)
import dask.array as da, briskmeans
x = da.arange(12.0, chunks=4)
assert briskmeans.KMeans(1).fit(x[:, None], sample_weight=x == 5).cluster_centers_ == 5
assert briskmeans.metrics.accuracy(x // 6, ["a"] * 6 + ["b"] * 6) == 1
"""


def test_dask_arrays_need_neither_pandas_nor_distributed():
    subprocess.run([sys.executable, "-c", WITHOUT_PANDAS], check=True)
