import pytest

from cases import LEVELS


@pytest.fixture
def audit(monkeypatch):
    """Checks every label and bound against true distances on every pass."""
    monkeypatch.setenv("BRISKMEANS_CHECK", "audit")


@pytest.fixture(params=LEVELS)
def level(request, monkeypatch):
    """Runs a test on each instruction set."""
    monkeypatch.setenv("BRISKMEANS_SIMD", request.param)
    return request.param


@pytest.fixture
def each_level(monkeypatch):
    """Steps through the instruction sets within one test, whose reference is slow to compute."""
    return (monkeypatch.setenv("BRISKMEANS_SIMD", level) for level in LEVELS)
