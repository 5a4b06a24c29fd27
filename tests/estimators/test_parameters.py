"""Parameters as users give them."""

import inspect
import pickle
import typing
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import briskmeans.dask
from briskmeans import KMeans, MiniBatchKMeans, k_means, kmeans_plusplus, sweep, worst_case
from cases import assert_same_fit, blobs

X = blobs(np.random.default_rng(0), 700, 3)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Number of distinct clusters")


@pytest.mark.parametrize("base", [KMeans, MiniBatchKMeans, briskmeans.dask.KMeans])
def test_a_subclass_with_parameters_of_its_own(base):
    class Own(base):
        _parameter_constraints: ClassVar = {
            **base._parameter_constraints,
            "share": [float],
            "note": "no_validation",
        }

        def __init__(self, n_clusters=3, sample_size=0.5, return_n_iter="no", share=0.5, note=None):
            super().__init__(n_clusters, random_state=0)
            self.sample_size, self.return_n_iter, self.share, self.note = (
                sample_size,
                return_n_iter,
                share,
                note,
            )
            # The name of a parameter of the other estimator.
            setattr(self, "center" if base is MiniBatchKMeans else "batch_size", "half")

    assert_same_fit(Own().fit(X), base(3, random_state=0).fit(X))
    assert_same_fit(Own.from_centers(X[:4]).fit(X), base(4, init=X[:4], random_state=0).fit(X))
    for name in ("share", "n_clusters"):
        with pytest.raises(ValueError, match=f"'{name}' parameter of Own"):
            Own(**{name: "many"}).fit(X)


SEEDED = {
    "fit": lambda seed: KMeans(9, max_iter=1, random_state=seed).fit(X).cluster_centers_,
    "callable": lambda seed: (
        KMeans(9, init=lambda x, k, random_state: x[random_state.randint(99, size=k)], random_state=seed)
        .fit(X)
        .inertia_
    ),
    "mini_batch": lambda seed: MiniBatchKMeans(9, random_state=seed).fit(X).cluster_centers_,
    "stream": lambda seed: (
        pickle.loads(pickle.dumps(MiniBatchKMeans(9, random_state=seed).partial_fit(X)))
        .partial_fit(X)
        .cluster_centers_
    ),
    "dask": lambda seed: briskmeans.dask.KMeans(9, max_iter=1, random_state=seed).fit(X).cluster_centers_,
    "k_means": lambda seed: k_means(X, 9, max_iter=1, random_state=seed)[0],
    "plus_plus": lambda seed: kmeans_plusplus(X, 9, random_state=seed)[0],
    "sweep": lambda seed: sweep(X, [9], sample_size=50, random_state=seed)["silhouette"],
    "perturb": lambda seed: worst_case.perturb(worst_case.plane(1), 0.1, seed).data,
}


@pytest.mark.parametrize("call", SEEDED)
def test_a_generator_as_the_seed(call):
    generator = np.random.default_rng(5)
    first, second = SEEDED[call](generator), SEEDED[call](generator)
    assert_array_equal(SEEDED[call](np.random.default_rng(5)), first)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("integer", "real"), [(np.int8, np.float16), (np.uint8, np.float32), (np.uint64, np.longdouble)]
)
def test_numpy_scalars_of_any_width(integer, real):
    def results(i, f):
        shared = {
            "max_iter": i(100),
            "random_state": i(3),
            "n_init": i(2),
            "n_threads": i(2),
            "tol": f(2**-14),
        }
        small = {"batch_size": i(100), "max_no_improvement": i(9), "reassignment_ratio": f(0.25)}
        bounds = {"algorithm": "pkmeans", "interval_width": f(0.5), "max_memory": f(60_000)}
        return [
            KMeans(i(100), **shared, **bounds, verbose=i(1)).fit(X * 1e4).cluster_centers_,
            MiniBatchKMeans(i(50), **shared, **small).fit(X * 1e4).cluster_centers_,
            MiniBatchKMeans(i(120), **small, init_size=i(127), random_state=0)
            .partial_fit(X)
            .cluster_centers_,
            briskmeans.dask.KMeans(i(100), **{**shared, "max_iter": i(2)}).fit(X).cluster_centers_,
            kmeans_plusplus(X, i(100), n_local_trials=i(100), random_state=i(3))[1],
            sweep(X, [i(100)], sample_size=i(127), random_state=0),
            worst_case.perturb(worst_case.plane(i(9)), f(0.5), 0).data,
        ]

    assert_equal(results(integer, real), results(int, float))


@pytest.mark.parametrize("function", [KMeans, MiniBatchKMeans, briskmeans.dask.KMeans, kmeans_plusplus])
def test_no_option_is_typed_as_any_string(function):
    def members(hint):
        is_union = typing.get_origin(hint) in (typing.Union, type(int | str))
        return [member for part in typing.get_args(hint) for member in members(part)] if is_union else [hint]

    hints = typing.get_type_hints(function.__init__ if inspect.isclass(function) else function)
    for name, parameter in inspect.signature(function).parameters.items():
        if isinstance(parameter.default, str):
            assert str not in members(hints[name])
            assert any(parameter.default in typing.get_args(member) for member in members(hints[name]))
