import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from briskmeans import KMeans, worst_case
from cases import ALGORITHMS


def fit(instance, **params):
    model = KMeans(len(instance.init), init=instance.init, tol=0, max_iter=10**6, **params)
    return model.fit(instance.data, sample_weight=instance.sample_weight)


@pytest.mark.core
@pytest.mark.shortened
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("g", range(1, 13))
def test_the_plane_takes_exponentially_many_passes(g, algorithm):
    assert fit(worst_case.plane(g), algorithm=algorithm).n_iter_ == 2 ** (g + 3) - 9


def test_the_rational_runner_agrees_with_the_core():
    instance = worst_case.plane(4)
    run, model = worst_case.rational_lloyd(instance), fit(instance)
    assert run.changes + 1 == model.n_iter_
    assert_array_equal(run.labels, model.labels_)
    assert_array_equal(run.centers[-1].astype(float), model.cluster_centers_)


@pytest.mark.parametrize(
    ("level", "shape", "changes"), [(1, (65, 6), 8), (2, (228, 11), 22), (3, (491, 16), 50)]
)
def test_the_recursive_construction(level, shape, changes):
    instance = worst_case.arthur_vassilvitskii(level)
    assert instance.exact_data.shape == shape
    assert worst_case.rational_lloyd(instance).changes == changes
    if level == 1:
        assert {fit(instance, algorithm=name).n_iter_ for name in ALGORITHMS[:-1]} == {changes + 1}
    else:
        with pytest.raises(ValueError, match="not slow in float64"):
            _ = instance.data


@pytest.mark.parametrize("g", range(2, 7))
def test_constant_spread(g):
    instance = worst_case.constant_spread(worst_case.plane(g))
    assert worst_case.spread(worst_case.plane(g).data) > 100
    assert worst_case.spread(instance.data) == pytest.approx(2**0.5, 1e-3)
    assert fit(instance).n_iter_ == 2 ** (g + 3) - 9


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("g", "changes"), [(1, 6), (2, 22)])
def test_random_starts(g, changes, seed):
    instance = worst_case.random_start(worst_case.plane(g), seed)
    assert set(map(tuple, instance.exact_init)) <= set(map(tuple, instance.exact_data))
    assert worst_case.rational_lloyd(instance).changes == changes


def test_noise_is_a_way_out():
    instance = worst_case.plane(10)
    assert fit(worst_case.perturb(instance, 0)).n_iter_ == 8183
    assert max(fit(worst_case.perturb(instance, 1e-3, seed)).n_iter_ for seed in range(5)) < 100


def test_single_moves_end_at_a_fixed_point_of_lloyds_method():
    instance = worst_case.plane(6)
    run = worst_case.single_moves(instance)
    assert ((run.centers[2:] != run.centers[1:-1]).any(axis=2).sum(axis=1) <= 2).all()
    again = worst_case.rational_lloyd(
        worst_case.Instance(instance.data, run.centers[-1], instance.sample_weight)
    )
    assert again.changes == 1
    assert_array_equal(again.labels, run.labels)


def test_spread():
    assert worst_case.spread([[0, 0], [3, 4], [0, 0.5]]) == 10
    assert worst_case.spread([[1], [1], [2]]) == np.inf
    assert worst_case.spread(np.arange(3001)[:, None] * 2.0**1000) == 3000


def test_a_missing_cell_of_an_arrow_dictionary_is_refused():
    table = pa.table({"a": pa.array([1.0, None, 3.0]).dictionary_encode()})
    for call in worst_case.spread, lambda data: worst_case.Instance(data, [[0]]):
        with pytest.raises(ValueError, match=r"NaN|missing"):
            call(table)


@pytest.mark.parametrize("build", [worst_case.plane, worst_case.arthur_vassilvitskii])
@pytest.mark.parametrize("size", [0, 1.5, 1000])
def test_sizes_out_of_range(build, size):
    with pytest.raises(ValueError, match="must be an integer from 1 to"):
        build(size)
