"""Tables for the tests of `TableKMeans`."""

import numpy as np
import pandas as pd
import pyarrow as pa


def as_polars(frame):
    # The contract's tests import this module on free-threaded Pythons too, for which Polars has no wheel.
    import polars as pl

    return pl.from_pandas(frame)


LIBRARIES = {"pandas": lambda frame: frame, "polars": as_polars, "arrow": pa.Table.from_pandas}


def customers(n=300, seed=0, gaps=0.1):
    """Three groups, in numbers, a date, text and a boolean. Row i is in group i mod 3."""
    rng, group = np.random.default_rng(seed), np.arange(n) % 3
    frame = pd.DataFrame(
        {
            "age": np.array([25, 45, 70])[group] + rng.normal(0, 3, n).round(),
            "plan": np.array(["free", "pro", "team"])[
                np.where(rng.random(n) < 0.95, group, rng.integers(3, size=n))
            ],
            "spend": np.array([10, 900, 300])[group] + rng.integers(-240, 240, n) / 4,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(500 * group + rng.integers(200, size=n), "D"),
            "mobile": pd.array(rng.random(n) < np.array([0.98, 0.98, 0.02])[group], "boolean"),
        }
    )
    return frame.mask(rng.random(frame.shape) < gaps)


def features_of(model):
    """Each centre's means and shares, in the order of the table's columns."""
    codebook = model._codebook()
    features = sorted(codebook.schema.features(), key=lambda pair: pair[0].position)
    return np.hstack([codebook.centers[:, part] for _, part in features])


def assert_same_clusters(model, other):
    np.testing.assert_array_equal(model.labels_, other.labels_)
    assert (model.inertia_, model.n_iter_) == (other.inertia_, other.n_iter_)


def standardised(frame):
    """The matrix of a complete table, whose Euclidean distances are those of the table's cost."""
    parts = []
    for _, column in frame.items():
        if column.dtype.kind in "fiM":
            values = (column - column.min()).to_numpy().astype(np.float64)[:, None]
        else:
            values = pd.get_dummies(column).to_numpy(np.float64)
        parts.append((values - values.mean(axis=0)) / np.sqrt(values.var(axis=0).sum()))
    return np.hstack(parts)
