"""The prepared centres are kept between calls, and still follow every write."""

import copy
import ctypes
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from briskmeans import KMeans, MiniBatchKMeans, ProductQuantizer, align, summarize
from briskmeans._bridge.codebook import Codebook
from cases import blobs

X = blobs(np.random.default_rng(0), 400, 40)


class Logged(KMeans):
    """It leaves an attribute out of its pickles in the usual way."""

    def __getstate__(self):
        return {name: value for name, value in self.__dict__.items() if name != "log"}


class OwnState(KMeans):
    def __setstate__(self, state):
        self.__dict__.update(state)


class LoggedWithOwnState(Logged, OwnState):
    pass


def handed_out(model):
    assert model.cluster_centers_.size
    return model


ORIGINS = {
    "fit": lambda: KMeans(60, max_iter=2, random_state=0).fit(X),
    "from_centers": lambda: KMeans.from_centers(X[:60]),
    "pickle": lambda: pickle.loads(pickle.dumps(KMeans.from_centers(X[:60]), 4)),
    "buffer": lambda: pickle.loads(pickle.dumps(KMeans.from_centers(X[:60]), 5)),
    "deep copy": lambda: copy.deepcopy(handed_out(KMeans.from_centers(X[:60]))),
    "partial_fit": lambda: MiniBatchKMeans(60, random_state=0).partial_fit(X[:200]).partial_fit(X[:99]),
    "refit": lambda: handed_out(KMeans.from_centers(X[:60], max_iter=2)).fit(X),
    "align": lambda: align(KMeans.from_centers(X[:60]), KMeans.from_centers(X[59::-1])),
    "own getstate": lambda: pickle.loads(pickle.dumps(Logged.from_centers(X[:60]))),
}
#: Each takes something from a model, and gives a way to its centres from that.
HOLDS = {
    "nothing": lambda model: lambda: model.cluster_centers_,
    "earlier copy": lambda model: partial(getattr, copy.copy(model), "cluster_centers_"),
    "copy": lambda model: lambda: copy.copy(model).cluster_centers_,
    "array": lambda model: lambda kept=model.cluster_centers_: kept,
    "view": lambda model: lambda kept=model.cluster_centers_[:9]: kept,
    "memoryview": lambda model: partial(np.asarray, memoryview(model.cluster_centers_)),
    "address": lambda model: partial(
        np.ctypeslib.as_array,
        ctypes.cast(model.cluster_centers_.ctypes.data, ctypes.POINTER(ctypes.c_double)),
        (60, 40),
    ),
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


def test_a_write_through_a_live_memoryview():
    model, view = ORIGINS["fit"](), memoryview(bytearray(X[:60].tobytes()))
    model.cluster_centers_ = np.frombuffer(view).reshape(60, 40)
    assert model.predict(X[:1]) == 0
    view[:] = X[59::-1].tobytes()
    assert model.predict(X[:1]) == 59


def test_what_a_model_is_restored_from_is_not_its_memory():
    model, buffers = KMeans.from_centers(X[:60]), []
    stored = pickle.dumps(model, 5, buffer_callback=lambda buffer: buffers.append(bytearray(buffer)))
    restored, state = pickle.loads(stored, buffers=buffers), model.__getstate__()
    for memory in state["cluster_centers_"], *map(np.frombuffer, buffers):
        memory.fill(0)
    assert_array_equal([model.cluster_centers_, restored.cluster_centers_], [X[:60]] * 2)


@pytest.mark.parametrize("estimator", [Logged, OwnState, LoggedWithOwnState])
@pytest.mark.parametrize(
    "restore", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_subclass_with_its_own_state(estimator, restore):
    model = estimator.from_centers(X[:60])
    model.predict(X)
    assert b"briskmeans" not in pickle.dumps(model)
    restored = restore(model)
    assert_follows(restored, lambda: restored.cluster_centers_)
    assert (model.predict(X[300:301]) == 7) == (restore is copy.copy)


def test_a_query_survives_new_centres_at_any_moment():
    """A tracer plays another thread, which without the GIL can run between any two instructions."""
    model, rows = KMeans.from_centers([[0.0], [9.0]]), np.array([[0.0], [9.0]])

    def trace(frame, event, _):
        nonlocal countdown
        frame.f_trace_opcodes = "briskmeans" in frame.f_code.co_filename
        countdown -= event == "opcode"
        if countdown == 0:
            model.cluster_centers_ = rows
        return trace

    moment, countdown, earlier = 0, 0, sys.gettrace()
    while countdown <= 0:
        moment = countdown = moment + 1
        sys.settrace(trace)
        try:
            labels = model.predict(rows)
        finally:
            sys.settrace(earlier)
        assert labels.tolist() == [0, 1]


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
    expected = KMeans.from_centers(copy.deepcopy(model).cluster_centers_).predict(X)
    # None of these hands the array out.
    for use in (
        repr,
        pickle.dumps,
        partial(summarize, X=X),
        partial(align, to=model),
        KMeans.get_feature_names_out,
    ):
        use(model)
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


def test_the_prepared_centres_go_with_their_model():
    model = ORIGINS["fit"]()
    names = set(vars(model))
    codebook = weakref.ref(model._codebook())
    assert set(vars(model)) == names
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


def test_a_shallow_copy_goes_through_a_subclasss_state():
    class Counted(KMeans):
        def __setstate__(self, state):
            super().__setstate__(state | {"copies": state.get("copies", 0) + 1})

    model = Counted(3, random_state=0).fit(X)
    copied = copy.copy(model)
    assert copied.copies == 1
    assert copied.cluster_centers_ is model.cluster_centers_


def test_a_subclass_that_declares_its_centres_as_none():
    class Declared(KMeans):
        cluster_centers_ = None

    assert Declared(3, random_state=0).fit(X).cluster_centers_.shape == (3, 40)


def test_centres_that_were_cleared_stay_so_in_a_pickle():
    model = KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = None
    assert pickle.loads(pickle.dumps(model)).cluster_centers_ is None
