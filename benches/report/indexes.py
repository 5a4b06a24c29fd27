"""Training for an index: the time to a peer's SSE, bisecting, product quantisation, and one feature."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster

from briskmeans import BisectingKMeans, KMeans, ProductQuantizer, fit_many

from .tools import apart, best_times, ratio, seconds, table
from .vectors import NAMES, vectors

PASSES = [0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 25, 40]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    results = []
    return best_times(lambda: results.append(call()), rounds=3)[0], results[-1]


def faiss_kmeans(x: np.ndarray, k: int) -> np.ndarray:
    import faiss

    (model := faiss.Kmeans(x.shape[1], k)).train(x)
    model.assign(x)
    return model.centroids


def peer_fit(peer: Callable[[np.ndarray, int], np.ndarray], name: str, k: int) -> tuple[float, float]:
    x = vectors(name)
    taken, centers = timed(partial(peer, x, k))
    return taken, -KMeans.from_centers(centers).score(x)


def time_to(peer: Any, name: str, k: int, samples: tuple[int | None, ...] = (None,)) -> str:
    """Our least time to within 0.1% of the peer's SSE, over the sample sizes, each with the fewest passes."""
    (theirs, sse), x, reached = apart(peer_fit, peer, name, k), vectors(name), []
    for max_samples in samples:
        for passes in PASSES:
            model = KMeans(k, init="hierarchical", max_iter=passes, max_samples=max_samples, random_state=0)
            if model.fit(x).inertia_ <= 1.001 * sse:
                reached.append(
                    (timed(partial(model.fit, x))[0], passes, max_samples or len(x), model.inertia_)
                )
                break
    if not reached:
        return f"{model.inertia_ / sse - 1:+.1%} at the end"
    own, passes, n_rows, inertia = min(reached)
    how = f"{passes} pass{'es' * (passes != 1)}" + f" on {n_rows:,}" * (n_rows < len(x))
    return f"{seconds(own)}, {ratio(theirs / own)} ({how}, {inertia / sse - 1:+.1%})"


def small_k() -> str:
    rows = [[name, time_to(faiss_kmeans, name, 64, (256 * 64, 512 * 64, None))] for name in NAMES]
    return table(["k = 64", "faiss"], rows)


def bisecting_time(estimator: Any, name: str, k: int) -> tuple[float, float]:
    taken, model = timed(partial(estimator(k, random_state=0).fit, vectors(name)))
    return taken, model.inertia_


def bisecting() -> str:
    def cell(name: str, k: int) -> str:
        own, theirs = (
            apart(bisecting_time, each, name, k)
            for each in (BisectingKMeans, sklearn.cluster.BisectingKMeans)
        )
        return f"{seconds(own[0])}, {ratio(theirs[0] / own[0])} ({own[1] / theirs[1] - 1:+.2%})"

    return table(
        ["`BisectingKMeans`", "k = 16", "k = 256"],
        [[name, cell(name, 16), cell(name, 256)] for name in NAMES],
    )


def in_sixteenths(name: str) -> np.ndarray:
    x = vectors(name)
    return np.ascontiguousarray(x[:, : x.shape[1] // 16 * 16])


def quantizer_times(is_ours: bool, name: str) -> tuple[float, float, float]:
    """The times of training and of encoding, and the error."""
    x = in_sixteenths(name)
    if is_ours:
        own = ProductQuantizer(16, random_state=0)
        train, encode, decode = own.fit, own.transform, own.inverse_transform
    else:
        import faiss

        theirs = faiss.ProductQuantizer(x.shape[1], 16, 8)
        train, encode, decode = theirs.train, theirs.compute_codes, theirs.decode
    training, _ = timed(partial(train, x))
    encoding, codes = timed(partial(encode, x))
    return training, encoding, ((decode(codes) - x) ** 2).sum(dtype=float)


def quantizers() -> str:
    rows = []
    for name in NAMES:
        own, theirs = (apart(quantizer_times, is_ours, name) for is_ours in (True, False))
        times = [f"{seconds(own[step])}, {ratio(theirs[step] / own[step])}" for step in range(2)]
        rows.append([name, times[0], f"{own[2] / theirs[2] - 1:+.2%}", times[1]])
    return table(["`ProductQuantizer(16)`", "Training", "Error", "Encoding"], rows)


def one_feature() -> str:
    import ckmeans
    import ckwrap
    import kmeans1d

    peers = {"ckmeans": ckmeans.ckmeans, "ckwrap": ckwrap.ckmeans, "kmeans1d": kmeans1d.cluster}
    values = {name: vectors(name).ravel().astype(float) for name in ("tokens", "word_pieces", "daisy")}
    values["log-normal"] = np.random.default_rng(0).lognormal(0, 1.5, 2**21)

    def cell(problems: np.ndarray) -> str:
        calls = [lambda peer=peer: [peer(problem, 16) for problem in problems] for peer in peers.values()]
        own, *theirs = best_times(
            partial(fit_many, problems[:, :, None], 16, init="optimal"), *calls, rounds=3
        )
        return f"{seconds(own)}, {ratio(min(theirs) / own)} (`{list(peers)[np.argmin(theirs)]}`)"

    rows = [[name, cell(x[None, : 10**6]), cell(x[: 2**21].reshape(512, -1))] for name, x in values.items()]
    return table(['`init="optimal"`, k = 16', "A million values", "512 problems of 4,096"], rows)


def rows_scanned(index: Any, probes: int, queries: np.ndarray) -> float:
    sizes = np.array([index.invlists.list_size(cell) for cell in range(index.nlist)])
    return sizes[index.quantizer.search(queries, probes)[1]].sum(1).mean()


def probed(index: Any, probes: int, queries: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The recall, and the rows that a query scans."""
    index.nprobe = probes
    found = (index.search(queries, 10)[1] == truth[:, None]).any(axis=1).mean()
    return found, rows_scanned(index, probes, queries)


def recall() -> str:
    """In a process of its own, since scikit-learn is up to three times as slow once faiss has run."""
    return apart(recall_table)


def recall_table() -> str:
    import faiss

    rows = []
    for name in NAMES:
        queries, x = np.split(np.random.default_rng(0).permutation(in_sixteenths(name)), [2000])
        truth, width = KMeans.from_centers(x).predict(queries), x.shape[1]
        own, theirs = (faiss.index_factory(width, "IVF1024,PQ16np") for _ in range(2))

        def train(index: Any = own, x: np.ndarray = x) -> None:
            model = KMeans(1024, init="hierarchical", max_iter=5, random_state=0).fit(x)
            quantizer = ProductQuantizer(16, random_state=0).fit(x - model.cluster_centers_[model.labels_])
            index.quantizer.add(model.cluster_centers_)
            faiss.copy_array_to_vector(quantizer.codebooks_.ravel(), index.pq.centroids)
            index.is_trained = True
            index.precompute_table()

        times = best_times(train, partial(theirs.train, x), rounds=1)
        own.add(x)
        theirs.add(x)
        mine, peers = (probed(index, 16, queries, truth) for index in (own, theirs))
        probes = max(count for count in range(1, 129) if rows_scanned(own, count, queries) <= peers[1])
        cells = [f"{found:.3f} of {scanned:,.0f}" for found, scanned in (mine, peers)]
        level = f"{probed(own, probes, queries, truth)[0]:.3f} at {probes} probes"
        rows.append([name, *cells, level, " and ".join(map(seconds, times))])
    return table(["Data", "briskmeans", "faiss's training", "briskmeans, for as many rows", "Training"], rows)


SECTIONS = [small_k, bisecting, quantizers, one_feature, recall]
