"""A pytest plug-in that points scikit-learn's own `test_k_means.py` at our classes."""

import pytest
import sklearn.cluster

import briskmeans

PRIVATE = "tests scikit-learn's private parts"
MAY_FAIL = {}

for name in ("KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus"):
    setattr(sklearn.cluster, name, getattr(briskmeans, name))


def pytest_collection_modifyitems(items):
    for item in items:
        assert item.module.KMeans is briskmeans.KMeans
        if reason := MAY_FAIL.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason))
