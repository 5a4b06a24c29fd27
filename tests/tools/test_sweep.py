from itertools import count

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.cluster
from numpy.testing import assert_allclose, assert_equal
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score, silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, TableKMeans, metrics, sweep
from briskmeans._analysis.choosing_k.result import suggestions
from cases import METRICS, assert_same_fit, blobs
from table_cases import assert_same_clusters, customers, standardised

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


def test_a_sweep_of_a_table_equals_separate_fits():
    frame, estimator = customers().reindex(range(301)), TableKMeans(column_weights={"age": 2}, random_state=1)
    result = sweep(frame, [3, 5], estimator=estimator, n_init=2, return_models=True)
    expected = TableKMeans(5, column_weights={"age": 2}, n_init=2, random_state=1).fit(frame)
    assert_same_clusters(result["model"][1], expected)
    assert result["smallest_size"][1] == np.bincount(expected.labels_[:-1]).min()
    assert result["silhouette"][1] == pytest.approx(
        metrics.silhouette_score(frame, expected.labels_, metric=expected)
    )
    assert (estimator.n_init, hasattr(estimator, "labels_")) == (10, False)


def test_a_complete_table_has_the_scores_of_its_matrix():
    frame = customers(gaps=0)
    found = sweep(frame, [1, 3, 4], estimator=TableKMeans(), random_state=0, tol=0)
    expected = sweep(standardised(frame), [1, 3, 4], n_init=10, random_state=0, tol=0)
    assert_allclose(pd.DataFrame(found), pd.DataFrame(expected), 1e-7)


def test_a_pipeline_is_scored_on_the_rows_that_its_model_gets():
    x = X * [1, 100, 1]
    pipeline = make_pipeline(
        StandardScaler(copy=False), make_pipeline(KMeans(metric="manhattan", center="median"))
    )
    found = sweep(x, [2, 3], estimator=pipeline, n_resamples=2, random_state=0, return_models=True)
    assert_equal(x, X * [1, 100, 1])
    assert not hasattr(pipeline[0], "mean_")
    scaled, params = StandardScaler().fit_transform(x), {"metric": "manhattan", "center": "median"}
    models = found.pop("model")
    assert_equal(found, sweep(scaled, [2, 3], n_resamples=2, random_state=0, **params))
    assert_equal(models[1].predict(x), KMeans(3, random_state=0, **params).fit_predict(scaled))


@pytest.mark.parametrize("kind", [MiniBatchKMeans, BisectingKMeans, BalancedKMeans])
def test_any_clusterer_can_be_swept(kind):
    result = sweep(X, [2, 4], estimator=kind(), n_resamples=2, random_state=0)
    assert result["inertia"][1] == kind(4, random_state=0).fit(X).inertia_
    assert np.isfinite(pd.DataFrame(result).to_numpy()).all()


@pytest.mark.parametrize(
    "estimator", [sklearn.cluster.KMeans(), TableKMeans, make_pipeline(StandardScaler())]
)
def test_other_estimators_are_refused(estimator):
    with pytest.raises(TypeError, match="must be a briskmeans clusterer"):
        sweep(X, [2], estimator=estimator)


def tilted(x):
    return (
        x
        * np.arange(1, x.shape[1] + 1)
        @ np.linalg.qr(np.random.default_rng(9).normal(size=(x.shape[1],) * 2))[0]
    )


NO_CLUSTERS = {
    "cube": lambda rng, d: rng.random((500, d)),
    "gaussian": lambda rng, d: rng.normal(size=(500, d)),
    "tilted_box": lambda rng, d: tilted(rng.random((500, d))) + 1e6,
    "tilted_gaussian": lambda rng, d: tilted(rng.normal(size=(500, d))),
}


@pytest.mark.shortened
@pytest.mark.parametrize("d", [1, 2, 9])
@pytest.mark.parametrize("kind", NO_CLUSTERS)
def test_the_gap_suggests_one_cluster_for_noise_even_if_ks_lack_it(kind, d):
    result = sweep(
        NO_CLUSTERS[kind](np.random.default_rng(d), d), range(2, 6), n_resamples=10, random_state=0
    )
    assert (result.suggested["gap"], result["k"].tolist()) == (1, [2, 3, 4, 5])


def test_uniform_boxes_with_unequal_sides_rarely_seem_clustered():
    boxes = [np.random.default_rng(seed).random((300, 5)) * [1, 2, 3, 4, 5] for seed in range(12)]
    assert [sweep(x, [2], n_resamples=10, sample_size=9, random_state=0).suggested["gap"] for x in boxes] == [
        1
    ] * 12


def test_the_reference_is_uniform_along_the_principal_axes():
    x = tilted(np.random.default_rng(0).random((4000, 3)))
    result = sweep(x, [1, 2, 4], n_resamples=8, random_state=0)
    assert_allclose(result["gap"], 0, atol=0.1)
    for name in ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin"):
        assert_allclose(np.mean(result.bands[name], axis=0), result[name], 0.1)
    assert 0 < result["gap_error"].min() <= result["gap_error"].max() < 0.05


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(900, 10), (60, 200)])
def test_all_scores_find_clear_clusters(shape, form):
    x = blobs(np.random.default_rng(0), *shape, k=4)
    result = sweep(form(x), range(6, 0, -1), n_resamples=5, n_init=3, random_state=0)
    assert [result.suggested[name] for name in ("silhouette", "gap", "stability")] == [4] * 3
    assert result["stability"][2] == 1 > result["stability"][0]
    assert result["silhouette"][2] > result.bands["silhouette"][1][2]


def test_clusters_on_a_grid_are_not_taken_for_noise():
    grid = np.mgrid[:3, :3].reshape(2, -1).T.repeat(50, axis=0)
    x = grid + np.random.default_rng(0).normal(0, 0.05, grid.shape)
    result = sweep(x, range(1, 12), n_resamples=10, n_init=3, sample_size=9, random_state=0)
    assert (suggestions(result)["gap"], result.suggested["gap"]) == (1, 9)


def test_a_table_is_compared_with_its_shuffled_columns():
    frame, rng = (
        customers().drop(columns="mobile").assign(plan=["a", "b", "c"] * 100),
        np.random.default_rng(0),
    )
    shuffled = frame.apply(lambda column: column.take(rng.permutation(300)).reset_index(drop=True))
    found, noise = (
        sweep(table, range(2, 6), estimator=TableKMeans(), n_resamples=6, random_state=0)
        for table in (frame, shuffled)
    )
    assert (found.suggested["gap"], found.suggested["silhouette"], noise.suggested["gap"]) == (3, 3, 1)
    assert_allclose(noise["gap"], 0, atol=0.05)


def test_gaps_that_come_in_blocks_are_no_clusters():
    x = np.random.default_rng(0).normal(size=(600, 6))
    x[:300, :3] = x[300:, 3:] = np.nan
    result = sweep(x, range(2, 6), estimator=TableKMeans(), n_resamples=10, random_state=0)
    assert result.suggested["gap"] == 1
    assert (result["silhouette"] < result.bands["silhouette"][1]).all()


@pytest.mark.filterwarnings("ignore:The centers entered a cycle")
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "canberra"])
def test_a_cube_has_no_clusters_under_any_metric(metric):
    x = np.random.default_rng(0).random((1000, 5))
    assert (
        sweep(x, range(2, 6), n_resamples=10, sample_size=9, metric=metric, random_state=0).suggested["gap"]
        == 1
    )


def test_the_estimators_generator_is_not_advanced():
    estimator = KMeans(random_state=np.random.RandomState(0))
    sweep(X, [2], estimator=estimator)
    assert estimator.random_state.rand() == np.random.RandomState(0).rand()


def test_resampling_ignores_rows_of_weight_zero_and_threads():
    weights = np.arange(600) % 3
    found = sweep(
        X + 99 * (weights == 0)[:, None], [2, 3], sample_weight=weights, n_resamples=3, random_state=0
    )
    expected = sweep(
        X[weights > 0], [2, 3], sample_weight=weights[weights > 0], n_resamples=3, random_state=0, n_threads=1
    )
    assert_allclose(pd.DataFrame(found), pd.DataFrame(expected), 1e-9)


@pytest.mark.filterwarnings("error", "ignore:Number of distinct clusters")
def test_resampling_a_table_of_two_distinct_rows():
    frame = pd.DataFrame({"flag": [True] + [False] * 9})
    suggested = sweep(frame, [2, 3], estimator=TableKMeans(), n_resamples=9, random_state=0).suggested
    assert (suggested["gap"], suggested["stability"]) == (1, 2)


def test_a_large_sparse_matrix_is_refused_before_any_fit():
    x = scipy.sparse.eye(9000, 100_000, format="csr")
    with pytest.raises(ValueError, match="TruncatedSVD"):
        sweep(x, [2], n_resamples=2, callback=lambda _: pytest.fail("a fit began"))


def test_one_bar_and_the_callback_cover_the_right_fits(capsys):
    heard = []
    sweep(X, [2], n_resamples=2, max_iter=1, verbose=1, callback=heard.append)
    assert (len(heard), capsys.readouterr().err.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    ("gap", "k"),
    [([0.1, 0.5, 0.55, 2], 2), ([0.1, 0.15, 2, 3], 1), ([0, 1, 2, 3], 8), ([0, 1, np.inf, np.inf], 4)],
)
def test_tibshiranis_rule(gap, k):
    assert suggestions({"k": [1, 2, 4, 8], "gap": gap, "gap_error": [0, 0.1, 0.1, 0.1]}) == {"gap": k}
