"""Fast k-means whose results equal textbook Lloyd's, bit for bit. It replaces scikit-learn's estimators."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from ._analysis.align import align
from ._analysis.choosing_k.sweep import sweep
from ._analysis.summary import summarize
from ._balanced import BalancedKMeans
from ._bisecting import BisectingKMeans
from ._files.scan import Scan, scan
from ._functions import k_means, kmeans_plusplus
from ._kmeans import KMeans
from ._many import ManyFits, fit_many
from ._minibatch import MiniBatchKMeans
from ._model_file import load
from ._native import __version__
from ._product import ProductQuantizer
from ._record import Record
from ._table import TableKMeans
from ._versions import show_versions

__all__ = [
    "BalancedKMeans",
    "BisectingKMeans",
    "KMeans",
    "ManyFits",
    "MiniBatchKMeans",
    "ProductQuantizer",
    "Record",
    "Scan",
    "TableKMeans",
    "__version__",
    "align",
    "fit_many",
    "k_means",
    "kmeans_plusplus",
    "load",
    "scan",
    "show_versions",
    "summarize",
    "sweep",
]


def __getattr__(name: str) -> _ModuleType:
    """Import submodules on first use, because `dask` and `plot` need optional dependencies."""
    if name in ("dask", "metrics", "plot", "worst_case"):
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
