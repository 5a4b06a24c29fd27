"""Retrain on new rows, and keep each segment's number. The wines ship with scikit-learn."""

from matplotlib import pyplot
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from briskmeans import KMeans, align, plot

wines = load_wine(as_frame=True).data[["alcohol", "flavanoids"]]
old = make_pipeline(StandardScaler(), KMeans(4, local_search=10, random_state=0)).fit(wines[::2])
new = make_pipeline(StandardScaler(), KMeans(4, local_search=10, random_state=1)).fit(wines)
kept = align(new, to=old)

figure, axes = pyplot.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
for ax, (name, model) in zip(axes, {"old": old, "retrained": new, "aligned": kept}.items(), strict=True):
    plot.clusters(model, wines, ax).set_title(name)
    print(f"{name}: {(model.predict(wines) == old.predict(wines)).mean():.0%} keep their number")
figure.savefig("retrain.png", dpi=80)
