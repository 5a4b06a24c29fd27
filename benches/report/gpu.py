"""`KMeans` on a machine's cores against flash-kmeans on its GPU. It needs `torch` and `flash-kmeans`."""

from __future__ import annotations

from functools import partial
from importlib.metadata import version

import numpy as np
import torch
from flash_kmeans import batch_kmeans_Euclid

from briskmeans import KMeans
from workloads import WORKLOADS, Workload

from .tools import best_times, clustered, ratio, seconds, table

JOBS = {
    **{name: WORKLOADS[name] for name in ("patches", "daisy", "retina", "word_pieces")},
    "clustered": Workload(partial(clustered, 1_000_000, 128), k=1024, iterations=25),
    "clustered, wide": Workload(partial(clustered, 1_000_000, 768), k=4096, iterations=10),
}


def flash_labels(x: np.ndarray, start: np.ndarray, passes: int, dtype: torch.dtype) -> np.ndarray:
    """From the host's memory and back. Its last pass gives the labels, so it makes one more than we do."""
    rows, centers = (torch.from_numpy(array).cuda().to(dtype)[None] for array in (x, start))
    return batch_kmeans_Euclid(rows, len(start), passes + 1, init_centroids=centers)[0][0].cpu().numpy()


def gpu_race() -> str:
    rows = []
    for name, job in JOBS.items():
        x = job.data() if name in WORKLOADS else job.build()
        model = KMeans(job.k, init=(start := job.start(x)), max_iter=job.iterations, tol=0)
        peers = [
            partial(flash_labels, x, start, job.iterations, dtype) for dtype in (torch.float32, torch.float16)
        ]
        # These first calls also compile its kernels.
        with_other_labels = [np.mean(peer() != model.fit(x).labels_) for peer in peers]
        own, *theirs = best_times(partial(model.fit, x), *peers)
        cells = [
            f"{seconds(time)}, {ratio(time / own)} ({share:.1%})"
            for time, share in zip(theirs, with_other_labels, strict=True)
        ]
        shape = f"{len(x):,} x {x.shape[1]}, k = {job.k:,}, {job.iterations} passes"
        rows.append([name, shape, seconds(own), *cells])
        print(*rows[-1], sep=" | ", flush=True)
    versions = ", ".join(f"{name} {version(name)}" for name in ("flash-kmeans", "torch", "triton"))
    header = ["Workload", "Shape", "briskmeans", "flash-kmeans, float32", "flash-kmeans, float16"]
    return f"The GPU is one {torch.cuda.get_device_name()}, with {versions}.\n\n{table(header, rows)}"


SECTIONS = [gpu_race]
