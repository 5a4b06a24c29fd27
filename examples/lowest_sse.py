"""Find all of 100 clusters, where restarts merge some and split others."""

from itertools import product

from matplotlib import pyplot
from sklearn.datasets import make_blobs

from briskmeans import KMeans, plot

X, _ = make_blobs(10_000, centers=list(product(range(10), repeat=2)), cluster_std=0.18, random_state=0)
models = {
    "n_init=10": KMeans(100, n_init=10, random_state=0),
    "local_search=10": KMeans(100, local_search=10, random_state=0),
}

figure, axes = pyplot.subplots(1, 2, figsize=(10, 5), layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    title = f"{name}: SSE {model.fit(X).inertia_:.0f}"
    plot.clusters(model, X, ax).set_title(title)
    print(title)
figure.savefig("lowest-sse.png", dpi=80)
