"""`BalancedKMeans` as an estimator. tests/contract/test_balanced.py checks its labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from briskmeans import BalancedKMeans, KMeans
from cases import assert_same_fit, blobs

X = blobs(np.random.default_rng(0), 1003, 3, k=3)


def sizes(labels):
    return np.bincount(labels, minlength=4).tolist()


def test_without_limits_the_sizes_are_as_equal_as_they_can_be():
    model = BalancedKMeans(4, random_state=0).fit(X)
    assert sorted(sizes(model.labels_)) == [250, 251, 251, 251]
    assert_array_equal(model.fit_predict(X), model.labels_)
    assert_array_equal(model.assign(X), model.labels_)
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(model.nearest(X)[0], KMeans.from_centers(model.cluster_centers_).predict(X))
    assert (model.nearest(X)[0] != model.labels_).any()
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum())


def test_one_limit_leaves_the_other_open():
    assert min(found := sizes(BalancedKMeans(4, 200, random_state=0).fit(X).labels_)) == 200
    assert max(found) > 300
    assert max(found := sizes(BalancedKMeans(4, None, 300, random_state=0).fit(X).labels_)) == 300
    assert min(found) < 250


@pytest.mark.parametrize("form", [list, tuple, np.int16, np.float64, pd.Series])
def test_a_limit_for_each_cluster(form):
    wanted = form([3, 100, 400, 500])
    assert sizes(BalancedKMeans(4, wanted, wanted).fit(X).labels_) == [3, 100, 400, 500]


def test_a_batch_has_limits_of_its_own():
    model = BalancedKMeans(4, size_min=200, random_state=0).fit(pd.DataFrame(X, columns=list("abc")))
    batch = pd.DataFrame(X[:6], columns=list("abc"))
    assert sizes(model.assign(batch, size_max=[0, 1, 5, 0])) == [0, 1, 5, 0]
    assert_array_equal(model.assign(batch[:2], size_max=10**30), model.nearest(batch[:2])[0])
    with pytest.raises(ValueError, match="feature names"):
        model.assign(batch[list("cba")])


def test_limits_count_rows_and_weights_scale_costs():
    model = BalancedKMeans.from_centers([[0.0], [10.0]])
    assert model.assign([[1.0], [2.0]]).tolist() == [0, 1]
    assert model.assign([[1.0], [2.0]], sample_weight=[1, 2]).tolist() == [1, 0]
    fitted = BalancedKMeans(2, init=[[0], [9]]).fit([[0], [1], [2], [9]], sample_weight=[1, 3, 0, 50])
    assert (fitted.labels_.tolist(), fitted.cluster_centers_.tolist()) == ([0, 0, 1, 1], [[0.75], [9]])


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_max": 400}, "40 clusters of at most 400 rows hold 16,000, but X has 20,000"),
        ({"size_min": 501}, "40 clusters of at least 501 rows need 20,040, but X has 20,000"),
        ({"size_max": [100] * 39 + [1000]}, "hold 4,900, but X has 20,000"),
        ({"size_min": 600, "size_max": 550}, "size_min=600 above size_max=550"),
        ({"size_min": [1, 2]}, "2 values of size_min, but 40 are expected"),
        ({"size_max": 500.5}, "size_max must be a count of rows.*500.5"),
        ({"size_min": -1}, "size_min must be a count of rows.*-1"),
        ({"size_max": [None] * 40}, "For no limit, give np.inf"),
        ({"size_min": np.inf}, "it has inf"),
        ({"size_min": [1, [2]]}, "size_min must be a count of rows"),
        ({"size_min": [[1]]}, "size_min must be a count of rows"),
        ({"size_min": "equal"}, "'size_min' parameter"),
    ],
)
def test_limits_that_cannot_be_met_are_refused_before_x_is_read(limits, message):
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(40, **limits).fit(np.full((20_000, 1), np.nan))


def test_a_fit_refuses_a_closed_cluster_and_too_few_rows():
    with pytest.raises(ValueError, match="size_max must be at least 1"):
        BalancedKMeans(2, size_max=[0, 2000]).fit(X)
    with pytest.raises(ValueError, match="size_min leaves no row"):
        BalancedKMeans(2, size_min=[0, 1003]).fit(X)
    with pytest.raises(ValueError, match="n_samples=3 should be >= n_clusters=1000000000000"):
        BalancedKMeans(10**12).fit(X[:3])


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "hierarchical", "optimal"])
def test_a_start_knows_nothing_of_the_limits(init):
    params = {"init": init, "n_init": 2, "random_state": 3}
    assert_same_fit(BalancedKMeans(4, 0, **params).fit(X[:, :1]), KMeans(4, **params).fit(X[:, :1]))
    assert min(sizes(BalancedKMeans(4, **params).fit(X[:, :1]).labels_)) == 250


def test_a_callback_ends_the_fit_within_the_limits(capsys):
    model = BalancedKMeans(
        4, init=X[:4], tol=0, verbose=1, callback=lambda record: record["iteration"] == 2
    ).fit(X)
    assert (model.n_iter_, model.stop_reason_) == (2, "callback")
    assert_array_equal(model.labels_, model.assign(X))
    assert "Passes" in capsys.readouterr().err


def test_rows_that_are_written_to_in_mid_fit():
    for value in 0, 1e30, np.nan:
        x = np.tile(X, (4, 1))
        model = BalancedKMeans(9, tol=0, max_iter=4, callback=lambda _, x=x, value=value: x[::2].fill(value))
        try:
            assert set(np.bincount(model.fit(x).labels_)) == {445, 446}
        except ValueError as error:
            assert "changed during the call" in str(error)  # noqa: PT017
