"""k-means that gives the textbook answer, to the bit, fast. It replaces scikit-learn's by one import."""

from ._functions import k_means, kmeans_plusplus
from ._kmeans import KMeans
from ._minibatch import MiniBatchKMeans
from ._native import __version__
from ._versions import show_versions

__all__ = ["KMeans", "MiniBatchKMeans", "__version__", "k_means", "kmeans_plusplus", "show_versions"]
