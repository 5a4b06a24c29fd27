"""Queries on a fitted model. Each contender has a process of its own, since idle BLAS threads spin."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from briskmeans import KMeans
from workloads import wordnet_glosses

from .tools import apart, ratio, seconds, table
from .vectors import NAMES, vectors

#: The rows, and the nearest centres that are wanted.
QUERIES = [(1, 1), (32, 1), (1000, 1), (20_000, 1), (32, 16), (1000, 16), (20_000, 16)]
Search = Callable[[np.ndarray, int], object]


def typical_time(call: Callable[[], object]) -> float:
    """The median of the calls in a fifth of a second, after a first one."""
    call()
    times: list[float] = []
    while sum(times) < 0.2:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def ours(centers: np.ndarray) -> Search:
    model = KMeans.from_centers(centers)
    return lambda x, count: model.predict(x) if count == 1 else model.nearest(x, n_nearest=count)


def flat_index(centers: np.ndarray) -> Search:
    import faiss

    index = faiss.IndexFlatL2(centers.shape[1])
    index.add(centers)
    return index.search


def numpy_product(centers: np.ndarray) -> Search:
    halves = (centers**2).sum(1) / 2

    def search(x: np.ndarray, count: int) -> object:
        scores = x @ centers.T
        np.subtract(halves, scores, out=scores)
        if count == 1:
            return scores.argmin(1)
        few = scores.argpartition(count)[:, :count]
        return np.take_along_axis(few, np.take_along_axis(scores, few, 1).argsort(), 1)

    return search


def query_times(contender: Callable[[np.ndarray], Search], name: str, centers: np.ndarray) -> list[float]:
    x, search = np.random.default_rng(0).permutation(vectors(name)), contender(centers)
    # One row alone would show its own luck, and would keep the referee's centres in the cache.
    batches = {n_rows: iter(range(0, 2**62, n_rows)) for n_rows, _ in QUERIES}

    def ask(n_rows: int, count: int) -> object:
        first = next(batches[n_rows]) % (len(x) - n_rows)
        return search(x[first : first + n_rows], count)

    return [typical_time(lambda: ask(n_rows, count)) for n_rows, count in QUERIES]  # noqa: B023


def trained(name: str, k: int) -> np.ndarray:
    return KMeans(k, init="hierarchical", max_iter=3, random_state=0).fit(vectors(name)).cluster_centers_


def queries() -> str:
    rows = []
    for name in NAMES:
        for k in (1024, 4096):
            centers = trained(name, k)
            rounds = [
                [apart(query_times, each, name, centers) for each in (ours, flat_index, numpy_product)]
                for _ in range(2)
            ]
            own, *peers = np.min(rounds, axis=0)
            speeds = zip(own, np.min(peers, axis=0) / own, strict=True)
            cells = [f"{seconds(taken)}, {ratio(speed)}" for taken, speed in speeds]
            rows.append([f"{name}, {centers.shape[1]}", k, *cells])
    header = [
        f"{n_rows:,} row{'s' * (n_rows > 1)}" + ", 16 nearest" * (count > 1) for n_rows, count in QUERIES
    ]
    return table(["Data, features", "k", *header], rows)


def method_time(module: str, centers: np.ndarray, method: str, x: object) -> float:
    model = __import__(module, fromlist=["KMeans"]).KMeans(1, n_init=1, max_iter=1).fit(centers[:1])
    model.cluster_centers_, model.n_clusters = centers.copy(), len(centers)
    return typical_time(lambda: getattr(model, method)(x))


def against_scikit_learn(centers: np.ndarray, method: str, x: object) -> str:
    own, theirs = (
        apart(method_time, module, centers, method, x) for module in ("briskmeans", "sklearn.cluster")
    )
    return f"{seconds(own)}, {ratio(theirs / own)}"


def transforms() -> str:
    rows = []
    for name in NAMES:
        x, centers = vectors(name)[:1000], {k: trained(name, k) for k in (1024, 4096)}
        cases = [(1024, np.float32), (4096, np.float32), (1024, np.float64)]
        cells = [
            against_scikit_learn(centers[k].astype(kind), "transform", x.astype(kind)) for k, kind in cases
        ]
        rows.append([name, *cells])
    return table(["`transform` of 1,000 rows", "k = 1024", "k = 4096", "k = 1024, float64"], rows)


def sparse_queries() -> str:
    from sklearn.feature_extraction.text import HashingVectorizer

    x, rows = HashingVectorizer().transform(wordnet_glosses()[::5]), []
    for k in (20, 100):
        centers = (
            KMeans(k, init="random", n_init=1, max_iter=3, random_state=0).fit(x[5000:]).cluster_centers_
        )
        rows.append(
            [f"k = {k}", *(against_scikit_learn(centers, "predict", x[:count]) for count in (1, 5000))]
        )
    return table(["`predict` of hashed glosses, 2^20 features", "1 row", "5,000 rows"], rows)


SECTIONS = [queries, transforms, sparse_queries]
