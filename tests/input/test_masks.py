"""A mask is never dropped, however the masked array is wrapped."""

from collections import deque

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray

import briskmeans.dask
from briskmeans import KMeans, MiniBatchKMeans, metrics, worst_case

X = np.arange(12.0).reshape(6, 2)


class Variable:
    """As in netCDF."""

    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        return self.array[index]

    def __array__(self, dtype=None, copy=None):
        return self.array


WRAPPERS = {
    "bare": lambda array: array,
    "variable": Variable,
    "list": list,
    "deque": deque,
    "list_of_variables": lambda array: list(map(Variable, array) if array.ndim == 2 else array),
    "cells": lambda array: [tuple(row) for row in array] if array.ndim == 2 else tuple(array),
    "series": lambda array: pd.Series(list(array), dtype=object),
    "dask": lambda array: da.from_array(array, 2, asarray=False),
    "xarray": lambda array: xarray.DataArray(da.from_array(array, 2, asarray=False)),
}


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans, briskmeans.dask.KMeans])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_rows_weights_and_centres(wrapper, estimator):
    rows, weights = (WRAPPERS[wrapper](np.ma.masked_equal(values, 3)) for values in (X, np.arange(6.0)))
    # Recent versions of xarray themselves put NaN in place of what is masked.
    fitted, message = (
        estimator.from_centers(X),
        "masked value|NaN" if wrapper == "xarray" else "masked value at row",
    )
    for call in (
        lambda: estimator(2).fit(rows),
        lambda: np.asarray(fitted.predict(rows)),
        lambda: estimator(2).fit(X, sample_weight=weights),
        lambda: fitted.score(X, sample_weight=weights),
        lambda: estimator(6, init=lambda *_, **__: rows).fit(X),
        lambda: estimator.from_centers(rows),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_mask_that_hides_nothing_is_no_obstacle(wrapper):
    rows, weights = (WRAPPERS[wrapper](np.ma.masked_equal(values, -1)) for values in (X, np.arange(6.0)))
    assert (
        KMeans(1).fit(rows, sample_weight=weights).inertia_
        == KMeans(1).fit(X, sample_weight=range(6)).inertia_
    )


def test_a_label_is_no_mask():
    assert KMeans(1).fit(X[:2], sample_weight=pd.Series([1, 1], ["_mask", "dtype"])).inertia_ == 4


def test_the_other_functions():
    rows, labels, sparse = (
        np.ma.masked_equal(X, 3),
        np.ma.masked_equal(range(6), 3),
        scipy.sparse.csr_array(X),
    )
    sparse.data = np.ma.masked_equal(sparse.data, 3)
    assigned = KMeans.from_centers(X)
    assigned.cluster_centers_ = rows
    for call in (
        lambda: KMeans(2).fit(sparse),
        lambda: KMeans(2).fit(X, sample_weight=np.ma.masked),
        lambda: KMeans(6, init=rows).fit(X),
        lambda: assigned.predict(X),
        lambda: metrics.sse(X, labels),
        lambda: metrics.accuracy(labels, range(6)),
        lambda: worst_case.spread(rows),
        lambda: worst_case.Instance(rows, X),
    ):
        with pytest.raises(ValueError, match="masked value"):
            call()
