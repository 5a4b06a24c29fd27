"""Timing, tables and pictures."""

from __future__ import annotations

import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from briskmeans._native import simd_level

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
T = TypeVar("T")
#: A virtual machine hides its processor's name, but not the family and the model.
PROCESSORS = {
    ("25", "1"): "AMD Zen 3",
    ("25", "17"): "AMD Zen 4",
    ("26", "2"): "AMD Zen 5",
    ("6", "207"): "Intel Emerald Rapids",
}


def best_times(
    *calls: Callable[[], object], rounds: int = 5, patience: float = 4.0, settle: bool = True
) -> list[float]:
    """Each call's least time. The calls take turns, each until it has used up its patience."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            if sum(taken) < patience:
                began = time.perf_counter()
                call()
                taken.append(time.perf_counter() - began)
                # OpenMP and BLAS threads spin for a while after their work, and would slow the next call.
                time.sleep(0.1 * settle)
    return [min(taken) for taken in times]


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function` in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def processor() -> str:
    path = Path("/proc/cpuinfo")
    info = dict(re.findall(r"^(cpu family|model)\s*: (.*)$", path.read_text() if path.exists() else "", re.M))
    family, model = info.get("cpu family", "?"), info.get("model", "?")
    name = PROCESSORS.get((family, model), f"{platform.machine()} processor (family {family}, model {model})")
    return f"{os.cpu_count()} cores of an {name}, with the instruction set `{simd_level()}`"


def status_bytes(field: str) -> int:
    """A size from Linux's /proc/self/status."""
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def extra_memory(call: Callable[[], T]) -> tuple[T, int]:
    """The result of `call`, and how far it raised this process's resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    return call(), status_bytes("VmHWM") - before


def clustered(n_samples: int, n_features: int, dtype: Any = np.float32) -> np.ndarray:
    """64 overlapping Gaussian clusters in at most 12 dimensions, and a little noise in the others."""
    rng, rank = np.random.default_rng(0), min(n_features, 12)
    latent = 2 * rng.normal(size=(64, rank))[rng.integers(64, size=n_samples)] + rng.normal(
        size=(n_samples, rank)
    )
    x = noise(n_samples, n_features, dtype)
    x *= 0.3 * (rank / n_features) ** 0.5
    x += latent.astype(dtype) @ np.linalg.qr(rng.normal(size=(n_features, rank)))[0].T.astype(dtype)
    return x


def noise(n_samples: int, n_features: int, dtype: Any = np.float32) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((n_samples, n_features), dtype)


def seconds(value: float) -> str:
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{value * scale:.{2 if value * scale < 10 else 1 if value * scale < 100 else 0}f} {unit}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.{1 if count < 1e7 else 0}f} MB"


def ratio(value: float) -> str:
    return f"{value:.{2 if value < 3 else 1 if value < 100 else 0}f}x"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def panels(count: int, width: float = 4.2, height: float = 3.3) -> Any:
    """A row of Axes."""
    from matplotlib import pyplot

    return pyplot.subplots(1, count, figsize=(width * count, height), layout="constrained", squeeze=False)[1][
        0
    ]


def picture(ax: Any, name: str, description: str) -> str:
    ax.figure.savefig(DOCS / "img" / f"{name}.png", dpi=100)
    return f"![{description}](../img/{name}.png)"


def _marked_places(name: str) -> Iterator[tuple[Path, re.Match[str]]]:
    marked = re.compile(rf"<!-- {name} -->\n(.*?)<!-- /{name} -->", re.DOTALL)
    for page in [ROOT / "README.md", *DOCS.rglob("*.md")]:
        if found := marked.search(page.read_text("utf-8")):
            yield page, found


def published(name: str) -> str:
    """The text between the marks of that name in the docs."""
    return next(_marked_places(name))[1][1]


def publish(name: str, text: str) -> None:
    """Prints `text`, and puts it between the marks of that name."""
    print(f"\n## {name}\n\n{text}\n", flush=True)
    for page, found in _marked_places(name):
        page.write_text(f"{found.string[: found.start(1)]}{text}\n{found.string[found.end(1) :]}", "utf-8")
