"""Every algorithm, metric, instruction set and thread count gives the reference's bits."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import reference
from briskmeans import KMeans, kmeans_plusplus
from cases import KINDS, LEVELS, METRICS, SEEDS, Case, blobs, draw_case

pytestmark = pytest.mark.usefixtures("audit")


def check_everywhere(case, each_level):
    inertias, threads = set(), itertools.cycle([1, 2, 3, 2])
    for _ in each_level:
        for algorithm in case.algorithms():
            inertias.add(case.check(algorithm=algorithm, n_threads=next(threads)).inertia_)
    assert len(inertias) == 1


@pytest.mark.shortened
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_fit_equals_the_reference(kind, metric, seed, each_level):
    check_everywhere(draw_case(seed, kind, metric), each_level)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_medians_equal_the_reference(kind, seed, each_level):
    check_everywhere(draw_case(seed, kind, "manhattan", center="median"), each_level)


@pytest.mark.shortened("heavy_tails-11-20")
@pytest.mark.parametrize(("d", "k"), [(2, 60), (11, 20), (48, 40)])
@pytest.mark.parametrize("kind", ["blobs", "ties", "heavy_tails"])
def test_rows_enough_for_every_thread(kind, d, k, each_level):
    case = draw_case(0, kind, n=9000, d=d, k=k, max_iter=4)
    for _ in each_level:
        for algorithm, n_threads in itertools.product(case.algorithms(), [1, 2, 3]):
            case.check(algorithm=algorithm, n_threads=n_threads)


@pytest.mark.shortened
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_seeding_equals_the_reference(kind, metric, seed, monkeypatch):
    case = draw_case(seed, kind, metric)
    k = min(len(case.start), 20)
    expected = reference.kmeans_plusplus(case.x, k, np.random.RandomState(seed), case.weights, metric)
    for level, x in [*((level, case.x) for level in LEVELS), (LEVELS[0], scipy.sparse.csr_array(case.x))]:
        monkeypatch.setenv("BRISKMEANS_SIMD", level)
        centers, rows = kmeans_plusplus(x, k, sample_weight=case.weights, random_state=seed, metric=metric)
        assert list(rows) == expected
        np.testing.assert_array_equal(centers, case.x[expected], strict=True)


@pytest.mark.shortened("2", "13")
@pytest.mark.parametrize("d", [2, 13, 40])
def test_seeding_on_several_threads(d, each_level):
    x = blobs(np.random.default_rng(d), 20_000, d, k=30).astype(np.float32)
    expected = reference.kmeans_plusplus(x, 12, np.random.RandomState(1))
    for _ in each_level:
        for n_threads in (1, 2, 3):
            assert list(kmeans_plusplus(x, 12, random_state=1, n_threads=n_threads)[1]) == expected


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_predictions_equal_the_reference(kind, metric, each_level):
    case = draw_case(5, kind, metric)
    for _ in each_level:
        check_predictions(case, metric)


def check_predictions(case, metric):
    model = KMeans.from_centers(case.expected.centers, metric=metric)
    np.testing.assert_array_equal(model.cluster_centers_, case.expected.centers)
    x = reference.prepare(case.x, np.ones(len(case.x)), metric)[0]
    costs = np.stack([reference.costs(x, center, metric) for center in model.cluster_centers_], axis=1)
    with np.errstate(over="ignore"):
        table = (np.sqrt(costs) if metric == "euclidean" else costs).astype(case.x.dtype)
    close = {"rtol": 1e-12} if case.x.dtype == np.float64 else {"rtol": 2e-6, "atol": 1e-44}
    for form in (case.x, scipy.sparse.csr_array(case.x)):
        labels, distances = model.nearest(form)
        np.testing.assert_array_equal(labels, case.expected.labels)
        np.testing.assert_array_equal(model.predict(form), labels, strict=True)
        np.testing.assert_allclose(distances, table.min(axis=1), **close)
        np.testing.assert_allclose(model.transform(form), table, **close)
        assert model.score(form, sample_weight=case.weights) == pytest.approx(-case.expected.inertia, 1e-12)


@pytest.mark.shortened
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("d", "k", "metric", "algorithm", "encodings"),
    [
        (3, 50, "euclidean", "kdtree", {"f32_tiles"}),
        (9, 20, "euclidean", "tiles", {"f32_tiles"}),
        (40, 40, "canberra", "tiles", {"f32_tiles"}),
        (13, 40, "euclidean", "yinyang", {"f32_panels"}),
        (40, 70, "chebyshev", "elkan8", {"f32_panels"}),
        (40, 40, "manhattan", "yinyang", {"f32_panels"}),
        # With too few rows for a trial on a sample, the integer codecs get data that floats would take over.
        (13, 20, "euclidean", "hamerly", {"int16_tiles", "f32_tiles"}),
        (150, 20, "euclidean", "tiles", {"int16_tiles", "f32_tiles", "sparse"}),
        (70, 40, "euclidean", "elkan", {"int8", "sparse"}),
        (70, 100, "euclidean", "elkan8", {"int8", "sparse", "f32_panels"}),
    ],
)
def test_each_filter_on_inputs_built_to_defeat_it(kind, d, k, metric, algorithm, encodings, each_level):
    case = draw_case(9, kind, metric, n=400, d=d, k=k, max_iter=3)
    for _ in each_level:
        case.check(algorithm=algorithm)
        assert case.report(algorithm=algorithm).encoding in encodings


@pytest.mark.shortened
@pytest.mark.parametrize(
    ("kind", "encoding"), [("noise", "int8"), ("int8_extremes", "int8"), ("dominant_column", "f32_panels")]
)
def test_floats_replace_8_bit_panels_that_rule_out_too_few_centres(kind, encoding, level):
    case = draw_case(1, kind, n=1500, d=96, k=64, max_iter=4)
    case.check(algorithm="elkan8")
    assert case.report(algorithm="elkan8") == ("elkan8", encoding, False)


@pytest.mark.shortened
@pytest.mark.parametrize(
    ("kind", "encoding"),
    [
        *((kind, "int16_tiles") for kind in ("noise", "int8_extremes", "ties", "offset", "outliers", "huge")),
        ("dominant_column", "f32_tiles"),
    ],
)
def test_auto_takes_16_bit_tiles_unless_they_rule_out_too_few_centres(kind, encoding, level):
    case = draw_case(1, kind, n=1500, d=60, k=30, max_iter=4)
    case.check()
    assert case.report() == ("tiles", encoding, False)


def test_floats_replace_16_bit_tiles_in_mid_fit(level):
    """The start has one centre in the far group. Relocation adds many, which 16 bits cannot tell apart."""
    x = blobs(np.random.default_rng(0), 3000, 20)
    x[:1200, 0] += 1e6
    x[:1200] *= 3
    case = Case(x, np.vstack([x[[0, -1]], np.full((20, 20), -1e8)]), rules={"max_iter": 6})
    case.check()
    assert case.report().encoding == "f32_tiles"
    first_pass = Case(x, case.start, rules={"max_iter": 1})
    assert first_pass.report().encoding == "int16_tiles"


def test_tiles_take_over_from_bounds_that_skip_little():
    """Under Canberra, a term jumps to 1 wherever a centre leaves zero, so on this data no move is small."""
    cases = [
        draw_case(4, "ties", "canberra", n=1200, d=70, k=40, max_iter=passes, tol=0) for passes in (2, 7)
    ]
    assert [case.check().algorithm_ for case in cases] == ["elkan8", "tiles"]


def test_a_timed_or_pinned_choice_between_panels_and_tiles_changes_no_bit(monkeypatch):
    case = draw_case(0, "blobs", n=4200, d=70, k=130, max_iter=2)
    for codec, algorithms in [("", {"elkan8", "tiles"}), ("int8", {"elkan8"}), ("int16_tiles", {"tiles"})]:
        monkeypatch.setenv("BRISKMEANS_CODEC", codec)
        model = case.check()
        assert model.algorithm_ in algorithms
        np.testing.assert_array_equal(model.predict(case.x), case.expected.labels)


def test_an_unknown_codec_is_refused_with_the_known_ones(monkeypatch):
    case = draw_case(0, "blobs", n=20, d=2, k=2)
    monkeypatch.setenv("BRISKMEANS_CODEC", "int4")
    with pytest.raises(ValueError, match=r'BRISKMEANS_CODEC must be one of .*"int8".*, not "int4"'):
        case.check()


@pytest.mark.parametrize("factor", [1, 1e5, 1e9, 1e140])
def test_a_scale_guessed_from_a_sample_that_misses_an_outlier(factor, level):
    x = blobs(np.random.default_rng(0), 2000, 20)
    x[7] *= factor
    Case(x, x[:9], rules={"max_iter": 3}).check()


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("kind", "d"), [("blobs", 20), ("ties", 2), ("duplicates", 12), ("tiny", 30)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_seeding_hands_its_labels_to_the_first_pass(kind, d, metric):
    x = KINDS[kind](np.random.default_rng(0), 2500, d)
    model = KMeans(20, random_state=0, metric=metric, max_iter=3).fit(x)
    start, _ = kmeans_plusplus(x, 20, random_state=0, metric=metric)
    Case(x, start, rules={"metric": metric, "max_iter": 3}).compare(model)
    assert model.history_["distances"][0] == 0
    assert model.history_["labels_changed"][0] == (x.any(axis=1).sum() if metric == "cosine" else len(x))


def test_gaps_between_centres_spare_sorted_tiles_a_full_pass():
    x = blobs(np.random.default_rng(0), 20_000, 70, k=130, spread=20)
    model = KMeans(130, random_state=0, algorithm="tiles", max_iter=2, tol=0).fit(x)
    first, second = model.history_["distances"]
    assert second < first / 10


@pytest.mark.shortened("euclidean-noise", "canberra-ties", "canberra-offset")
@pytest.mark.parametrize("kind", ["blobs", "noise", "ties", "offset", "constant_columns"])
@pytest.mark.parametrize("metric", ["euclidean", "canberra"])
def test_byte_bounds_through_many_small_moves(kind, metric, each_level):
    case = draw_case(4, kind, metric, n=1200, d=24, k=130, max_iter=15, tol=0)
    for _ in each_level:
        model = case.check(algorithm="elkan8")
        distances, changed = model.history_["distances"], model.history_["labels_changed"]
        if (metric, kind) == ("canberra", "ties"):
            # No move is small: a term jumps to 1 wherever a centre leaves zero, and most rows change label.
            assert changed.min() > len(case.x) / 2
        elif (metric, kind) == ("canberra", "offset"):
            # Each row's two nearest centres are within the filter's error, d 2^-20, so no bound splits them.
            nearest, second = np.sort(model.transform(case.x)).T[:2]
            assert (second - nearest).max() < 24 * 2.0**-20
        else:
            # A change from integers to floats drops the bounds, which costs one full pass, once.
            went_to_floats = (
                metric == "euclidean" and case.report(algorithm="elkan8").encoding == "f32_panels"
            )
            assert (distances[len(distances) // 2 :] >= distances[0] / 2).sum() <= went_to_floats
            assert distances[-1] < distances[0] / 2 or went_to_floats


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_referee_alone_on_centres_that_overflow_the_cache(metric, monkeypatch):
    """Rows then meet the centres in batches. Rows of zeros and ones have many ties."""
    monkeypatch.setenv("BRISKMEANS_CHECK", "referee")
    x = np.random.default_rng(0).integers(2, size=(300, 600)).astype(float)
    model = KMeans(70, init=x[:70], max_iter=6, tol=0, metric=metric).fit(x)
    expected = reference.kmeans(x, x[:70], metric=metric, max_iter=6, tol=0)
    np.testing.assert_array_equal(model.labels_, expected.labels)
    np.testing.assert_array_equal(model.cluster_centers_, expected.centers)


def test_centres_much_shorter_than_rows(level):
    """In noise most candidates are dropped by the centres' lengths, and never reach the referee."""
    x = np.random.default_rng(0).standard_normal((3000, 80))
    shortest = Case(x, x[:64] / 8, rules={"max_iter": 3})
    moved_once = Case(x, reference.kmeans(x, shortest.start, max_iter=1).centers, rules={"max_iter": 2})
    for case in (shortest, moved_once):
        assert case.check(algorithm="lloyd").history_["distances"][-1] < len(x) * (64 + 2)
        assert case.report(algorithm="lloyd").encoding == "int8"


@pytest.mark.shortened
@pytest.mark.parametrize("metric", METRICS)
def test_deduplicated_rows(metric, level):
    rng = np.random.default_rng(3)
    x = rng.integers(0, 9, (6000, 3)).astype(np.float32)
    case = Case(x, np.vstack([x[x.any(axis=1)][:9], [[90, 90, 90]]]), rules={"metric": metric, "max_iter": 6})
    case.check()
    assert case.report().deduplicated


def test_relocation_sees_every_copy_of_a_row():
    x = np.repeat([0.0, 1, 7, 8, 8], 1000)[:, None]
    case = Case(x, 100.0 * np.arange(8)[:, None])
    case.check()
    assert case.report().deduplicated


@pytest.mark.shortened
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [40, 600])
def test_sparse_product(metric, d, level):
    for seed in SEEDS:
        case = draw_case(seed, "mostly_zero", metric, n=300, d=d, k=20)
        x = scipy.sparse.csr_array(case.x)
        for algorithm in case.algorithms():
            assert case.check(x, algorithm=algorithm).inertia_ == case.check().inertia_
        assert case.report(x).encoding == "sparse"


@pytest.mark.shortened("2-64", "12-100")
@pytest.mark.parametrize(("d", "k"), [(2, 64), (12, 100), (64, 100)])
def test_a_smaller_budget_changes_nothing(d, k):
    case = draw_case(2, "blobs", n=3000, d=d, k=k, max_iter=5)
    algorithms = {case.check(max_memory=budget).algorithm_ for budget in (0, 30_000, 150_000, 10**9)}
    assert "lloyd" in algorithms
    assert len(algorithms) > 1


def test_strips_do_not_grow_to_fit_any_budget():
    """A strip is a run of tiles that share bounds. A thread's scratch grows with it, outside the budget."""
    case = draw_case(0, "blobs", n=20_000, d=6, k=40, max_iter=1)
    assert [case.check(max_memory=budget).algorithm_ for budget in (1000, 40_000)] == ["lloyd", "tiles"]


@pytest.mark.parametrize("width", [1e-300, 1e-9, 0.1, 1e300])
def test_interval_width_changes_only_the_work(width):
    model = draw_case(0, "noise", n=500, d=2, k=6).check(algorithm="pkmeans", interval_width=width)
    assert model.interval_width_ == width


@pytest.mark.parametrize("scale", [1e-150, 1e140])
def test_float64_at_the_ends_of_its_range(scale, level):
    rng = np.random.default_rng(0)
    for d in (3, 24):
        x = blobs(rng, 200, d) * scale
        x[::7, 1] = 5e-324
        case = Case(x, x[:9], rng.choice([1e-300, 0.1, 1e9], 200))
        for algorithm in case.algorithms():
            case.check(algorithm=algorithm)
