"""Progress bars and callbacks."""

import pickle
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tqdm.auto
import tqdm.notebook
from numpy.testing import assert_array_equal

from briskmeans import (
    BalancedKMeans,
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    ProductQuantizer,
    fit_many,
    load,
    sweep,
)
from cases import METRICS, assert_same_fit, blobs

X = np.random.default_rng(0).random((600, 3))
CALLS = {
    "restarts": lambda **params: KMeans(5, n_init=10, **params).fit(X),
    "search": lambda **params: KMeans(5, n_init=2, local_search=20, init="k-means||", **params).fit(X),
    "callback": lambda **params: KMeans(5, n_init=10, callback=lambda record: True, **params).fit(X),
    "balanced": lambda **params: BalancedKMeans(5, n_init=3, **params).fit(X),
    "bisecting": lambda **params: BisectingKMeans(5, **params).fit(X),
    "mini_batch": lambda **params: MiniBatchKMeans(5, **params).fit(X),
    "quantizer": lambda **params: ProductQuantizer(3, 5, **params).fit(X),
    "many": partial(fit_many, [X, X], 5),
    "sweep": partial(sweep, X, [2, 3, 4], n_init=2),
}


@pytest.fixture
def notebook(monkeypatch):
    """The widgets that tqdm displays, and the values that their bars have had."""
    widgets, values = [], []

    def new_bar(**params):
        bar = tqdm.notebook.tqdm(mininterval=0, **params)
        widgets.append(bar.container.children[1])
        widgets[-1].observe(lambda change: values.append(change.new), "value")
        return bar

    monkeypatch.setattr(tqdm.auto, "tqdm", new_bar)
    return widgets, values


@pytest.mark.parametrize(
    ("estimator", "bars"), [(KMeans, ["Seeding", "Passes"]), (MiniBatchKMeans, ["Steps"])]
)
def test_progress_bars(estimator, bars, capfd):
    estimator(5).fit(X)
    assert capfd.readouterr() == ("", "")
    estimator(5, verbose=1).fit(X)
    shown = capfd.readouterr().err
    assert all(bar in shown for bar in bars)


@pytest.mark.parametrize("call", CALLS)
def test_a_terminal_gets_one_bar_that_ends_complete(call, capfd):
    CALLS[call](verbose=1)
    shown = capfd.readouterr().err
    assert shown.count("\n") == 1
    assert re.findall(r"(\d+)%\|", shown)[-1] == "100"


@pytest.mark.parametrize("call", CALLS)
def test_a_notebook_gets_one_bar_that_ends_complete(call, notebook):
    CALLS[call](verbose=1)
    (bar,), values = notebook
    assert (bar.value, bar.bar_style) == (bar.max, "success")
    assert values == sorted(values)
    assert call in ("many", "callback", "quantizer") or sum(0 < value < bar.max for value in values) >= 3


def test_the_bar_of_a_failed_fit_stays_incomplete(notebook):
    with pytest.raises(ZeroDivisionError):
        KMeans(5, verbose=1, callback=lambda record: 1 / 0).fit(X)
    assert [bar.bar_style for bar in notebook[0]] == ["danger"]


def test_the_callback_gets_each_pass():
    records = []
    model = KMeans(5, random_state=0, callback=records.append).fit(X)
    expected = pd.DataFrame({"run": 1, "iteration": range(1, model.n_iter_ + 1), **model.history_})
    pd.testing.assert_frame_equal(pd.DataFrame(records), expected)


def test_the_callback_may_stop_the_fit():
    model = KMeans(9, random_state=0, n_init=4, callback=lambda record: record["iteration"] == 2).fit(X)
    assert model.stop_reason_ == "callback"
    assert_same_fit(model, KMeans(9, random_state=0, max_iter=2).fit(X))


def test_an_exception_in_the_callback_reaches_the_caller():
    model = KMeans(3, callback=lambda record: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(X)
    assert not hasattr(model, "cluster_centers_")


def test_the_bar_tells_the_time_left(capfd, monkeypatch):
    clock = iter(range(0, 10**6, 100))
    monkeypatch.setattr("briskmeans._bridge.progress.time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(tqdm.auto, "tqdm", partial(tqdm.tqdm, mininterval=0, ncols=200))
    KMeans(5, init=X[:5], max_iter=40, tol=0, verbose=1).fit(X)
    assert re.search(r"pass 3, \d+ changed, up to 1:01:40 left", capfd.readouterr().err)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", [KMeans, BalancedKMeans])
def test_a_record_has_the_centres_after_its_pass(estimator, dtype):
    x, seen = X.astype(dtype), []
    model = estimator(
        5, init=x[:5], max_iter=50, callback=lambda r: seen.append((r.centers, r.passes_left))
    ).fit(x)
    assert [left for _, left in seen] == [*range(49, 50 - model.n_iter_, -1), 0]
    for count in (1, 2, model.n_iter_):
        expected = estimator(5, init=x[:5], max_iter=count).fit(x).cluster_centers_
        assert_array_equal(seen[count - 1][0], expected, strict=True)


def test_writing_to_a_records_centres_changes_nothing():
    assert_same_fit(
        KMeans(5, init=X[:5], callback=lambda r: r.centers.fill(0)).fit(X), KMeans(5, init=X[:5]).fit(X)
    )


def test_a_record_keeps_only_centres_that_were_read():
    records = []
    KMeans(5, callback=lambda r: records.append(r) or (r["iteration"] == 2 and r.centers is not None)).fit(X)
    assert records[1].centers.shape == (5, 3)
    with pytest.raises(AttributeError, match="during the callback"):
        _ = records[0].centers
    assert type(pickle.loads(pickle.dumps(records[1]))) is dict


def test_the_record_of_a_move_has_the_best_centres():
    moves = []
    KMeans(
        9, local_search=9, random_state=0, callback=lambda r: moves.append((r.get("inertia"), r.centers))
    ).fit(X)
    moves = [(inertia, centers) for inertia, centers in moves if inertia is not None]
    assert len(moves) >= 9
    assert all(inertia == -KMeans.from_centers(centers).score(X) for inertia, centers in moves)


def test_a_mini_batch_callback_gets_each_step_and_may_stop():
    seen = []
    model = MiniBatchKMeans(
        5, random_state=0, callback=lambda r: seen.append((r["step"], r.centers)) or r["step"] == 3
    )
    assert (model.fit(X).n_steps_, [step for step, _ in seen]) == (3, [1, 2, 3])
    assert_array_equal(seen[-1][1], model.cluster_centers_)


def test_a_bisecting_callback_gets_each_pass_of_each_split():
    last = {}
    model = BisectingKMeans(5, random_state=0, callback=lambda r: last.update({r["split"]: r.centers})).fit(X)
    assert list(last) == [1, 2, 3, 4]
    assert_array_equal(np.concatenate(list(last.values())), model._tree_["sides"])
    assert_array_equal(model.labels_, BisectingKMeans(5, random_state=0).fit(X).labels_)


def test_a_quantizers_callback_gets_each_pass_of_each_subspace():
    last = {}
    model = ProductQuantizer(3, 9, random_state=0, callback=lambda r: last.update({r["subspace"]: r.centers}))
    assert_array_equal(model.fit(X).codebooks_, [last[1], last[2], last[3]])
    assert_array_equal(model.codebooks_, ProductQuantizer(3, 9, random_state=0).fit(X).codebooks_)


@pytest.mark.parametrize("make", [partial(BisectingKMeans, 5), partial(ProductQuantizer, 3, 9)])
def test_after_a_stop_each_remaining_part_gets_one_pass(make):
    records = []
    stopped = make(random_state=0, callback=lambda record: records.append(record) or True).fit(X)
    assert len(records) == 1
    assert_array_equal(stopped.transform(X), make(random_state=0, max_iter=1).fit(X).transform(X))


@pytest.mark.shortened
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_samples", [None, 400])
@pytest.mark.parametrize("metric", METRICS)
def test_a_run_resumed_from_any_checkpoint_ends_with_the_same_bits(tmp_path, metric, max_samples, dtype):
    def checkpoint(record):
        rest = {"init": record.centers, "max_iter": record.passes_left}
        KMeans.from_centers(record.centers, **unbroken.get_params() | rest).save(
            tmp_path / str(record["iteration"])
        )

    x = blobs(np.random.default_rng(0), 600, 7, spread=1).astype(dtype)
    params = {"metric": metric, "max_samples": max_samples, "random_state": 0, "tol": 0.01}
    unbroken = KMeans(30, max_iter=8, callback=checkpoint, **params)
    assert unbroken.fit(x).n_iter_ > 3
    for done in range(1, unbroken.n_iter_ + 1):
        resumed = load(tmp_path / str(done)).fit(x)
        assert_array_equal(resumed.cluster_centers_, unbroken.cluster_centers_, strict=True)
        assert (done + resumed.n_iter_, resumed.inertia_) == (unbroken.n_iter_, unbroken.inertia_)
