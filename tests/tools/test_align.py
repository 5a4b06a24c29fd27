import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import briskmeans.dask
import reference
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, align
from briskmeans._bridge.codebook import Codebook
from cases import METRICS, blobs

X = blobs(np.random.default_rng(0), 600, 3, k=5, spread=9)
FRAME = pd.DataFrame(X, columns=list("abc"))
ORDER = np.array([3, 0, 4, 2, 1])


def on_a_line(*places):
    return KMeans.from_centers(np.array(places, float)[:, None])


def shuffled(model):
    return KMeans.from_centers(model.cluster_centers_[ORDER] + 0.01)


@pytest.mark.filterwarnings("ignore:The numbers of")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n_old", "n_new"), [(150, 150), (90, 150), (150, 90), (1, 4), (4, 1)])
def test_the_match_has_the_least_cost(metric, n_old, n_new):
    old, new = KMeans.from_centers(X[:n_old] + 1), KMeans.from_centers(X[-n_new:], metric=metric)
    places = reference.unit(old.cluster_centers_) if metric == "cosine" else old.cluster_centers_
    costs = np.array([reference.costs(new.cluster_centers_, center, metric) for center in places])
    numbers, clusters = linear_sum_assignment(costs)
    kept, found = numbers < n_new, align(new, to=old).cluster_centers_
    if n_old <= n_new:
        total = sum(reference.costs(found, center, metric)[j] for j, center in enumerate(places))
        assert total == pytest.approx(costs[numbers, clusters].sum())
    elif metric in ("euclidean", "cosine"):
        assert_array_equal(found[numbers[kept]], new.cluster_centers_[clusters[kept]])
    assert sorted(map(tuple, found)) == sorted(map(tuple, new.cluster_centers_))


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans, BisectingKMeans, BalancedKMeans])
def test_a_copy_is_renumbered(estimator):
    model = estimator(5, random_state=0).fit(X)
    predicted, before = model.predict(X), pickle.dumps(model)
    aligned = align(model, to=shuffled(model))
    assert_array_equal(aligned.cluster_centers_, model.cluster_centers_[ORDER])
    assert_array_equal(ORDER[aligned.labels_], model.labels_)
    assert_array_equal(ORDER[pickle.loads(pickle.dumps(aligned)).predict(X)], predicted)
    assert (type(aligned), aligned.labels_.dtype, aligned.inertia_) == (estimator, np.int32, model.inertia_)
    getattr(aligned, "history_", {}).clear()
    aligned.cluster_centers_[:] = aligned.labels_[:] = 0
    assert pickle.dumps(model) == before


def test_a_stream_goes_on_as_before():
    model = MiniBatchKMeans(5, reassignment_ratio=0, random_state=0).partial_fit(X[:100])
    aligned = align(model, to=shuffled(model))
    assert_allclose(aligned.partial_fit(X).cluster_centers_, model.partial_fit(X).cluster_centers_[ORDER])


def test_limits_and_starts_follow():
    sizes = [60, 90, 120, 150, 180]
    model = BalancedKMeans(5, 10, sizes, init=FRAME[:5]).fit(FRAME)
    aligned = align(model, to=shuffled(model))
    assert_array_equal(clone(aligned).fit(FRAME).labels_, aligned.labels_)
    assert (aligned.size_min, list(aligned.size_max)) == (10, list(np.bincount(aligned.labels_)))
    with pytest.raises(ValueError, match="feature names"):
        aligned.fit(FRAME[list("cba")])


def test_lazy_labels_follow():
    frame = dd.from_pandas(FRAME, npartitions=3)
    model = briskmeans.dask.KMeans(5, random_state=0).fit(frame)
    aligned = align(model, to=shuffled(model))
    assert_array_equal(ORDER[aligned.labels_.compute()], model.labels_.compute())
    assert_array_equal(frame.assign(label=aligned.labels_).compute().label, aligned.labels_.compute())


@pytest.mark.filterwarnings("error")
def test_new_clusters_get_new_numbers():
    assert list(align(on_a_line(50, 21, 90, 1), to=on_a_line(0, 20)).cluster_centers_) == [1, 21, 50, 90]
    assert list(align(on_a_line(21, 1), to=on_a_line(0, 20, 40)).cluster_centers_) == [1, 21]


def test_a_number_that_is_too_high_gives_way():
    with pytest.warns(UserWarning, match="3 clusters must end at 2, so old cluster 4 is now number 1"):
        aligned = align(on_a_line(41, 21, 1), to=on_a_line(0, 10, 20, 30, 40))
    assert list(aligned.cluster_centers_) == [1, 41, 21]


def test_an_old_model_of_scikit_learn():
    old = sklearn.cluster.KMeans(5, n_init=5, random_state=1).fit(X)
    assert_array_equal(align(KMeans(5, n_init=5, random_state=0).fit(X), to=old).labels_, old.labels_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("params", [{}, {"X": FRAME}])
def test_pipelines_with_other_scales(params):
    old = make_pipeline(MinMaxScaler((50, 51)), KMeans(5, n_init=5, random_state=1)).fit(FRAME[:300])
    new = make_pipeline(StandardScaler(), KMeans(5, n_init=5, random_state=0)).fit(FRAME)
    before = new.predict(FRAME)
    assert (before == old.predict(FRAME)).mean() < 0.7
    assert (align(new, to=old, **params).predict(FRAME) == old.predict(FRAME)).mean() > 0.98
    assert_array_equal(new.predict(FRAME), before)


@pytest.mark.parametrize(
    ("step", "rows"),
    [
        (make_column_transformer((StandardScaler(), ["a", "b", "c"])), FRAME),
        (FunctionTransformer(np.negative), X),
        (FunctionTransformer(lambda frame: frame[["a", "b", "c"]]), FRAME),
        (TfidfVectorizer(), [f"topic{i % 5} " * 3 + f"word{i % 7}" for i in range(100)]),
    ],
)
def test_pipelines_without_an_inverse_need_rows(step, rows):
    old, new = (
        make_pipeline(clone(step), KMeans(5, n_init=9, random_state=seed)).fit(rows) for seed in (0, 1)
    )
    with pytest.raises(ValueError, match="Pass rows that both take, as X"):
        align(new, to=old)
    assert_array_equal(align(new, to=old, X=rows).predict(rows), old.predict(rows))


def test_only_the_columns_that_are_read_must_match():
    def fitted(columns, frame):
        return make_pipeline(make_column_transformer((StandardScaler(), columns)), KMeans(1)).fit(frame)

    wider = FRAME.assign(unused=0)
    assert align(fitted(["b", "a"], wider), to=fitted(["a", "b"], FRAME), X=wider)[-1].n_features_in_ == 2
    with pytest.raises(ValueError, match="missing:\n- c"):
        align(fitted(["a", "b"], FRAME), to=fitted(["a", "c"], FRAME), X=FRAME)


@pytest.mark.parametrize(
    "columns",
    [["a", "b"], [0, -2], slice("a", "b"), slice(2), [True, True, False], lambda _: ["b", "a"], None],
)
def test_the_columns_that_are_read_may_be_selected_in_any_way(columns):
    def fitted(*branches, **params):
        return make_pipeline(make_column_transformer(*branches, **params), KMeans(1)).fit(FRAME)

    new = fitted((StandardScaler(), columns)) if columns else fitted(("drop", "c"), remainder="passthrough")
    with pytest.raises(ValueError, match=r"^[^-]*missing:\n- c\n$"):
        align(new, to=fitted(("passthrough", ["a", "b", "c"])), X=FRAME)


def with_rare_clusters(step, order):
    places = np.array([[0.0, 0], [10, 0], [0, 40], [40, 40]])
    rows = places.repeat([200, 200, 5, 5], axis=0) + 0.3 * np.random.default_rng(0).normal(size=(410, 2))
    start = clone(step).fit(rows).transform(places[order])
    return make_pipeline(clone(step), KMeans(4, init=start)).fit(rows), rows


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_old_clusters_without_rows_are_placed_at_their_centres(output):
    with sklearn.config_context(transform_output=output):
        old, rows = with_rare_clusters(MinMaxScaler(), [0, 1, 2, 3])
        new, _ = with_rare_clusters(StandardScaler(), [3, 2, 1, 0])
        assert_array_equal(align(new, to=old, X=rows[:400]).predict(rows), old.predict(rows))


def test_old_clusters_without_rows_or_an_inverse():
    keep = make_column_transformer(("passthrough", [0, 1]))
    (old, rows), (new, _) = with_rare_clusters(keep, [0, 1, 2, 3]), with_rare_clusters(keep, [3, 2, 1, 0])
    with pytest.raises(ValueError, match="no row in these clusters of `to`: 2, 3"):
        align(new, to=old, X=rows[:400])
    assert_array_equal(align(new, to=old, X=rows[:405]).predict(rows), old.predict(rows))


def test_only_the_old_model_labels_the_rows(monkeypatch):
    old, new, labelled = on_a_line(0, 9), on_a_line(8, 1, 20), []
    labels = Codebook.labels
    monkeypatch.setattr(
        Codebook, "labels", lambda own, *rest: labelled.append(own.n_clusters) or labels(own, *rest)
    )
    assert list(align(new, to=old, X=[[0], [9]]).cluster_centers_) == [1, 8, 20]
    assert labelled == [2]


def test_refusals():
    model = KMeans(2).fit(FRAME)
    for error, message, old in [
        (
            ValueError,
            "(?s)unseen at fit time:\n- c.*missing:\n- z",
            KMeans(2).fit(FRAME.rename(columns={"c": "z"})),
        ),
        (ValueError, "same order", KMeans(2).fit(FRAME[list("cba")])),
        (ValueError, "3 features, but `to` takes 2", KMeans(2).fit(X[:, :2])),
        (NotFittedError, "not fitted", KMeans(2)),
        (TypeError, "ndarray", X[:2]),
        (TypeError, "StandardScaler", StandardScaler().fit(X)),
    ]:
        with pytest.raises(error, match=message):
            align(model, to=old)


def test_a_far_centre_does_not_spoil_the_match_of_the_others():
    """A common shift changes no pair's rank among the matchings, but it does change the nearest centres."""
    centers = np.r_[np.random.default_rng(0).random((30, 2)), [[1e20, 1e20]]]
    aligned = align(KMeans.from_centers(centers[::-1]), KMeans.from_centers(centers + 0.2))
    assert_array_equal(aligned.cluster_centers_, centers)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_wide_centres_that_have_nothing_in_common(metric):
    old, new = np.random.default_rng(0).normal(size=(2, 300, 70))
    _, clusters = linear_sum_assignment([reference.costs(new, center, metric) for center in old])
    aligned = align(KMeans.from_centers(new, metric=metric), to=KMeans.from_centers(old))
    assert_array_equal(aligned.cluster_centers_, new[clusters])


@pytest.mark.parametrize("estimator", [KMeans, BalancedKMeans])
def test_fixed_centres_are_renumbered_among_themselves(estimator):
    x = np.arange(4).repeat(5)[:, None] * 10.0
    new = estimator(4, fixed_centers=[[1.0], [11.0]], init=[[21.0], [31.0]]).fit(x)
    aligned = align(new, to=KMeans.from_centers([[10.0], [0.0], [30.0], [20.0]]))
    for model in aligned, clone(aligned).fit(x):
        assert model.cluster_centers_.ravel().tolist() == [11, 1, 30, 20]
    assert new.fixed_centers == [[1.0], [11.0]]


@pytest.mark.parametrize(
    ("old", "expected"), [([31, 0, 19], [0, 20, 30]), ([25], [0, 20, 30]), ([21, 29, 1, 19], [0, 30, 20])]
)
def test_fixed_centres_stay_first(old, expected):
    new = KMeans(3, fixed_centers=[[0.0]], init=[[20.0], [30.0]]).fit([[0.0], [20.0], [30.0]])
    with pytest.warns(UserWarning, match="fixed centers|must end at") as caught:
        aligned = align(new, to=KMeans.from_centers(np.reshape(old, (-1, 1))))
    assert "fixed centers stay the first" in str(caught[0].message)
    assert aligned.cluster_centers_.ravel().tolist() == expected


def test_limits_on_weight_and_their_prices_follow():
    rng = np.random.default_rng(0)
    x, weights = rng.lognormal(size=(200, 2)), rng.random(200)
    new = BalancedKMeans(3, None, [20.5, 40.5, 60.5], balance="weight", random_state=0).fit(
        x, sample_weight=weights
    )
    aligned = align(new, to=KMeans.from_centers(new.cluster_centers_[::-1]))
    assert aligned.size_max.tolist() == [60.5, 40.5, 20.5]
    assert_array_equal(aligned.predict(x, sample_weight=weights), 2 - new.predict(x))
