"""The parameters' valid values, and the checked form that the core takes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from sklearn.utils._param_validation import Interval, StrOptions, make_constraint
from sklearn.utils._param_validation import Options as Choices
from sklearn.utils._param_validation import validate_parameter_constraints as validate

from ._threads import MOST_THREADS

METRICS = {
    **{name: name for name in ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "canberra", "cosine")},
    "cityblock": "manhattan",
    "l1": "manhattan",
    "l2": "euclidean",
}
ALGORITHMS = {"auto", "lloyd", "hamerly", "pkmeans", "elkan", "elkan8", "drake", "yinyang", "kdtree"}

_POSITIVE = Interval(Integral, 1, sys.maxsize, closed="both")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
CONSTRAINTS: dict[str, list[Any]] = {
    "algorithm": [StrOptions(ALGORITHMS)],
    "batch_size": [_POSITIVE],
    "callback": [callable, None],
    "center": [StrOptions({"mean", "median"})],
    "compute_labels": ["boolean"],
    "copy_x": ["boolean"],
    "init": [StrOptions({"k-means++", "k-means||", "random"}), callable, "array-like"],
    "init_size": [_POSITIVE, None],
    "interval_width": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
    "max_iter": [_POSITIVE],
    "max_memory": [None, Interval(Real, 0, None, closed="left")],
    "max_no_improvement": [Interval(Integral, 0, None, closed="left"), None],
    "metric": [StrOptions(set(METRICS))],
    "n_clusters": [_POSITIVE],
    "n_init": [StrOptions({"auto"}), _POSITIVE],
    "n_local_trials": [None, Interval(Integral, 1, 4096, closed="both")],
    "n_threads": [None, Interval(Integral, 1, MOST_THREADS, closed="both"), Choices(Integral, {-1})],
    "random_state": ["random_state"],
    "reassignment_ratio": [_NOT_NEGATIVE],
    "return_n_iter": ["boolean"],
    "sample_size": [Interval(Integral, 2, None, closed="left")],
    "tol": [_NOT_NEGATIVE],
    "verbose": ["verbose"],
}
# Built once, since building them takes longer than a small fit.
_RULES = {name: [make_constraint(rule) for rule in rules] for name, rules in CONSTRAINTS.items()}


def check_parameters(caller: str, parameters: Mapping[str, Any]) -> None:
    """Raise scikit-learn's `InvalidParameterError` for the first invalid value. Other names are ignored."""
    for name, value in parameters.items():
        if name in _RULES and not any(rule.is_satisfied_by(value) for rule in _RULES[name]):
            validate(CONSTRAINTS, {name: value}, caller)


def metric_name(metric: str, caller: str) -> str:
    """The metric behind a name or an alias."""
    check_parameters(caller, {"metric": metric})
    return METRICS[metric]


class Options(NamedTuple):
    n_clusters: int
    metric: str
    center: str = "mean"
    algorithm: str = "auto"
    n_init: int = 1
    max_iter: int = 1
    tol: float = 0.0
    interval_width: float | None = None
    max_memory: int | None = None
