"""Public functions on input that is easy to get wrong, against what a user would call in their place."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.cluster
import sklearn.metrics
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from briskmeans import BalancedKMeans, BisectingKMeans, KMeans, align, metrics, summarize, sweep

from .tools import apart, best_times, extra_memory, megabytes, noise, ratio, seconds, table

#: Our call, and the one that it is held against.
Calls = tuple[Callable[[], object], Callable[[], object]]


def text(n_samples: int, n_terms: int, per_row: int = 40) -> Any:
    """Rows like TF-IDF: of unit length, with Zipf's law for the terms."""
    rows = np.arange(n_samples, dtype=np.int32).repeat(per_row)
    columns = (n_terms ** np.random.default_rng(0).random(len(rows))).astype(np.int32) - 1
    return normalize(scipy.sparse.csr_matrix((np.log(2.0 + columns), (rows, columns)), (n_samples, n_terms)))


def text_and_year(n_samples: int, n_terms: int) -> Any:
    years = 1990.0 + groups(n_samples, 30, seed=2)[:, None]
    return scipy.sparse.hstack([text(n_samples, n_terms), years], "csr")


def groups(n_samples: int, count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(count, size=n_samples)


def mostly_equal(n_samples: int, n_features: int) -> np.ndarray:
    return noise(n_samples, n_features) * (groups(n_samples, 5) > 2)[:, None]


def silhouette(x: Any, count: int = 10, metric: Any = "euclidean") -> Calls:
    ours, theirs = (
        partial(module.silhouette_score, x, groups(x.shape[0], count), metric=metric)
        for module in (metrics, sklearn.metrics)
    )
    return ours, theirs


def sweeps(x: Any, ks: list[int], sample_size: int = 2000) -> Calls:
    def loop() -> None:
        for k in ks:
            labels = sklearn.cluster.KMeans(k, random_state=0).fit(x).labels_
            sklearn.metrics.silhouette_score(x, labels, sample_size=sample_size)

    return partial(sweep, x, ks, sample_size=sample_size, random_state=0), loop


def refusal() -> Calls:
    def refuse(call: Callable[[], object]) -> None:
        with suppress(ValueError):
            call()

    x = noise(2000, 2)
    ours, theirs = partial(sweep, x, range(2, 10**9)), partial(sklearn.cluster.KMeans(10**9).fit, x)
    return partial(refuse, ours), partial(refuse, theirs)


def bisecting() -> Calls:
    plain, model = noise(50_000, 4), BisectingKMeans(500, random_state=0)
    return partial(model.fit, (plain > 0.5).astype(plain.dtype)), partial(model.fit, plain)


def query(method: str, centers: np.ndarray, rows: Any) -> Calls:
    theirs = sklearn.cluster.KMeans(len(centers), init=centers, n_init=1, max_iter=1).fit(centers)
    theirs.cluster_centers_ = centers
    return partial(getattr(KMeans.from_centers(centers), method), rows), partial(
        getattr(theirs, method), rows
    )


def equal_centers() -> Calls:
    return query("predict", *np.split(mostly_equal(11_000, 64), [1000]))


def own_rows(method: str, x: Any) -> Calls:
    return query(method, KMeans(50, max_iter=5, random_state=0).fit(x).cluster_centers_, x)


def accuracy(n_samples: int, count: int) -> Calls:
    truth, labels = groups(n_samples, count), groups(n_samples, count, seed=1)
    return (
        partial(metrics.accuracy, truth, labels),
        lambda: linear_sum_assignment(contingency_matrix(truth, labels), maximize=True),
    )


def alignment(drift: float | None, n_features: int = 256) -> Calls:
    """The new centres are the old ones after some `drift`, or else have nothing to do with them."""
    old, new = np.split(noise(3000, n_features, np.float64), 2)
    new = new if drift is None else (old + drift * new)[::-1]
    return (
        lambda: align(KMeans.from_centers(new), to=KMeans.from_centers(old)),
        lambda: linear_sum_assignment(sklearn.metrics.euclidean_distances(old, new, squared=True)),
    )


def wide_summary() -> Calls:
    frame = pd.DataFrame(noise(100, 3000, np.float64)).add_prefix("c")
    steps = make_pipeline(StandardScaler(), KMeans(4, random_state=0)).fit(frame)
    return partial(summarize, steps, frame), lambda: summarize(steps[-1], steps[0].transform(frame))


def fill_value(value: float) -> Calls:
    plain, model = noise(50_000, 2, np.float64), BalancedKMeans(50, max_iter=5, random_state=0)
    return partial(model.fit, np.r_[[[value, value]], plain[1:]]), partial(model.fit, plain)


SKLEARN, SCIPY = "scikit-learn", "SciPy's matching"
CASES: dict[str, tuple[str, Callable[[], Calls]]] = {
    "Silhouette of text, 5,000 x 20,000": (SKLEARN, lambda: silhouette(text(5000, 20_000))),
    "The same under Manhattan": (SKLEARN, lambda: silhouette(text(5000, 20_000), metric="manhattan")),
    "The same under Euclidean, with a column of years": (
        SKLEARN,
        lambda: silhouette(text_and_year(5000, 20_000)),
    ),
    "Silhouette of 1,500 x 4,000, 7% not zero": (
        SKLEARN,
        lambda: silhouette(scipy.sparse.random(1500, 4000, 0.07, "csr", random_state=0)),
    ),
    "Cosine silhouette of hashed text, 2,000 x 2^20, 50 groups": (
        SKLEARN,
        lambda: silhouette(text(2000, 2**20), 50, "cosine"),
    ),
    "Silhouette of 4,000 x 1,536 float32": (SKLEARN, lambda: silhouette(noise(4000, 1536))),
    "The same in float64": (SKLEARN, lambda: silhouette(noise(4000, 1536, np.float64))),
    "`sweep` of text, 2,000 x 50,000, k = 5 and 10": (
        SKLEARN,
        lambda: sweeps(text(2000, 50_000, 80), [5, 10]),
    ),
    "`sweep` with a sample of 8,000 x 2": (SKLEARN, lambda: sweeps(noise(8000, 2), [3], 8000)),
    "`sweep` refusing `range(2, 10**9)`": (SKLEARN, refusal),
    "`predict` of 10,000 x 64, 600 of 1,000 centres equal": (SKLEARN, equal_centers),
    "`transform` of text, 5,000 x 20,000, k = 50": (
        SKLEARN,
        lambda: own_rows("transform", text(5000, 20_000)),
    ),
    "The same with a column of years": (SKLEARN, lambda: own_rows("transform", text_and_year(5000, 20_000))),
    "`predict` of those rows": (SKLEARN, lambda: own_rows("predict", text_and_year(5000, 20_000))),
    "`accuracy` of 50,000 rows, 2,000 classes": (SCIPY, partial(accuracy, 50_000, 2000)),
    "`accuracy` of 5 million rows, 500 classes": (SCIPY, partial(accuracy, 5_000_000, 500)),
    "`align` of 1,500 x 256, after a drift": (SCIPY, partial(alignment, 1.0)),
    "`align` of 1,500 x 256, unrelated": (SCIPY, partial(alignment, None)),
    "`align` of 1,500 x 1,536, unrelated": (SCIPY, partial(alignment, None, 1536)),
    "Bisecting 50,000 rows of 16 values, k = 500": ("rows that all differ", bisecting),
    "`summarize` of a scaler on 3,000 columns": ("the steps taken apart", wide_summary),
    "Balanced fit of 50,000 x 2, k = 50, one row of 1e20": ("no such row", partial(fill_value, 1e20)),
    "The same with a row of 1e150": ("no such row", partial(fill_value, 1e150)),
}


def memory_of(name: str) -> int:
    return extra_memory(CASES[name][1]()[0])[1]


def awkward_input() -> str:
    rows = []
    for name, (other, make) in CASES.items():
        ours, theirs = best_times(*make())
        rows.append([name, seconds(ours), megabytes(apart(memory_of, name)), other, ratio(theirs / ours)])
    return table(["Call", "Time", "Extra memory", "Against", "Its time over ours"], rows)


SECTIONS = [awkward_input]
