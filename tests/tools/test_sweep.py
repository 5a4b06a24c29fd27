from itertools import count

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score, silhouette_score
from sklearn.preprocessing import normalize

from briskmeans import KMeans, metrics, sweep
from cases import METRICS, assert_same_fit, blobs

X = np.random.default_rng(0).random((600, 3))


@pytest.mark.filterwarnings("ignore:The centers entered a cycle")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_sweep_equals_separate_fits(form, metric):
    result = sweep(form(X), [60, 1, 4], random_state=0, metric=metric)
    models = [KMeans(k, random_state=0, metric=metric).fit(X) for k in result["k"]]
    assert list(result["inertia"]) == [model.inertia_ for model in models]
    assert list(result["smallest_size"]) == [np.bincount(model.labels_).min() for model in models]
    assert np.isnan([result[name][1] for name in ("silhouette", "calinski_harabasz", "davies_bouldin")]).all()
    rows = normalize(X) if metric == "cosine" else X
    for index in (0, 2):
        labels = models[index].labels_
        assert result["calinski_harabasz"][index] == pytest.approx(
            calinski_harabasz_score(rows, labels), 1e-9
        )
        assert result["davies_bouldin"][index] == pytest.approx(davies_bouldin_score(rows, labels), 1e-7)
    expected = silhouette_score(X, models[2].labels_, metric=metric.removeprefix("sq"))
    assert result["silhouette"][2] == pytest.approx(expected)


def test_a_sweep_finds_the_number_of_blobs():
    x = blobs(np.random.default_rng(0), 5000, 20, k=5) + 1e9
    result = sweep(x, range(2, 9), sample_size=500, random_state=0)
    assert result["k"][result["silhouette"].argmax()] == 5
    assert result["calinski_harabasz"].argmax() == result["davies_bouldin"].argmin() == 3


def test_a_sweep_leaves_out_inactive_rows():
    x, weights = np.vstack([X, np.zeros((9, 3)), X[:9] + 5]), np.r_[np.ones(609), np.zeros(9)]
    found, expected = (
        sweep(rows, [4], sample_weight=weights[: len(rows)], init=X[:4], metric="cosine") for rows in (x, X)
    )
    assert found["silhouette"] == expected["silhouette"]
    for name in ("calinski_harabasz", "davies_bouldin"):
        assert found[name] == pytest.approx(expected[name], 1e-12)


def test_the_scores_take_weights():
    weights = np.arange(600) % 3 + 1
    found, repeated = (
        sweep(X, [4], sample_weight=weights, init=X[:4]),
        sweep(X.repeat(weights, 0), [4], init=X[:4]),
    )
    assert found["smallest_size"] == repeated["smallest_size"]
    assert found["davies_bouldin"] == pytest.approx(repeated["davies_bouldin"])
    assert found["calinski_harabasz"] / (600 - 4) == pytest.approx(repeated["calinski_harabasz"] / (1200 - 4))


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_empty_clusters_are_left_out_of_the_scores():
    result = sweep(X[:3].repeat(5, axis=0), [4], random_state=0)
    assert [result[name][0] for name in ("smallest_size", "calinski_harabasz", "davies_bouldin")] == [
        0,
        np.inf,
        0,
    ]


def test_a_sweep_can_return_its_models():
    assert "model" not in sweep(X, [2])
    result = pd.DataFrame(sweep(X, [2, 5], return_models=True, local_search=3, random_state=0))
    assert_same_fit(result.model[1], KMeans(5, local_search=3, random_state=0).fit(X))


@pytest.mark.parametrize("ks", [range(2, 10**12), count(2), [2, 601]])
def test_too_large_a_k_is_refused_before_x_is_read(ks):
    with pytest.raises(ValueError, match=r"n_samples=600 should be >= n_clusters=(601|999999999999)"):
        sweep(X * np.nan, ks)


def test_the_silhouette_is_that_of_metrics():
    result = sweep(X, [4], return_models=True)
    assert result["silhouette"][0] == metrics.silhouette_score(X, result["model"][0].labels_)
