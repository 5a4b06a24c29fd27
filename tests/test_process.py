"""Threads, signals and forks."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

import briskmeans
from briskmeans import KMeans
from briskmeans._threads import thread_count
from cases import assert_same_fit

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


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_in_a_forked_child(x):
    expected = short_fit(x[:50_000])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_fit(pool.apply_async(short_fit, [x[:50_000]]).get(60), expected)


def test_several_threads_fit_at_once(x):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(short_fit, [x[:50_000]] * 8)
    for other in others:
        assert_same_fit(other, first)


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
        ("", 3, 2),
        ("os.environ['OMP_NUM_THREADS'] = '1'", None, 0),
        ("os.environ['RAYON_NUM_THREADS'] = '1'", None, 0),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", None, 0),
        ("threadpoolctl.threadpool_limits(1)", None, 0),
    ],
)
def test_limits_on_threads(limit, n_threads, helpers):
    assert (
        int(subprocess.check_output([sys.executable, "-c", COUNT_HELPERS.format(limit, n_threads)]))
        == helpers
    )


def test_joblib_workers_share_the_cores():
    assert max(Parallel(n_jobs=2)(delayed(thread_count)(None) for _ in range(2))) <= max(1, cpu_count() // 2)


def test_show_versions(capsys, monkeypatch):
    monkeypatch.setenv("BRISKMEANS_SIMD", "portable")
    with threadpool_limits(1):
        briskmeans.show_versions()
    printed = capsys.readouterr().out
    assert "simd: portable\n" in printed
    assert "threads: 1\n" in printed
