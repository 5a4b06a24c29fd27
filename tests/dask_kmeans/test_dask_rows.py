"""On Dask, weights and labels stay with their rows."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
from distributed import Client
from numpy.testing import assert_array_equal

import briskmeans
from briskmeans.dask import KMeans
from briskmeans.dask._scheduler import Scheduler
from cases import assert_same_fit
from clusters import local_cluster

pytestmark = pytest.mark.xdist_group("rows")
COLUMNS = list("ab")
TABLE = pd.DataFrame(np.random.default_rng(0).random((1200, 6)), columns=list("abcdef")).assign(
    key=range(1200)
)
TABLE["w"] = np.where(TABLE.a > 0.8, 100.0, 1.0)
OTHER = pd.DataFrame({"key": range(1200), "z": 1})
X = TABLE[COLUMNS].to_numpy()
PARAMS = {"n_clusters": 3, "init": X[:3], "max_iter": 2}

IN_ORDER = {
    "plain": lambda frame: frame,
    "filtered": lambda frame: frame[frame.c > 0.3],
    "repartitioned": lambda frame: frame.repartition(npartitions=4),
    "doubled": lambda frame: dd.concat([frame, frame]),
    "persisted": lambda frame: frame.shuffle("key").persist(),
}
SHUFFLED = {
    "shuffled": lambda frame: frame.shuffle("key", ignore_index=True),
    "by_tasks": lambda frame: frame.shuffle("key", shuffle_method="tasks"),
    "merged": lambda frame: frame.merge(dd.from_pandas(OTHER, npartitions=3), on="key"),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(OTHER, npartitions=2), on="key", broadcast=True),
    "distinct": lambda frame: frame.drop_duplicates("key"),
    "sorted": lambda frame: frame.sort_values("c"),
    "indexed": lambda frame: frame.set_index("c"),
}
STEPS = {**IN_ORDER, **SHUFFLED}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Dask fuses its partitions when few columns are read. Every partition's index begins at 0."""
    folder = tmp_path_factory.mktemp("rows")
    dd.from_pandas(TABLE, npartitions=6).to_parquet(folder, write_index=False)
    return folder


@pytest.fixture
def frame(stored):
    return dd.read_parquet(stored)


def check_weights_and_labels(frame):
    model = KMeans(**PARAMS).fit(frame[COLUMNS], sample_weight=frame.w)
    rows = frame.compute()
    expected = briskmeans.KMeans(**PARAMS).fit(rows[COLUMNS], sample_weight=rows.w)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.score(frame[COLUMNS], sample_weight=frame.w) == pytest.approx(-expected.inertia_, 1e-14)
    joined = frame.assign(label=model.labels_, distance=model.nearest(frame[COLUMNS] * 2)[1])
    joined["again"] = model.predict(frame[COLUMNS])
    for result in (joined.compute(), joined[[*COLUMNS, "label", "again", "distance"]].compute()):
        assert len(result) == len(rows)
        assert_array_equal(result.label.to_numpy(), expected.predict(result[COLUMNS]), strict=True)
        assert_array_equal(result.again, result.label)
        assert_array_equal(result.distance, expected.nearest(result[COLUMNS] * 2)[1])


@pytest.mark.shortened("filtered", "persisted", "shuffled", "broadcast")
@pytest.mark.parametrize("step", STEPS)
def test_weights_and_labels_of_one_frame(frame, step):
    check_weights_and_labels(STEPS[step](frame))


@pytest.mark.shortened("filtered", "doubled")
@pytest.mark.parametrize("step", IN_ORDER)
def test_rows_in_order_pair_up_by_position(frame, step):
    frame = IN_ORDER[step](frame)
    rows = frame.compute()
    expected = briskmeans.KMeans(**PARAMS).fit(rows[COLUMNS].to_numpy(), sample_weight=rows.w)
    apart = dd.from_pandas(rows.w.reset_index(drop=True), npartitions=5)
    for x, weights in [
        (frame[COLUMNS], rows.w),
        (frame[COLUMNS], apart),
        (frame[COLUMNS].to_dask_array(), frame.w),
        (frame[COLUMNS].to_dask_array(), frame.w.to_dask_array()),
    ]:
        assert_same_fit(KMeans(**PARAMS).fit(x, sample_weight=weights), expected)


@pytest.mark.shortened
@pytest.mark.parametrize("step", ["plain", "distinct"])
@pytest.mark.parametrize("index", [TABLE.index + 7, TABLE.index // 3 + 1])
def test_an_x_with_another_index_or_other_rows(step, index):
    frame = STEPS[step](dd.from_pandas(TABLE.set_axis(index), npartitions=3))
    expected = briskmeans.KMeans(**PARAMS).fit(TABLE[COLUMNS], sample_weight=TABLE.w)
    rebuilt = frame[COLUMNS].map_partitions(lambda part: pd.DataFrame(part.to_numpy(), columns=COLUMNS))
    for x in (frame[COLUMNS].reset_index(drop=True), rebuilt):
        model = KMeans(**PARAMS).fit(x, sample_weight=frame.w)
        joined = frame.assign(label=model.labels_).compute()
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(joined.label, expected.predict(joined[COLUMNS]))
    for x in (frame[frame.c > 0.5][COLUMNS], frame[COLUMNS].map_partitions(lambda part: part[::-1])):
        with pytest.raises(ValueError, match="does not have the rows of this frame"):
            frame.assign(label=model.predict(x)).compute()


def check_refusals(frame):
    model, x = KMeans(**PARAMS).fit(frame[COLUMNS], sample_weight=2), frame[COLUMNS]
    for call in (
        lambda: model.fit(x, sample_weight=TABLE.w),
        lambda: model.fit(x.to_dask_array(), sample_weight=frame.w),
        lambda: model.score(x, sample_weight=frame.w.to_dask_array()),
        lambda: model.fit(da.from_array(X), sample_weight=frame.w),
        lambda: model.labels_.compute(),
        lambda: model.nearest(x)[1].compute(),
        lambda: model.transform(x),
        lambda: KMeans(**PARAMS).fit_predict(x.to_dask_array()).compute(),
    ):
        with pytest.raises(ValueError, match=r"cannot promise.*persist\(\)"):
            call()


@pytest.mark.shortened("shuffled", "merged", "sorted")
@pytest.mark.parametrize("step", SHUFFLED)
def test_a_position_after_a_shuffle_is_refused(frame, step):
    check_refusals(SHUFFLED[step](frame))


def test_a_sample_depends_on_which_partitions_are_fused(frame):
    x = frame[COLUMNS]
    for sampled in (x.sample(frac=0.5, random_state=0), x.random_split([0.5, 0.5], random_state=0)[0]):
        with pytest.raises(ValueError, match="cannot promise"):
            KMeans(**PARAMS).fit_predict(sampled).compute()


@pytest.mark.shortened("merged")
@pytest.mark.parametrize("step", ["merged", "distinct"])
def test_the_shuffles_of_a_cluster(frame, step, tmp_path):
    with local_cluster(tmp_path, n_workers=1, threads_per_worker=2) as cluster, Client(cluster):
        check_weights_and_labels(SHUFFLED[step](frame))
        check_refusals(SHUFFLED[step](frame))


def test_what_the_rows_and_the_weights_share_is_computed_once(frame):
    def anyhow(block):
        return block[np.random.default_rng().permutation(len(block))]

    expected = briskmeans.KMeans(**PARAMS).fit(X, sample_weight=TABLE.w).cluster_centers_
    mixed = frame.map_partitions(lambda part: part.sample(frac=1, ignore_index=True))
    array = da.from_array(TABLE[[*COLUMNS, "w"]].to_numpy(), (300, -1)).map_blocks(anyhow)
    shuffled = frame.shuffle("key")[[*COLUMNS, "w"]].to_dask_array()
    for x, weights in [
        (mixed[COLUMNS], mixed.w),
        (array[:, :2], array[:, 2].rechunk(77)),
        (shuffled[:, :2], shuffled[:, 2]),
    ]:
        assert_array_equal(KMeans(**PARAMS).fit(x, sample_weight=weights).cluster_centers_, expected)


def test_labels_are_an_array_like_any_other():
    frame, expected = dd.from_pandas(TABLE, npartitions=3), briskmeans.KMeans(**PARAMS).fit(X)
    model = KMeans(**PARAMS).fit(frame[COLUMNS])
    labels, another = model.labels_, dd.from_pandas(OTHER, npartitions=3)
    assert isinstance(labels, da.Array)
    for found in (
        labels,
        dask.compute(model.nearest(frame[COLUMNS]))[0][0],
        frame.assign(label=labels + 0).compute().label,
        another.assign(label=labels).compute().label,
        TABLE.assign(label=labels).label,
    ):
        assert_array_equal(found, expected.labels_)


PERSISTED = {
    "frame": lambda frame: frame[COLUMNS].persist(),
    "array": lambda frame: frame[COLUMNS].to_dask_array().persist(),
}


@pytest.mark.parametrize("form", PERSISTED)
@pytest.mark.parametrize("step", ["plain", "filtered", "repartitioned", "doubled", "by_tasks", "indexed"])
def test_labels_of_a_persisted_x_join_their_frame_unless_it_is_shuffled(step, form):
    frame = STEPS[step](dd.from_pandas(TABLE, npartitions=3))
    model = KMeans(**PARAMS).fit(PERSISTED[form](frame))
    if step in SHUFFLED:
        with pytest.raises(ValueError, match=r"cannot promise.*persist\(\)"):
            frame.assign(label=model.labels_)
    else:
        joined = frame.assign(label=model.labels_)[[*COLUMNS, "label"]].compute()
        expected = briskmeans.KMeans.from_centers(model.cluster_centers_).predict(joined[COLUMNS].to_numpy())
        assert_array_equal(joined.label, expected)


def test_labels_join_by_position_only_if_the_partitions_are_those_of_x(frame):
    model = KMeans(**PARAMS).fit(frame.persist()[COLUMNS])
    joined = frame.assign(label=model.labels_)[["a", "label"]].compute()
    assert_array_equal(joined.label, model.labels_)
    # Dask fuses the partitions of these few columns.
    with pytest.raises(ValueError, match=r"its partitions are not those of X.*persist\(\)"):
        frame[COLUMNS].assign(label=model.labels_)
    with pytest.raises(ValueError, match="does not have the rows of this frame"):
        frame[frame.c > 0.5].assign(label=model.labels_).compute()


@pytest.mark.parametrize(
    "config",
    [{"delayed_pure": True}, {"tokenize.ensure-deterministic": True}, {"optimization.fuse.delayed": True}],
)
def test_two_fits_share_no_key(config, frame, monkeypatch):
    hold, keys = Scheduler.persist, []

    def recorded(scheduler, lazy):
        held = hold(scheduler, lazy)
        keys.extend(item.key for item in held)
        return held

    monkeypatch.setattr(Scheduler, "persist", recorded)
    array = da.from_array(X, 500)
    with dask.config.set(config):
        for x, weights in [(array, None), (array, TABLE.w), (frame[COLUMNS], frame.w)] * 2:
            KMeans(**PARAMS).fit(x, sample_weight=weights).labels_.compute()
    assert len(set(keys)) == len(keys) > 20


def vectors_frame(x):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(pd.DataFrame({"vector": list(x)}), npartitions=3)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: xarray.DataArray(x).chunk(500),
        xarray.DataArray,
        vectors_frame,
        lambda x: vectors_frame(x).vector,
        lambda x: da.from_array(x, (500, -1)).map_blocks(scipy.sparse.csr_array),
    ],
)
def test_other_collections(form):
    x = X.astype(np.float32)
    weights, expected = (
        xarray.DataArray(TABLE.w).chunk(70),
        briskmeans.KMeans(**PARAMS).fit(x, sample_weight=TABLE.w),
    )
    model = KMeans(**PARAMS).fit(form(x), sample_weight=weights)
    assert_same_fit(model, expected)
    distances = model.nearest(form(x))[1]
    assert distances.dtype == np.float32
    assert_array_equal(distances.compute(), expected.nearest(x)[1], strict=True)
