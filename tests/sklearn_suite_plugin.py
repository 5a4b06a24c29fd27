"""A pytest plug-in that points scikit-learn's own tests of k-means at our classes."""

import pytest
import sklearn.cluster

import briskmeans

PRIVATE = {"reason": "It reads scikit-learn's private attributes.", "raises": AttributeError}
PATCHED = {
    "reason": "It watches scikit-learn's private functions, which are never called.",
    "raises": AssertionError,
}
PRINTED = {
    "reason": "It looks for printed lines, where verbose=1 shows a progress bar.",
    "raises": AssertionError,
}
WIDER = {"reason": "It wants 64-bit sparse indices refused, and they work.", "raises": pytest.fail.Exception}
#: Each case of these must fail, and in this way. A name with brackets is one case of a function.
MUST_FAIL = {
    "test_kmeans_init_auto_with_initial_centroids": PRIVATE,
    "test_kmeans_tol_scaled_by_mean_feature_variance": PRIVATE,
    "test_minibatch_kmeans_init_size": PRIVATE,
    "test_n_init_auto": PRIVATE,
    "test_sample_weight_init": PRIVATE,
    "test_sample_weight_zero": PRIVATE,
    "test_kmeans_blas_limited_in_openmp_loop": PATCHED,
    "test_kmeans_verbose": PRINTED,
    "test_minibatch_declared_convergence": PRINTED,
    "test_kmeans_plusplus_sparse_int64_indices": WIDER,
}

for name in ("BisectingKMeans", "KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus"):
    setattr(sklearn.cluster, name, getattr(briskmeans, name))


def pytest_collection_modifyitems(items):
    for item in items:
        name = "BisectingKMeans" if "bisect" in item.module.__name__ else "KMeans"
        assert getattr(item.module, name) is getattr(briskmeans, name)
        if failure := MUST_FAIL.get(item.name, MUST_FAIL.get(item.originalname)):
            item.add_marker(pytest.mark.xfail(strict=True, **failure))
