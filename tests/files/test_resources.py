"""Scratch files, memory, Ctrl-C, and files that change during a call."""

import errno
import faulthandler
import os
import re
import shutil
import signal
import sys
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from briskmeans import KMeans, MiniBatchKMeans, ProductQuantizer, scan, summarize
from briskmeans._files import budget, reading
from briskmeans._files import rows as rows_module
from briskmeans._parameters import memory_bytes
from cases import assert_same_fit, scratch_bytes
from folders import WRITERS, X, vectors, write
from interpreters import context, run_script

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


@pytest.fixture
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


FITS = {
    "whole": (lambda **params: KMeans(3, **params), len(X)),
    "callable": (lambda **params: KMeans(3, init=lambda x, k, random_state: x[1:4], **params), len(X)),
    "sample": (lambda **params: KMeans(3, max_samples=400, **params), 400),
    "mini_batch": (lambda **params: MiniBatchKMeans(3, **params), len(X)),
    "quantizer": (lambda **params: ProductQuantizer(2, 3, **params), 768),
}


@pytest.mark.parametrize("ending", [None, ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("fit", FITS)
def test_scratch_has_no_name_and_is_freed_however_a_fit_ends(tmp_path, scratch, little_memory, fit, ending):
    def look(_):
        seen.append((scratch_bytes(scratch), list(scratch.iterdir())))
        if ending:
            raise ending

    (make, n_copied), seen = FITS[fit], []
    model, files = make(callback=look), scan(*write(tmp_path), scratch=scratch)
    if ending:
        # The traceback, which a notebook would keep, must not keep the scratch file.
        with pytest.raises(ending) as _kept:
            model.fit(files)
    else:
        model.fit(files)
    assert seen[0] == (pytest.approx(X[:n_copied].nbytes, abs=2**12), [])
    assert scratch_bytes(scratch) == 0


def test_npy_files_and_queries_need_no_scratch(tmp_path, scratch):
    in_place, decoded = (
        scan(*write(tmp_path / form, form), scratch=scratch) for form in ("c.npy", "lists.parquet")
    )
    scratch.rmdir()
    model = KMeans(3).fit(in_place)
    assert (summarize(model, in_place)["size"].sum(), model.score(decoded)) == (len(X), -model.inertia_)
    with pytest.raises(OSError, match=f"scratch folder {re.escape(str(scratch))}"):
        model.fit(decoded)


def test_a_disk_without_room_is_refused_at_once_unless_a_sample_fits(tmp_path, scratch, monkeypatch):
    files = scan(*write(tmp_path), scratch=scratch)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=X.nbytes - 1))
    with pytest.raises(
        OSError, match=f"part-0.parquet and 3 more .* {re.escape(str(scratch))}.* {X.nbytes:,} bytes"
    ) as caught:
        KMeans(3).fit(files)
    assert caught.value.errno == errno.ENOSPC
    assert_same_fit(*(KMeans(3, max_samples=99, random_state=0).fit(x) for x in (files, X)))


@linux_only
def test_a_disk_that_fills_up_names_the_file(tmp_path, scratch):
    script = """
import resource, sys, pytest, briskmeans
from briskmeans._files.reading import Reading
def fill_disk(self):
    if self.progress._counted[0]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
Reading._check_now_and_then = fill_disk
with pytest.raises(OSError) as caught:
    briskmeans.KMeans(3, n_threads=1).fit(briskmeans.scan(".", "vector", scratch=sys.argv[1]))
print(caught.value)
"""
    write(tmp_path)
    assert f"part-3.parquet to the scratch folder {scratch}" in run_script(script, scratch, folder=tmp_path)


def rewrite(path, form):
    WRITERS[form](X[701:1100] + 1, path, 701)
    # Some file systems round the time of a change to a few milliseconds.
    os.utime(path, (0, 0))


CHANGES = {
    "rewritten": rewrite,
    "truncated": lambda path, _: os.truncate(path, 0),
    "removed": lambda path, _: path.unlink(),
}


@pytest.mark.skipif(os.name != "posix", reason="Windows lets nobody change a mapped file")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", ["lists.parquet", "c.npy"])
@pytest.mark.parametrize("fit", ["whole", "sample", "mini_batch", "quantizer"])
def test_a_file_that_changes_in_mid_fit_is_named(tmp_path, little_memory, fit, form, change):
    paths, columns = write(tmp_path, form)
    changes = [CHANGES[change]]
    model = FITS[fit][0](callback=lambda _: changes and changes.pop()(paths[3], form))
    with pytest.raises(ValueError, match=f"{paths[3].name} has (changed|been removed)"):
        model.fit(scan(paths, columns))
    assert not hasattr(model, "n_features_in_")


def test_a_long_fit_ends_soon_after_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_CHECK_SHARE", np.inf)
    (paths, _), records = write(tmp_path), []
    with pytest.raises(ValueError, match="has changed"):
        KMeans(30, tol=0, callback=lambda r: records.append(r) or os.utime(paths[0], (0, 0))).fit(
            scan(paths, "vector")
        )
    assert len(records) == 1


def test_a_file_that_changed_since_the_scan_is_named(tmp_path):
    paths, columns = write(tmp_path / "in")
    files = scan(paths, columns)
    rewrite(paths[3], "lists.parquet")
    for call in (
        KMeans.from_centers(X[:2]).predict,
        lambda x: list(x.batches()),
        lambda x: x.write(tmp_path, keep="id"),
    ):
        with pytest.raises(ValueError, match=r"part-3\.parquet has changed"):
            call(files)


@linux_only
def test_pages_that_were_lost_for_a_moment_are_noticed(tmp_path):
    def lose_and_restore(record):
        if record["iteration"] == 1:
            os.truncate(paths[0], 0)
        elif record["iteration"] == 2:
            paths[0].write_bytes(contents)
            os.utime(paths[0], ns=(0, modified))

    paths, _ = write(tmp_path, "c.npy")
    contents, modified = paths[0].read_bytes(), paths[0].stat().st_mtime_ns
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading.Reading, "_check_now_and_then", lambda _: None)
        with pytest.raises(ValueError, match=r"part-0\.npy could not be read"):
            KMeans(30, tol=0, max_memory=0, callback=lose_and_restore).fit(scan(paths))


def exit_code(function, folder):
    child = context().Process(target=function, args=(folder,))
    child.start()
    child.join(30)
    child.kill()
    return child.exitcode


def _read_a_lost_page_of_another_map(folder):
    def read(_):
        os.truncate(folder / "part-3.npy", 0)
        other.sum()

    signal.signal(signal.SIGBUS, signal.SIG_DFL)
    other = np.load(folder / "part-3.npy", mmap_mode="r")
    KMeans(3, callback=read).fit(scan(folder / "part-0.npy"))


@linux_only
def test_the_faults_of_other_maps_still_end_the_process(tmp_path):
    write(tmp_path, "c.npy")
    assert exit_code(_read_a_lost_page_of_another_map, tmp_path) == -signal.SIGBUS


@linux_only
def test_more_files_than_a_process_may_open(tmp_path):
    write(tmp_path, "c.npy", cuts=range(0, len(X) + 1, 5))
    script = """
import resource, briskmeans
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
print(len(briskmeans.KMeans(3).fit(briskmeans.scan(".")).labels_))
"""
    assert int(run_script(script, folder=tmp_path)) == len(X)


@pytest.mark.parametrize(
    ("size", "n_bytes"),
    [("2GB", 2 * 10**9), (" 1.5 gib ", 3 << 29), ("0.1kB", 100), ("77", 77), ("1TB", 10**12), (2.5e3, 2500)],
)
def test_sizes(size, n_bytes):
    assert memory_bytes(size) == n_bytes


@pytest.mark.parametrize("size", ["", "GB", "-1GB", "2 gigs", "1,5GB", "2G", "nan"])
def test_what_is_no_size(size):
    with pytest.raises(ValueError, match="is no size"):
        KMeans(max_memory=size).fit(X)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """600 MB of rows, as eight links to a file of one row group."""
    folder = tmp_path_factory.mktemp("large")
    x = np.random.default_rng(0).random((75_000, 250), np.float32)
    pq.write_table(pa.table({"vector": vectors(x)}), folder / "0.parquet", use_dictionary=False)
    np.save(folder / "0.npy", x)
    for number in range(1, 8):
        for suffix in ("parquet", "npy"):
            (folder / f"{number}.{suffix}").symlink_to(folder / f"0.{suffix}")
    yield folder
    shutil.rmtree(folder)


PEAK = """
import glob, re, sys, threading, time
import dask, dask.array as da, numpy as np, pyarrow.dataset, briskmeans, briskmeans.dask
def private():
    return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
def watch():
    while True:
        seen.append(private())
        time.sleep(0.002)
params, seen = {"init": "hierarchical", "max_iter": 2, "max_memory": "60MB"}, [private()]
threading.Thread(target=watch, daemon=True).start()
if sys.argv[1] == "dask":
    read = dask.delayed(lambda path, first: np.load(path, mmap_mode="r")[first : first + 15_000].copy())
    parts = [read(path, first) for path in glob.glob("*.npy") for first in range(0, 75_000, 15_000)]
    x = da.concatenate([da.from_delayed(part, (15_000, 250), np.float32) for part in parts])
    with dask.config.set(num_workers=2):
        briskmeans.dask.KMeans(20, **params).fit(x)
else:
    briskmeans.KMeans(20, **params).fit(briskmeans.scan(f"*.{sys.argv[1]}"))
print(max(seen) - seen[0])
"""


@linux_only
@pytest.mark.shortened("parquet")
@pytest.mark.parametrize("form", ["parquet", "npy", "dask"])
def test_files_of_ten_times_the_budget_keep_to_it(large, form):
    assert int(run_script(PEAK, form, folder=large)) < 60e6 + (64 << 20) + 20 * 600_000


@linux_only
@pytest.mark.alone
@pytest.mark.parametrize("call", ["fit", "predict", "write"])
def test_ctrl_c_during_the_reading_is_answered_within_a_quarter_second(large, scratch, monkeypatch, call):
    monkeypatch.setattr(rows_module, "_BATCH_BYTES", 4 << 20)
    files = scan([large / "*.parquet"] * 4, scratch=scratch)
    calls = {
        "fit": KMeans(9).fit,
        "predict": KMeans.from_centers(np.eye(250)).predict,
        "write": lambda files: files.write(scratch, keep="vector"),
    }
    previous, began = signal.signal(signal.SIGALRM, signal.default_int_handler), time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt) as _kept:
            calls[call](files)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert time.perf_counter() - began < 0.3 + 0.25
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join(2)
    assert (scratch_bytes(scratch), list(scratch.iterdir())) == (0, [])


@pytest.mark.parametrize(
    "form", ["lists.parquet", "compressed.feather", "polars.arrow", "stream.arrow", "filtered"]
)
def test_a_reader_that_would_hold_more_than_the_budget_is_refused(tmp_path, monkeypatch, form):
    monkeypatch.setattr(budget, "_READER_ALLOWANCE", 0)
    paths, _ = write(tmp_path, "lists.parquet" if form == "filtered" else form, cuts=[0, len(X)])
    files = scan(ds.dataset(paths).filter(ds.field("id") >= 0) if form == "filtered" else paths, "vector")
    is_mapped = form.endswith(".arrow")
    with (
        nullcontext() if is_mapped else pytest.raises(MemoryError, match=r"Reading .* max_memory is 1,000\.")
    ):
        assert KMeans(2, max_memory=1000).fit(files).labels_.shape == (len(X),)


def test_a_large_record_batch_that_is_not_compressed_is_read_in_place(tmp_path):
    # In this process, the scanners of other tests may still be allocating.
    script = """
import briskmeans, pyarrow
briskmeans._files.rows._BATCH_BYTES = 10_000
print(max(pyarrow.total_allocated_bytes() for _ in briskmeans.scan(".", "vector").batches()))
"""
    write(tmp_path, "polars.arrow", cuts=[0, len(X)])
    assert int(run_script(script, folder=tmp_path)) < X.nbytes / 4


@linux_only
@pytest.mark.parametrize("change", ["rewritten", "truncated"])
def test_the_file_of_a_users_own_map_is_watched_too(tmp_path, change):
    paths, _ = write(tmp_path, "c.npy")
    changes, files = [CHANGES[change]], scan([np.load(path, mmap_mode="r") for path in paths])
    model = KMeans(30, tol=0, max_memory=0, callback=lambda _: changes and changes.pop()(paths[3], "c.npy"))
    with pytest.raises(ValueError, match=r"part-3\.npy has changed"):
        model.fit(files)


def test_the_files_of_a_dataset_are_watched_too(tmp_path):
    paths, _ = write(tmp_path)
    dataset = ds.dataset(paths)
    whole, filtered = scan(dataset, "vector"), scan(dataset.filter(ds.field("id") > 9), "vector")
    WRITERS["lists.parquet"](X[:900], paths[3], 0)
    for files in (whole, filtered):
        with pytest.raises(ValueError, match=r"part-3\.parquet has changed"):
            KMeans(2).fit(files)
    with pytest.raises(ValueError, match=r"part-3\.parquet: .*Make the dataset again"):
        scan(dataset, "vector")


def test_a_change_is_reported_in_place_of_the_error_that_it_causes(tmp_path):
    (path,), _ = write(tmp_path, "stream.arrow", cuts=[0, len(X)])
    batches = scan(path, "vector").batches()
    next(batches)
    with path.open("r+b") as file:
        file.write(b"\x7f" * (path.stat().st_size + 1))
    with pytest.raises(ValueError, match="has changed"):
        list(batches)


def _truncate_after_the_handler_was_replaced(folder):
    faulthandler.enable()
    KMeans(3, callback=lambda _: faulthandler.disable() and None).fit(scan(folder / "part-0.npy"))
    reading.Reading._check_now_and_then = lambda _: None
    with pytest.raises(ValueError, match="has changed"):
        KMeans(30, tol=0, callback=lambda _: os.truncate(folder / "part-0.npy", 0)).fit(scan(folder))


@linux_only
def test_the_guard_returns_after_another_library_has_removed_it(tmp_path):
    write(tmp_path, "c.npy")
    assert exit_code(_truncate_after_the_handler_was_replaced, tmp_path) == 0
