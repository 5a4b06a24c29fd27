"""The experiments of the Accelerated K-means paper, and a comparison of the bounds."""

from __future__ import annotations

from functools import partial

import numpy as np
from sklearn.preprocessing import minmax_scale

from briskmeans import KMeans, metrics, plot

from ..paper_data import ACCURACY_AND_F1, MILLISECONDS, NAMES, SSE, best_fit, load
from .tools import apart, best_times, clustered, extra_memory, megabytes, panels, picture, seconds, table

METHODS = {
    "Lloyd": {"algorithm": "lloyd"},
    "P-Kmeans": {"algorithm": "pkmeans", "interval_width": 0.1},
    "Accelerated": {"algorithm": "pkmeans"},
}
BOUNDS = ["lloyd", "pkmeans", "hamerly", "drake", "elkan", "elkan8", "yinyang"]
#: The paper's label changes and passes, for Lloyd, P-Kmeans and Accelerated K-means.
CHANGES = {
    100_000: "133,748 (4) / 9,905 (2) / 8,894 (2)",
    250_000: "280,887 (4) / 20,940 (2) / 20,940 (2)",
    500_000: "638,204 (4) / 42,254 (2) / 28,772 (2)",
    750_000: "830,802 (5) / 81,875 (3) / 64,420 (3)",
}
#: For each size that the paper varies from 1,000 rows, 2 features and k = 2: its values and milliseconds.
GROWTH = {
    "rows": ([1000, 2500, 5000, 7500, 10_000], [25.4, 51.5, 100.2, 154.2, 212.8]),
    "features": ([2, 10, 18, 26, 34, 42, 50], [20.2, 19.7, 20.2, 22.5, 20.6, 21.8, 25.1]),
    "k": ([2, 4, 6, 8, 10, 12], [25.4, 45.6, 55.8, 68.4, 76.7, 87.9]),
}


def paper_sse() -> str:
    rows = []
    for method, (params, published) in SSE.items():
        ours = [metrics.sse(x, best_fit(x, classes, **params).labels_) for x, classes in map(load, NAMES)]
        rows.append(
            [
                method,
                *(f"**{a:,.{0 if a > 1e5 else 2}f}** ({b:,})" for a, b in zip(ours, published, strict=True)),
            ]
        )
    return table(["SSE: ours (the paper's)", *NAMES], rows)


def paper_times() -> str:
    rows = []
    for method, published in MILLISECONDS.items():
        models = [
            (
                KMeans(
                    len(set(classes)),
                    init="random",
                    n_init=1,
                    random_state=0,
                    algorithm="pkmeans",
                    **SSE[method][0],
                ),
                x,
            )
            for x, classes in map(load, NAMES)
        ]
        ours = best_times(*(partial(model.fit, x) for model, x in models), rounds=50, settle=False)
        rows.append([method, *(f"**{a * 1e3:.3f}** ({b})" for a, b in zip(ours, published, strict=True))])
    return table(["Milliseconds: ours (the paper's)", *NAMES], rows)


def paper_accuracy() -> str:
    rows = [["The paper", *(f"{accuracy:.3f} / {f1:.3f}" for accuracy, f1 in ACCURACY_AND_F1)]]
    for name, prepare, metric in [
        ("Euclidean", np.asarray, "euclidean"),
        ("Euclidean, min-max scaled", minmax_scale, "euclidean"),
        ("Canberra", np.asarray, "canberra"),
    ]:
        pairs = [
            (classes, best_fit(prepare(x), classes, metric=metric).labels_) for x, classes in map(load, NAMES)
        ]
        rows.append(
            [name, *(f"{metrics.accuracy(*pair):.3f} / {metrics.f1_score(*pair):.3f}" for pair in pairs)]
        )
    x, classes = load("Iris")
    ax = plot.clusters(best_fit(x, classes), x, *panels(1, width=6, height=3.6))
    return f"{table(['Accuracy / F1', *NAMES], rows)}\n\n{picture(ax, 'iris', 'The three clusters of Iris')}"


def paper_work() -> str:
    methods = METHODS | {name: {"algorithm": name} for name in [*BOUNDS[2:], "kdtree"]}
    changes, visits = [], []
    for n_samples, published in CHANGES.items():
        x = np.random.default_rng(0).random((n_samples, 2))
        histories = [KMeans(4, init=x[:4], **params).fit(x).history_ for params in methods.values()]
        ((changed, passes),) = {
            (history["labels_changed"].sum(), len(history["seconds"])) for history in histories
        }
        changes.append([f"{n_samples:,}", f"{changed:,} ({passes})", published])
        visits.append(
            [
                f"{n_samples:,}",
                *(f"{history['rows_visited'].sum() / (n_samples * passes):.0%}" for history in histories),
            ]
        )
    header = ["Rows", "Label changes (passes), every algorithm", "The paper: Lloyd / P-Kmeans / Accelerated"]
    return f"{table(header, changes)}\n\n{table(['Rows visited', *methods], visits)}"


def paper_growth() -> str:
    pictures = []
    for factor in (1, 100):
        axes = panels(3)
        for ax, (size, (values, published)) in zip(axes, GROWTH.items(), strict=True):
            times = []
            for value in values:
                shape = {"rows": 1000, "features": 2, "k": 2, size: value}
                x = np.random.default_rng(0).random((factor * shape["rows"], shape["features"]))
                models = [
                    KMeans(shape["k"], init=x[: shape["k"]], max_iter=10, tol=0, **params)
                    for params in METHODS.values()
                ]
                times.append(best_times(*(partial(model.fit, x) for model in models), settle=False))
            places = np.array(values) * (factor if size == "rows" else 1)
            ax.plot(places, np.array(times) * 1e3, marker="o", label=list(METHODS))
            if factor == 1:
                ax.plot(places, published, "k--", marker="o", label="the paper (MATLAB)")
            ax.set(
                xlabel=size,
                ylabel="milliseconds",
                **({"yscale": "log"} if factor == 1 else {"ylim": (0, None)}),
            )
            ax.locator_params(axis="x", nbins=5)
        axes[-1].legend()
        axes[0].figure.suptitle(f"From {factor * 1000:,} rows, 2 features and k = 2")
        pictures.append(
            picture(
                axes[0], f"growth-{factor}", f"Time against rows, features and k, from {factor * 1000:,} rows"
            )
        )
    return "\n\n".join(pictures)


def _one_bound(x: np.ndarray, algorithm: str) -> str:
    model = KMeans(128, init=x[:128], max_iter=40, tol=0, algorithm=algorithm)
    peak, (taken,) = (
        extra_memory(partial(model.fit, x))[1],
        best_times(partial(model.fit, x), rounds=2, settle=False),
    )
    share = model.history_["distances"].sum() / (len(x) * 128 * model.n_iter_)
    return f"{share:.1%}, {megabytes(peak)}, {seconds(taken)}"


def paper_bounds() -> str:
    widths = (2, 16, 64, 256)
    columns = [
        [apart(_one_bound, x, algorithm) for algorithm in BOUNDS]
        for x in (clustered(100_000, width) for width in widths)
    ]
    return table(["", *(f"{width} features" for width in widths)], zip(BOUNDS, *columns, strict=True))


SECTIONS = [paper_sse, paper_times, paper_accuracy, paper_work, paper_growth, paper_bounds]
