"""Threads, signals and forks."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

import briskmeans
from briskmeans import (
    BalancedKMeans,
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    ProductQuantizer,
    TableKMeans,
    align,
    fit_many,
    metrics,
    summarize,
    sweep,
)
from briskmeans._bridge.threads import thread_count
from cases import assert_same_fit
from interpreters import run_script

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and interval timers")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads the process's threads from /proc")


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(0).random((400_000, 48), dtype=np.float32)


def short_fit(x):
    return KMeans(40, init=x[:40], max_iter=3, n_threads=2).fit(x)


LONG_CALLS = {
    "pass": lambda x: KMeans(20_000, init=x[:20_000]).fit(x),
    "seeding": lambda x: KMeans(20_000).fit(x),
    "scalable": lambda x: KMeans(20_000, init="k-means||").fit(x),
    "drake": lambda x: KMeans(1000, init=x[:1000], algorithm="drake", metric="canberra").fit(x),
    "few_features": lambda x: KMeans(200_000, init=x[:200_000, :8]).fit(x[:, :8]),
    "predict": lambda x: KMeans.from_centers(x[:50_000]).predict(x),
}


@posix_only
@pytest.mark.alone
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_is_answered_within_a_quarter_second(call, x):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    began = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            LONG_CALLS[call](x)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert time.perf_counter() - began < 0.3 + 0.25


def longest_silence(call, patience):
    """The longest time in which `call` ran no signal handler. It is interrupted after `patience` seconds."""

    def hear(*_):
        heard.append(time.perf_counter())
        if heard[-1] > heard[0] + patience:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    # A full collection of pytest's own objects takes over 0.1 s. Those that `call` makes are still collected.
    gc.freeze()
    previous, heard = signal.signal(signal.SIGALRM, hear), [time.perf_counter()]
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    try:
        with suppress(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        gc.unfreeze()
    return np.diff([*heard, time.perf_counter()]).max()


def wide_sparse(n_samples, n_features, per_row):
    rng, starts = np.random.default_rng(0), np.arange(n_samples + 1) * per_row
    columns = np.arange(per_row) * (n_features // per_row) + rng.integers(
        n_features // per_row, size=(n_samples, per_row)
    )
    return scipy.sparse.csr_array(
        (rng.random(columns.size, np.float32), columns.ravel(), starts), (n_samples, n_features)
    )


def short_call(x):
    return partial(KMeans(1, max_iter=1).fit, x)


def with_decimal_weights(x, form):
    values = x.ravel()[:3_000_000]
    return partial(short_call(values[:, None]), sample_weight=form(pl.Series(values).cast(pl.Decimal(9, 3))))


MEDIANS = {"metric": "manhattan", "center": "median"}
#: Each prepares its input and returns a call. These calls spend all their time in the compiled core.
CORE_CALLS = {
    "wide_sparse": lambda _: partial(
        KMeans(100, init="random", n_init=1, max_iter=1).fit, wide_sparse(500, 2**19, 20)
    ),
    "wide_sparse_seeding": lambda _: partial(KMeans(8, metric="canberra").fit, wide_sparse(2000, 2**18, 20)),
    "wide_sparse_scalable": lambda _: partial(KMeans(60, init="k-means||").fit, wide_sparse(2000, 2**19, 20)),
    "wide_sparse_medians": lambda _: partial(
        KMeans(2, init="random", **MEDIANS).fit, wide_sparse(100, 2**20, 20)
    ),
    "medians": lambda x: partial(
        KMeans(1, init=[[0]], max_iter=1, **MEDIANS).fit, np.tile(x.ravel(), 2)[:, None]
    ),
    "weighted_medians": lambda x: partial(
        KMeans(2, init=[[0], [9]], **MEDIANS).fit, x.reshape(-1, 1), sample_weight=2
    ),
    "nearest": lambda x: partial(KMeans.from_centers(x).nearest, x[:200], n_nearest=len(x) // 4),
    "prepared_sparse": lambda _: partial(
        KMeans.from_centers(wide_sparse(40, 2**20, 20)).nearest, wide_sparse(99, 2**20, 20), n_nearest=9
    ),
    "hierarchical": lambda x: partial(KMeans(40_000, init="hierarchical", max_samples=300_000).fit, x),
    "embeddings": lambda x: partial(KMeans(4096, init="random", n_init=1).fit, x.reshape(-1, 384)),
    "embeddings_seeding": lambda x: partial(KMeans(4096).fit, x.reshape(-1, 768)[:8000]),
    "embeddings_predict": lambda x: partial(
        KMeans.from_centers(x.reshape(-1, 768)[:8192]).predict, x.reshape(-1, 768)
    ),
    "optimal": lambda x: partial(KMeans(300, init="optimal").fit, x.reshape(-1, 1)[:12_000_000]),
    "bisecting": lambda x: partial(BisectingKMeans(9).fit, x.reshape(-1, 1)),
    "balanced": lambda x: partial(BalancedKMeans(50, init=x[:50, :2] / 99).fit, x.reshape(-1, 2)),
    "balanced_many_clusters": lambda x: partial(BalancedKMeans(5000, init=x[:5000] / 99).fit, x[:20_000]),
    "balanced_weight": lambda x: partial(
        BalancedKMeans(50, 0, len(x) * 1.0001 / 50, balance="weight", fixed_centers=x[:2] / 99).fit,
        x,
        sample_weight=np.linspace(0, 2, len(x)),
    ),
    "balanced_ties": lambda x: partial(BalancedKMeans.from_centers(np.ones((9, 1))).assign, x.reshape(-1, 1)),
    "many": lambda x: partial(fit_many, x.reshape(8, -1, 48), 9000),
    "quantizer": lambda x: partial(ProductQuantizer(12, 2000).fit, x),
    "local_search": lambda x: partial(KMeans(2, max_iter=1, local_search=999).fit, x.reshape(-1, 2)),
    "local_search_small": lambda x: partial(KMeans(9, local_search=10**9).fit, x[:50]),
    "silhouette_pairs": lambda x: partial(metrics.silhouette_score, x, np.arange(len(x)) % 2),
    "silhouette_means": lambda x: partial(
        metrics.silhouette_score, x, np.arange(len(x)) % 50_000, metric="cosine"
    ),
    "silhouette_sparse": lambda _: partial(
        metrics.silhouette_score, wide_sparse(60_000, 2**20, 40), np.arange(60_000) % 9
    ),
    "silhouette_sparse_means": lambda _: partial(
        metrics.silhouette_score, wide_sparse(200_000, 2**20, 40), np.arange(200_000) % 9000, metric="cosine"
    ),
    "table": lambda x: partial(TableKMeans(3000, local_search=9).fit, x),
    "table_long": lambda x: partial(TableKMeans(2, local_search=9).fit, x.reshape(-1, 1)),
    "table_silhouette": lambda x: partial(
        metrics.silhouette_score, x, np.arange(len(x)) % 2, metric=TableKMeans(2).fit(x[:9])
    ),
}
#: These also do long work in Python, or in NumPy, SciPy or a data frame library.
PYTHON_CALLS = {
    "many_small": lambda x: partial(fit_many, x.reshape(-1, 8, 6), 2),
    "fortran": lambda x: partial(KMeans(2, max_iter=1).fit, np.broadcast_to(x[0], (5_000_000, 48))),
    "mini_batch": lambda x: partial(MiniBatchKMeans(2).partial_fit, x.reshape(-1, 1)),
    "sweep": lambda x: partial(sweep, x.reshape(-1, 4800)[:2000], [2], metric="canberra"),
    "sweep_sample": lambda x: partial(sweep, x.reshape(-1, 1), [1], max_iter=1),
    "many_classes": lambda _: partial(
        metrics.accuracy, *np.random.default_rng(0).integers(3000, size=(2, 3_000_000))
    ),
    "silhouette_long": lambda x: partial(
        metrics.silhouette_score, x.reshape(-1, 1), np.arange(x.size) % 200, metric="sqeuclidean"
    ),
    "summarize": lambda x: partial(
        summarize, KMeans.from_centers([[0], [1]]), x.reshape(-1, 1), sample_weight=2
    ),
    "align": lambda x: partial(align, KMeans.from_centers(x[:6000]), KMeans.from_centers(x[-6000:] + 1)),
    "reassigned_centre": lambda x: partial(MiniBatchKMeans(2, init=[[0], [9]]).partial_fit, x.reshape(-1, 1)),
    "csc": lambda _: short_call(wide_sparse(2000, 2**20, 8000).T),
    "repeated_entries": lambda x: short_call(
        scipy.sparse.coo_array(
            (x.ravel()[:4_000_000], np.random.default_rng(0).integers(999, size=(2, 4_000_000)))
        )
    ),
    "dok": lambda _: short_call(wide_sparse(100_000, 1000, 30).todok()),
    "lists": lambda x: short_call([x[0].tolist()] * 600_000),
    "nullable_frame": lambda x: short_call(pd.DataFrame(x).astype("Float32")),
    "decimal_column": lambda x: short_call(
        pl.DataFrame({"price": x.ravel()[:3_000_000]}).cast(pl.Decimal(9, 3))
    ),
    "decimal_weights": lambda x: with_decimal_weights(x, pl.Series),
    "arrow_decimal_weights": lambda x: with_decimal_weights(x, pl.Series.to_arrow),
    "pandas_decimal_weights": lambda x: with_decimal_weights(
        x, partial(pl.Series.to_pandas, use_pyarrow_extension_array=True)
    ),
    "decimal_objects": lambda _: short_call(np.full((2_000_000, 1), Decimal("0." + "142857" * 6))),
    "vector_column": lambda x: short_call(pl.Series(x.reshape(-1, 12)).arr.to_list()),
    "table_objects": lambda _: partial(
        TableKMeans(2).fit, pd.DataFrame(np.array([[*"ab"], [*"cd"]] * 3_000_000, object), dtype=object)
    ),
    "table_levels": lambda _: partial(
        TableKMeans(9).fit, pl.DataFrame({"id": range(600_000)}).cast(str).cast(pl.Categorical)
    ),
    "table_dates": lambda x: partial(
        TableKMeans(2, n_threads=1).fit, pd.DataFrame({"at": (x.ravel() * 1e9).astype("M8[s]")})
    ),
    "sweep_resamples": lambda x: partial(sweep, x.reshape(-1, 1200), [1], n_resamples=9, sample_size=9),
    "text_labels": lambda _: partial(metrics.accuracy, *[np.array([*"ab"] * 1_000_000, object)] * 2),
}


@posix_only
@pytest.mark.alone
@pytest.mark.shortened(
    "wide_sparse", "medians", "balanced", "silhouette_pairs", "summarize", "decimal_column"
)
@pytest.mark.parametrize(
    "call", [*(pytest.param(name, marks=pytest.mark.core) for name in CORE_CALLS), *PYTHON_CALLS]
)
def test_ctrl_c_would_be_heard_at_any_moment(call, x):
    prepare = (CORE_CALLS | PYTHON_CALLS)[call]
    assert longest_silence(prepare(x), patience=2.5) < 0.25


PEAK_MEMORY = """
import numpy as np, scipy.sparse
from briskmeans import BalancedKMeans, KMeans, metrics, sweep
status = lambda key: next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key))
rng = np.random.default_rng(0)
def sparse(n, d):
    places = np.arange(n).repeat(20), rng.integers(d, size=20 * n)
    return scipy.sparse.csr_array((rng.random(20 * n, np.float32), places), (n, d))
x = {}
open("/proc/self/clear_refs", "w").write("5")
before = status("VmHWM")
result = {}
print(status("VmHWM") - before << 10, *x.shape, getattr(result, "n_clusters", 0))
"""


def peak_memory_of(rows, call):
    return [*map(int, run_script(PEAK_MEMORY.format(rows, call)).split())]


def peak_memory(rows, estimator, params):
    return peak_memory_of(rows, f"{estimator}({params}, max_iter=1, random_state=0, n_threads=2).fit(x)")


HARD_ON_MEMORY = {
    "wide sparse seeding": ("sparse(3000, 100_000)", "50, init='k-means||'"),
    "wide sparse manhattan": ("sparse(300, 250_000)", "2, metric='manhattan'"),
    "wide sparse yinyang": (
        "sparse(300, 250_000)",
        "2, metric='chebyshev', init='k-means||', algorithm='yinyang'",
    ),
    "medians": ("rng.random((3_000_000, 8), np.float32)", "1, metric='manhattan', center='median'"),
    "many empty clusters": (
        "np.tile(rng.random((9, 20), np.float32), (1000, 1))",
        "4000, init=np.zeros((4000, 20))",
    ),
    "embeddings": ("rng.random((30_000, 16), 'f4') @ rng.random((16, 256), 'f4')", "2048, init=x[:2048]"),
    "a far centre": (
        "rng.random((20_000, 8))",
        "2000, init=np.vstack([x[:1999], [[1e12] * 8]]), algorithm='hamerly'",
    ),
}


@linux_only
@pytest.mark.shortened(
    "wide sparse manhattan", "medians", "many empty clusters", "embeddings", "a far centre"
)
@pytest.mark.parametrize("name", HARD_ON_MEMORY)
def test_memory_stays_within_what_the_docs_say(name):
    rows, params = HARD_ON_MEMORY[name]
    peak, n_samples, n_features, n_clusters = peak_memory(rows, "KMeans", f"{params}, max_memory=10**7")
    per_thread = 2 * 10**7 + 40 * n_features
    assert peak < 10**7 + 21 * n_samples + 40 * (n_clusters + 1) * n_features + 2 * per_thread


ISLANDS = "rng.random((2500, 2)).repeat(2, axis=0) + 30 * (np.arange(5000)[:, None] < 1200)"
MANY_CLUSTERS = {
    "a few cross a gap": (ISLANDS, "2500, init=x[::2] + 30 * (np.arange(2500)[:, None] >= 2495)"),
    "many cross a gap": (ISLANDS, "2500, init=x[::2] + 30 * (np.arange(2500)[:, None] >= 1500)"),
    "a far start": ("rng.random((2000, 2))", "1000, init=x[:1000] + 100"),
    "a very far start": ("rng.random((2400, 4))", "800, init=x[:800] + 1e5"),
    "an outlier": ("np.r_[rng.normal(size=(3199, 8)), [[999_999] * 8]]", "800"),
    "beyond a corner": ("rng.integers(99, size=(9000, 4)) * 1.0", "600, init=x[:600] + 100, metric='l1'"),
    "mostly equal rows": ("rng.normal(size=(5000, 8)) * (rng.random((5000, 1)) > 0.6)", "1000"),
    "ties in bulk": ("np.r_[0.9, np.arange(5999) // 3000][:, None]", "3000, init=x[1::2]"),
}


@pytest.mark.core
@pytest.mark.shortened("a few cross a gap", "a very far start", "an outlier")
@linux_only
@pytest.mark.parametrize("name", MANY_CLUSTERS)
def test_many_small_clusters_take_no_memory_for_each_pair(name):
    rows, params = MANY_CLUSTERS[name]
    peak, n_samples, _, n_clusters = peak_memory(rows, "BalancedKMeans", params)
    assert peak < 10**7 + 40 * n_samples + 25_000 * n_clusters


@linux_only
@pytest.mark.parametrize(
    ("rows", "call"),
    [
        ("sparse(2000, 2**20)", "metrics.silhouette_score(x, np.arange(2000) % 50, metric='cosine')"),
        ("rng.random((8000, 2))", "sweep(x, [3], sample_size=8000)"),
    ],
)
def test_scores_hold_no_large_table(rows, call):
    assert peak_memory_of(rows, call)[0] < 10**8


@pytest.mark.skipif(sys.platform != "linux", reason="macOS's own libraries do not survive a fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_in_a_forked_child(x):
    expected = short_fit(x[:50_000])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_fit(pool.apply_async(short_fit, [x[:50_000]]).get(60), expected)


def test_other_threads_run_during_a_call(x):
    """With no forced switches, this thread can count only while the other has let go of the GIL."""
    model, interval, turns = KMeans.from_centers(x[:2000], n_threads=1), sys.getswitchinterval(), 0
    worker = threading.Thread(target=model.predict, args=[x])
    sys.setswitchinterval(1000)
    try:
        worker.start()
        while worker.is_alive():
            turns += 1
            time.sleep(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert turns > 10


COUNT_HELPERS = """
import os, pathlib, numpy as np, threadpoolctl, briskmeans
{}
briskmeans.KMeans(8, max_iter=2, n_threads={}).fit(np.random.default_rng(0).random((100_000, 8)))
print(sum(path.read_text() == "briskmeans\\n" for path in pathlib.Path("/proc/self/task").glob("*/comm")))
"""


@linux_only
@pytest.mark.parametrize(
    ("limit", "n_threads", "helpers"),
    [
        ("", 2, 1),
        ("os.environ['OMP_NUM_THREADS'] = '1'", 2, 1),
        ("os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])", 9, 1),
        ("os.environ['OMP_NUM_THREADS'] = '1'", None, 0),
        ("os.environ['RAYON_NUM_THREADS'] = '1'", None, 0),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", None, 0),
        ("threadpoolctl.threadpool_limits(1)", None, 0),
    ],
)
def test_limits_on_threads(limit, n_threads, helpers):
    assert int(run_script(COUNT_HELPERS.format(limit, n_threads))) == helpers


def helpers():
    names = Path("/proc/self/task").glob("*/comm")
    count = 0
    for name in names:
        with suppress(OSError):
            count += name.read_text() == "briskmeans\n"
    return count


@linux_only
def test_idle_threads_do_not_pile_up(x):
    for n_threads in [*range(2, 20), 200, 12]:
        KMeans(8, init=x[:8], max_iter=1, n_threads=n_threads).fit(x[:20_000])
    # Threads that have been let go take a moment to end.
    deadline = time.monotonic() + 30
    while helpers() > max(32, len(os.sched_getaffinity(0))):
        assert time.monotonic() < deadline


HELPERS_CORES = """
import os, pathlib
{}
import numpy as np, briskmeans
x = np.random.default_rng(0).random((100_000, 8))
fit = lambda: briskmeans.KMeans(8, max_iter=2, n_threads={}).fit(x)
{}
names = lambda: pathlib.Path("/proc/self/task").glob("*/comm")
tasks = lambda: {{int(path.parent.name) for path in names() if path.read_text() == "briskmeans\\n"}}
own, before = os.sched_getaffinity(0), tasks()
fit()
assert os.sched_getaffinity(0) == own
print([sorted(os.sched_getaffinity(task)) for task in tasks() - before])
"""


@pytest.mark.shortened("bound")
@linux_only
@pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize("case", ["bound", "taskset", "moved_later"])
def test_openmp_binding_does_not_confine_the_helpers_but_the_user_does(case):
    allowed = sorted(os.sched_getaffinity(0))
    cores, later = allowed[:2], allowed[1:3]
    both, last = f"os.sched_setaffinity(0, {cores})", f"os.sched_setaffinity(0, {later})"
    # A process that is confined to one core gets no helper.
    confined = [later] if len(later) > 1 else []
    script, expected = {
        "bound": ((both, None, "assert len(os.sched_getaffinity(0)) == 1"), [cores]),
        "taskset": ((last, 2, ""), confined),
        "moved_later": ((both, 2, f"fit(); {last}"), confined),
    }[case]
    # A Dask cluster may have left a limit in the environment.
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"OMP_PROC_BIND": "spread", "OMP_PLACES": "threads"}
    printed = subprocess.check_output(
        [sys.executable, "-c", HELPERS_CORES.format(*script)], env=environment, text=True
    )
    assert printed == f"{expected}\n"


def test_joblib_workers_share_the_cores():
    assert max(Parallel(n_jobs=2)(delayed(thread_count)(None) for _ in range(2))) <= max(1, cpu_count() // 2)


def test_show_versions(capsys, monkeypatch):
    monkeypatch.setenv("BRISKMEANS_SIMD", "portable")
    with threadpool_limits(1):
        briskmeans.show_versions()
    printed = capsys.readouterr().out
    assert "simd: portable\n" in printed
    assert "threads: 1\n" in printed
