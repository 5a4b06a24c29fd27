"""Plots of a fit. Each function draws on `ax`, or on a new figure, and returns the Axes.

Where a function takes a model and `X`, it also takes a Pipeline that ends in a model, and its input.
The clusters are those of `labels` if it is given, and otherwise those of `predict(X)`.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("briskmeans.plot needs matplotlib: install the extra 'plot'.") from error

from ._clusters import clusters
from ._profile import profile
from ._silhouette import silhouette
from ._sweep import sweep
from ._work import work

__all__ = ["clusters", "profile", "silhouette", "sweep", "work"]
