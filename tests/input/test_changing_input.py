"""Input that changes during a call gives valid labels or a ValueError, and never a panic."""

import threading
import time
from collections import Counter

import numpy as np
import pytest
import scipy.sparse

from briskmeans import KMeans, MiniBatchKMeans, kmeans_plusplus
from briskmeans._bridge.codebook import Codebook
from briskmeans._bridge.data import Data
from cases import ALGORITHMS, assert_same_fit, blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
VALUES = [np.nan, -np.nan, np.inf, -np.inf, 1e300, -1e30, 5e-324]
#: Parts of the messages with which a call may refuse values that changed under it.
REFUSALS = [
    "X was changed during the call",
    "Input X contains NaN at row",
    "Input X contains infinity at row",
    "The values are too large",
]
#: A fit may also pick a changed row as a centre. And some of the fits below have too little memory for Elkan.
FIT_REFUSALS = [
    *REFUSALS,
    "contains NaN, infinity or a value too large for its dtype",
    "The cosine metric needs a direction",
    "algorithm='elkan' needs",
]


def assert_valid(model):
    assert np.isin(model.labels_, range(model.n_clusters)).all()
    assert np.isfinite(model.cluster_centers_).all()
    assert np.isfinite(model.inertia_)


def assert_below(bound, numbers):
    assert 0 <= numbers.min() <= numbers.max() < bound


class Outcomes(Counter):
    """Counts the calls that gave a valid result, and those that were refused with an expected message."""

    def check(self, assert_valid, messages, function, *arguments, **options):
        try:
            result = function(*arguments, **options)
        except (ValueError, MemoryError) as error:
            if not any(message in str(error) for message in messages):
                raise
            self["refused"] += 1
        else:
            assert_valid(result)
            self["valid"] += 1


def overwrite(values, value, rng):
    values[rng.random(values.shape) < rng.choice([0.002, 0.2, 1])] = value


class OverwritingRandomState(np.random.RandomState):
    """A generator is first asked after the check of X, and before any seeding."""

    def random_sample(self, size=None):
        self.overwrite()
        return super().random_sample(size)


@pytest.mark.core
@pytest.mark.shortened
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "canberra", "cosine"])
@pytest.mark.parametrize(("n_features", "sparse"), [(2, False), (20, False), (70, False), (300, True)])
def test_values_that_are_overwritten(n_features, sparse, metric, level):
    rng = np.random.default_rng(n_features)
    clean = blobs(rng, 150, n_features) * (rng.random((150, n_features)) < (0.05 if sparse else 1))
    clean[:, 0] = rng.random(150)
    fits, queries = Outcomes(), Outcomes()
    for value in VALUES:
        for algorithm in ALGORITHMS[: None if n_features == 2 else -1]:
            x = scipy.sparse.csr_array(clean) if sparse else clean.copy()
            change = lambda *_, x=x, value=value: overwrite(x.data if sparse else x, value, rng)  # noqa: E731
            random = OverwritingRandomState(0)
            random.overwrite = change
            moments = [
                {"init": lambda *_, change=change, **__: change() or clean[:53], "n_init": 1},
                {"init": clean[:53], "callback": change},
                {
                    "init": rng.choice(["k-means++", "k-means||", "random"]),
                    "n_init": 1,
                    "random_state": random,
                },
            ]
            center = rng.choice(["mean", "median"]) if metric == "manhattan" else "mean"
            options = {"metric": metric, "center": center, "algorithm": algorithm, "max_iter": 4}
            model = KMeans(53, **options, **moments[rng.integers(3)], max_memory=rng.choice([None, 35_000]))
            fits.check(assert_valid, FIT_REFUSALS, model.fit, x, sample_weight=rng.choice([None, 2.0]))
        x = scipy.sparse.csr_array(clean) if sparse else clean.copy()
        data = Data(x, None, metric, None)
        overwrite(x.data if sparse else x, value, rng)
        codebook = Codebook(clean[:53], metric)
        queries.check(lambda found: assert_below(53, found[0]), REFUSALS, data.labels_and_inertia, codebook)
    assert fits.keys() == queries.keys() == {"valid", "refused"}


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("array", ["indices", "indptr"])
@pytest.mark.parametrize("value", [-1, 0, 299, 10**9])
def test_sparse_indices_that_are_overwritten(array, value, metric):
    rng, fits = np.random.default_rng(0), Outcomes()
    for algorithm in ALGORITHMS[:-1]:
        x = scipy.sparse.csr_array(rng.random((100, 300)) * (rng.random((100, 300)) < 0.03))
        change = lambda _, x=x: overwrite(getattr(x, array), value, rng)  # noqa: E731
        options = {"center": "mean" if metric == "euclidean" else "median", "algorithm": algorithm}
        model = KMeans(9, metric=metric, **options, random_state=0, n_init=2, callback=change)
        fits.check(assert_valid, REFUSALS, model.fit, x)
    assert fits["valid"]


def test_a_nan_that_a_callback_writes_is_named():
    x = blobs(np.random.default_rng(0), 100, 3)
    with pytest.raises(ValueError, match="X was changed during the call"):
        KMeans(3, random_state=0, callback=lambda _: x.fill(np.nan)).fit(x)


@pytest.mark.filterwarnings("ignore:Setting the")
def test_the_weights_and_the_shape_are_fixed_when_a_call_begins():
    x, weights = blobs(np.random.default_rng(0), 300, 4), np.arange(300.0)
    expected = MiniBatchKMeans(3, init=x[:3], random_state=0).fit(x, sample_weight=weights)

    def init(rows, *_, **__):
        weights.fill(np.nan)
        x.shape = (150, 8)
        return rows[:3]

    assert_same_fit(
        MiniBatchKMeans(3, init=init, n_init=1, random_state=0).fit(x, sample_weight=weights), expected
    )


def test_another_thread_writes_nan():
    x, stop = np.random.default_rng(0).random((50_000, 2)), threading.Event()
    model = KMeans.from_centers(x[:5])

    def write():
        while not stop.is_set():
            for value in (np.nan, 0.5):
                x[-1, 0] = value
                time.sleep(0.0002)

    writer = threading.Thread(target=write)
    queries, seedings, deadline = Outcomes(), Outcomes(), time.monotonic() + 60
    writer.start()
    try:
        # Which outcome a call has depends on timing, so the loop goes on until each has had both.
        while queries.total() < 200 or len(queries) + len(seedings) < 4:
            assert time.monotonic() < deadline, (queries, seedings)
            queries.check(lambda labels: assert_below(5, labels), REFUSALS, model.predict, x)
            seedings.check(lambda found: assert_below(len(x), found[1]), FIT_REFUSALS, kmeans_plusplus, x, 3)
    finally:
        stop.set()
        writer.join()
