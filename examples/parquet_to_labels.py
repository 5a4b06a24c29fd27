"""Cluster a Parquet data set on a Dask cluster, and write the labels beside it. Needs the extra "dask".

The rows are the pixels of a photograph that ships with scikit-learn (vultilion, CC BY 2.0).
"""

import dask.dataframe as dd
import pandas as pd
from distributed import Client
from sklearn.datasets import load_sample_image

from briskmeans.dask import KMeans

if __name__ == "__main__":
    pixels = pd.DataFrame(load_sample_image("flower.jpg").reshape(-1, 3), columns=["red", "green", "blue"])
    dd.from_pandas(pixels, npartitions=4).to_parquet("pixels.parquet")

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        frame = dd.read_parquet("pixels.parquet")
        model = KMeans(8, random_state=0).fit(frame)
        local = model.to_local()
        labelled = frame.map_partitions(
            lambda part: part.assign(label=local.predict(part)), meta={**frame.dtypes, "label": "int32"}
        )
        labelled.to_parquet("labels.parquet")

    print(f"{model.n_iter_} passes ({model.stop_reason_})")
    print(pd.read_parquet("labels.parquet").groupby("label").mean().round())
