"""k-means on Dask arrays and data frames, with the same result, to the bit, as in one process.

The Rust core runs the fit on the client, and this package carries its messages to the workers. A fit loads
the input's partitions (`_blocks`, `_partitions`), stacks them into shards on the workers (`_placement`,
`_distribute`, `_shards`), and then sends each worker one message for each pass (`_workers`, `_state`).
"""

from .._extras import needs_extra

with needs_extra("dask", "briskmeans.dask"):
    from ._kmeans import KMeans

__all__ = ["KMeans"]
