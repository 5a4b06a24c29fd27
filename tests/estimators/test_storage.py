"""Pickles of every released format, and models from stored centres."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone

from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer
from briskmeans._estimator import FORMAT_VERSION
from cases import METRICS, blobs

X = blobs(np.random.default_rng(0), 300, 5)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def sample(request):
    return pickle.loads(
        (Path(__file__).parents[1] / "stored" / f"format-{request.param}.pickle").read_bytes()
    )


@pytest.mark.parametrize("name", ["means", "medians", "codebook", "stream", "dask"])
def test_a_stored_model_opens_whole(sample, name):
    model = pickle.loads(sample["models"][name])
    for key, value in {**sample["parameters"][name], **sample["attributes"][name]}.items():
        assert_equal(getattr(model, key), value, key)
    label = getattr(model, "predict", model.transform)
    assert_array_equal(label(pd.DataFrame(sample["x"], columns=list("abc"))), sample["labels"][name])


@pytest.mark.parametrize("name", ["means", "codebook", "dask"])
def test_a_stored_model_gains_the_defaults_of_new_parameters(sample, name):
    model = pickle.loads(sample["models"][name])
    assert vars(model).keys() >= model.get_params().keys()
    assert (model.max_samples, model.local_search, model.fixed_centers) == (None, 0, None)


@pytest.mark.parametrize("sample", range(3, FORMAT_VERSION + 1), indirect=True)
@pytest.mark.parametrize("name", ["sampled", "tree", "quantizer"])
def test_a_stored_model_of_a_later_kind_opens_whole(sample, name):
    test_a_stored_model_opens_whole(sample, name)


@pytest.mark.parametrize("sample", range(3, FORMAT_VERSION + 1), indirect=True)
@pytest.mark.parametrize("name", ["tree", "quantizer"])
def test_a_seeded_fit_keeps_its_result(sample, name):
    """Only for the fits whose draws the contract defines."""
    model = clone(pickle.loads(sample["models"][name])).fit(sample["x"])
    key = "codebooks_" if name == "quantizer" else "cluster_centers_"
    assert_array_equal(getattr(model, key), sample["attributes"][name][key])


@pytest.mark.parametrize("sample", range(3, FORMAT_VERSION + 1), indirect=True)
@pytest.mark.parametrize("name", ["stream", "tree", "quantizer"])
def test_a_stored_model_gains_a_callback(sample, name):
    model = pickle.loads(sample["models"][name])
    assert vars(model).keys() >= model.get_params().keys()
    assert model.callback is None


@pytest.mark.parametrize("sample", range(4, FORMAT_VERSION + 1), indirect=True)
def test_a_stored_balanced_model_opens_whole_and_keeps_its_result(sample):
    test_a_stored_model_opens_whole(sample, "balanced")
    test_a_seeded_fit_keeps_its_result(sample, "balanced")
    assert vars(pickle.loads(sample["models"]["balanced"])).items() >= {
        ("balance", "rows"),
        ("fixed_centers", None),
    }


@pytest.mark.parametrize("sample", range(9, FORMAT_VERSION + 1), indirect=True)
@pytest.mark.parametrize("name", ["depots", "territories"])
def test_stored_fixed_centres_and_limits_on_weight_open_whole(sample, name):
    test_a_stored_model_opens_whole(sample, name)


@pytest.mark.parametrize("sample", [4, 5], indirect=True)
def test_a_balanced_model_stored_without_prices_gives_the_nearest_centre(sample):
    model, rows = pickle.loads(sample["models"]["balanced"]), pd.DataFrame(sample["x"], columns=list("abc"))
    assert not hasattr(model, "prices_")
    assert_array_equal(model.predict(rows), model.nearest(rows)[0])
    assert (model.predict(rows) != model.labels_).any()


@pytest.mark.parametrize("sample", range(5, FORMAT_VERSION + 1), indirect=True)
def test_a_stored_local_search_opens_whole(sample):
    test_a_stored_model_opens_whole(sample, "searched")


def test_stored_centres_still_mind_their_names(sample):
    model, rows = pickle.loads(sample["models"]["codebook"]), pd.DataFrame(sample["x"], columns=list("abc"))
    with pytest.raises(ValueError, match="feature names"):
        model.fit(rows).fit(rows[list("cba")])
    assert list(pickle.loads(sample["models"]["means"]).fit(rows[list("cba")]).feature_names_in_) == list(
        "cba"
    )


def test_a_stored_stream_goes_on_from_its_running_means(sample):
    batch = pd.DataFrame(sample["x"][::-1] + 1, columns=list("abc"))
    model = pickle.loads(sample["models"]["stream"]).set_params(reassignment_ratio=0)
    counts, members = model._stream_["counts"], np.eye(4)[model.predict(batch)]
    assert counts.all()
    sums = counts[:, None] * model.cluster_centers_ + members.T @ batch.to_numpy()
    assert_allclose(model.partial_fit(batch).cluster_centers_, sums / (counts + members.sum(axis=0))[:, None])
    assert model.n_steps_ == 2


@pytest.mark.parametrize(
    "estimator", [KMeans, MiniBatchKMeans, BisectingKMeans, BalancedKMeans, ProductQuantizer]
)
def test_a_pickle_holds_no_native_object(estimator):
    model = estimator(5).fit(X)
    model.transform(X)
    stored = pickle.dumps(model)
    words = {argument for _, argument, _ in pickletools.genops(stored) if isinstance(argument, str)}
    assert {word for word in words if "briskmeans" in word} == {estimator.__module__}
    assert "_format_version" in words


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="from a later briskmeans"):
        KMeans().__setstate__({**KMeans().__getstate__(), "_format_version": FORMAT_VERSION + 1})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_stored_centres_give_the_model_back(metric, dtype):
    fitted = KMeans(6, metric=metric, random_state=0).fit(X.astype(dtype))
    centers = fitted.cluster_centers_.copy()
    model = KMeans.from_centers(centers, metric=metric)
    centers[:] = 0
    assert_array_equal(model.cluster_centers_, fitted.cluster_centers_, strict=True)
    assert_array_equal(model.predict(X.astype(dtype)), fitted.labels_)
