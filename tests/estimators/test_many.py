"""`fit_many` and `ProductQuantizer`: each problem or subspace gets the fit that it would get alone."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from briskmeans import KMeans, ProductQuantizer, fit_many
from cases import blobs

X = blobs(np.random.default_rng(0), 12_000, 12)
CUBE = X.reshape(300, 40, 12)


def assert_as_alone(fits, problems, weights=None, starts=None, **params):
    for number, x in enumerate(problems):
        own = params if starts is None else {**params, "init": starts[number]}
        alone = KMeans(4, **own).fit(x, sample_weight=None if weights is None else weights[number])
        assert_array_equal(fits.centers[number], alone.cluster_centers_, strict=True)
        assert_array_equal(fits.labels[number], alone.labels_, strict=True)
        assert (fits.inertia[number], fits.n_iter[number]) == (alone.inertia_, alone.n_iter_)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"init": "random", "n_init": 2, "metric": "cosine", "n_threads": 3},
        {"init": "k-means||", "metric": "l1", "center": "median", "n_threads": 1},
        {"init": "hierarchical", "max_samples": 30},
        {"init": X[:4]},
    ],
)
def test_each_problem_of_an_array(params):
    weights = np.random.default_rng(0).integers(4, size=(300, 40))
    fits = fit_many(CUBE, 4, sample_weight=weights, random_state=2**32 - 1, **params)
    assert (fits.centers.shape, fits.labels.shape) == ((300, 4, 12), (300, 40))
    assert_as_alone(fits, CUBE, weights, random_state=2**32 - 1, **params)


def test_a_list_of_any_shapes_and_forms(each_level):
    problems = [
        X[:9, :2].tolist(),
        X.astype(np.float32),
        scipy.sparse.csc_array(X[:99] * (X[:99] > 4)),
        pd.DataFrame(X[:50], columns=list("abcdefghijkl")),
        (X[:70:2, ::-1] * 5).astype(np.int8),
    ]
    for _ in each_level:
        assert_as_alone(fit_many(problems, 4, random_state=0), problems, random_state=0)


def test_a_start_for_each_problem():
    for starts in (CUBE[:5, 7:11], list(CUBE[:5, :4])):
        assert_as_alone(fit_many(CUBE[:5], 4, init=starts), CUBE[:5], starts=starts)


def test_the_seed_that_a_generator_gives():
    seed = np.random.RandomState(5).randint(2**32, dtype=np.int64)
    assert_as_alone(fit_many(CUBE[:3], 4, random_state=np.random.RandomState(5)), CUBE[:3], random_state=seed)


@pytest.mark.parametrize("n_threads", [1, 4])
def test_an_error_names_the_first_problem_that_has_one(n_threads):
    spoiled = CUBE.copy()
    spoiled[270:, 3, 1] = np.nan
    for problems, params, message in [
        (spoiled, {}, "In problem 270: Input X contains NaN at row 3, column 1"),
        ([X, pd.DataFrame(spoiled[270, :, :2], columns=["a", "b"])], {}, r"In problem 1: .*\('b'\)"),
        ([X, X[:3]], {}, "In problem 1: n_samples=3"),
        ([X, X[0]], {}, "In problem 1: Expected 2D"),
        ([X[:, :1], X], {"init": "optimal"}, "In problem 1: init='optimal' takes one feature"),
        ([X, X[:9]], {"sample_weight": [None, np.ones(8)]}, "In problem 1: sample_weight"),
        ([X, X[:9, :2]], {"init": X[:4]}, "In problem 1: The shape of the initial centers"),
        (CUBE, {"sample_weight": np.ones(300)}, "a row for each problem"),
        (CUBE, {"init": CUBE[:2, :4]}, "300 problems, but init has 2"),
        (CUBE, {"callback": print}, "no callback"),
        (X, {}, r"X\[:, :, None\]"),
        ([], {}, "no problem"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_many(problems, 4, n_threads=n_threads, **params)


def test_one_warning_and_one_bar_for_all_problems(capsys):
    with pytest.warns(ConvergenceWarning, match="In problem 1 and 1 more: There are fewer") as caught:
        fit_many([X[:9], np.ones((9, 2)), np.ones((5, 1))], 4, verbose=1)
    assert len(caught) == 1
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("k", "dtype", "code", "weighted"),
    [
        (16, np.float32, np.uint8, True),
        (256, np.float16, np.uint8, False),
        (257, np.float64, np.uint16, False),
    ],
)
def test_each_subspace_of_a_quantiser(k, dtype, code, weighted, each_level):
    x, weights = X[:5000].astype(dtype), np.arange(5000) % 9 if weighted else None
    params = {"init": "hierarchical", "max_iter": 20, "max_samples": 256 * k, "random_state": 3}
    alone = [KMeans(k, **params).fit(part, sample_weight=weights) for part in np.hsplit(x, 3)]
    for n_threads, _ in enumerate(each_level, 1):
        quantizer = ProductQuantizer(3, k, random_state=3, n_threads=n_threads)
        codes = quantizer.fit_transform(x, sample_weight=weights)
        assert_array_equal(
            quantizer.codebooks_, np.stack([fit.cluster_centers_ for fit in alone]), strict=True
        )
        assert_array_equal(codes, np.stack([fit.labels_ for fit in alone], 1).astype(code), strict=True)
        assert_array_equal(quantizer.transform(x[:1]), codes[:1])
    rows = np.hstack([fit.cluster_centers_[fit.labels_] for fit in alone])
    assert_array_equal(quantizer.inverse_transform(codes), rows, strict=True)


def test_a_quantiser_of_frames():
    frame = pd.DataFrame(X[:200, :4].copy(), columns=list("abcd"))
    quantizer = ProductQuantizer(2, 5, random_state=0).set_output(transform="pandas")
    codes = quantizer.fit_transform(frame)
    assert list(codes.columns) == ["productquantizer0", "productquantizer1"]
    assert_array_equal(
        quantizer.inverse_transform(codes), quantizer.inverse_transform(codes.to_numpy().tolist())
    )
    frame.loc[150, "d"] = np.nan
    with pytest.raises(ValueError, match=r"row 150, column 3 \('d'\)"):
        quantizer.transform(frame)


def test_a_quantisers_refusals():
    with pytest.raises(ValueError, match="n_subspaces=5 should divide n_features=12"):
        ProductQuantizer(5).fit(X)
    with pytest.raises(ValueError, match="n_samples=99 should be >= n_clusters=256"):
        ProductQuantizer(4).fit(X[:99])
    with pytest.raises(ValueError, match="so n_subspaces must be n_features"):
        ProductQuantizer(4, init="optimal").fit(X)
    with pytest.raises(TypeError, match="sparse"):
        ProductQuantizer(4).fit(scipy.sparse.csr_array(X))
    quantizer = ProductQuantizer(2, 5).fit(X[:99])
    for codes in ([[0, 5]], [[-1, 0]], [[0.5, 0]], [[np.nan, 0]], [[0, 0, 0]]):
        with pytest.raises(ValueError, match="code"):
            quantizer.inverse_transform(codes)
