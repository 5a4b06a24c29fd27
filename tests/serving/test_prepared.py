"""The prepared centres are kept between calls, and still follow every write."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from briskmeans import KMeans, ProductQuantizer
from briskmeans._bridge.codebook import Codebook
from cases import blobs

X = blobs(np.random.default_rng(0), 400, 40)
ORIGINS = {
    "fit": lambda: KMeans(60, max_iter=2, random_state=0).fit(X),
    "from_centers": lambda: KMeans.from_centers(X[:60]),
    "pickle": lambda: pickle.loads(pickle.dumps(KMeans.from_centers(X[:60]), 4)),
    "buffer": lambda: pickle.loads(pickle.dumps(KMeans.from_centers(X[:60]), 5)),
}
#: Each takes something from a model, and gives a way to its centres from that.
HOLDS = {
    "nothing": lambda model: lambda: model.cluster_centers_,
    "vars": lambda model: lambda: vars(model)["cluster_centers_"],
    "copy": lambda model: lambda: copy.copy(model).cluster_centers_,
    "array": lambda model: lambda kept=model.cluster_centers_: kept,
    "view": lambda model: lambda kept=model.cluster_centers_[:9]: kept,
    "memoryview": lambda model: partial(np.asarray, memoryview(model.cluster_centers_)),
    "dict": lambda model: partial(vars(model).get, "cluster_centers_"),
    "weak": lambda model: weakref.ref(model.cluster_centers_),
}


def assert_follows(model, centers):
    for label, row in [(7, X[300:301]), (8, X[301:302])]:
        assert model.nearest(row)[1] > 0 < model.transform(row).min()
        centers()[label] = row[0]
        assert model.predict(row) == label
        assert model.transform(row)[0, label] == model.score(row) == 0


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("hold", HOLDS)
def test_a_write_changes_later_answers(origin, hold):
    model = ORIGINS[origin]()
    assert_follows(model, HOLDS[hold](model))


def test_a_write_to_what_the_centres_are_a_view_of():
    model, whole = ORIGINS["fit"](), X[:90].copy()
    model.cluster_centers_ = whole[:60]
    assert_follows(model, lambda: whole)


def test_a_write_just_before_the_last_reference_goes():
    model = ORIGINS["fit"]()
    centers = model.cluster_centers_
    model.predict(X[:1])
    centers[7] = X[300]
    del centers
    assert model.predict(X[300:301]) == 7


def test_other_changes_of_a_model():
    model, row = KMeans.from_centers([[0.0, 3.5], [2.0, 2.0]]), [[0.0, 0.0]]
    assert model.predict(row) == 1
    assert model.set_params(metric="manhattan").predict(row) == 0
    model.cluster_centers_[0, 0] = np.nan
    for _ in range(2):
        with pytest.raises(ValueError, match="Center 0 contains NaN"):
            model.predict(row)
    model.cluster_centers_ = [[5, 5], [4, 4], [1, 1]]
    assert model.predict(row) == 2
    del model.cluster_centers_
    with pytest.raises(NotFittedError):
        model.predict(row)


@pytest.mark.parametrize("origin", ORIGINS)
def test_centres_that_no_one_holds_are_neither_prepared_nor_compared_again(origin, monkeypatch):
    model = ORIGINS[origin]()
    pipeline = make_pipeline(model)
    expected = KMeans.from_centers(model.cluster_centers_).predict(X)
    model.predict(X)
    monkeypatch.delattr(Codebook, "holds")
    monkeypatch.delattr(Codebook, "__init__")
    for _ in range(2):
        assert_array_equal(pipeline.predict(X), expected)
        assert_array_equal(model.transform(X).argmin(1), model.nearest(X, n_nearest=2)[0][:, 0])


def test_a_pickle_leaves_the_prepared_centres_out():
    model = ORIGINS["fit"]()
    before = pickle.dumps(model)
    model.predict(X)
    assert pickle.dumps(model) == before


def test_the_prepared_centres_are_no_attribute_and_go_with_their_model():
    model = ORIGINS["fit"]()
    names = set(vars(model))
    codebook = weakref.ref(model._codebook())
    assert set(vars(model)) == names == {name for name in names if name[0] != "_"}
    assert codebook() is not None
    del model
    assert codebook() is None


def test_many_threads_share_one_model():
    expected = ORIGINS["fit"]().nearest(X, n_nearest=3)[0]
    for _ in range(5):
        model = ORIGINS["fit"]()

        def ask(start, model=model):
            assert len(model.cluster_centers_ if start % 7 == 0 else model.labels_) > 0
            return model.nearest(X[start : start + 4], n_nearest=3)[0]

        with ThreadPoolExecutor(8) as pool:
            assert_array_equal(np.concatenate(list(pool.map(ask, range(0, 400, 4)))), expected)


def test_a_subclass_that_computes_its_centres_and_sets_its_own_parameters():
    class Fixed(KMeans):
        cluster_centers_ = property(lambda _: X[:3])

    class Older(KMeans):
        def __init__(self):
            vars(self).update(
                {name: value for name, value in vars(KMeans(3)).items() if name != "max_samples"}
            )

    assert Fixed().predict(X[:3]).tolist() == [0, 1, 2]
    assert len(Older().fit(X).cluster_centers_) == 3


def test_a_write_to_a_quantisers_codebooks():
    quantizer = ProductQuantizer(4, 16, random_state=0).fit(X)
    quantizer.transform(X)
    quantizer.codebooks_[:, 5] = X[0].reshape(4, 10)
    assert quantizer.transform(X[:1]).tolist() == [[5] * 4]
    assert_array_equal(quantizer.inverse_transform([[5] * 4]), X[:1])
