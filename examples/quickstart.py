"""Cluster 1,797 handwritten digits, which ship with scikit-learn (Alpaydin and Kaynak, UCI)."""

import numpy as np
from sklearn.datasets import load_digits

from briskmeans import KMeans, metrics

X, digits = load_digits(return_X_y=True)
model = KMeans(n_clusters=10, n_init=10, random_state=0).fit(X)

print(f"{len(X)} digits in 10 clusters after {model.n_iter_} passes ({model.stop_reason_})")
print(f"inertia {model.inertia_:,.0f}; {metrics.accuracy(digits, model.labels_):.0%} match their digit")
for cluster in range(10):
    members = digits[model.labels_ == cluster]
    print(f"cluster {cluster}: {len(members):3} rows, mostly the digit {np.bincount(members).argmax()}")
