"""Fits of files: within the page cache, beyond the memory budget, and at ten times the size."""

from __future__ import annotations

import os
import resource
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from hashlib import sha256
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq

from briskmeans import KMeans, MiniBatchKMeans, _native, scan
from workloads import RACE

from .tools import apart, best_times, megabytes, ratio, seconds, status_bytes, table
from .vectors import vectors

FORMS = {"Parquet": "parquet", "Arrow IPC": "arrow", ".npy": "npy"}
#: The options of each fit, apart from the seed and the budget.
FITS: dict[str, dict[str, Any]] = {
    "k = 64, k-means++": {"n_clusters": 64, "max_iter": 10},
    "k = 1,024, hierarchical": {"n_clusters": 1024, "init": "hierarchical", "max_iter": 10},
    "the same on 100,000 rows": {
        "n_clusters": 1024,
        "init": "hierarchical",
        "max_iter": 10,
        "max_samples": 100_000,
    },
}
#: What the process may allocate beyond its budget and its imports, and the page cache that a cold run has.
HEADROOM, COLD_CACHE = 300_000_000, 800_000_000


@cache
def _real() -> np.ndarray:
    return vectors("definitions")


def _embeddings(n_rows: int, seed: int) -> np.ndarray:
    """Distinct rows that lie as real embeddings do: each is a real one, moved part of the way to another."""
    real, rng = _real(), np.random.default_rng(seed)
    rows = real[rng.integers(len(real), size=n_rows)]
    rows += np.float32(0.3) * real[rng.integers(len(real), size=n_rows)]
    return rows


@contextmanager
def _folder(form: str, n_files: int, rows_of: Callable[[int], np.ndarray]) -> Iterator[Path]:
    """Files as pyarrow and NumPy write them by default."""
    with TemporaryDirectory() as name:
        for number in range(n_files):
            path, x = Path(name) / f"{number:05}.{FORMS[form]}", rows_of(number)
            if form == ".npy":
                np.save(path, x)
                continue
            rows = pa.table({"vector": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])})
            (pq.write_table if form == "Parquet" else pa.feather.write_feather)(rows, path)
        os.sync()
        yield Path(name)


def _read(folder: Path) -> np.ndarray:
    """All rows as one array, by the quickest plain way."""
    paths = sorted(folder.iterdir())
    if paths[0].suffix == ".npy":
        return np.concatenate([np.load(path, mmap_mode="r") for path in paths])
    chunks = ds.dataset(paths, format=paths[0].suffix[1:]).to_table()["vector"].chunks
    return np.concatenate([np.asarray(chunk.flatten()).reshape(len(chunk), -1) for chunk in chunks])


def _fit(x: Any, params: dict[str, Any]) -> str:
    """A hash of the fit's bits."""
    estimator = MiniBatchKMeans if "batch_size" in params else KMeans
    model = estimator(random_state=0, **params).fit(scan(x) if isinstance(x, Path) else x)
    return sha256(model.cluster_centers_.tobytes() + model.labels_.tobytes()).hexdigest()


def _in_memory(folder: Path, params: dict[str, Any]) -> tuple[str, float, float]:
    """The bits, and the times to read the files and to fit their rows."""
    x, bits = _read(folder), []
    times = best_times(partial(_read, folder), lambda: bits.append(_fit(x, params)), rounds=2, patience=20)
    return bits[0], *times


def files_in_the_page_cache() -> str:
    pixels, rows = RACE["pixels"].data(), []
    narrow = {"k = 64, 3 features": {"n_clusters": 64, "max_iter": 50}}
    cases = [(form, FITS, partial(_embeddings, 50_000)) for form in FORMS]
    cases += [(form, narrow, lambda seed: pixels + np.float32(seed)) for form in ("Parquet", ".npy")]
    for form, fits, rows_of in cases:
        with _folder(form, 10, rows_of) as folder:
            x = _read(folder)
            for name, params in fits.items():
                assert _fit(folder, params) == _fit(x, params)
                calls = partial(_read, folder), partial(_fit, x, params), partial(_fit, folder, params)
                read, fit, of_files = best_times(*calls, rounds=3, patience=8)
                rows.append(
                    [form, name, *map(seconds, (read, fit, of_files)), ratio(of_files / (read + fit))]
                )
    return table(
        ["Files", "Fit", "Reading once", "Fit in memory", "Fit of the files", "Ratio to their sum"], rows
    )


def _capped_fit(folder: Path, params: dict[str, Any], budget: int) -> tuple[str, float, int]:
    """The bits, the time, and the peak of the whole process's private memory."""

    def watch() -> None:
        while True:
            peaks.append(status_bytes("RssAnon"))
            time.sleep(0.005)

    peaks: list[int] = []
    threading.Thread(target=watch, daemon=True).start()
    cap = status_bytes("VmData") + budget + HEADROOM
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    began = time.perf_counter()
    bits = _fit(folder, params if "batch_size" in params else {**params, "max_memory": budget})
    return bits, time.perf_counter() - began, max(peaks)


def _hold_memory(spared: int, is_full: Any) -> None:
    # If the machine runs out of memory after all, this is the process to end.
    Path("/proc/self/oom_score_adj").write_text("1000")
    held = []
    while (excess := _native.available_memory() - spared) > 1 << 24:
        held.append(np.ones(min(excess, 1 << 28), np.uint8))
    is_full.set()
    threading.Event().wait()


@contextmanager
def _little_memory(spared: int) -> Iterator[None]:
    """Another process holds all memory but `spared` bytes, so that files must come from the disk."""
    context = get_context("spawn")
    holder = context.Process(target=_hold_memory, args=(spared, is_full := context.Event()), daemon=True)
    holder.start()
    try:
        is_full.wait()
        yield
        assert holder.is_alive()
    finally:
        holder.kill()


def files_beyond_the_budget() -> str:
    rows, fits = [], {**FITS, "mini-batch, k = 256": {"n_clusters": 256, "batch_size": 1024, "max_iter": 1}}
    for form in ("Parquet", ".npy"):
        with _folder(form, 40, partial(_embeddings, 50_000)) as folder:
            files = scan(folder)
            budget = len(files) * files.shape[1] * files.dtype.itemsize // 10
            expected = {name: apart(_in_memory, folder, params) for name, params in fits.items()}
            cells: dict[str, list[str]] = {name: [] for name in fits}
            peaks = dict.fromkeys(fits, 0)
            for is_cold in (False, True):
                with _little_memory(budget + HEADROOM + COLD_CACHE) if is_cold else nullcontext():
                    for name, params in fits.items():
                        # From the disk, each pick of k-means++ reads the files again.
                        if is_cold and "k-means++" in name:
                            cells[name].append("")
                            continue
                        bits, times, sizes = zip(
                            *(apart(_capped_fit, folder, params, budget) for _ in range(2)), strict=True
                        )
                        assert set(bits) == {expected[name][0]}
                        taken, peak = min(times), max(sizes)
                        slowdown = taken / sum(expected[name][1:])
                        cells[name].append(f"{seconds(taken)}, {ratio(slowdown)}")
                        peaks[name] = max(peaks[name], peak)
        rows += [
            [form, name, seconds(sum(expected[name][1:])), *cells[name], megabytes(peaks[name])]
            for name in fits
        ]
    header = [
        "Files",
        "Fit",
        "Reading once, and the fit in memory",
        "Under the cap",
        "From the disk too",
        "Private memory",
    ]
    return table(header, rows)


def files_times_ten() -> str:
    rows, params = [], {"n_clusters": 256, "init": "hierarchical", "max_iter": 10}
    growths = {"rows": [(4, 50_000), (40, 50_000)], "files of the same rows": [(200, 1000), (2000, 100)]}
    for form in ("Parquet", ".npy"):
        for name, shapes in growths.items():
            (small, large) = (_folder(form, count, partial(_embeddings, size)) for count, size in shapes)
            with small as few, large as many:
                times = best_times(
                    partial(_fit, few, params), partial(_fit, many, params), rounds=5, patience=60
                )
            sizes = [
                f"{count:,} of {size:,} rows: {seconds(taken)}"
                for (count, size), taken in zip(shapes, times, strict=True)
            ]
            rows.append([form, name, *sizes, ratio(times[1] / times[0])])
    return table(["Files", "Ten times the", "Before", "After", "Ratio"], rows)


SECTIONS = [files_in_the_page_cache, files_beyond_the_budget, files_times_ten]
