"""Plots of a fit. Each function draws on `ax`, or on a new figure, and returns the Axes.

Where a function takes a model and `X`, it also takes a Pipeline that ends in a model, and its input.
The clusters are those of `labels` if it is given, and otherwise those of `predict(X)`.
"""

from .._extras import needs_extra

with needs_extra("plot", "briskmeans.plot"):
    import matplotlib  # noqa: F401

from ._clusters import clusters
from ._profile import profile
from ._silhouette import silhouette
from ._sweep import sweep
from ._work import work

__all__ = ["clusters", "profile", "silhouette", "sweep", "work"]
