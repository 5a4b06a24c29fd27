import pytest

from briskmeans import _native
from briskmeans._files import rows as rows_module


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """Every file of the tests has several batches."""
    monkeypatch.setattr(rows_module, "_BATCH_BYTES", 10_000)


@pytest.fixture
def little_memory(monkeypatch):
    """The files count as too large for the page cache."""
    monkeypatch.setattr(_native, "available_memory", lambda: 0)


@pytest.fixture(params=["fits the page cache", "too large"])
def any_memory(request):
    if request.param == "too large":
        request.getfixturevalue("little_memory")
