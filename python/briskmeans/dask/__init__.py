"""k-means on Dask, with the bits of one machine."""

try:
    from ._kmeans import KMeans
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("briskmeans.dask needs Dask: install the extra 'dask'.") from error

__all__ = ["KMeans"]
