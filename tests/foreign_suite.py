"""A pytest plug-in that points scikit-learn's own `test_k_means.py` at our classes."""

import pytest
import sklearn.cluster

import briskmeans

PRIVATE = "It reads scikit-learn's private attributes."
PRINTED = "It looks for printed lines, where verbose=1 shows a progress bar."
MAY_FAIL = {
    "test_kmeans_init_auto_with_initial_centroids": PRIVATE,
    "test_minibatch_kmeans_init_size": PRIVATE,
    "test_n_init_auto": PRIVATE,
    "test_sample_weight_init": PRIVATE,
    "test_sample_weight_zero": PRIVATE,
    "test_kmeans_verbose": PRINTED,
    "test_minibatch_declared_convergence": PRINTED,
}

for name in ("KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus"):
    setattr(sklearn.cluster, name, getattr(briskmeans, name))


def pytest_collection_modifyitems(items):
    for item in items:
        assert item.module.KMeans is briskmeans.KMeans
        if reason := MAY_FAIL.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason))
