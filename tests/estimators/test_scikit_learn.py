"""A user who changes one import finds everything in place."""

import inspect
import io
import os
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import briskmeans
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer, TableKMeans
from cases import blobs

NAMES = ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"]
REASON = "Seeding draws other rows from repeated data than from weighted data."
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": REASON for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [
        KMeans(3),
        MiniBatchKMeans(3),
        BisectingKMeans(3),
        BalancedKMeans(3),
        TableKMeans(3),
        ProductQuantizer(1, 3),
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_defaults(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters for module in (briskmeans, sklearn.cluster)
    )
    for key, parameter in theirs.items():
        assert ours[key].kind == parameter.kind
        assert ours[key].default == ("auto" if key == "algorithm" else parameter.default)


@pytest.mark.parametrize("name", NAMES[:3])
def test_methods_and_attributes(name):
    frame = load_iris(as_frame=True).data
    ours, theirs = (getattr(module, name)(3).fit(frame) for module in (briskmeans, sklearn.cluster))
    assert {key for key in dir(theirs) if not key.startswith("_")} <= set(dir(ours))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_same_seed_gives_the_same_labels(init, weighted, seed):
    rng = np.random.default_rng(seed)
    x, weights = blobs(rng, 2000, 2 + 9 * seed), rng.random(2000) if weighted else None
    ours, theirs = (
        module.KMeans(11, init=init, n_init=3, random_state=np.random.RandomState(seed)).fit(
            x, sample_weight=weights
        )
        for module in (briskmeans, sklearn.cluster)
    )
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.random_state.rand() == theirs.random_state.rand()


def test_functions():
    x = blobs(np.random.default_rng(0), 500, 4)
    for name, params in [("k_means", {"return_n_iter": True}), ("kmeans_plusplus", {"n_local_trials": 20})]:
        ours, theirs = (
            getattr(module, name)(x, 6, random_state=1, **params) for module in (briskmeans, sklearn.cluster)
        )
        for value, expected in zip(ours, theirs, strict=True):
            assert_allclose(value, expected)


def test_pipelines_searches_and_joblib():
    frame = load_iris(as_frame=True).data
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 3]}, cv=2).fit(frame)
    stored = io.BytesIO()
    joblib.dump(search.best_estimator_, stored)
    table = joblib.load(io.BytesIO(stored.getvalue())).transform(frame)
    assert list(table.columns) == ["kmeans0", "kmeans1", "kmeans2"]
    pd.testing.assert_frame_equal(table, search.transform(frame))
    with pytest.raises(ValueError, match="feature names"):
        KMeans(2).fit(frame).predict(frame[frame.columns[::-1]])


def test_scikit_learns_own_suite(tmp_path):
    """Runs its installed tests on our classes. `sklearn_suite_plugin.py` lists those that must fail."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "sklearn_suite_plugin", "-p", "no:cacheprovider"]
    command += ["--pyargs", "sklearn.cluster.tests.test_k_means", "sklearn.cluster.tests.test_bisect_k_means"]
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_a_new_fit_drops_stale_names_and_keeps_a_subclasss_attributes(estimator):
    frame = load_iris(as_frame=True).data
    model = estimator(3).fit(frame)
    model.scale_ = 2
    assert model.fit(frame.to_numpy()).scale_ == 2
    assert not hasattr(model, "feature_names_in_")
