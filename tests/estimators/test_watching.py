"""Progress bars, callbacks, sweeps and plots."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import silhouette_score

import briskmeans.dask
from briskmeans import KMeans, MiniBatchKMeans, plot, sweep
from cases import METRICS, assert_same_fit, blobs

X = np.random.default_rng(0).random((600, 3))


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("estimator", "bars"), [(KMeans, ["Seeding", "Passes"]), (MiniBatchKMeans, ["Steps"])]
)
def test_progress_bars(estimator, bars, capfd):
    estimator(5).fit(X)
    assert capfd.readouterr() == ("", "")
    estimator(5, verbose=1).fit(X)
    shown = capfd.readouterr().err
    assert all(bar in shown for bar in bars)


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


@pytest.mark.filterwarnings("ignore:The centers entered a cycle")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_sweep_equals_separate_fits(form, metric):
    result = sweep(form(X), [60, 1, 4], random_state=0, metric=metric)
    models = [KMeans(k, random_state=0, metric=metric).fit(X) for k in result["k"]]
    assert list(result["inertia"]) == [model.inertia_ for model in models]
    assert np.isnan(result["silhouette"][1])
    expected = silhouette_score(X, models[2].labels_, metric=metric.removeprefix("sq"))
    assert result["silhouette"][2] == pytest.approx(expected)


def test_a_sweep_finds_the_number_of_blobs():
    x = blobs(np.random.default_rng(0), 5000, 20, k=5) + 1e9
    result = sweep(x, range(2, 9), sample_size=500, random_state=0)
    assert result["k"][result["silhouette"].argmax()] == 5
    ax = plot.sweep(pd.DataFrame(result))
    assert_array_equal(ax.lines[0].get_ydata(), result["inertia"])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_the_picture_of_clusters(n_features, form):
    x, ax = form(X[:, :n_features]), plt.subplots()[1]
    model = KMeans(4, random_state=0, tol=0).fit(x)
    assert plot.clusters(model, x, ax) is ax
    points, marks = (collection.get_offsets() for collection in ax.collections)
    assert_allclose(marks, [points[model.labels_ == label].mean(axis=0) for label in range(4)], atol=1e-9)


def test_the_picture_of_work():
    model = KMeans(6, random_state=0).fit(X)
    assert_array_equal(plot.work(model).lines[0].get_ydata(), model.history_["rows_visited"] / len(X))


@pytest.mark.filterwarnings("error", "ignore:Number of distinct clusters")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    "x", [scipy.sparse.csr_array((9, 5)), scipy.sparse.csr_array(np.ones((9, 5))), np.ones((9, 5))]
)
def test_the_picture_of_equal_rows(x, metric):
    points, marks = plot.clusters(KMeans(2, metric=metric).fit(x), x).collections
    assert_array_equal(points.get_offsets(), np.zeros((9, 2)))
    assert_array_equal(marks.get_offsets(), np.zeros((2, 2)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("estimator", [KMeans, briskmeans.dask.KMeans])
def test_the_picture_of_a_dask_frame(estimator):
    frame = dd.from_pandas(pd.DataFrame(X[:, :2], columns=["east", "north"]), npartitions=3)
    ax = plot.clusters(estimator(3, max_iter=2).fit(frame), frame)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")
    assert_array_equal(ax.collections[0].get_offsets(), X[:, :2])


def test_a_sweep_leaves_out_inactive_rows():
    x, weights = np.vstack([X, np.zeros((9, 3)), X[:9] + 5]), np.r_[np.ones(609), np.zeros(9)]
    found, expected = (
        sweep(rows, [4], sample_weight=weights[: len(rows)], init=X[:4], metric="cosine") for rows in (x, X)
    )
    assert found["silhouette"] == expected["silhouette"]
