"""Progress bars and callbacks."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tqdm.auto
import tqdm.notebook

from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, fit_many, sweep
from cases import assert_same_fit

X = np.random.default_rng(0).random((600, 3))
CALLS = {
    "restarts": lambda **params: KMeans(5, n_init=10, **params).fit(X),
    "search": lambda **params: KMeans(5, n_init=2, local_search=20, init="k-means||", **params).fit(X),
    "callback": lambda **params: KMeans(5, n_init=10, callback=lambda record: True, **params).fit(X),
    "balanced": lambda **params: BalancedKMeans(5, n_init=3, **params).fit(X),
    "bisecting": lambda **params: BisectingKMeans(5, **params).fit(X),
    "mini_batch": lambda **params: MiniBatchKMeans(5, **params).fit(X),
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
    assert call in ("many", "callback") or sum(0 < value < bar.max for value in values) >= 3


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
