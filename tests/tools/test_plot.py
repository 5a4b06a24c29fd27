import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_samples
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import briskmeans.dask
from briskmeans import BalancedKMeans, KMeans, TableKMeans, plot, sweep
from cases import blobs
from table_cases import LIBRARIES, customers

X = np.random.default_rng(0).random((600, 3))


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_features", [1, 2, 3])
def test_the_picture_of_clusters(n_features, form):
    x, ax = form(X[:, :n_features]), plt.subplots()[1]
    model = KMeans(4, random_state=0, tol=0).fit(x)
    assert plot.clusters(model, x, ax) is ax
    points, marks = (collection.get_offsets() for collection in ax.collections)
    assert_allclose(marks, [points[model.labels_ == label].mean(axis=0) for label in range(4)], atol=1e-9)


def test_the_picture_of_work():
    model = KMeans(6, random_state=0).fit(X)
    assert_array_equal(plot.work(model).lines[0].get_ydata(), model.history_["rows_visited"] / len(X))
    with pytest.raises(ValueError, match="made no pass"):
        plot.work(KMeans(6, max_iter=0).fit(X))


@pytest.mark.filterwarnings("error", "ignore:Number of distinct clusters")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    "x", [scipy.sparse.csr_array((9, 5)), scipy.sparse.csr_array(np.ones((9, 5))), np.ones((9, 5))]
)
def test_the_picture_of_equal_rows(x, metric):
    points, marks = plot.clusters(KMeans(2, metric=metric).fit(x), x).collections
    assert_array_equal(points.get_offsets(), np.zeros((9, 2)))
    assert_array_equal(marks.get_offsets(), np.zeros((2, 2)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("estimator", [KMeans, briskmeans.dask.KMeans])
def test_the_picture_of_a_dask_frame(estimator):
    frame = dd.from_pandas(pd.DataFrame(X[:, :2], columns=["east", "north"]), npartitions=3)
    ax = plot.clusters(estimator(3, max_iter=2).fit(frame), frame)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")
    assert_array_equal(ax.collections[0].get_offsets(), X[:, :2])


def test_clusters_are_numbered_at_their_centres():
    frame = pd.DataFrame(X[:, :2] * [1, 1000], columns=["east", "north"])
    model = make_pipeline(StandardScaler(), KMeans(4, random_state=0)).fit(frame)
    ax = plot.clusters(model, frame)
    assert [text.get_text() for text in ax.texts] == list("0123")
    assert_allclose([text.get_position() for text in ax.texts], model[-1].cluster_centers_, atol=0.01)
    assert ax.get_xlabel() == "east (transformed)"


def test_the_numbers_of_equal_centres_stand_apart():
    ax = plot.clusters(KMeans.from_centers(np.full((3, 2), 0.5)), X[:, :2])
    assert pdist([text.get_position() for text in ax.texts]).min() > 0.04


def test_the_pictures_of_limited_sizes_keep_to_the_given_labels():
    x = X[:, :2] ** 4
    model = BalancedKMeans(3, random_state=0).fit(x)
    colors = plot.clusters(model, x, labels=model.labels_).collections[0].get_facecolors()
    assert list(np.unique(colors, axis=0, return_counts=True)[1]) == [200] * 3
    labels = np.arange(600) % 4 % 3
    patches = plot.silhouette(model, x, labels=labels).patches
    assert [len(patch.get_data().values) for patch in patches] == [300, 150, 150]
    contrasts = [(x[labels == j].mean(axis=0) - x.mean(axis=0)) / x.std(axis=0) for j in range(3)]
    assert_allclose(plot.profile(model, x, labels=labels).images[0].get_array().T, contrasts)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_the_global_output_setting_changes_no_picture(output):
    model = KMeans(3, random_state=0).fit(X)
    expected = plot.clusters(model, X).collections[0].get_offsets()
    with sklearn.config_context(transform_output=output):
        assert_allclose(plot.clusters(model, X).collections[0].get_offsets(), expected)


def test_the_work_of_a_balanced_fit_and_of_a_pipeline():
    model = make_pipeline(StandardScaler(), BalancedKMeans(5, random_state=0)).fit(X)
    shares = model[-1].history_["distances"] / (5 * len(X))
    for drawn in (model, model[-1].set_params(n_clusters=9)):
        assert_array_equal(plot.work(drawn).lines[1].get_ydata(), shares)


def test_names_are_one_line_of_plain_text_and_stay_distinct():
    long = [f"{'a' * 30} in {year} {'b' * 30}" for year in (2023, 2024)]
    frame = pd.DataFrame(X[:, [0, 1, 2, 0]], columns=["Q1\r\nHow\toften?", "$ in_$^", *long])
    ax = plot.profile(KMeans(3, random_state=0).fit(frame), frame)
    ax.figure.canvas.draw()
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names[:2] == ["Q1 How often?", "$ in_$^"]
    assert ("2023" in names[2], "2024" in names[3], max(map(len, names))) == (True, True, 40)
    pair = frame.iloc[:, :2]
    assert plot.clusters(KMeans(3, random_state=0).fit(pair), pair).get_xlabel() == "Q1 How often?"


def test_a_profile_shows_the_users_units():
    frame = pd.DataFrame({"income": [2e4, 4e4, 8e4, 1e5], "same": 7.3, "age": [60, 60, 20, 20]})
    model = make_pipeline(StandardScaler(), KMeans(2, init=[[-1, 0, 1], [1, 0, -1]])).fit(frame)
    ax = plot.profile(model, frame, max_features=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age", "income"]
    assert [text.get_text() for text in ax.texts] == ["60", "20", "40", "30,000", "90,000", "60,000"]
    assert_allclose(ax.images[0].get_array(), [[1, -1], [-(0.9**0.5), 0.9**0.5]])


def test_long_means_fit_their_cells():
    x = X[:, :2] + 1.7e9
    ax = plot.profile(KMeans(12, random_state=0).fit(x), x)
    ax.figure.canvas.draw()
    assert max(text.get_window_extent().width for text in ax.texts) < ax.bbox.width / 12


def test_the_picture_of_silhouettes():
    model = KMeans(3, metric="cosine", random_state=0).fit(X)
    ax, values = plot.silhouette(model, X), silhouette_samples(X, model.labels_, metric="cosine")
    assert len(ax.patches) == 3
    for cluster, patch in enumerate(ax.patches):
        assert_allclose(patch.get_data().values, -np.sort(-values[model.labels_ == cluster]))
    assert ax.get_title() == f"mean {values.mean():.3f}"


def test_the_picture_of_a_sweep_marks_each_suggestion():
    result = {
        "k": [5, 4, 3, 2, 1],
        "inertia": [1, 2, 3, 4, 20],
        "silhouette": [0.1, 0.2, 0.6, 0.3, np.nan],
        "calinski_harabasz": [3, np.inf, 2, 1, np.nan],
        "davies_bouldin": [0.5, 1, 2, 3, np.nan],
    }
    panels = plot.sweep(pd.DataFrame(result)).figure.axes
    for panel, name in zip(panels, list(result)[1:], strict=True):
        assert_array_equal(panel.lines[0].get_ydata(), result[name][::-1])
        assert panel.get_ylim()[0] == 0
    assert stars(panels) == [2, 3, 4, 5]
    assert (panels[3].get_title(), panels[1].get_ylim()[1] >= 1) == (
        "davies_bouldin: k = 5, the largest tried",
        True,
    )


def stars(panels):
    return [line.get_xdata()[0] for panel in panels for line in panel.lines if line.get_marker() == "*"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_picture_of_a_sweep_without_scores():
    result = sweep(X, [1])
    panels = plot.sweep({name: result[name] for name in ("k", "inertia", "silhouette")}).figure.axes
    assert [panel.get_title() for panel in panels] == ["inertia", "silhouette"]


def test_only_scores_beyond_their_band_get_a_star():
    rng = np.random.default_rng(0)
    noise, clusters = (
        sweep(x, range(2, 8), n_resamples=10, random_state=0)
        for x in (rng.normal(size=(800, 4)), blobs(rng, 800, 9, k=3))
    )
    panels = plot.sweep(noise).figure.axes
    assert (stars(panels), panels[4].get_title()) == ([], "gap: k = 1, like noise")
    heights = panels[1].collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == set(np.ravel(noise.bands["silhouette"]))
    assert stars(plot.sweep(clusters).figure.axes[:5]) == [3] * 5


@pytest.mark.parametrize(
    "make",
    [lambda figure: figure.add_subplot(1, 2, 2), lambda figure: figure.add_axes((0.55, 0.1, 0.4, 0.8))],
)
def test_the_panels_of_a_sweep_share_the_given_space(make):
    ax = make(plt.figure())
    space = ax.get_position().padded(1e-9)
    assert plot.sweep(sweep(X, [2, 3]), ax) is ax
    boxes = [panel.get_position() for panel in ax.figure.axes]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4
    assert all(space.contains(*corner) for box in boxes for corner in box.corners())


def test_a_profile_has_sizes_the_overall_column_and_levels_side_by_side():
    frame = customers(gaps=0)[:299].assign(noise=X[:299, 0])
    model = TableKMeans(3, random_state=0).fit(frame)
    ax = plot.profile(model, frame, max_features=7)
    columns = [label.get_text().partition("=")[0] for label in ax.get_yticklabels()]
    assert columns[columns.index("plan") :][:3] == ["plan"] * 3
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1", "2", "overall"]
    assert [text.get_text() for text in ax.child_axes[0].texts] == [
        *map(str, np.bincount(model.labels_)),
        "299",
    ]


@pytest.mark.parametrize("form", LIBRARIES.values(), ids=LIBRARIES)
def test_two_named_columns_are_drawn_in_their_own_units(form):
    frame = customers()
    model = TableKMeans(3, random_state=0).fit(frame)
    ax = plot.clusters(model, form(frame), columns=("spend", "age"))
    points, marks = (collection.get_offsets() for collection in ax.collections)
    assert_array_equal(points, complete := frame[["spend", "age"]].dropna())
    assert_allclose(marks, model.centers_[["spend", "age"]], 1e-3)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("spend", "age")
    assert ax.get_title("right") == f"{300 - len(complete)} rows with a missing value left out"
    ax = plot.clusters(model, form(frame), columns=["joined", "plan"])
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["free", "pro", "team"]
    assert "2021" in [label.get_text() for label in ax.get_xticklabels()]


def test_ordered_categories_keep_their_order():
    frame = customers().assign(size=pd.cut(X[:300, 0], 3, labels=["small", "medium", "large"]))
    ax = plot.clusters(TableKMeans(3).fit(frame), frame, columns=("age", "size"))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["small", "medium", "large"]


def test_a_small_distant_cluster_is_not_drawn_among_the_others():
    x = X * [3, 2, 1]
    x[:20, 2] += 99
    model = KMeans(3, random_state=0).fit(x)
    points, marks, outliers = (own.get_offsets() for own in plot.clusters(model, x).collections)
    assert len(outliers) == 20
    assert min(outliers[:, 1].min(), marks[model.labels_[0], 1]) > points[:, 1].max()


def test_named_columns_are_those_of_a_pipelines_input():
    model = make_pipeline(StandardScaler(), KMeans(3, random_state=0)).fit(X)
    assert_array_equal(plot.clusters(model, X, columns=(2, 0)).collections[0].get_offsets(), X[:, [2, 0]])
    for columns, message in [((0, 3), "columns names 3"), ("ab", "must be a pair")]:
        with pytest.raises(ValueError, match=message):
            plot.clusters(model, X, columns=columns)


@pytest.mark.parametrize("n_features", [2, 3])
def test_outliers_do_not_squeeze_the_picture(n_features):
    x = X[:, :n_features].copy()
    x[0, 0], x[1, 1] = 1e9, -1e5
    ax = plot.clusters(KMeans(5, random_state=0).fit(x), x)
    points, _, outliers = (collection.get_offsets() for collection in ax.collections)
    assert (len(points), len(outliers)) == (598, 2)
    assert (np.ptp(points, axis=0) > 0.7 * np.array([np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())])).all()
    assert (np.ptp(points, axis=0) > 0.9).all()


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("columns", [["age"], ["plan", "joined"], ["age", "plan", "spend", "mobile"]])
def test_every_picture_of_a_table(columns):
    frame = customers()[columns].reindex(range(301))
    model = TableKMeans(3, random_state=0).fit(frame)
    n_labelled = (model.labels_ >= 0).sum()
    n_drawn = len(frame.dropna()) if len(columns) == 2 else n_labelled
    assert len(plot.clusters(model, frame).collections[0].get_offsets()) == n_drawn
    assert sum(len(patch.get_data().values) for patch in plot.silhouette(model, frame).patches) == n_labelled
    assert plot.profile(model, frame).child_axes[0].texts[-1].get_text() == str(n_labelled)
    assert plot.work(model).get_title() == "TableKMeans"


@pytest.mark.shortened
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("draw", [plot.clusters, plot.profile, plot.silhouette])
@pytest.mark.parametrize(("k", "d"), [(3, 2), (12, 8), (100, 30)])
def test_long_names_and_many_clusters_stay_in_the_figure(draw, k, d):
    names = [f"the_spend_in_$_on_{'very_' * 20}many_things_in_$_{j}" for j in range(d)]
    frame = pd.DataFrame(blobs(np.random.default_rng(0), 500, d, k), columns=names)
    figure = draw(KMeans(k, random_state=0).fit(frame), frame).figure
    figure.canvas.draw()
    drawn = figure.get_tightbbox()
    assert (drawn.min >= 0).all()
    assert (drawn.max <= figure.get_size_inches()).all()


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_under_cosine_rows_of_any_length_are_drawn_on_the_circle(form):
    x = np.array([[3.0, 4.0]]) * [[1], [1e-200], [1e200]]
    ax = plot.clusters(KMeans.from_centers(x[:1], metric="cosine"), form(x))
    assert np.allclose(ax.collections[0].get_offsets(), [[0.6, 0.8]] * 3)
