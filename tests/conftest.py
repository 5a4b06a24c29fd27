"""Fixtures for every test, and the choice of the cases that the quick suite runs."""

import os
from collections import Counter, defaultdict

import pytest

from cases import LEVELS, LONG_SEARCH

# On Windows and macOS, matplotlib would open windows. Child processes inherit this.
os.environ["MPLBACKEND"] = "agg"


def pytest_collection_modifyitems(config, items):
    """Outside the long search, keep only some cases of each test that is marked `shortened`."""
    asks_for_cases = config.getoption("lf", False) or any("[" in argument for argument in config.args)
    if LONG_SEARCH or asks_for_cases:
        return
    tests, dropped = defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("shortened"):
            tests[item.function].append(item)
    for cases in tests.values():
        dropped |= set(cases) - set(quick_cases(cases))
    items[:] = [item for item in items if item not in dropped]
    config.hook.pytest_deselected(items=list(dropped))


def quick_cases(cases):
    """The cases whose ids the marker lists, or else a few that have each value of each parameter."""
    ids = cases[0].get_closest_marker("shortened").args
    if ids:
        named = {case.callspec.id: case for case in cases}
        return [named[name] for name in ids]
    values = {case: parameter_values(case) for case in cases}
    uses, chosen = Counter(), []
    while unused := [case for case in cases if not all(uses[value] for value in values[case])]:
        # Preferring the least used values spreads the short lists' values over those of the longest.
        chosen.append(min(unused, key=lambda case: sorted(uses[value] for value in values[case])))
        uses.update(values[chosen[-1]])
    return chosen


def parameter_values(case):
    """A key for the value that `case` takes from each `parametrize` list and each parametrized fixture."""
    params = {name: id(value) for name, value in case.callspec.params.items()}
    lists = [marker.args[0] for marker in case.iter_markers("parametrize")]
    groups = [(names,) if isinstance(names, str) else names for names in lists]
    groups += [(name,) for name in params if not any(name in group for group in groups)]
    return [(group, *(params[name] for name in group)) for group in groups]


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
    """Steps through the instruction sets within one test, so that its slow reference is computed once."""

    def levels():
        for level in LEVELS:
            monkeypatch.setenv("BRISKMEANS_SIMD", level)
            yield level

    return levels()
