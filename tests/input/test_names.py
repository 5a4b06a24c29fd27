"""Column names count wherever a frame comes in."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

import briskmeans.dask
from briskmeans import KMeans, MiniBatchKMeans, k_means, sweep
from cases import assert_same_fit

ROWS = pd.DataFrame({"a": [0, 1, 8, 9.0], "b": [9, 8, 1, 0.0]})
START, SWAPPED = ROWS[::3], ROWS[["b", "a"]]
ESTIMATORS = [KMeans, MiniBatchKMeans, briskmeans.dask.KMeans]


class ArrowStream:
    """A frame of a library that only speaks Arrow's protocol."""

    def __init__(self, frame):
        self.__arrow_c_stream__ = pa.table(frame.to_dict("list")).__arrow_c_stream__


class WithColumns:
    """A frame of a library that only speaks NumPy's."""

    def __init__(self, frame):
        self.columns, self.frame = tuple(frame), frame

    def __array__(self, dtype=None, copy=None):
        return self.frame.to_numpy()


FRAMES = {
    "pandas": pd.DataFrame,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "struct": lambda frame: pl.DataFrame(frame.to_dict("list")).to_struct(),
    "table": lambda frame: pa.table(frame.to_dict("list")),
    "batch": lambda frame: pa.RecordBatch.from_pydict(frame.to_dict("list")),
    "sparse": lambda frame: frame.astype(pd.SparseDtype(float, 0)),
    "stream": ArrowStream,
    "foreign": WithColumns,
}


@pytest.fixture(params=FRAMES)
def as_frame(request):
    return FRAMES[request.param]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_any_frame_keeps_its_names(as_frame, estimator):
    model = estimator(2, init=as_frame(START), random_state=0).fit(as_frame(ROWS))
    assert_array_equal(model.feature_names_in_, np.array(["a", "b"], object), strict=True)
    assert_same_fit(model, estimator(2, init=START.to_numpy(), random_state=0).fit(ROWS.to_numpy()))
    for method in (model.predict, model.nearest, model.transform, model.score):
        with pytest.raises(ValueError, match="feature names should match"):
            method(as_frame(SWAPPED))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_start_must_have_the_names_of_the_rows(as_frame, estimator):
    start = as_frame(START)
    for model in (
        estimator(2, init=start),
        estimator(2, init=lambda *_, **__: start),
        estimator.from_centers(start),
    ):
        with pytest.raises(ValueError, match=r"feature names.*Column 0 is 'b' in X, but 'a'"):
            model.fit(SWAPPED)


def test_other_ways_in():
    for call in (
        lambda: k_means(SWAPPED, 2, init=START),
        lambda: sweep(SWAPPED, [2], init=START),
        lambda: MiniBatchKMeans(2, init=START).partial_fit(SWAPPED),
        lambda: MiniBatchKMeans.from_centers(START).partial_fit(SWAPPED),
    ):
        with pytest.raises(ValueError, match="feature names"):
            call()


def test_the_names_of_stored_centres_last_as_long_as_they_are_the_start():
    model = KMeans.from_centers(START)
    assert type(model.init) is np.ndarray
    for later in (
        clone(model),
        pickle.loads(pickle.dumps(model)),
        model.fit(ROWS),
        model.fit(ROWS.to_numpy()),
    ):
        with pytest.raises(ValueError, match="feature names"):
            later.fit(SWAPPED)
    for init in ("random", START.to_numpy() + 1):
        assert list(model.set_params(init=init).fit(SWAPPED).feature_names_in_) == ["b", "a"]


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_scikit_learns_rules_and_messages(estimator):
    check_dataframe_column_names_consistency(estimator.__name__, estimator(3))
    with pytest.raises(TypeError, match="string names"):
        estimator(2).fit(ROWS.rename(columns={"a": 0}))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        estimator(2).fit(ROWS).predict(ROWS.to_numpy())
    with pytest.warns(UserWarning, match="was fitted without feature names"):
        estimator(2).fit(ROWS.to_numpy()).predict(ROWS)


def test_equal_names():
    model = KMeans(2, init=START.to_numpy()).fit(ROWS.astype({"a": int}).set_axis(["a", "a"], axis=1))
    assert (list(model.feature_names_in_), list(model.labels_)) == (["a", "a"], [0, 0, 1, 1])


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_names_its_column(as_frame, estimator, value):
    spoiled = as_frame(ROWS.assign(b=[1, 2, value, 3]))
    for call in (lambda: estimator(2).fit(spoiled), lambda: estimator.from_centers(spoiled)):
        with pytest.raises(ValueError, match=r"at row 2, column 1 \('b'\)"):
            call()
