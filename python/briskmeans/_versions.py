"""`show_versions`, which prints what a bug report needs."""

from __future__ import annotations

import platform
from importlib.metadata import version

from . import _native
from ._bridge.threads import thread_count


def show_versions() -> None:
    """Print the versions, the vector instructions and the number of threads in use."""
    facts = {
        "briskmeans": _native.__version__,
        "simd": _native.simd_level(),
        "threads": thread_count(None),
        "python": platform.python_version(),
        "platform": platform.platform(),
        **{package: version(package) for package in ("numpy", "scipy", "scikit-learn")},
    }
    for name, value in facts.items():
        print(f"{name:>12}: {value}")
