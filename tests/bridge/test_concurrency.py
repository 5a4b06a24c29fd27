"""Many Python threads fit and query at once. On a free-threaded Python, they do so in parallel."""

import copy
import pickle
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal, assert_equal

import briskmeans
from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer, TableKMeans
from briskmeans.metrics import silhouette_score

N_THREADS = 16
X = np.random.default_rng(0).normal(size=(3000, 32)).astype(np.float32)


def is_a_move(record):
    return "move" in record


ESTIMATORS = {
    "plain": lambda seed: KMeans(20, max_iter=5, random_state=seed),
    "many clusters": lambda seed: KMeans(
        800, init="hierarchical", max_iter=2, metric="cosine", random_state=seed
    ),
    "callback": lambda seed: KMeans(5, local_search=2, random_state=seed, callback=is_a_move),
    "mini-batch": lambda seed: MiniBatchKMeans(10, max_iter=2, random_state=seed),
    "balanced": lambda seed: BalancedKMeans(6, max_iter=3, random_state=seed),
    "bisecting": lambda seed: BisectingKMeans(6, max_iter=3, random_state=seed),
    "quantizer": lambda seed: ProductQuantizer(4, 16, max_iter=3, random_state=seed),
    "table": lambda seed: TableKMeans(4, n_init=1, max_iter=3, random_state=seed),
}


def together(work):
    """The results of `work(number)` on threads that all start at the same moment."""
    barrier = threading.Barrier(N_THREADS)

    def start(number):
        barrier.wait(60)
        return work(number)

    with ThreadPoolExecutor(N_THREADS) as pool:
        return list(pool.map(start, range(N_THREADS)))


def answers(model, rows):
    if isinstance(model, ProductQuantizer):
        return model.transform(rows)
    return model.predict(rows), model.nearest(rows, n_nearest=3), model.transform(rows), model.score(rows)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_the_import_leaves_the_gil_off():
    assert not sys._is_gil_enabled()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_threads_fit_their_own_models_to_the_same_rows(name):
    def fit(seed):
        return answers(ESTIMATORS[name](seed).fit(X), X[:200])

    assert_equal(together(fit), [fit(seed) for seed in range(N_THREADS)])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_threads_make_the_first_queries_of_one_model(name):
    fitted, batches = ESTIMATORS[name](0).fit(X), [X[: 1 + 9 * number**2] for number in range(N_THREADS)]
    expected = [answers(fitted, rows) for rows in batches]
    for _ in range(5):
        model = copy.deepcopy(fitted)

        def ask(number, model=model):
            return answers(pickle.loads(pickle.dumps(model)) if number % 5 == 4 else model, batches[number])

        assert_equal(together(ask), expected)


def test_a_query_during_a_refit_sees_the_old_or_the_new_model():
    model, parts = KMeans(8, max_iter=2, random_state=0), np.split(X, 2)
    expected = [model.fit(part).transform(X[:50]) for part in parts]

    done = threading.Event()

    def work(number):
        try:
            for turn in range(10 if number == 0 else 0):
                model.fit(parts[turn % 2])
            while number > 0 and not done.is_set():
                found = model.transform(X[:50])
                assert any(np.array_equal(found, either) for either in expected)
        finally:
            done.set()

    together(work)


def test_threads_call_functions_on_shared_input(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    files, sparse = briskmeans.scan(tmp_path / "rows.npy"), scipy.sparse.csr_array(X * (X > 1.5))

    def work(seed):
        labels = KMeans(4, max_iter=3, random_state=seed).fit(files).labels_
        return (
            labels,
            briskmeans.k_means(sparse, 4, max_iter=3, random_state=seed),
            briskmeans.fit_many(X.reshape(10, -1, 32), 3, max_iter=3, random_state=seed).labels,
            silhouette_score(X[:500], labels[:500]),
        )

    assert_equal(together(work), [work(seed) for seed in range(N_THREADS)])


def test_a_fit_needs_little_stack():
    """128 KiB is the stack of a thread under musl."""
    previous = threading.stack_size(128 << 10)
    try:
        found = together(lambda number: [*ESTIMATORS.values()][number % len(ESTIMATORS)](0).fit_transform(X))
    finally:
        threading.stack_size(previous)
    for distances, make in zip(found, ESTIMATORS.values(), strict=False):
        assert_array_equal(distances, make(0).fit_transform(X))
