"""The valid values of every parameter, in one table, so that a name means the same in every function."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Mapping
from fractions import Fraction
from functools import lru_cache
from inspect import signature
from numbers import Integral, Real
from typing import Any, TypedDict, get_args

import numpy as np
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    InvalidParameterError,
    StrOptions,
    make_constraint,
)
from sklearn.utils._param_validation import Options as Choices
from sklearn.utils._param_validation import validate_parameter_constraints as validate

from ._bridge.threads import MOST_THREADS
from ._types import (
    Algorithm,
    Auto,
    Balance,
    BisectingStrategy,
    Callback,
    Center,
    Init,
    InitName,
    MatrixLike,
    Memory,
    Metric,
)

_ALIASES = {"cityblock": "manhattan", "l1": "manhattan", "l2": "euclidean"}

POSITIVE = Interval(Integral, 1, sys.maxsize, closed="both")
_COUNT = Interval(Integral, 0, sys.maxsize, closed="both")
NAMED_INIT = StrOptions(set(get_args(InitName)))
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_CENTERS = ["array-like", "sparse matrix", HasMethods("__arrow_c_stream__")]
CONSTRAINTS: dict[str, list[Any]] = {
    "algorithm": [StrOptions(set(get_args(Algorithm)))],
    "balance": [StrOptions(set(get_args(Balance)))],
    "batch_size": [POSITIVE],
    "bisecting_strategy": [StrOptions(set(get_args(BisectingStrategy)))],
    "callback": [callable, None],
    "categorical": [None, str, Integral, Collection],
    "center": [StrOptions(set(get_args(Center)))],
    "column_weights": [None, HasMethods("items")],
    "compute_labels": ["boolean"],
    "copy_x": ["boolean"],
    "fixed_centers": [None, *_CENTERS],
    "init": [NAMED_INIT, callable, *_CENTERS],
    "init_size": [POSITIVE, None],
    "interval_width": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
    "local_search": [_COUNT],
    "max_features": [POSITIVE],
    "max_iter": [_COUNT],
    "max_memory": [None, _NOT_NEGATIVE, str],
    "max_no_improvement": [Interval(Integral, 0, None, closed="left"), None],
    "max_samples": [None, POSITIVE],
    "metric": [StrOptions(set(get_args(Metric)))],
    "n_central_rows": [_COUNT],
    "n_clusters": [POSITIVE],
    "n_init": [StrOptions({"auto"}), POSITIVE],
    "n_jobs": [None, Integral],
    "n_local_trials": [None, Interval(Integral, 1, 4096, closed="both")],
    "n_nearest": [POSITIVE],
    "n_resamples": [None, Interval(Integral, 2, sys.maxsize, closed="both"), Choices(Integral, {0})],
    "n_subspaces": [POSITIVE],
    "n_threads": [None, Interval(Integral, 1, MOST_THREADS, closed="both"), Choices(Integral, {-1})],
    "n_top_features": [_COUNT],
    "random_state": ["random_state", np.random.Generator],
    "reassignment_ratio": [_NOT_NEGATIVE],
    "return_models": ["boolean"],
    "return_n_iter": ["boolean"],
    "sample_size": [Interval(Integral, 2, None, closed="left")],
    "size_max": [None, Integral, Real, "array-like"],
    "size_min": [None, Integral, Real, "array-like"],
    "tol": [_NOT_NEGATIVE],
    "verbose": ["verbose"],
}


def constraints_of(constructor: Any, **own: list[Any]) -> dict[str, list[Any]]:
    """An estimator's `_parameter_constraints`: those in `CONSTRAINTS` for its constructor. `own` overrides.

    Other names are left out, because a user's subclass may use them for parameters of its own.
    """
    return {name: CONSTRAINTS[name] for name in signature(constructor).parameters if name != "self"} | own


def check_parameters(caller: str, parameters: Mapping[str, Any], estimator: Any = None) -> None:
    """Raise scikit-learn's `InvalidParameterError` for the first invalid value. Other names are ignored.

    The constraints are the `estimator`'s, which a subclass may extend, or else all of this package's.
    """
    rules = _rules(estimator)
    for name, value in parameters.items():
        if name in rules and not any(rule.is_satisfied_by(value) for rule in rules[name]):
            validate(_constraints(estimator), {name: value}, caller)
        if name == "max_memory" and isinstance(value, str) and name in rules:
            memory_bytes(value)


def check_estimator_parameters(model: Any) -> None:
    check_parameters(type(model).__name__, vars(model), type(model))


def _constraints(estimator: type[Any] | None) -> dict[str, Any]:
    return CONSTRAINTS if estimator is None else estimator._parameter_constraints


@lru_cache(64)
def _rules(estimator: type[Any] | None) -> dict[str, list[Any]]:
    """The constraints as objects. They are cached, because building them takes longer than a small fit."""
    checked = {name: rules for name, rules in _constraints(estimator).items() if rules != "no_validation"}
    return {name: [make_constraint(rule) for rule in rules] for name, rules in checked.items()}


def metric_name(metric: str, caller: str) -> str:
    """The metric behind a name or an alias."""
    check_parameters(caller, {"metric": metric})
    return _ALIASES.get(metric, metric)


def memory_bytes(size: Memory) -> int | None:
    """`max_memory` in bytes."""
    if not isinstance(size, str):
        return None if size is None else min(int(size), sys.maxsize)
    found = re.fullmatch(r"\s*([0-9]{1,30}\.?[0-9]{0,30})\s*(?:([kmgt])(i?)b|b?)\s*", size.lower())
    if found is None:
        raise InvalidParameterError(
            f"max_memory={size!r} is no size. Give bytes, or a number with one of the units kB, MB, GB, TB "
            "(powers of 1,000) or KiB, MiB, GiB, TiB (powers of 1,024), as in '2GB'."
        )
    number, prefix, is_binary = found.groups()
    unit: int = (1024 if is_binary else 1000) ** ("kmgt".index(prefix) + 1 if prefix else 0)
    return min(int(Fraction(number) * unit), sys.maxsize)


class OwnParameters(TypedDict, total=False):
    """The parameters of `KMeans` that scikit-learn's lacks."""

    metric: Metric
    center: Center
    n_threads: int | None
    interval_width: float | Auto
    max_memory: Memory
    callback: Callback | None
    max_samples: int | None
    local_search: int
    fixed_centers: MatrixLike | None


class Parameters(OwnParameters, total=False):
    """The parameters of `KMeans`, except `n_clusters` and `random_state`."""

    init: Init
    n_init: int | Auto
    max_iter: int
    tol: float
    verbose: int
    copy_x: bool
    algorithm: Algorithm
