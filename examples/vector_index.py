"""Search a few cells of an index in place of all vectors. The digits ship with scikit-learn."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from briskmeans import KMeans

queries, vectors = np.split(load_digits().data.astype(np.float32), [200])
np.save("codebook.npy", KMeans(40, init="hierarchical", random_state=0).fit(vectors).cluster_centers_)

codebook = KMeans.from_centers(np.load("codebook.npy"))  # Later, and perhaps elsewhere.
cells = codebook.predict(vectors)
probes, _ = codebook.nearest(queries, n_nearest=8)  # The cells to search, nearest first.

truth = KMeans.from_centers(vectors).predict(queries)  # An exact search of all vectors.
recall = (probes == cells[truth, None]).cumsum(axis=1).mean(axis=0)
scanned = np.bincount(cells, minlength=40)[probes].cumsum(axis=1).mean(axis=0) / len(vectors)
print(f"3 of 40 cells hold {scanned[2]:.0%} of the vectors, and {recall[2]:.0%} of the nearest")

ax = pyplot.figure(figsize=(6, 3.4), layout="constrained").gca()
ax.plot(100 * scanned, 100 * recall, marker="o")
ax.set(xlabel="% of vectors scanned, in 1 to 8 cells", ylabel="% of nearest vectors found")
ax.figure.savefig("recall.png")
