"""Our SSE is at or below the paper's in every cell of its tables."""

import pytest

from benches.paper_data import NAMES, SSE, best_fit, load
from briskmeans import metrics


@pytest.mark.filterwarnings("ignore:The centers entered a cycle")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", SSE)
def test_sse_is_at_most_the_papers(method, name):
    (x, classes), (params, published) = load(name), SSE[method]
    assert metrics.sse(x, best_fit(x, classes, **params).labels_) <= published[NAMES.index(name)]


@pytest.mark.parametrize(
    ("name", "best"), [("Iris", 78.9408), ("Wine", 2_370_689.69), ("Ionosphere", 2419.3648)]
)
def test_the_best_known_sse_is_reached(name, best):
    assert best_fit(*load(name)).inertia_ == pytest.approx(best, rel=1e-6)
